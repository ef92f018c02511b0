"""The NCM's first step: a codec for blocks of the target's tokens, and what it reconstructs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from draftgate.drafters.learned.ncm import NcmConfig, text_codec
from draftgate.drafters.learned.vocabulary import OTHER, reduced, slot_table
from draftgate.errors import ConfigError, InputError
from draftgate.ncm.codec import Codec
from draftgate.ncm.tensor_file import read_tensors, write_tensors
from draftgate.training.drafting.corpus import Corpus, Examples
from draftgate.training.drafting.fit import Recipe, TrainingInputs, seeded
from draftgate.training.drafting.frozen import FrozenParts
from draftgate.training.drafting.shards import Stream
from draftgate.training.ncm import codec_loss, codec_rate_scales
from draftgate.training.schedule import Schedule
from draftgate.training.trainer import TrainingRun, train

_FORMAT, _VERSION = "draftgate-drafter-codec", 1
_BLOCKS_A_STREAM = 8
_RANDOM_SHARE = 0.15  # Of tokens, drawn evenly instead, or rare ones would never be learned.
_BLOCKS_AT_ONCE = 256
_FIRST_MARGIN = 16.0  # The logit that a token's own embedding gives it, before training.


@dataclass(frozen=True, slots=True, kw_only=True)
class NcmRecipe(Recipe):
    """`teacher_forced` histories are the target's own. `on_policy` ones hold an NCM's drafts."""

    codec_steps: int
    codec_streams: int = 8
    codec_learning_rate: float = 2e-3
    codec_time_limit_s: float
    block_size: int = 4
    level_budget: int = 2
    histories: Literal["teacher_forced", "on_policy"] = "teacher_forced"
    target_features: bool = False
    vocab_size: int = 16384
    codebook_size: int = 16
    codec_width: int = 64
    history: int = 8
    width: int = 96
    heads: int = 2
    layers: int = 2

    def config(self, target_vocab_size: int, target_width: int) -> NcmConfig:
        return NcmConfig(
            target_vocab_size,
            min(self.vocab_size, target_vocab_size + 1),
            *(self.block_size, self.level_budget, self.codebook_size, self.codec_width),
            *(self.history, self.width, self.heads, self.layers),
            target_width if self.target_features else 0,
        )

    def codec_schedule(self) -> Schedule:
        steps, every = self.codec_steps, -(-self.codec_steps // self.evaluations)
        return Schedule(
            steps, self.codec_learning_rate, steps // 20, every, self.codec_time_limit_s
        )


@dataclass(frozen=True, slots=True)
class Reconstruction:
    tokens: int
    in_vocabulary: int
    reconstructed: int
    coverage: float  # in_vocabulary / tokens
    accuracy: float  # reconstructed / tokens: a token outside the vocabulary is a miss.
    in_vocabulary_accuracy: float


@dataclass(frozen=True, slots=True)
class TrainedCodec:
    path: Path
    run: TrainingRun
    reconstruction: Reconstruction  # Of the tune streams, which pick nothing here.


def train_codec(recipe: NcmRecipe, inputs: TrainingInputs) -> TrainedCodec:
    """Write codec.safetensors. Called again, it goes on from the state saved there."""
    corpus, parts, seed = Corpus(inputs.shards), inputs.parts, inputs.seed
    tokens, config = reduced(corpus.counts, recipe.vocab_size), recipe.config(*parts.output.shape)
    with seeded(seed):
        codec = _new_codec(config, tokens, parts).to(parts.device)
    table = slot_table(tokens.to(parts.device), config.target_vocab_size)
    task, schedule = _Task(codec, table, corpus, inputs.tune, recipe, seed), recipe.codec_schedule()
    run = train(
        task,
        schedule,
        inputs.folder / "codec.state.safetensors",
        seed=seed,
        identity=f"{codec.config} {recipe.codec_streams} {corpus.sha256}",
        rate_scales=codec_rate_scales(codec, schedule),
    )
    path, tensors = inputs.folder / "codec.safetensors", codec.state_dict() | {"tokens": tokens}
    write_tensors(path, _FORMAT, _VERSION, {"config": repr(codec.config)}, tensors)
    return TrainedCodec(path, run, reconstruction(codec, table, inputs.tune))


def _new_codec(config: NcmConfig, tokens: Tensor, parts: FrozenParts) -> Codec:
    """Its encoder is fixed: the target's embeddings, with noise that keeps synonyms apart."""
    codec, width = text_codec(config), config.codec_width
    rows = codec.embedding.weight
    rows[1:] += F.layer_norm(parts.compact_embedding(tokens[1:], width), [width])
    rows.copy_(F.layer_norm(rows, [width]))
    codec.embedding.requires_grad_(False)
    codec.encoder.requires_grad_(False)
    level: Any
    for level in codec.quantizer.levels:
        level.smoothing.weight.copy_(F.pad(torch.eye(width), (width, width)))
    level.codebook.entries.copy_(rows)
    codec.head.weight.copy_(rows * _FIRST_MARGIN / width)
    codec.head.bias.zero_()
    return codec


def restore_codec(path: Path, codec: Codec) -> Tensor:
    """Load the weights into `codec`, and return the token of each slot."""
    header, tensors = read_tensors(path, _FORMAT, _VERSION)
    if header["config"] != repr(codec.config):
        raise ConfigError(f"{path} holds another codec than this recipe's; train one for it")
    tokens = tensors.pop("tokens")
    codec.load_state_dict(tensors)
    return tokens


def windows(examples: Examples, offsets: range) -> Tensor:
    """[streams, positions, offsets]: the tokens around each position, and -1 past either end."""
    found = []
    for stream, positions in zip(examples.streams, examples.positions, strict=True):
        at = positions[:, None] + torch.tensor(offsets)
        inside = at.clamp(0, len(stream.tokens) - 1)
        found.append(stream.tokens[inside].masked_fill(at != inside, -1))
    return torch.stack(found)


def slots_of(table: Tensor, tokens: Tensor) -> Tensor:
    """On the table's device."""
    tokens = tokens.to(table.device)
    return table[tokens].masked_fill(tokens < 0, OTHER)


@torch.no_grad()
def reconstruction(codec: Codec, table: Tensor, streams: Sequence[Stream]) -> Reconstruction:
    """The streams' outputs are joined and cut into blocks, and each makes a round trip."""
    slots, block = table[torch.cat([s.outputs for s in streams])], codec.config.block_length
    if len(slots) < block:
        raise InputError(f"the held-out streams are shorter than one block of {block} tokens")
    blocks = slots.unfold(0, block, block)
    back = torch.cat([codec(chunk)[0].argmax(2) for chunk in blocks.split(_BLOCKS_AT_ONCE)])
    count, known = blocks.numel(), int((blocks != OTHER).sum())
    right = int(((back == blocks) & (blocks != OTHER)).sum())
    return Reconstruction(count, known, right, known / count, right / count, right / max(1, known))


@dataclass(frozen=True, slots=True)
class _Task:
    model: Codec
    table: Tensor
    corpus: Corpus
    tune: Sequence[Stream]
    recipe: NcmRecipe
    seed: int

    def loss(self, step: int) -> Tensor:
        recipe = self.recipe
        examples = self.corpus.examples(self.seed, step, recipe.codec_streams, _BLOCKS_A_STREAM, 1)
        blocks = slots_of(self.table, windows(examples, range(recipe.block_size))).flatten(0, 1)
        even = torch.randint_like(blocks, self.model.config.vocab_size)
        replaced = torch.rand(even.shape, device=even.device) < _RANDOM_SHARE
        return codec_loss(self.model, even.where(replaced, blocks))

    def evaluate(self) -> dict[str, float]:
        found = reconstruction(self.model, self.table, self.tune)
        return {"accuracy": found.accuracy, "in_vocabulary_accuracy": found.in_vocabulary_accuracy}
