"""The generator: code logits for a level, from the prefix and the levels below."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from draftgate.errors import ConfigError, InputError
from draftgate.ncm.config import CodecConfig, GeneratorConfig
from draftgate.ncm.layers import Block, KeysValues, Rotary


@dataclass(frozen=True, slots=True, eq=False)
class Prefix:
    """What a batch is conditioned on. Only `mask` marks padding: no token id does."""

    batch: int
    tokens: Tensor | None = None  # [batch, length]; None for a learned prefix
    mask: Tensor | None = None  # [batch, length], False at padding

    def __post_init__(self) -> None:
        if self.batch < 1:
            raise InputError("A prefix needs a batch of at least 1.")
        if self.tokens is not None and (self.tokens.ndim != 2 or len(self.tokens) != self.batch):
            raise InputError(f"Prefix tokens must be [batch, length], not {self.tokens.shape}.")
        if self.mask is None:
            return
        if self.tokens is None or self.mask.shape != self.tokens.shape:
            raise InputError("A prefix mask needs tokens of the same shape.")
        if self.mask.dtype != torch.bool or not self.mask.any(1).all():
            raise InputError("A prefix mask must be boolean and keep a token in every row.")

    @classmethod
    def of(cls, tokens: Tensor, mask: Tensor | None = None) -> "Prefix":
        return cls(len(tokens), tokens, mask)


class PrefixSource(Protocol):
    def read(self, generator: "Generator", prefix: Prefix) -> Sequence[KeysValues]:
        """Each layer's keys and values for `prefix`."""


class Generator(nn.Module):
    def __init__(self, config: GeneratorConfig, codec: CodecConfig) -> None:
        super().__init__()
        self.config = config
        self.lengths = codec.levels
        width = config.width
        self.prefix_embedding = nn.Embedding(
            config.prefix_vocab_size or config.prefix_length, width
        )
        self.positions = None
        if config.shared_positions:
            if config.prefix_length != codec.block_length:
                raise ConfigError("shared_positions needs a prefix as long as the block.")
            self.positions = nn.Parameter(torch.randn(codec.block_length, width))
        self.queries = nn.Parameter(torch.randn(codec.levels[0], codec.width))
        self.projection = nn.Linear(codec.width, width)
        self.level_embedding = nn.Parameter(torch.randn(len(codec.levels), width))
        self.blocks = nn.ModuleList(Block(width, config.heads) for _ in range(config.layers))
        self.norm = nn.LayerNorm(width)
        self.heads = nn.ModuleList(nn.Linear(width, codec.codebook_size) for _ in codec.levels)

    def forward(
        self,
        prefix: Prefix,
        contexts: Sequence[Tensor | None],
        first_level: int = 0,
        source: PrefixSource | None = None,
    ) -> list[Tensor]:
        """Logits [batch, length, codes] for consecutive levels, one for each of `contexts`.

        Without a `source`, the prefix and the levels run as one masked sequence. With one, each
        runs as operations of its own. A matrix product rounds by its shape, so only then are the
        logits bitwise the same whether the prefix is computed now or was computed before.
        """
        rows = [self._embed_level(prefix, *item) for item in enumerate(contexts, first_level)]
        if source is None:
            rows = self._run_jointly(prefix, rows)
        else:
            past = source.read(self, prefix)
            rows = [self._run_level(prefix, level_rows, past) for level_rows in rows]
        return [self.heads[level](self.norm(x)) for level, x in enumerate(rows, first_level)]

    def encode_prefix(self, prefix: Prefix) -> list[KeysValues]:
        x, positions = self._embed_prefix(prefix)
        rotary = self._rotary(positions)
        mask = None if prefix.mask is None else prefix.mask[:, None, None]
        layers = []
        for block in self.blocks:
            x, (keys, values) = block(x, rotary, mask, skip=self._skipped(block, x.shape[1]))
            # As a view, the values would keep the whole key-value projection alive.
            layers.append(KeysValues(keys, values.contiguous()))
        return layers

    def _run_level(self, prefix: Prefix, x: Tensor, past: Sequence[KeysValues]) -> Tensor:
        rotary = self._rotary(torch.arange(x.shape[1], device=x.device)[None])
        mask = _key_mask(prefix, x.shape[1])
        for block, layer in zip(self.blocks, past, strict=True):
            x, _ = block(x, rotary, mask, layer)
        return x

    def _run_jointly(self, prefix: Prefix, rows: list[Tensor]) -> list[Tensor]:
        x, positions = self._embed_prefix(prefix)
        prefix_rows, lengths = x.shape[1], [level_rows.shape[1] for level_rows in rows]
        steps = torch.cat([torch.arange(length, device=x.device) for length in lengths])
        rotary = self._rotary(torch.cat([positions, steps.expand(len(positions), -1)], 1))
        # Span 0 is the prefix, and each level's first row opens the next span.
        spans = F.pad((steps == 0).cumsum(0), (prefix_rows, 0))
        mask = (spans[None] == 0) | (spans[None] == spans[:, None])
        if (real_keys := _key_mask(prefix, len(steps))) is not None:
            mask = mask & real_keys
        x = torch.cat([x, *rows], 1)
        for block in self.blocks:
            x, _ = block(x, rotary, mask, skip=self._skipped(block, prefix_rows))
        return list(x.split(lengths, 1))

    def _skipped(self, block: nn.Module, prefix_rows: int) -> int:
        """Nothing reads what the last block would write to the prefix rows."""
        return prefix_rows if block is self.blocks[-1] else 0

    def _embed_prefix(self, prefix: Prefix) -> tuple[Tensor, Tensor]:
        """Rows [batch, length, width] and their positions, which do not count padding."""
        limit, tokens = self.config.prefix_length, prefix.tokens
        if (tokens is None) != (self.config.prefix_vocab_size is None):
            wanted = "needs prefix tokens" if tokens is None else "takes no prefix tokens"
            raise InputError(f"This generator {wanted}.")
        positions = torch.arange(limit, device=self.queries.device)[None]
        if tokens is None:
            tokens = positions.expand(prefix.batch, -1)
        elif not 1 <= tokens.shape[1] <= limit:
            raise InputError(f"A prefix holds 1 to {limit} tokens, not {tokens.shape[1]}.")
        if prefix.mask is not None:
            positions = (prefix.mask.cumsum(1) - 1).clamp(min=0)
            tokens = tokens.masked_fill(~prefix.mask, 0)
        x, positions = self.prefix_embedding(tokens), positions[:, : tokens.shape[1]]
        if self.positions is not None:
            x = x + F.embedding(positions, self.positions)
        return x, positions

    def _embed_level(self, prefix: Prefix, level: int, context: Tensor | None) -> Tensor:
        if context is None:
            context = self.queries.expand(prefix.batch, -1, -1)
        x = self.projection(context) + self.level_embedding[level]
        if self.positions is not None:
            x = x + F.adaptive_avg_pool1d(self.positions.T, self.lengths[level]).T
        return x

    def _rotary(self, positions: Tensor) -> Rotary:
        return Rotary.at(positions, self.config.width // self.config.heads, self.queries.dtype)


def _key_mask(prefix: Prefix, level_rows: int) -> Tensor | None:
    """[batch, 1, 1, prefix and level rows], False at padding."""
    if prefix.mask is None:
        return None
    return F.pad(prefix.mask, (0, level_rows), value=True)[:, None, None]
