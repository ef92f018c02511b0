"""The settings and summaries of the pilot's jobs. Reading them loads no torch."""

from enum import StrEnum
from typing import Literal

from draftgate.evidence.records import Record, Summary
from draftgate.settings.decision import DecisionSettings
from draftgate.settings.pilot import ContestSettings, PilotSettings, PlanSettings
from draftgate.settings.pilot_arms import BudgetSettings, Kind
from draftgate.settings.teacher import ShardSettings
from draftgate.study.records import Requests, Seeded

TUNE_SHARD = "teacher_shard.tune"


class PlanJob(Record):
    pilot: PilotSettings  # Without the teacher's path.
    min_headroom: float


class FrozenPlan(PlanSettings, Summary):
    JOB = "pilot_plan"

    headroom: float | None
    limit_s: float  # The tighter of `max_minutes` and `max_spend`.


class PlanLimit(StrEnum):
    """By its settings."""

    JOB = "max_job_minutes"
    WHOLE = "max_minutes or max_spend"


class Stopped(Summary):
    """Of any job that makes teacher data or trains."""

    limit: PlanLimit | None = None  # That stopped it, or a job that it needs.


class TuneShardJob(Seeded):
    tokens: int
    layers: list[int] | None


class ShardJob(Seeded):
    teacher: ShardSettings
    layers: list[int] | None
    index: int


class Shard(Summary):
    prompts: int
    prompt_tokens: int
    output_tokens: int
    drafter_tokens: int
    history_model: str
    seconds: float
    file_bytes: int
    tokens_sha256: str


class Learning(BudgetSettings):
    """The settings of an arm that shape its weights."""

    learning_rate: float
    vocab_size: int


class HeadLearning(Learning):
    features: Literal["post_norm", "pre_norm"]


class NcmLearning(Learning):
    codec_steps: int
    block_size: int
    level_budget: int
    histories: Literal["teacher_forced", "on_policy"]
    target_features: bool


class OnShards(Record):
    shards: list[str]  # The jobs of its teacher data.


class CodecJob(Seeded, OnShards):
    recipe: NcmLearning
    min_reconstruction: float


class Reconstructed(Summary):
    tokens: int
    in_vocabulary: int
    reconstructed: int
    coverage: float
    accuracy: float
    in_vocabulary_accuracy: float


class DrafterJob(Seeded, OnShards):
    kind: Kind
    recipe: Learning | HeadLearning | NcmLearning


class Trained(Summary):
    kept_step: int
    teacher_tokens: int
    history_models: list[str]
    seconds: float  # Over all resumes.
    tune_first_draft: float
    tune_accepted_length: float


class Entry(Record):
    """An arm, as the jobs after its training know it."""

    kind: Kind
    factor: str | None  # The one setting in which it differs from its base.
    trained_by: str
    share: float
    caps: list[int]
    tau: float
    shape: str


class Candidates(OnShards):
    arms: dict[str, Entry]
    merged: list[str]


class SweepJob(Requests):
    prompts: int | None
    curves: dict[str, list[str]]  # By base, the jobs that train it on less data.


class PilotSweep(Summary):
    JOB = "pilot_sweep"

    best_arm: str
    policy: str


class TimingJob(Requests):
    contest: ContestSettings


class QualityJob(Record):
    prompts: int | None
    tokens: int


class Quality(Summary):
    JOB = "pilot_quality"

    first_draft: dict[str, float]  # The share that is accepted, by arm.


class PilotOutcome(Summary):
    JOB = "drafter_pilot"

    plan: FrozenPlan | None  # None is made if the baseline had nothing to measure.
    entered: bool
    stopped: bool  # A limit stopped a base.
    stopped_variants: list[str]
    unserved: bool = False  # A head was trained, and the server could not be given it.
    seconds: float
    spend: float  # In the currency of the plan's `price_per_hour`.


class Gain(Record):
    """Over the best free drafter, on the same prompts in the same run."""

    gain: float
    low: float | None
    high: float | None


class DrafterPilot(PilotOutcome):
    """Of a pilot that timed its candidates."""

    plan: FrozenPlan
    candidate: str  # The best on the tune split.
    trained_arm: str
    gain: float
    gains: dict[str, Gain]  # Of each timed candidate, the highest first.
    cost_s: dict[str, float]  # By arm: its teacher data and training.
    best_of_each_base: dict[str, float | None]  # Their predicted speed-ups, in that same order.
    claim: str
    policy: str
    flags: str | None = None  # On a server: the candidate's, and the arm that it had to beat.
    against: str | None = None


class GoNoGoJob(Record):
    decision: DecisionSettings
