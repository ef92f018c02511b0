"""A target and a drafter that look their logits up, so that the real loop can run very often."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from draftgate.decoding.draft import Draft, ProposalLaw
from draftgate.decoding.sampling import DraftSampler
from draftgate.decoding.streams import Law
from draftgate.targets.protocol import Block, FeatureKind, TargetInfo

# Logits [vocab], given the tokens that follow the fixed prefix.
Table = Callable[[tuple[int, ...]], torch.Tensor]


class _Session:
    features = None

    def __init__(self, length: int) -> None:
        self.length = length
        self.held: tuple[int, ...] = ()  # After the prompt.
        self.scored: list[tuple[int, ...]] = []

    def commit(self, rows: Sequence[int]) -> None:
        self.held = self.scored[rows[-1]]
        self.length += len(rows)


class TableTarget:
    """Its prefill makes `first` certain, so the prefix is fixed when the first round begins."""

    tokenizer = None

    def __init__(self, table: Table, first: int, config: Any, can_branch: bool = True) -> None:
        self.table, self.first, self.generation_config = table, first, config
        self._certain = torch.full_like(table(()), -1e30)
        self._certain[first] = 0
        self.info = TargetInfo.stand_in("table", len(self._certain), None, can_branch)

    def prefill(
        self, prompt: Sequence[int], reserve: int, features: FeatureKind | None = None
    ) -> tuple[_Session, torch.Tensor]:
        return _Session(len(prompt)), self._certain

    def verify(self, work: Sequence[tuple[_Session, Block]]) -> list[torch.Tensor]:
        for session, block in work:
            session.scored = []
            for token, parent in zip(block.tokens, block.parents, strict=True):
                before = session.held if parent < 0 else session.scored[parent]
                session.scored.append((*before, token))
        return [torch.stack([self.table(ids[1:]) for ids in s.scored]) for s, _ in work]


@dataclass(frozen=True, slots=True)
class TableDrafter:
    """Drafts the tree `parents` in the first round, whatever the limit, and one token in the rest.

    With several tables, a latent code picks one for the whole draft.
    """

    tables: Sequence[Table]
    parents: Sequence[int]
    proposal_law: ProposalLaw = "sequential"
    certain: Sequence[int] = ()  # Nodes that take the likeliest token which no sibling has.
    _prefix_length: int = 0
    _sampler: DraftSampler | None = None

    def start(self, prompt: Sequence[int], sampler: DraftSampler | None = None) -> "TableDrafter":
        return replace(self, _prefix_length=len(prompt) + 1, _sampler=sampler)

    def propose(self, history: Sequence[int], limit: int) -> Draft:
        past, sampler = tuple(history[self._prefix_length :]), self._sampler
        parents, table = self.parents[:1] if past else self.parents, self.tables[0]
        if sampler and len(self.tables) > 1:
            even = sampler.law(torch.zeros(len(self.tables)), ())
            table = self.tables[sampler.stream.pick(even)]
        paths: dict[int, tuple[int, ...]] = {-1: ()}
        tokens, confidences, laws = list[int](), list[float](), list[Law | None]()
        for node, parent in enumerate(parents):
            logits = table(past + paths[parent])
            if sampler and node not in self.certain:
                token, q = sampler.sample(logits, paths[parent])
            else:
                scores = logits.numpy().copy()
                scores[[tokens[n] for n in range(node) if parents[n] == parent]] = -float("inf")
                token, q = int(scores.argmax()), None
            paths[node] = (*paths[parent], token)
            tokens.append(token)
            confidences.append(1.0 if q is None else float(q[token]))
            laws.append(q)
        return Draft(tokens, parents, confidences, q=laws)
