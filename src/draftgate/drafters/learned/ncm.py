"""The next-concept model as a drafter: a block a round, from the newest committed tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from draftgate.decoding.draft import Draft
from draftgate.decoding.sampling import DraftSampler
from draftgate.drafters.learned.base import Calibration, LearnedDrafter, likeliest
from draftgate.drafters.learned.vocabulary import OTHER, slot_table, to_slots
from draftgate.drafters.source import Candidates, Path, pass_hooks
from draftgate.errors import ConfigError
from draftgate.ncm.codec import Codec
from draftgate.ncm.config import CodecConfig, GeneratorConfig
from draftgate.ncm.generator import Generator, Prefix
from draftgate.ncm.linear import Linear
from draftgate.ncm.model import NextConceptModel
from draftgate.ncm.quantizer import Codebook

_CODEC_HEADS = 2


@dataclass(frozen=True, slots=True)
class NcmConfig:
    target_vocab_size: int
    vocab_size: int
    block_size: int
    level_budget: int  # Generator forwards a round. Their lengths rise evenly from 1 to the block.
    codebook_size: int  # Of each coarse level. The finest has an entry for each token.
    codec_width: int
    history: int  # Tokens in the prefix.
    width: int
    heads: int
    layers: int
    feature_width: int  # Of the target's post-norm state, or 0 to go by tokens alone.

    def __post_init__(self) -> None:
        if not 1 <= self.level_budget <= self.block_size:
            raise ConfigError(f"level_budget must be from 1 to block_size ({self.block_size})")

    def parts(self) -> tuple[CodecConfig, GeneratorConfig]:
        block, gaps = self.block_size, self.level_budget - 1
        levels = (*(1 + (block - 1) * level // gaps for level in range(gaps)), block)
        sizes = self.codebook_size, self.codec_width, _CODEC_HEADS
        return (
            CodecConfig(self.vocab_size, levels, *sizes, 0, 0, learned_resampling=gaps > 0),
            GeneratorConfig(self.history, self.vocab_size, self.width, self.heads, self.layers),
        )


@dataclass(frozen=True, slots=True, eq=False)
class History(Prefix):
    features: Tensor | None = None  # [batch, width], the state from which the last token came


class _FixedCodebook(Codebook):
    def follow(self, vectors: Tensor) -> None:
        """Moving averages would drop the entries of rare tokens."""


def text_codec(config: NcmConfig) -> Codec:
    """Coarse levels learn their codebooks. The finest picks among the tokens' own embeddings."""
    codec = Codec(config.parts()[0])
    codec.quantizer.levels[-1].codebook = _FixedCodebook(config.vocab_size, config.codec_width)
    return codec


class _HistoryGenerator(Generator):
    """Every level's rows also get the newest token, and the target's state if it is configured.

    Each row reads them through a map of its own. A coarse code spreads evenly over its block, so
    rows that read alike would all predict the same token.
    """

    def __init__(self, config: NcmConfig) -> None:
        codec, generator = config.parts()
        super().__init__(generator, codec)
        self.heads[-1] = Linear(config.width, config.vocab_size)
        self.state = nn.Linear(config.feature_width, config.width) if config.feature_width else None
        self.by_row = nn.ModuleList(
            nn.Linear(config.width, length * config.width) for length in codec.levels
        )

    def _embed_level(self, prefix: Any, level: int, context: Tensor | None) -> Tensor:
        newest = self.prefix_embedding(prefix.tokens[:, -1])
        if self.state is not None:
            newest = newest + self.state(F.layer_norm(prefix.features, prefix.features.shape[1:]))
        rows: Tensor = self.by_row[level](newest).unflatten(1, (self.lengths[level], -1))
        return super()._embed_level(prefix, level, context) + rows


class TextNcm(NextConceptModel):
    tokens: Tensor  # [vocab_size], the target's token in each slot

    def __init__(self, config: NcmConfig) -> None:
        super().__init__(*config.parts(), seed=int(torch.randint(2**31, ())))
        self.config = config
        self.codec, self.generator = text_codec(config), _HistoryGenerator(config)
        self.register_buffer("tokens", torch.arange(config.vocab_size) - 1)
        self.eval()


class NcmDrafter(LearnedDrafter):
    """When the request samples, a chain is drawn from the decoder's laws, given greedy codes."""

    name = "ncm"

    def __init__(
        self, model: TextNcm, shape: str = "chain", calibrations: Sequence[Calibration] = ()
    ) -> None:
        super().__init__(model, shape, calibrations)
        self.proposal_law = "factorised" if shape == "chain" else "point_mass"
        self.features = "post_norm" if model.config.feature_width else None
        self.table = slot_table(model.tokens, model.config.target_vocab_size).tolist()
        self.tokens = model.tokens.tolist()

    def raw_source(self, prompt: Sequence[int]) -> "_Blocks":
        return _ReadingBlocks(self) if self.features else _Blocks(self)

    def start(self, prompt: Sequence[int], sampler: DraftSampler | None = None) -> Any:
        if sampler is None:
            return super().start(prompt)
        return _Sampled(self.raw_source(prompt), self.model, sampler)


class _Blocks:
    """Given its codes, a block's tokens are independent: candidates depend on depth alone."""

    wave = 1

    def __init__(self, drafter: NcmDrafter) -> None:
        self._drafter = drafter
        self._features: Tensor | None = None
        self._by_depth: list[Candidates] = []

    def logits(self, history: Sequence[int], seed: int | None = None) -> Tensor:
        """[block size, slots], given greedy codes or codes that are drawn from `seed`."""
        model = self._drafter.model
        slots = to_slots(self._drafter.table, history[-model.config.history :])
        padding = [OTHER] * (model.config.history - len(slots))
        tokens = torch.tensor([padding + slots], device=model.device)
        with torch.inference_mode():
            prefix = History(1, tokens, None, self._features)
            drawn = model.generate(prefix, temperature=float(seed is not None), seed=seed or 0)
        return drawn.token_logits[0]

    def advance(self, history: Sequence[int]) -> None:
        self._by_depth = likeliest(self.logits(history), self._drafter.tokens)

    def expand(self, paths: Sequence[Path]) -> list[Candidates]:
        block = self._by_depth
        return [block[len(path)] if len(path) < len(block) else {} for path in paths]


class _ReadingBlocks(_Blocks):
    def read(self, features: Tensor) -> None:
        self._features = features[-1:].to(self._drafter.model.device)


class _Sampled:
    """Draws the hierarchy once. q is the decoder's law given those codes, not their likelihood."""

    seeds = 4096  # For a round's codes. The output's law is exact for any number.

    def __init__(self, blocks: _Blocks, model: TextNcm, sampler: DraftSampler) -> None:
        self._blocks, self._model, self._sampler = blocks, model, sampler
        pass_hooks(self, [blocks])

    def propose(self, history: Sequence[int], limit: int) -> Draft:
        seed = self._sampler.stream.pick(np.ones(self.seeds, np.float32))
        reduced = self._blocks.logits(history, seed)[:limit]
        logits = reduced.new_full((len(reduced), self._model.config.target_vocab_size), -torch.inf)
        logits[:, self._model.tokens[1:]] = reduced[:, 1:]
        tokens, laws = list[int](), []
        for row in logits:
            token, q = self._sampler.sample(row, tokens)
            tokens.append(token)
            laws.append(q)
        chances = [float(q[token]) for token, q in zip(tokens, laws, strict=True)]
        return Draft(tokens, confidences=chances, q=laws, origin="ncm/sampled")
