"""What a benchmark was asked for and what it found, as `--json` writes it.

A field that was added later has a default, so that earlier files still open.
"""

from dataclasses import dataclass, field

from draftgate.bench.steps import Steps
from draftgate.measure.ruling import Check, Mismatch
from draftgate.targets.protocol import TargetInfo

GENERATE, ORDINARY, NO_PROPOSAL = "generate", "ordinary", "no proposal"
PASSES, TUNING, REQUESTS, LOAD = "single passes", "tuning", "requests", "load"  # The timed phases.


@dataclass(frozen=True, slots=True)
class Settings:
    model: str
    revision: str | None
    engine: str
    device: str
    dtype: str
    threads: int | None
    per_category: int
    tokens: int
    max_draft: int | None
    contexts: list[int]
    drafters: list[str]
    assistant: str | None
    ngram_prompts: int
    seed: int
    count: int | None = None
    spec_bench_tasks: bool = False
    prefills: list[int] = field(default_factory=list)
    bare_assistant: bool = True
    generate_prompts: int | None = None
    peer_bits: list[int] = field(default_factory=list)
    openvino: str | None = None
    tune_prompts: int = 0
    tune_tokens: int = 0
    clients: list[int] = field(default_factory=list)
    load_groups: int = 0
    ik_llama: str | None = None


@dataclass(frozen=True, slots=True)
class Run:
    case: int
    category: str
    method: str
    tokens: int
    passes: int
    prefill_ms: float
    total_ms: float
    loops: bool  # The expected output does.
    # identical, near_tie, mismatch, or so far unchecked. A peer's is identical or differs.
    identity: str
    mismatch: Mismatch | None = None
    check: Check = "generate"
    document: int | None = None  # Prompts of one document share it.
    changed: bool = False  # By a peer's speculation, from that peer's output without it.


@dataclass(frozen=True, slots=True)
class TuningTrial:
    """One way to run, on the tune prompts. Only the trials of one `knob` ran side by side."""

    search: str
    knob: str
    tried: str
    tokens_per_s: float | None  # As if each request ran to the benchmark's `tokens`.
    failure: str | None = None


@dataclass(frozen=True, slots=True)
class PeerArm:
    method: str
    bits: int  # Of its weights.
    build: str
    command: str
    without_speculation: str | None = None  # The method that differs from it in that alone.


@dataclass(frozen=True, slots=True)
class LoadRun:
    """One replay of a closed loop."""

    clients: int
    group: int  # Of documents. Different groups share none.
    speculation: bool
    requests: int
    tokens: int
    waited_ms: float  # From arrival to the last token, over all requests.
    wall_ms: float
    near_ties: int
    mismatches: int


@dataclass(slots=True)
class Benchmark:
    settings: Settings
    target: TargetInfo
    threads: int
    steps: Steps
    runs: list[Run] = field(default_factory=list)
    not_run: dict[str, str] = field(default_factory=dict)  # Methods, with the reason.
    overlong: int = 0
    ngram_tokens: int = 0
    peak_memory_bytes: int = 0
    tune_prompts: int = 0
    trials: list[TuningTrial] = field(default_factory=list)
    best: str | None = None  # Our drafter for the headline. No timed prompt had a say in it.
    peers: list[PeerArm] = field(default_factory=list)
    idle_cores: float | None = None  # Kept busy by all arms together, with no request.
    load: list[LoadRun] = field(default_factory=list)
    finished: bool = True
    resamples: int | None = None  # A file without them was published with jackknife intervals.
    other_cores: dict[str, float] = field(default_factory=dict)  # Kept busy by others, by phase.
    changed_by_ours: dict[str, int] = field(default_factory=dict)  # Outputs, by our drafter.

    @property
    def has_mismatch(self) -> bool:
        ours = (run for run in self.runs if not run.method.startswith(GENERATE))
        under_load = any(one.mismatches for one in self.load)
        return under_load or any(run.identity == "mismatch" for run in ours)
