"""Multiscale residual quantisation: one codebook a level, each coding what the others left."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from draftgate.ncm.config import CodecConfig
from draftgate.ncm.linear import Linear

_DECAY = 0.95
_DEAD_SHARE = 0.03  # An entry restarts when its use falls under this part of an even share.
_COMMITMENT = 0.25


class Codebook(nn.Module):
    """Entries follow the moving average of the vectors that choose them, not gradients."""

    entries: Tensor  # [size, width]
    shares: Tensor  # [size], the moving part of all vectors that chose each entry

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("entries", torch.randn(size, width))
        self.register_buffer("shares", torch.zeros(size))

    @torch.no_grad()
    def nearest(self, vectors: Tensor) -> Tensor:
        return (self.entries.square().sum(-1) - 2 * vectors @ self.entries.T).argmin(-1)

    @torch.no_grad()
    def follow(self, vectors: Tensor) -> None:
        """Move towards `vectors` [count, width], and restart dead entries from some of them."""
        size = len(self.entries)
        chosen = F.one_hot(self.nearest(vectors), size).to(vectors.dtype) / len(vectors)
        sums = torch.lerp(chosen.T @ vectors, self.entries * self.shares[:, None], _DECAY)
        shares = torch.lerp(chosen.sum(0), self.shares, _DECAY)
        dead = shares < _DEAD_SHARE / size
        restarts = vectors[torch.randint(len(vectors), (size,), device=vectors.device)]
        self.entries.copy_(torch.where(dead[:, None], restarts, sums / shares[:, None]))
        self.shares.copy_(shares.masked_fill(dead, 2 * _DEAD_SHARE / size))


class FixedResampling(nn.Module):
    """Average pooling down and linear interpolation up, each as one matrix."""

    pooling: Tensor  # [length, block length]
    interpolation: Tensor  # [block length, length]

    def __init__(self, length: int, block_length: int) -> None:
        super().__init__()
        pooling = F.adaptive_avg_pool1d(torch.eye(block_length)[None], length)
        interpolation = F.interpolate(torch.eye(length)[None], block_length, mode="linear")
        self.register_buffer("pooling", pooling[0].T.contiguous(), persistent=False)
        self.register_buffer("interpolation", interpolation[0].T.contiguous(), persistent=False)

    def down(self, x: Tensor) -> Tensor:
        return self.pooling @ x

    def up(self, x: Tensor) -> Tensor:
        return self.interpolation @ x


class LearnedResampling(nn.Module):
    """A strided convolution and its transpose, which start as averaging and repetition.

    Kernel and stride are equal, so each is a linear map of one window.
    """

    def __init__(self, stride: int, width: int) -> None:
        super().__init__()
        self.stride = stride
        self.gather = nn.Parameter(torch.eye(width).repeat(stride, 1) / stride)
        self.spread = nn.Parameter(torch.eye(width).repeat(1, stride))

    def down(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (-1, self.stride)).flatten(2) @ self.gather

    def up(self, x: Tensor) -> Tensor:
        return (x @ self.spread).unflatten(2, (self.stride, -1)).flatten(1, 2)


class Level(nn.Module):
    def __init__(self, config: CodecConfig, index: int) -> None:
        super().__init__()
        length = config.levels[index]
        self.resampling = (
            LearnedResampling(config.block_length // length, config.width)
            if index == 0 and config.learned_resampling
            else FixedResampling(length, config.block_length)
        )
        self.codebook = Codebook(config.codebook_size, config.width)
        self.smoothing = Linear(3 * config.width, config.width)  # A kernel-3 convolution.

    def expand(self, vectors: Tensor) -> Tensor:
        """[batch, length, width] -> this level's part of the reconstruction."""
        spread = self.resampling.up(vectors)
        width = spread.shape[-1]
        windows = F.pad(spread.flatten(1), (width, width)).unfold(1, 3 * width, width)
        return (spread + self.smoothing(windows.contiguous())) / 2


@dataclass(frozen=True, slots=True)
class Quantized:
    codes: list[Tensor]  # For each level, [batch, length]
    reconstructions: list[Tensor]  # From the levels up to each, [batch, block length, width]
    loss: Tensor


class Quantizer(nn.Module):
    def __init__(self, config: CodecConfig) -> None:
        super().__init__()
        self.levels = nn.ModuleList(Level(config, index) for index in range(len(config.levels)))

    def forward(self, z: Tensor) -> Quantized:
        codes, reconstructions, losses = [], [], []
        residual, reconstruction = z, torch.zeros_like(z)
        for level in self._levels():
            pooled = level.resampling.down(residual).to(z.dtype)
            with torch.autocast(z.device.type, enabled=False):  # Close entries need all bits.
                if self.training:
                    level.codebook.follow(pooled.flatten(0, 1))
                codes.append(level.codebook.nearest(pooled))
            entries = level.codebook.entries[codes[-1]]
            part = level.expand(entries + (pooled - pooled.detach()))  # Straight through.
            residual, reconstruction = residual - part.detach(), reconstruction + part
            reconstructions.append(reconstruction)
            losses.append(
                _COMMITMENT * F.mse_loss(pooled, entries) + F.mse_loss(reconstruction, z.detach())
            )
        return Quantized(codes, reconstructions, torch.stack(losses).mean())

    def add_level(self, reconstruction: Tensor | None, index: int, codes: Tensor) -> Tensor:
        level = self._levels()[index]
        part = level.expand(level.codebook.entries[codes])
        return part if reconstruction is None else reconstruction + part

    def pool(self, reconstruction: Tensor, index: int) -> Tensor:
        return self._levels()[index].resampling.down(reconstruction)

    def contexts(self, codes: Sequence[Tensor]) -> Iterator[Tensor | None]:
        """For each level, what the codes below it reconstruct, pooled to its length."""
        yield None
        reconstruction = None
        for index, level_codes in enumerate(codes[:-1]):
            reconstruction = self.add_level(reconstruction, index, level_codes)
            yield self.pool(reconstruction, index + 1)

    def _levels(self) -> list[Level]:
        return [level for level in self.levels if isinstance(level, Level)]
