"""What a drafter hands to the loop, and how the loop makes it safe to verify."""

import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from inspect import getattr_static
from typing import Any, Literal, Protocol, TypeGuard, get_args

import numpy as np
import torch

from draftgate.decoding.sampling import Child, DraftSampler
from draftgate.decoding.streams import Law
from draftgate.errors import ConfigError
from draftgate.targets.protocol import Block, FeatureKind, LastState

# How a drafter chooses tokens when the request samples: for certain, each from a q given those
# before it, or each from a q given latent codes that were drawn first.
ProposalLaw = Literal["point_mass", "sequential", "factorised"]


@dataclass(frozen=True, slots=True)
class Draft:
    """Proposed tokens: a chain, or a tree if `parents` is given.

    `parents[i]` is the index of the token that token i follows, which comes earlier, or -1 if it
    follows the history. `confidences[i]` is the drafter's probability for token i, given its
    ancestors. Put the likeliest tokens first: a draft that is too long loses its tail.

    `q[i]` is the law that token i was sampled from, or None if it was not sampled. With `q`, list
    the tokens as they were drawn, and let only earlier tokens decide whether one is kept.
    """

    tokens: Sequence[int] = ()
    parents: Sequence[int] | None = None
    confidences: Sequence[float] | None = None
    origin: str = ""  # For the trace. The drafter's name if left empty.
    q: Sequence[Law | None] | None = None

    @property
    def links(self) -> Sequence[int]:
        return range(-1, len(self.tokens) - 1) if self.parents is None else self.parents

    def block(self, pending: int) -> Block:
        return Block([pending, *self.tokens], [-1, *(parent + 1 for parent in self.links)])

    def children(self, row: int) -> list[Child]:
        """The tokens drafted after this row of the block, in order."""
        return [
            (self.tokens[node], None if self.q is None else self.q[node])
            for node, parent in enumerate(self.links)
            if parent == row - 1
        ]

    def select(self, nodes: Sequence[int]) -> "Draft":
        """The subtree of these nodes, which are in order and include their ancestors."""
        links, confidences = self.links, self.confidences
        moved = {-1: -1} | {node: index for index, node in enumerate(nodes)}
        return replace(
            self,
            tokens=[self.tokens[node] for node in nodes],
            parents=[moved[links[node]] for node in nodes],
            confidences=None if confidences is None else [confidences[node] for node in nodes],
            q=None if self.q is None else [self.q[node] for node in nodes],
        )

    def first(self, count: int) -> "Draft":
        if count >= len(self.tokens):
            return self
        parents, confidences, q = self.parents, self.confidences, self.q
        return Draft(
            tokens=self.tokens[:count],
            parents=None if parents is None else parents[:count],
            confidences=None if confidences is None else confidences[:count],
            origin=self.origin,
            q=None if q is None else q[:count],
        )

    def best_chain(self) -> "Draft":
        """The path with the most accepted tokens to expect; without confidences, the longest.

        Of a sampled tree it is the first path, since choosing by what was drawn would bias it.
        """
        if self.q is not None:
            path = [-1]
            for node, parent in enumerate(self.links):
                if parent == path[-1]:
                    path.append(node)
            return self.select(path[1:])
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
        """Called after each verify pass, with the target's logits and the committed path.

        An observer that sets `rough_logits = True` makes do with those of `verify_greedy`.
        """


class FeatureReader(Proposer, Protocol):
    """The proposer of a drafter whose `features` attribute names a `FeatureKind`."""

    def read(self, features: torch.Tensor) -> None:
        """The target's features [rows, width] of the tokens that its cache has just gained."""


class Drafter(Protocol):
    """Shared between requests and never changed by one."""

    def start(self, prompt: Sequence[int]) -> Proposer: ...


class SamplingDrafter(Protocol):
    """A drafter that samples its tokens, and returns their laws in `Draft.q`."""

    proposal_law: ProposalLaw

    def start(self, prompt: Sequence[int], sampler: DraftSampler | None = None) -> Proposer:
        """`sampler` is passed only if the request samples."""


AnyDrafter = Drafter | SamplingDrafter | Proposer  # One without state is its own proposer.


def start(drafter: AnyDrafter, prompt: Sequence[int], *sampler: DraftSampler) -> Proposer:
    """The proposer for one request."""
    return drafter.start(prompt, *sampler) if hasattr(drafter, "start") else drafter


def observes(proposer: Proposer) -> TypeGuard[Observer]:
    return hasattr(proposer, "observe")


def reads_exact_logits(proposer: object) -> bool:
    """A wrapper that forwards unknown names does not inherit what it wraps has allowed."""
    return hasattr(proposer, "observe") and not getattr_static(proposer, "rough_logits", False)


def features_of(drafter: AnyDrafter | None) -> FeatureKind | None:
    """If there are any, its proposers are `FeatureReader`s."""
    kind = getattr(drafter, "features", None)
    if isinstance(kind, tuple):
        return kind if kind and all(type(layer) is int for layer in kind) else None
    return kind if kind in get_args(LastState) else None


def proposal_law(drafter: AnyDrafter | None) -> ProposalLaw:
    """What the drafter declares. Treating it as a point mass is exact whatever it does."""
    law: Any = getattr(drafter, "proposal_law", "point_mass")
    if law not in get_args(ProposalLaw):
        raise ConfigError(
            f"a drafter's proposal_law must be one of {', '.join(get_args(ProposalLaw))}, "
            f"not {law!r}"
        )
    return law


def drafter_name(drafter: AnyDrafter | None) -> str:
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


def check_laws(draft: Draft, vocab_size: int) -> None:
    if draft.q is None:
        return
    if len(draft.q) != len(draft.tokens):
        raise MalformedDraftError("the draft's q does not have one entry for each token")
    for token, q in zip(draft.tokens, draft.q, strict=True):
        if q is None:
            continue
        if not isinstance(q, np.ndarray) or q.shape != (vocab_size,):
            raise MalformedDraftError(f"a q is not a NumPy array of {vocab_size} probabilities")
        if not (abs(q.sum() - 1) < 1e-5 and q.min() >= 0 and q[token] > 0):
            raise MalformedDraftError("a token cannot have been drawn from its q")


def clip(draft: Draft, *, most: int, deepest: int, ends: Collection[int]) -> Draft:
    """The first `most` tokens that could be emitted: not too deep, and not after an end token."""
    depths, kept = {-1: 0}, list[int]()
    for node, (token, parent) in enumerate(zip(draft.tokens, draft.links, strict=True)):
        if len(kept) < most and depths.get(parent, deepest) < deepest:
            kept.append(node)
            if token not in ends:
                depths[node] = depths[parent] + 1
    return draft if len(kept) == len(draft.tokens) else draft.select(kept)
