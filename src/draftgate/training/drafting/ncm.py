"""The NCM's second step: with the codec frozen, predict the next block's codes from history."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from draftgate.drafters.learned.ncm import History, NcmDrafter, TextNcm
from draftgate.drafters.learned.vocabulary import slot_table
from draftgate.errors import ConfigError
from draftgate.training.drafting.codec import NcmRecipe, restore_codec, slots_of, windows
from draftgate.training.drafting.corpus import Corpus, Examples
from draftgate.training.drafting.fit import Learner, TrainedDrafter, TrainingInputs, fit, seeded
from draftgate.training.drafting.frozen import FrozenParts
from draftgate.training.drafting.shards import LOG, TARGET, Stream

_CODE_NOISE = 0.5  # The share of coarse codes replaced, so that a level learns to mend them.
_FADE = 0.5  # Of a row's loss against the row before, without which its tokens are not accepted.


@dataclass(frozen=True, slots=True)
class LatentAccuracy:
    """Of one level's codes, given the true codes of the levels below."""

    level: int
    length: int
    codes: int
    right: int
    accuracy: float | None


def train_ncm(recipe: NcmRecipe, inputs: TrainingInputs, codec: Path) -> TrainedDrafter:
    """`codec` is `train_codec`'s file. On-policy shards come from `teach_shard(rollout=...)`."""
    corpus, parts, seed = Corpus(inputs.shards), inputs.parts, inputs.seed
    if (set(corpus.history_models) <= {TARGET, LOG}) != (recipe.histories == "teacher_forced"):
        raise ConfigError(
            f"histories is {recipe.histories}, but the shards' were written by "
            f"{' and '.join(corpus.history_models)}"
        )
    with seeded(seed):
        model = TextNcm(recipe.config(*parts.output.shape))
        model.tokens.copy_(restore_codec(codec, model.codec))
        embedding = parts.compact_embedding(model.tokens[1:], recipe.width)
        model.generator.prefix_embedding.weight[1:] = embedding
        finest: Any = model.generator.heads[-1]
        finest.weight[1:] = 0.02 * embedding
        finest.bias[1:] = (corpus.counts[model.tokens[1:]] + 0.5).log()
    model.to(parts.device)
    blocks = -(-recipe.positions // recipe.block_size)  # Each predicts that many positions.

    def loss(step: int) -> Tensor:
        examples = corpus.examples(seed, step, recipe.streams, blocks)
        return _generator_loss(model, *_cases(model, examples, parts))

    learner = Learner(model.generator, loss, lambda: NcmDrafter(model, "chain"), inputs, recipe)
    return fit(learner, corpus, basis=hashlib.sha256(codec.read_bytes()).hexdigest())


@torch.no_grad()
def latent_accuracy(
    drafter: NcmDrafter, streams: Sequence[Stream], parts: FrozenParts
) -> list[LatentAccuracy]:
    """Over every whole block of the outputs that a round could draft."""
    model = drafter.model
    lengths = model.codec.config.levels
    blocks, right = 0, [0] * len(lengths)
    for stream in streams:
        positions = torch.tensor(
            [range(stream.prompt_length + 1, len(stream.tokens) - lengths[-1] + 1)]
        )
        if not positions.numel():
            continue
        history, block = _cases(model, Examples([stream], positions, positions > 0), parts)
        codes = model.codec.encode(block)
        for level, logits in enumerate(model.teacher_force(history, codes)):
            right[level] += int((logits.argmax(2) == codes[level]).sum())
        blocks += len(block)
    return [
        LatentAccuracy(
            level, length, blocks * length, hits, hits / blocks / length if blocks else None
        )
        for level, (length, hits) in enumerate(zip(lengths, right, strict=True))
    ]


def _generator_loss(model: TextNcm, history: History, block: Tensor) -> Tensor:
    with torch.no_grad(), torch.autocast(block.device.type, enabled=False):
        codes = model.codec.encode(block)
    size = model.config.codebook_size
    noisy = [
        c.where(torch.rand(c.shape, device=c.device) > _CODE_NOISE, torch.randint_like(c, size))
        for c in codes
    ]
    losses = [
        F.cross_entropy(logits.flatten(0, 1), clean.flatten(), reduction="none").view_as(clean)
        for logits, clean in zip(model.teacher_force(history, noisy), codes, strict=True)
    ]
    weights = torch.cat([_FADE ** torch.arange(level.shape[1]) for level in codes]).to(block.device)
    return (torch.cat(losses, 1).mean(0) * weights).sum() / weights.sum()


def _cases(model: TextNcm, examples: Examples, parts: FrozenParts) -> tuple[History, Tensor]:
    """Each position's history and block. A block that a drafter had a hand in is no label."""
    config, kept = model.config, examples.real.clone()
    tokens = windows(examples, range(-config.history, config.block_size))
    states = []
    for row, (stream, at) in enumerate(zip(examples.streams, examples.positions, strict=True)):
        outputs = at[:, None] - stream.prompt_length + torch.arange(config.block_size)
        kept[row] &= ~stream.by_drafter[outputs.clamp(0, len(stream.outputs) - 1)].any(1)
        if config.feature_width:
            states.append(parts.features(stream, "post_norm")[at - 2])
    slots = slots_of(slot_table(model.tokens, config.target_vocab_size), tokens[kept])
    features = torch.stack(states)[kept] if states else None
    history = History(len(slots), slots[:, : config.history], None, features)
    return history, slots[:, config.history :]
