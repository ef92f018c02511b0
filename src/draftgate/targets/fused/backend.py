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


@dataclass(frozen=True, slots=True)
class Output:
    logits: torch.Tensor  # float32 [logit_rows, vocab]
    hidden: torch.Tensor | None  # [all rows, taps, width]


class Backend(Protocol):
    kernels: str
    weight_bytes: int
    screens: bool  # Whether `greedy` changes anything.
    prefill_rows: int  # A prompt is processed this many rows at a time.

    def cache(self, slots: int, old: Any, length: int) -> Any:
        """Room for `slots` keys and values, with the first `length` of `old`. It has `nbytes`."""

    def forward(
        self, work: Sequence[Rows], logit_rows: int, taps: Sequence[int], greedy: bool = False
    ) -> Output:
        """Write every row to its cache, and score the last `logit_rows` of them.

        `taps` are the layers whose inputs are wanted. With `greedy`, a logit that is provably
        below its row's highest may be an estimate.
        """

    def embed(self, tokens: Sequence[int]) -> torch.Tensor:
        """Float32 [tokens, width]. The tokens are already checked."""

    def compact(self, cache: Any, length: int, path: Sequence[int]) -> None:
        """Move slot `length + path[i]` to slot `length + i`."""
