"""The rows that the paired timer leaves. Reading them loads no torch."""

from dataclasses import dataclass, replace
from typing import Literal

from draftgate.decoding.trace import Round
from draftgate.evidence.tables import Table
from draftgate.measure.ruling import Check, Identity, Mismatch

WARM_UP_TOKENS = 8
# retried: some request of its turn was sent more than once, so no figure counts the turn.
# retimed: the second timing of a pair whose first was far from the others.
# refused: the ordinary server would not take it.
Condition = Literal["cold", "warmup", "measured", "retried", "retimed", "refused"]


@dataclass(frozen=True, slots=True)
class RequestRow:
    request: str  # Joins the tables.
    prompt_id: str
    stratum: str
    document: str
    arm: str
    drafter: str
    cap: int
    condition: Condition  # Cold: the arm's first call in its process.
    repeat: int
    place: int  # In the order of its turn.
    block: int | None  # Where each arm answered several prompts in its turn.
    prompt_tokens: int
    output_tokens: int
    stop_reason: str
    prefill_ms: float
    total_ms: float
    peak_memory_bytes: int  # Of the process, with the reference model if that is timed.
    other_cores: float
    identity: Identity
    loops: bool
    copied_share: float
    check: Check
    subsample: bool  # Its prompt is one of those on which the controls were timed too.
    reused_tokens: int | None  # Of the prompt. None: a server does not say.
    in_thought: bool  # A thinking model had not begun its answer when the output ended.
    drafted: int | None  # None: a server does not say.
    accepted: int | None
    server_ms: float | None  # By a server's own clock.
    tries: int
    sent_before: bool  # By an earlier run or by others, to a URL that may remember it.
    divergences: int
    largest_regret: float | None
    breach: str


@dataclass(frozen=True, slots=True)
class RequestKey:
    request: str
    prompt_id: str
    arm: str
    condition: Condition


@dataclass(frozen=True, slots=True)
class Tokens:
    tokens: list[int]


@dataclass(frozen=True, slots=True)
class Arrived:
    at_ms: float
    tokens: int


REQUESTS = Table("requests", RequestRow)
ROUNDS = Table("rounds", (RequestKey, Round))
BURSTS = Table("bursts", (RequestKey, Arrived))  # Of arms that show no rounds.
OUTPUTS = Table("outputs", (RequestKey, Tokens), private=True)
MISMATCHES = Table("mismatches", (RequestKey, Mismatch), private=True)
TABLES = [REQUESTS, ROUNDS, BURSTS, OUTPUTS, MISMATCHES]


def drafter_and_cap(arm: str) -> tuple[str, int]:
    """Our engine's arms are named as `lookup@4`. Others have no cap."""
    drafter, _, cap = arm.rpartition("@")
    return (drafter, int(cap)) if drafter and cap.isdigit() else (arm, 0)


def to_microseconds(one: Round) -> Round:
    """As tables keep it. Finer digits are noise, and would be half the size of a study's bundle."""
    return replace(
        one,
        propose_ms=round(one.propose_ms, 3),
        verify_ms=round(one.verify_ms, 3),
        state_ms=round(one.state_ms, 3),
        at_ms=round(one.at_ms, 3),
    )
