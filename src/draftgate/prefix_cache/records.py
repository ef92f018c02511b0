"""The settings and summaries of the prefix cache's jobs. Reading them loads no torch."""

from dataclasses import dataclass
from enum import StrEnum, auto

from draftgate.evidence.records import Record, Summary
from draftgate.settings.prefix_cache import RecipeSettings, RequestSettings
from draftgate.study.records import Intervals, Seeded


class Gate(Summary):
    JOB = "prefix_cache_gate"

    checks: int
    failed: int
    cases: int


class OnDevice(Seeded):
    device: str


class TrainingJob(OnDevice):
    recipe: RecipeSettings


class Trained(Summary):
    JOB = "prefix_cache_training"

    codec_steps: int
    generator_steps: int
    kept_step: int
    training_s: float
    validation: dict[str, float]  # The kept step's metrics.


class TimingJob(OnDevice):
    timing: RequestSettings


@dataclass(frozen=True, slots=True)
class SkippedRow:
    batch: int
    reason: str


class Timing(Summary):
    JOB = "prefix_cache_timing"

    checkpoint_sha256: str
    size: int
    levels: list[int]
    generator_parameters: int
    cached_positions: int  # That one board computes.
    uncached_positions: int
    requests: int
    skipped: list[SkippedRow]


class QualityJob(OnDevice):
    test_boards: int


class Quality(Summary):
    JOB = "prefix_cache_quality"

    boards: int
    batch: int
    ordered_boards_sha256: str


class BenchJob(Intervals):
    min_speedup: float
    max_contention: float
    smoke: bool


class Advice(StrEnum):
    ENABLE = auto()
    KEEP_EXPERIMENTAL = "keep experimental"


class AdviceCause(StrEnum):
    OUTPUTS_DIFFER = auto()
    NOTHING_SOLVED = auto()
    NOTHING_TIMED = auto()
    TOO_FEW = auto()
    CONTENTION = auto()
    NOT_ABOVE_BAR = auto()
    ABOVE_BAR = auto()


class Recommendation(Record):
    verdict: Advice
    reason: str
    cause: AdviceCause | None = None  # Format 1 kept only the sentence.
    batches: tuple[int, ...] = ()  # The sizes that `enable` holds for.


@dataclass(frozen=True, slots=True)
class CostRow:
    batch: int
    path: str
    first_call_ms: float
    p50_ms: float
    p95_ms: float
    total_ms: float  # Of the measured repetitions.
    boards_per_s: float
    payload_bytes: int
    peak_bytes: int
    weight_bytes: int


@dataclass(frozen=True, slots=True)
class SpeedupRow:
    batch: int
    against: str  # The faster uncached path.
    speedup: float
    low: float | None
    high: float | None


@dataclass(frozen=True, slots=True)
class QualityRow:
    difficulty: str
    path: str
    boards: int
    solved: float
    cell_accuracy: float
    clue_retention: float
    same_codes: int  # Boards on which they equal the cached path's.
    same_tokens: int


class Bench(Summary):
    JOB = "prefix_cache_bench"

    smoke: bool
    recommendation: Recommendation
    confidence: float
    boards: int
    differing_boards: int
    other_cores: float
    speedups: dict[str, SpeedupRow]  # By `batch_N`.
    costs: dict[str, CostRow]  # By `batch_N_PATH`.
    skipped: list[SkippedRow]
    quality: dict[str, QualityRow]  # The cached path's, by difficulty.
