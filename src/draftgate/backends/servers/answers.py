"""What comes back from one request to a server."""

from dataclasses import dataclass, field
from typing import Any

from draftgate.backends.servers.replies import Completion
from draftgate.decoding.trace import Result
from draftgate.measure.ruling import REFUSED
from draftgate.workloads.text import units_of

UNSEEN = -1  # Stands for a token that the server counted, and did not show.
CANCELLED = "cancelled"

Scores = dict[int, float]  # Log-probabilities of the likeliest tokens.


@dataclass(slots=True)
class Progress:
    """A reply so far. Its counts are the server's own, and None where it gives none."""

    tokens: list[int] = field(default_factory=list)
    text: str = ""
    reason: str | None = None  # eos, length, stop_string, cancelled, ran_on or refused.
    scores: list[Scores] = field(default_factory=list)  # One for each token; it may be empty.
    prompt_tokens: int | None = None
    drafted: int | None = None
    accepted: int | None = None
    server_ms: float | None = None
    prompt_ms: float | None = None  # The part of it before the first token.
    reused_tokens: int | None = None
    completion: Completion | None = None  # Of a logged request, whose tokens are all unseen.
    ids: list[int] = field(default_factory=list)  # Of those tokens, if they were asked for.
    sent: tuple[str, dict[str, Any]] = field(default_factory=lambda: ("", {}))  # Path and body.

    @classmethod
    def refused(cls, status: int, words: str) -> "Progress":
        return cls(reason=REFUSED, completion=Completion(refusal=status, words=words))


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer(Result):
    """It has no rounds: a client cannot see them."""

    seen: Progress
    bursts: list[tuple[float, int]]  # When tokens arrived, in ms, and how many.
    tries: int

    @property
    def counts(self) -> tuple[int | None, int | None]:
        return self.seen.drafted, self.seen.accepted

    @property
    def units(self) -> list[int]:
        return units_of(self.seen.text) if self.seen.completion else self.tokens
