"""What a drafter hands to the loop, and how the loop makes it safe to verify."""

import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch

from draftgate.targets.protocol import Block


@dataclass(frozen=True, slots=True)
class Draft:
    """Proposed tokens: a chain, or a tree if `parents` is given.

    `parents[i]` is the index of the token that token i follows, which comes earlier, or -1 if it
    follows the history. `confidences[i]` is the drafter's probability for token i, given its
    ancestors. Put the likeliest tokens first: a draft that is too long loses its tail.
    """

    tokens: Sequence[int] = ()
    parents: Sequence[int] | None = None
    confidences: Sequence[float] | None = None
    origin: str = ""  # For the trace. The drafter's name if left empty.

    @property
    def links(self) -> Sequence[int]:
        return range(-1, len(self.tokens) - 1) if self.parents is None else self.parents

    def block(self, pending: int) -> Block:
        return Block([pending, *self.tokens], [-1, *(parent + 1 for parent in self.links)])

    def select(self, nodes: Sequence[int]) -> "Draft":
        """The subtree of these nodes, which are in order and include their ancestors."""
        links, confidences = self.links, self.confidences
        moved = {-1: -1} | {node: index for index, node in enumerate(nodes)}
        return replace(
            self,
            tokens=[self.tokens[node] for node in nodes],
            parents=[moved[links[node]] for node in nodes],
            confidences=None if confidences is None else [confidences[node] for node in nodes],
        )

    def best_chain(self) -> "Draft":
        """The path with the most accepted tokens to expect; without confidences, the longest."""
        reach, expected = {-1: 1.0}, {-1: 0.0}
        for node, parent in enumerate(self.links):
            confidence = 1.0 if self.confidences is None else self.confidences[node]
            reach[node] = reach[parent] * confidence
            expected[node] = expected[parent] + reach[node]
        leaf = max(expected, key=expected.__getitem__)
        return self.select([row - 1 for row in self.block(0).path(leaf + 1)[1:]])


class Proposer(Protocol):
    """A drafter's state for one request.

    It may also have the method of an `Observer` or of a `FeatureReader`.
    """

    def propose(self, history: Sequence[int], limit: int) -> Draft | Sequence[int]:
        """At most `limit` tokens to follow `history`, the prompt and all that was committed."""


class Observer(Protocol):
    def observe(self, block: Block, logits: torch.Tensor, rows: Sequence[int]) -> None:
        """Called after each verify pass, with the target's logits and the committed path."""


class FeatureReader(Protocol):
    """The proposer of a drafter whose `features` attribute names a `FeatureKind`."""

    def read(self, features: torch.Tensor) -> None:
        """The target's features [rows, width] of the tokens that its cache has just gained."""


class Drafter(Protocol):
    """Shared between requests and never changed by one."""

    def start(self, prompt: Sequence[int]) -> Proposer: ...


def drafter_name(drafter: object) -> str:
    return str(getattr(drafter, "name", type(drafter).__name__))


class MalformedDraftError(Exception):
    """The proposal cannot be verified. The round goes on without it, and the trace says why."""


def as_draft(proposal: Any) -> Draft:
    """Whatever a drafter returned, as a well-formed tree of plain integers."""
    draft = proposal if isinstance(proposal, Draft) else Draft(() if proposal is None else proposal)
    try:
        tokens = [operator.index(token) for token in draft.tokens]
        links = None if draft.parents is None else [operator.index(p) for p in draft.parents]
    except TypeError as error:
        raise MalformedDraftError("the proposal is not a sequence of integers") from error
    if any(part is not None and len(part) != len(tokens) for part in (links, draft.confidences)):
        raise MalformedDraftError("the draft's parents or confidences do not match its tokens")
    if links and any(not -1 <= parent < node for node, parent in enumerate(links)):
        raise MalformedDraftError("a draft token comes before its parent")
    return replace(draft, tokens=tokens, parents=links)


def check_vocabulary(draft: Draft, vocab_size: int) -> None:
    for token in draft.tokens:
        if not 0 <= token < vocab_size:
            raise MalformedDraftError(f"token id {token} is outside the vocabulary of {vocab_size}")


def clip(draft: Draft, *, most: int, deepest: int, ends: Collection[int]) -> Draft:
    """The first `most` tokens that could be emitted: not too deep, and not after an end token."""
    depths, kept = {-1: 0}, list[int]()
    for node, (token, parent) in enumerate(zip(draft.tokens, draft.links, strict=True)):
        if len(kept) < most and depths.get(parent, deepest) < deepest:
            kept.append(node)
            if token not in ends:
                depths[node] = depths[parent] + 1
    return draft if len(kept) == len(draft.tokens) else draft.select(kept)
