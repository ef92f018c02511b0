"""The settings and summaries of our own engine's jobs. Reading them loads no torch."""

from dataclasses import dataclass
from typing import Any

from draftgate.evidence.records import Record, Summary
from draftgate.settings.baseline import CostSettings, TimingSettings
from draftgate.settings.decision import Thresholds
from draftgate.settings.decoding import DecodingSettings
from draftgate.settings.serving import TimestampSettings, TrafficSettings
from draftgate.settings.stochastic import GatedSampling, StochasticSettings
from draftgate.settings.target import EngineSettings
from draftgate.settings.verifier import VerifierSettings
from draftgate.stats.load_rows import Limit
from draftgate.stats.outcomes import Correct
from draftgate.study.records import Requests, Seeded
from draftgate.study.verdicts import Choice, Retimed

ENGINE = "draftgate's own engine"  # As a subject, and as what a gate finds a fault in.


class OnTarget(Record):
    """Of every job that loads the target."""

    engine: EngineSettings
    decoding: DecodingSettings | None = None  # Comes from another part of its settings, if any.


class FreeDrafters(Record):
    drafters: dict[str, dict[str, Any]]  # Each entry, without the paths that count by content.


class VerifierJob(Record):
    verifier: VerifierSettings
    prompt_reuse: bool


class VerifierGate(Summary):
    JOB = "verifier_gate"

    outcome: str  # `correct`, with a space for its underscore.
    correct: Correct
    modes: list[str]
    checks: int
    failed: int
    near_ties: int
    rounds: int
    logit_rows: int
    max_logit_error: float | None
    rounded_tokens: int
    largest_regret: float | None
    noise: float | None
    noise_samples: int
    limit: float | None
    row_limit: float | None


class StochasticJob(Seeded):
    stochastic: StochasticSettings
    sampling: GatedSampling


class Approximation(Record):
    lenience: float
    mean_total_variation: float
    max_total_variation: float


class StochasticOutcome(Summary):
    JOB = "stochastic_gate"

    policy: str
    failures: list[str]


class StochasticGate(StochasticOutcome):
    """Of a gate that passed."""

    exact_paths: int
    tests: int
    smallest_p_value: float
    detectable_error: float
    power: float
    max_logit_error: float
    max_state_total_variation: float
    approximate: Approximation


class CostJob(Seeded):
    costs: CostSettings
    sampled: bool  # The table prices the commoner kind of pass.


class Costs(Summary):
    JOB = "cost_table"

    context: int
    step_ms: float
    five_rows_over_one: float


class StreamsJob(Requests):
    field: str  # Of the logged responses.


class Streams(Summary):
    JOB = "target_streams"

    train_tokens: int
    train_seconds: float
    logged_tokens: int
    logged_seconds: float
    logged_left_out: int | None


@dataclass(frozen=True, slots=True)
class Prediction:
    predicted_speedup: float | None = None  # Whole requests.
    predicted_decode_speedup: float | None = None
    predicted_low: float | None = None
    predicted_high: float | None = None
    predicted_decode_low: float | None = None
    predicted_decode_high: float | None = None


class Swept(Summary):
    """The predictions for all the traffic, frozen before the test split is timed."""

    JOB = "draft_sweep"

    policy: str
    finalists: Prediction
    best_free_arm: str
    best_free_speedup: float
    ceiling_speedup: float
    headroom: float
    headroom_low: float | None
    headroom_high: float | None


class SweptChoice(Swept, Choice):
    pass


class BaselineJob(Requests):
    timing: TimingSettings


class Baseline(Summary):
    """It has no figures if every output ended at its first token."""

    JOB = "lookup_baseline"

    policy: str
    claim: str
    confidence: float
    retimed: Retimed | None = None
    speedup: float | None = None
    decode_speedup: float | None = None
    break_even_accepted: float | None = None
    verifier_overhead: float | None = None
    verifier_overhead_low: float | None = None
    verifier_overhead_high: float | None = None
    engine_gain: float | None = None
    engine_gain_low: float | None = None
    engine_gain_high: float | None = None
    engine_gain_prompts: int | None = None
    peak_memory_bytes: int | None = None


class ReplayJob(Requests):
    serving: TrafficSettings
    timestamps: TimestampSettings  # Without its path.


class ServingJob(Record):
    confidence: float
    thresholds: Thresholds


class Serving(Summary):
    JOB = "serving"

    policy: str
    claim: str
    arm: str
    capacity_per_s: float
    confidence: float
    limits: dict[str, Limit]  # By the kind of arrivals.
