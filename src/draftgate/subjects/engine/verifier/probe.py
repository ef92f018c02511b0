"""A target that watches another: what the loop asks of it, and what its cache then holds."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from draftgate.subjects.engine.verifier.cases import Case
from draftgate.targets.protocol import Block, FeatureKind, Target, verify_greedy

Path = tuple[int, ...]  # Every token up to a scored row, and its own.


class ContractError(Exception):
    """The loop or the engine broke the contract. The message holds no token id."""


@dataclass(frozen=True, slots=True)
class Pass:
    """One verify and commit of one session, as the engine saw it."""

    rows: int
    kept: int
    cached_length: int
    batch: int


class WatchedSession:
    def __init__(self, inner: Any, prompt: Sequence[int], every_row: bool) -> None:
        self.inner = inner
        self.tokens = list(prompt)  # What the cache should hold.
        self.passes: list[Pass] = []
        self.scored: list[tuple[Path, torch.Tensor]] = []
        self.open: tuple[Block, torch.Tensor, int] | None = None  # With the batch size.
        self._every_row = every_row
        self._check_length("prefill")

    @property
    def length(self) -> int:
        return int(self.inner.length)

    @property
    def features(self) -> torch.Tensor | None:
        return self.inner.features

    def commit(self, rows: Sequence[int]) -> None:
        if self.open is None:
            raise ContractError("state: a commit follows no verify pass")
        (block, logits, batch), self.open = self.open, None
        for row in range(len(block.tokens)) if self._every_row else rows:
            path = (*self.tokens, *(block.tokens[step] for step in block.path(row)))
            self.scored.append((path, logits[row].clone()))
        self.inner.commit(rows)
        self.tokens += [block.tokens[row] for row in rows]
        self._check_length(f"round {len(self.passes)}")
        self.passes.append(Pass(len(block.tokens), len(rows), self.length, batch))

    def _check_length(self, after: str) -> None:
        if self.length != len(self.tokens):
            raise ContractError(
                f"state: after {after} the cache holds {self.length} tokens, not {len(self.tokens)}"
            )


class Probe:
    """Shows the loop the case's settings and limits. The target's own are left as they are."""

    def __init__(self, target: Target, case: Case) -> None:
        self.target = target
        self.info = replace(target.info, **case.limits)
        self.tokenizer = target.tokenizer
        self.generation_config = copy.deepcopy(target.generation_config)
        for name, value in case.settings.items():
            setattr(self.generation_config, name, value)
        self.sessions: list[WatchedSession] = []
        self._every_row = case.every_row
        self._passes_left = 2 * sum(job.budget for job in case.jobs)  # A broken loop may not end.

    def prefill(
        self, prompt: Sequence[int], reserve: int, features: FeatureKind | None = None
    ) -> tuple[WatchedSession, torch.Tensor]:
        inner, logits = self.target.prefill(prompt, reserve, *filter(None, [features]))
        session = WatchedSession(inner, prompt, self._every_row)
        session.scored.append((tuple(prompt), logits.clone()))
        self.sessions.append(session)
        return session, logits

    def verify(self, work: Sequence[tuple[WatchedSession, Block]]) -> list[torch.Tensor]:
        self._passes_left -= 1
        if self._passes_left < 0:
            raise ContractError("tokens: decoding ran far past its budget")
        limit = self.info.context_limit
        for session, block in work:
            if session.open is not None:
                raise ContractError("state: a verify pass was never committed")
            if limit is not None and session.length + max(block.depths()) >= limit:
                raise ContractError(f"state: a row was placed past the context of {limit}")
            if not (self.info.can_branch or block.is_chain):
                raise ContractError("state: a tree reached a target that cannot branch")
        scores = self.target.verify([(session.inner, block) for session, block in work])
        for (session, block), logits in zip(work, scores, strict=True):
            session.open = block, logits.clone(), len(work)
        return scores

    def verify_greedy(self, work: Sequence[tuple[WatchedSession, Block]]) -> list[torch.Tensor]:
        """The loop gets screened logits and their cache. The exact ones are kept for the checks."""
        exact = self.verify(work)
        if not self.info.screens:
            return exact
        screened = verify_greedy(self.target, [(session.inner, block) for session, block in work])
        ours, right = (torch.cat(scores).max(1) for scores in (screened, exact))
        same_bits = ours.values.isclose(right.values, rtol=0, atol=0, equal_nan=True)
        if not (same_bits.all() and ours.indices.equal(right.indices)):
            raise ContractError("logits: the screen changed the highest logit of a row")
        return screened
