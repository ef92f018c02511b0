"""What the decoding loop asks of a model: score a block of rows, then commit the accepted ones.

A session holds the keys, values and recurrent state of the tokens that the model has processed.
The newest token of a request is never among them. It is *pending*, and is row 0 of the next block.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

import torch

from draftgate.errors import UnsupportedError

# The last layer's hidden state, after or before the model's final norm.
LastState = Literal["post_norm", "pre_norm"]
# Or the inputs of some layers, side by side. Layers count from 0, and the input of the one past
# the last is the `pre_norm` state.
FeatureKind = LastState | tuple[int, ...]
Embed = Callable[[Sequence[int]], torch.Tensor]  # Tokens to float32 [tokens, width].
T = TypeVar("T")
Chunks = Generator[int, None, T]  # It pauses between a prompt's chunks, with the tokens so far.


@dataclass(frozen=True, slots=True)
class Block:
    """The rows of one verify pass: the pending token, then a tree of drafts.

    `parents[0]` is -1, and every other row comes after its parent. A row sees the session, its
    ancestors and itself, and sits at position `session.length + depth`.
    """

    tokens: Sequence[int]
    parents: Sequence[int]

    @classmethod
    def chain(cls, tokens: Sequence[int]) -> "Block":
        return cls(tokens, range(-1, len(tokens) - 1))

    @property
    def is_chain(self) -> bool:
        return all(parent == row - 1 for row, parent in enumerate(self.parents))

    def depths(self) -> list[int]:
        depths: list[int] = []
        for parent in self.parents:
            depths.append(0 if parent < 0 else depths[parent] + 1)
        return depths

    def path(self, row: int) -> list[int]:
        """The rows from the root down to `row`."""
        rows = []
        while row >= 0:
            rows.append(row)
            row = self.parents[row]
        return rows[::-1]

    def visibility(self) -> torch.Tensor:
        """[rows, rows], true where the column is the row itself or one of its ancestors."""
        visible = torch.eye(len(self.tokens), dtype=torch.bool)
        for row, parent in enumerate(self.parents):
            if parent >= 0:
                visible[row] |= visible[parent]
        return visible


@dataclass(frozen=True, slots=True)
class TargetInfo:
    """What an engine is and what it can do with this checkpoint."""

    engine: str
    kernels: str  # Names the arithmetic; a gate certifies this string and timed jobs check it.
    commit: str  # How rejected rows are dropped, in a few words, for the report.
    device: str
    dtype: str
    vocab_size: int  # Token ids that are valid as input and have a logit.
    context_limit: int | None  # No row may sit at this position or beyond it.
    can_branch: bool  # False: blocks must be chains.
    can_batch: bool  # False: several sessions are scored one forward after another.
    weight_bytes: int  # Read by one greedy decoding step.
    screens: bool = False  # Whether `verify_greedy` estimates any logit.

    @classmethod
    def stand_in(cls, name: str, vocab_size: int, limit: int | None, branch: bool) -> "TargetInfo":
        """Of a target that looks its logits up, and runs no model."""
        return cls(
            name, "none", "length bump", "cpu", "float32", vocab_size, limit, branch, True, 0
        )


@dataclass(frozen=True, slots=True)
class Anatomy:
    """What a drafter that reads a target's layers must know of it. Both engines have one."""

    source: str  # The folder that its checkpoint came from.
    layers: int
    width: int
    embed: Embed

    def require(self, layers: Sequence[int]) -> None:
        if not layers or not all(type(one) is int and 0 <= one <= self.layers for one in layers):
            raise UnsupportedError(
                f"a drafter asks for the inputs of layers {list(layers)}, but this target has "
                f"only those of 0 to {self.layers}, which is the last one's output"
            )


class Session(Protocol):
    """One request's cache."""

    @property
    def length(self) -> int:
        """Committed tokens that the cache really holds."""

    @property
    def features(self) -> torch.Tensor | None:
        """Float32 [rows, width] of the prompt or the last scored block, if prefill asked."""

    def commit(self, rows: Sequence[int]) -> None:
        """Keep this path of the last scored block, from row 0 down, and drop the other rows.

        Called exactly once after each `verify` of this session.
        """


class Target(Protocol):
    """A model behind an engine. It keeps no state of any request.

    Its class may also define `verify_greedy` and `prefill_in_chunks`; see the functions below.
    """

    info: TargetInfo
    generation_config: Any  # The checkpoint's `transformers.GenerationConfig`.
    tokenizer: Any  # None if the checkpoint has no tokenizer files.

    def prefill(
        self, prompt: Sequence[int], reserve: int, features: FeatureKind | None = None
    ) -> tuple[Session, torch.Tensor]:
        """A session that holds `prompt`, and the float32 logits [vocab] after its last token.

        `reserve` is how many more tokens are likely to come: a hint for allocation, not a limit.
        """

    def verify(self, work: Sequence[tuple[Any, Block]]) -> list[torch.Tensor]:
        """Float32 logits [rows, vocab] for each session's block. The caller owns the tensors."""


def verify_greedy(target: Target, work: Sequence[tuple[Any, Block]]) -> list[torch.Tensor]:
    """As `verify`, but a logit that is provably below its row's highest may be an estimate."""
    return (_own(target, "verify_greedy") or target.verify)(work)


def prefill_in_chunks(
    target: Target, prompt: Sequence[int], reserve: int, *features: FeatureKind
) -> Chunks[tuple[Any, torch.Tensor]]:
    """As `prefill`, but other passes may run at each pause."""
    if chunks := _own(target, "prefill_in_chunks"):
        return (yield from chunks(prompt, reserve, *features))
    return target.prefill(prompt, reserve, *features)


def anatomy_of(target: Target) -> Anatomy:
    if isinstance(anatomy := getattr(target, "anatomy", None), Anatomy):
        return anatomy
    raise UnsupportedError(
        "an EAGLE-3 head reads its target's layers, and this target shows none. It needs a model "
        "from load_target that is one stack of decoder layers"
    )


def unpaused(chunks: Chunks[T]) -> T:
    while True:
        try:
            next(chunks)
        except StopIteration as end:
            return end.value


def _own(target: Target, method: str) -> Callable[..., Any] | None:
    """A subclass, or a wrapper that forwards unknown names, may have changed the plain method."""
    return getattr(target, method) if method in vars(type(target)) else None
