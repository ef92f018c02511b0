"""What the shared jobs conclude, as the report, the terminal and MLflow read it."""

from dataclasses import dataclass
from typing import Literal

from draftgate.evidence.records import Record, Summary
from draftgate.settings.decision import Slo
from draftgate.stats.compared import TIMES_ITS_OWN
from draftgate.stats.load_rows import Gain, Limit, Load, Rate
from draftgate.stats.needed import Work
from draftgate.stats.outcomes import ArmOutcome, Cause, Correct, Ended, Serve, Train

_FEW = 2


class Launch(Record):
    """How a server's arm is started or reached. Its credentials are masked."""

    flags: str | None = None  # What it adds to the ordinary command.
    command: str | None = None
    url: str | None = None
    request: str | None = None  # What it adds to each request, as JSON.


class ClientChecks(Record):
    """Counts of a server's answers to logged requests, each beside the ordinary server's."""

    features: list[str] = []
    greedy: int = 0
    changed: int = 0  # Of the greedy ones.
    unscored: int = 0  # Of those, the ones that no log-probability explains.
    expected: float = 0.0  # Changes in as many tokens, at the ordinary server's own rate.
    sampled: int = 0
    calls: int = 0  # Greedy answers with a tool call.
    calls_changed: int = 0
    # These are the arm's count, the ordinary server's, and that of the pairs.
    json_valid: tuple[int, int, int] = (0, 0, 0)
    calls_valid: tuple[int, int, int] = (0, 0, 0)
    loops: tuple[int, int, int] = (0, 0, 0)

    @property
    def unexplained(self) -> bool:
        """Their rate is all that speaks for such changes, so it must be like the server's own."""
        return self.unscored > _FEW + TIMES_ITS_OWN * self.expected


class Searched(Record):
    """What the search for a server's flags covered. Its speed-ups are of the tune split."""

    arm: str | None  # The first finalist to pass the gate.
    methods: dict[str, int]  # The settings of each that were priced or timed.
    not_searched: dict[str, str]  # With the reason.
    raced: int
    predicted: float | None  # For that arm.
    row_steps: float | None  # What a token of a lookup's draft costs.
    added_steps: dict[int, float] = {}  # To a pass, by a full draft of each length that was timed.
    clients: int = 1
    best_loaded: str | None = None  # Flags that the prices favour at `clients`. Empty: none pays.


class Spent(Record):
    """Where the time of a server's test requests went."""

    prefill_share: float  # Of the ordinary server's.
    ordinary_ms: tuple[float, float]  # A mean request's prefill, and its decoding.
    arm_ms: tuple[float, float]
    drafted_share: float | None  # Drafted tokens for each token of output.
    hit_rate: float | None
    token_steps: float | None  # What a drafted token costs, and so the hit rate that repays it.


class Choice(Summary):
    """Of the job that chooses on the tune split. Later jobs need no other word of the subject."""

    arm: str  # For all the traffic.
    by_stratum: dict[str, str] = {}  # Where a subject can serve each stratum its own way.
    subject: str
    arms: dict[str, ArmOutcome]  # In the gate and on the tune split.
    considered: int  # Arms that were priced or timed.
    gate_claim: str
    gate_rounded_tokens: int = 0
    tune_rounded_outputs: int = 0
    launch: Launch | None = None
    caveats: list[str] = []  # What the evidence could not see.
    checked: ClientChecks | None = None  # In the gate.
    against_itself: ClientChecks | None = None  # The ordinary server there, under load.
    searched: Searched | None = None
    side_effects: list[str] = []  # What its method changes besides.

    def arm_for(self, stratum: str) -> str:
        return self.by_stratum.get(stratum, self.arm)


class Audited(Summary):
    """Of a timed job, whose every output is also held to the ordinary side's."""

    policy: str
    correct: Correct
    claim: str
    outputs: dict[str, int]  # By what the audit found.
    checks: dict[str, int]  # By what they were held to.
    near_ties: int
    mismatches: int
    reused_share: float | None  # Of the prompt tokens, those that came from a cache.
    checked: ClientChecks | None = None


class Timed(Audited):
    requests: int
    prompts: int  # These three count the ordinary side's first timings.
    sampled_prompts: int
    ended_in_thought: int
    retried: int  # Prompts that had to be sent again, and count in no figure.
    refused: int = 0  # By the ordinary server. These count in no figure either.
    ran_on: int = 0  # Prompts on which we hung up, for an output without end.
    ended_at_budget: int = 0
    arm_reused_share: float | None = None


class Replayed(Audited):
    pairs: int


@dataclass(frozen=True, slots=True)
class ServingRow:
    stratum: str
    verdict: Serve
    reason: str
    cause: Cause
    drafter: str = ""
    cap: int = 0
    speedup: float | None = None
    low: float | None = None
    high: float | None = None
    speedup_without_loops: float | None = None
    documents: int = 0
    ended: Ended = Ended.OUT_OF_DOCUMENTS
    looks: int = 0  # Declared beforehand.
    confidence: float | None = None  # Of this interval alone.


class LoadCheck(Record):
    """At `decision.clients`. If it was not checked, it has a reason and no more."""

    verdict: Serve | Literal["not checked"]
    reason: str
    cause: Cause | None = None
    clients: int | None = None
    arm: str | None = None
    claim: str | None = None
    gain: float | None = None
    low: float | None = None
    high: float | None = None
    throughput_gain: float | None = None


class Percentiles(Record):
    p50_s: float
    p95_s: float


class ClientsSaw(Record):
    """One side at one load. A request that was lost is in no percentile."""

    requests: int
    errors: int
    dropped: int  # Turned away, with 429 or 503.
    request: Percentiles | None
    first_token: Percentiles | None
    token_gap: Percentiles | None
    keeps_slo: bool | None = None


class AtLoad(Record):
    """Arrivals that do not wait for the server, the same on both sides."""

    load: Load
    per_s: float  # Of the stretches that were replayed.
    ordinary: ClientsSaw
    arm: ClientsSaw
    too_few: bool  # For a p95 to be more than a guess.
    client_late_s: float  # The p95 of our own delay in sending, which every latency includes.


class Capacity(Record):
    slo: Slo
    saturated: tuple[Rate, Rate]  # Each pair is the ordinary side's, and then the arm's.
    within_slo: tuple[Rate, Rate] | None
    per_million_tokens: tuple[float | None, float | None] | None  # Of output, at `rates`.

    @property
    def rates(self) -> tuple[Rate, Rate]:
        return self.within_slo or self.saturated


class Traffic(Record):
    """What a server does at the log's own load, and how much it can take."""

    mean_per_s: float | None = None  # These three need times in the log.
    peak_per_s: float | None = None
    gain: Gain | None = None  # Over its stretches and its peak.
    loads: list[AtLoad] = []  # The first is the headline.
    capacity: Capacity | None = None


class Need(Record):
    """What a trained drafter must reach at one load. Its own time is left out."""

    clients: int
    work: Work  # In ms, for a mean request.
    free: float  # The speed-up of the better of the chosen arm and the ordinary server.
    acceptance: float | None  # These three are None if even 100% would not do.
    length: int | None
    tokens_per_pass: float | None
    perfect: float  # The gain of a drafter that is always right.
    most: float | None  # The same, with every doubt in its favour. None: too few documents.


class Headroom(Record):
    """Whether a trained drafter could beat a server's best free setting by `min_gain`."""

    verdict: Train  # Never a go.
    min_gain: float
    at_once: float | None  # Requests in the server, at the log's times.
    needs: list[Need]  # At the loads that stand for the user's.
    rows_measured: bool
    is_quiet: bool = True  # Otherwise other work spoilt the timings that the needs come from.


class Rounding(Record):
    """What rounding changed."""

    gate_tokens: int = 0
    timed_outputs: int = 0
    load_outputs: int = 0


class Retimed(Record):
    """The speed-up on the prompts of a subsample, at their first timing and at their second."""

    prompts: int
    first: float | None
    second: float | None


class Stalls(Record):
    """The prompts on which one timing took far longer than another of the same request."""

    arm: list[str] = []
    ordinary: list[str] = []
    counted: bool = False  # They recur on the arm, so every figure includes them.


class Judged(Timed):
    """Of the job that times the chosen arm. It counts an earlier job's timings of that arm too."""

    overall: ServingRow
    serving: list[ServingRow]  # By stratum.
    retimed: Retimed | None
    stalls: Stalls
    covered: float | None = None  # The workload's, less what the ordinary server refused.
    cut_short: bool = False  # Most outputs ended at a length that nobody asked for.


class ServerAnswer(Launch):
    """A server study's answer in one place, under the keys that users' programs read."""

    arm: str
    overall: ServingRow
    arms: dict[str, ArmOutcome]
    exactness: str
    load_limit: str
    caveats: list[str]


class Decision(Summary):
    """Is it correct, and should it be served?"""

    JOB = "serving_decision"

    title: str
    smoke: bool
    prespecified: bool
    subject: str
    policy: str
    correct: Correct  # Of the chosen arm, in every job that saw its outputs.
    approximate: bool  # Lenience changes outputs on purpose.
    sampled_share: float
    claim: str
    rounding: Rounding
    arm: str
    arms: dict[str, ArmOutcome]
    launch: Launch | None
    considered: int
    covered: float | None  # The share of the workload's requests that it speaks for.
    cut_short: bool = False
    min_speedup: float
    confidence: float
    overall: ServingRow | None  # All the traffic. Some stored studies have only their strata.
    serving: list[ServingRow]  # By stratum.
    retimed: Retimed | None
    stalls: Stalls
    load: LoadCheck
    limit: Limit | None  # Over the numbers of clients that were tried.
    caveats: list[str]
    server: ServerAnswer | None
    checked: ClientChecks | None = None  # In the gate, the timing and the load.
    against_itself: ClientChecks | None = None
    searched: Searched | None = None
    spent: Spent | None = None
    traffic: Traffic | None = None
    headroom: Headroom | None = None
    side_effects: list[str] = []
