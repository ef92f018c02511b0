"""Whether to train a drafter, as the report, the terminal and MLflow read it."""

from dataclasses import dataclass

from draftgate.evidence.records import Record
from draftgate.pilot.next_run import NextRun
from draftgate.stats.outcomes import Train
from draftgate.study.verdicts import Decision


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


class PassCosts(Record):
    step_ms: float
    row_ms: float


class Training(Record):
    """For the traffic's mix."""

    verdict: Train
    reason: str
    next_step: str
    run: NextRun | None = None
    figures: Figures | None = None
    strata: list[TrainingRow] = []
    predicted: bool = False  # From a server's costs. The next three are then given.
    chain: int | None = None
    hit_rate: float | None = None
    costs: PassCosts | None = None


class GoNoGo(Decision):
    JOB = "go_no_go"

    training: Training
