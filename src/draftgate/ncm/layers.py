"""The transformer block of both the codec and the generator."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from draftgate.ncm.linear import Linear

_ROTARY_BASE = 10_000.0


class KeysValues(NamedTuple):
    keys: Tensor  # [batch, heads, rows, head size], normalised and rotated
    values: Tensor


class Rotary(NamedTuple):
    cos: Tensor  # [batch or 1, rows, 1, head size]
    sin: Tensor

    @classmethod
    def at(cls, positions: Tensor, head_size: int, dtype: torch.dtype) -> "Rotary":
        """`positions` is [batch or 1, rows]."""
        exponents = torch.arange(0, head_size, 2, device=positions.device) / head_size
        angles = positions[..., None, None] * _ROTARY_BASE**-exponents
        cos, sin = angles.cos().to(dtype), angles.sin().to(dtype)
        return cls(torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1))

    def rotate(self, heads: Tensor) -> Tensor:
        """`heads` is [batch, rows, heads, head size], and holds the last rows of this span."""
        rows = heads.shape[1]
        swapped = heads.roll(heads.shape[-1] // 2, -1)
        return torch.addcmul(heads * self.cos[:, -rows:], swapped, self.sin[:, -rows:])


class Block(nn.Module):
    """Pre-norm attention and a 4x GELU feed-forward layer."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.query = Linear(width, width, bias=False)
        self.key_value = Linear(width, 2 * width, bias=False)
        self.query_norm = nn.RMSNorm(width // heads, eps=1e-6)
        self.key_norm = nn.RMSNorm(width // heads, eps=1e-6)
        self.output = Linear(width, width, bias=False)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.expand = Linear(width, 4 * width)
        self.contract = Linear(4 * width, width)

    def forward(
        self,
        x: Tensor,
        rotary: Rotary,
        mask: Tensor | None = None,
        past: KeysValues | None = None,
        skip: int = 0,
    ) -> tuple[Tensor, KeysValues]:
        """Update `x` [batch, rows, width], which attends to `past` and then itself.

        The first `skip` rows only supply keys and values, and are left out of the result.
        """
        normed = self.attention_norm(x)
        keys, values = self.key_value(normed).unflatten(-1, (2, self.heads, -1)).unbind(2)
        own = KeysValues(self._place(keys, self.key_norm, rotary), values.transpose(1, 2))
        if skip == x.shape[1]:
            return x[:, skip:], own
        if skip:
            x, normed = x[:, skip:], normed[:, skip:]
            mask = None if mask is None else mask[..., skip:, :]

        queries = self.query(normed).unflatten(-1, (self.heads, -1))
        queries = self._place(queries, self.query_norm, rotary)
        keys, values = own
        if past is not None:
            keys, values = torch.cat([past.keys, keys], 2), torch.cat([past.values, values], 2)
        attended = _attend(queries, keys, values, mask)
        x = x + self.output(attended.transpose(1, 2).flatten(2))
        return x + self.contract(F.gelu(self.expand(self.feed_forward_norm(x)))), own

    @staticmethod
    def _place(heads: Tensor, norm: nn.RMSNorm, rotary: Rotary) -> Tensor:
        # Under autocast the projections are narrower than the norm's weight.
        return rotary.rotate(norm(heads.to(norm.weight.dtype))).transpose(1, 2)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    # The CPU kernel's backward pass is far slower in bfloat16, so CPU autocast stops here.
    with torch.autocast("cpu", enabled=False):
        return F.scaled_dot_product_attention(queries, keys, values.to(keys.dtype), mask)
