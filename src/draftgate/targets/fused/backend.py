"""What the fused engine asks of the code that does its arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from draftgate.targets.protocol import Block


@dataclass(frozen=True, slots=True)
class Rows:
    """One request's part of a forward, already checked. Row i goes to cache slot `length + i`."""

    cache: Any
    length: int
    block: Block
    depths: list[int]


class Backend(Protocol):
    kernels: str
    weight_bytes: int
    prefill_rows: int  # A prompt is processed this many rows at a time.

    def cache(self, slots: int, old: Any) -> Any:
        """Room for at least `slots` keys and values, holding those of `old` if it is not None."""

    def forward(self, work: Sequence[Rows], logit_rows: int) -> torch.Tensor:
        """Write every row to its cache, and return float32 logits for the last `logit_rows`."""

    def compact(self, cache: Any, length: int, path: Sequence[int]) -> None:
        """Move slot `length + path[i]` to slot `length + i`."""
