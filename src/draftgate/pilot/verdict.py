"""Whether to train a drafter, as the report, the terminal and MLflow read it."""

from dataclasses import dataclass
from enum import StrEnum, auto

from draftgate.evidence.records import Record
from draftgate.pilot.next_run import NextRun
from draftgate.stats.interval import Ratio
from draftgate.stats.outcomes import Train
from draftgate.study.verdicts import Decision


class TrainCause(StrEnum):
    ABOVE_BAR = auto()
    PREFILL = auto()  # These three are a no-go.
    BELOW_BAR = auto()
    NO_HEADROOM = auto()
    UNSETTLED = auto()  # The gain, or what more training would give, spans the bar.
    TOO_FEW = auto()
    CONTENTION = auto()
    ONLY_WITH_LOOPS = auto()
    SMOKE = auto()
    STOPPED = auto()
    NOTHING_TRAINED = auto()
    NO_CURVE = auto()
    UNDER_LOAD = auto()
    NOT_SERVED = auto()
    ALREADY_A_HEAD = auto()
    UNCOVERED = auto()
    SHORT_LOG = auto()  # Most teacher prompts were made up.
    UNTAUGHT = auto()  # The server writes to a schema what the teacher wrote freely.
    NO_HEAD = auto()  # Only stored results have these three.
    SAMPLED = auto()
    NO_ROW_COST = auto()

    @property
    def verdict(self) -> Train:
        if self in (TrainCause.PREFILL, TrainCause.BELOW_BAR, TrainCause.NO_HEADROOM):
            return Train.NO_GO
        return Train.GO if self is TrainCause.ABOVE_BAR else Train.INCONCLUSIVE


@dataclass(frozen=True, slots=True)
class TrainingRow:
    stratum: str
    verdict: Train
    reason: str
    next_step: str
    gain: float
    low: float | None
    high: float | None
    documents: int
    cause: TrainCause | None = None


class Figures(Record):
    """Of the chosen candidate, against the best drafter that needs no training."""

    arm: str
    gain: float
    low: float | None
    high: float | None
    tokens_per_pass: float
    to_break_even: float | None
    to_be_useful: float | None
    cost_s: float
    tokens_to_repay: float | None


class Forecast(Record):
    """For a run with `scale` times the teacher data and the steps."""

    scale: int
    gain: Ratio
    first_draft: Ratio  # The share that is accepted, on the tune split.


class PassCosts(Record):
    step_ms: float
    row_ms: float


class Training(Record):
    """For the traffic's mix."""

    verdict: Train
    reason: str
    next_step: str
    cause: TrainCause | None = None  # Format 1 kept only the sentence.
    run: NextRun | None = None
    figures: Figures | None = None
    strata: list[TrainingRow] = []
    forecasts: list[Forecast] = []
    flags: str | None = None  # With which a server ran the head.
    predicted: bool = False  # From a server's costs. Only stored results have these four.
    chain: int | None = None
    hit_rate: float | None = None
    costs: PassCosts | None = None

    @classmethod
    def of(
        cls, cause: TrainCause, reason: str, step: str, run: NextRun | None = None
    ) -> "Training":
        return cls(verdict=cause.verdict, reason=reason, next_step=step, cause=cause, run=run)


class GoNoGo(Decision):
    JOB = "go_no_go"

    training: Training
