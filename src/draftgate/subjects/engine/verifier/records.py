"""What the verifier gate leaves behind, as flat rows. Mismatches and outputs hold token ids."""

from dataclasses import dataclass, field
from typing import Literal

from draftgate.decoding.trace import Round
from draftgate.measure.ruling import Mismatch
from draftgate.stats.regret import Noise

Mode = Literal["chain", "tree", "batch", "reuse"]
Status = Literal["passed", "failed", "near_tie", "not_applicable"]


@dataclass(frozen=True, slots=True)
class Check:
    """One case of one fixture. Fixture, case and prompt id together name it in every table."""

    fixture: str
    case: str
    mode: Mode
    prompt_id: str
    status: Status
    detail: str  # Never holds prompt text or token ids.
    rounds: int = 0
    logit_rows: int = 0  # Scored rows that were compared with an uncached forward.
    max_logit_error: float | None = None


@dataclass(frozen=True, kw_only=True)
class _Place:
    fixture: str
    case: str
    prompt_id: str
    request: int  # A case may run several.


@dataclass(frozen=True, kw_only=True)
class RoundRow(_Place, Round):
    index: int


@dataclass(frozen=True)
class MismatchRow(Mismatch, _Place): ...


@dataclass(frozen=True)
class RoundingRow(_Place):
    """A token that rounding changed."""

    position: int
    regret: float


@dataclass(frozen=True)
class OutputRow(_Place):
    expected: list[int]
    actual: list[int]
    stop_reason: str


@dataclass(frozen=True, slots=True)
class GateRecord:
    noise: list[Noise] = field(default_factory=list)
    roundings: list[RoundingRow] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    rounds: list[RoundRow] = field(default_factory=list)
    mismatches: list[MismatchRow] = field(default_factory=list)
    outputs: list[OutputRow] = field(default_factory=list)
