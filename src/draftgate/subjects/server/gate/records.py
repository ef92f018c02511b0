"""The server gate's tables."""

from dataclasses import dataclass

from draftgate.evidence.tables import Table
from draftgate.measure.ruling import Identity, Mismatch
from draftgate.study.timed_rows import Tokens
from draftgate.subjects.server.fleet import ServerRow
from draftgate.subjects.server.records import Pace


@dataclass(frozen=True, slots=True)
class Noise:
    prompt_id: str
    position: int
    nats: float


@dataclass(frozen=True, slots=True)
class Setup:
    together: bool
    shows_ids: bool
    server: str  # The dialect's name for it.
    reference: str  # A `Reference`, as JSON.
    expected_rate: float  # Of changed tokens, by its noise.
    accepted: int  # Of the log's requests that were tried.
    room: int = 0  # For so many servers beside the ordinary one.


@dataclass(frozen=True, slots=True)
class Kept:
    case: str  # A `Case`, as JSON.


@dataclass(frozen=True, slots=True)
class Asked:
    arm: str
    case: str
    prompt_id: str


@dataclass(frozen=True, slots=True)
class Audited:
    identity: Identity
    tokens: int
    drafted: int | None
    accepted: int | None
    divergences: int
    largest_regret: float | None
    breach: str
    is_new_text: bool = False  # It is not short, and copies neither its prompt nor itself.


@dataclass(frozen=True, slots=True)
class Texts:
    expected_text: str
    actual_text: str


@dataclass(frozen=True, slots=True)
class LeftOut:
    arm: str
    reason: str


@dataclass(frozen=True, slots=True)
class Found:
    arm: str
    endpoint: str  # As JSON.


PACE = Table("pace", Pace)
FOUND = Table("found", Found)
NOISE = Table("noise", Noise)
SETUP = Table("setup", Setup)
CASES = Table("cases", Kept, private=True)
CHECKS = Table("checks", (Asked, Audited))
SERVERS = Table("servers", ServerRow)
LEFT_OUT = Table("left_out", LeftOut)
OUTPUTS = Table("outputs", (Asked, Tokens), private=True)
MISMATCHES = Table("mismatches", (Asked, Mismatch, Texts), private=True)
