"""The settings and summaries of a server study's own jobs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from draftgate.evidence.records import Manifest, Record, Summary
from draftgate.settings.server import ClientSettings, Endpoint, GateSettings
from draftgate.stats.compared import Allowance
from draftgate.stats.interval import Ratio
from draftgate.stats.load_rows import Limit
from draftgate.stats.outcomes import ArmOutcome
from draftgate.stats.slowdown import Outcome
from draftgate.study.records import Requests
from draftgate.study.verdicts import ClientChecks, Searched, ServingRow

if TYPE_CHECKING:  # It imports pandas, which a refresh with nothing new does without.
    from draftgate.evidence.view import Evidence

PAGE = "differences.html"


def script_name(arm: str) -> str:
    return f"reproduce_{arm}.py"


class OnServers(Record):
    """Of every job that speaks to them."""

    client: ClientSettings
    servers: dict[str, Endpoint]
    identities: dict[str, str]  # When the run was planned: of a URL, an image or the variables.
    commits: dict[str, str] = {}  # Likewise, of the models that they fetch from a hub.
    replaced: dict[str, dict[str, str]] = {}  # By server: the changes to files that it hides.


class InBlocks(Record):
    block: int | None  # Prompts that a server answers in its turn, unless all run together.
    warm_requests: int = 0


class SearchSettings(Record):
    searches: bool = False  # The user named no arm and no preset.
    draft_models: list[str] = []
    clients: int = 1  # The load at which settings are raced too.


@dataclass(frozen=True, slots=True)
class Pace:
    """The ordinary server's, from a short probe."""

    start_s: float
    cold_s: float  # A prefill that no cache helps.
    prefill_s: float  # A usual one.
    step_s: float
    tokens: float  # Of a usual output.

    @property
    def request_s(self) -> float:
        return self.prefill_s + self.tokens * self.step_s

    def paired_s(
        self, pairs: int, starts: int, warm_requests: int, *, loaded: bool = False
    ) -> float:
        """For so many requests on each of two servers, and their audit. A load misses the cache."""
        ready_s = self.start_s + self.cold_s + warm_requests * (self.prefill_s + 8 * self.step_s)
        return starts * ready_s + (3.0 if loaded else 2.3) * pairs * self.request_s


class GateJob(Requests):
    gate: GateSettings
    together: bool | None
    presets: list[str]
    unhashed: list[str]  # Servers whose model we found neither in a file nor on a hub.
    brief: bool = False  # For `draftgate check`.


class Reference(Record):
    """What the ordinary server can show of an output, and how far it rounds."""

    limit: float
    floor: float
    alternatives: int  # Log-probabilities that it gives at each token of a logged request.
    continues_with: dict[str, Any] | None  # The fields with which it goes on with an answer.
    keeps: list[str]  # The ways of asking for a schema, a call or a budget that it enforces.
    context: int | None
    penalised: bool  # By its own defaults, which its log-probabilities leave out.
    rounds: bool = True  # It was seen to give two results for one computation.


class Law(Record):
    draws: int
    detectable: float  # In the chance of a token, on average.
    power: float


class Gate(Summary):
    JOB = "server_gate"

    arms: dict[str, ArmOutcome]
    left_out: dict[str, str]
    server: str
    shows_ids: bool
    together: bool
    noise: float | None
    noise_samples: int
    limit: float
    untested: list[str]
    law: Law | None  # For the arm on which the test is weakest.
    reference: Reference | None = None
    allowance: Allowance | None = None
    checked: dict[str, ClientChecks] = {}  # The ordinary server's is of itself, under load.
    found: dict[str, Endpoint] = {}  # Arms whose flags the gate worked out itself.
    searched: Searched | None = None
    pace: Pace | None = None
    know_the_log: list[str] = []  # Arms behind a URL whose drafter has learnt its answers.

    @property
    def passed(self) -> list[str]:
        return [arm for arm, outcome in self.arms.items() if outcome.passed]

    @property
    def contenders(self) -> list[str]:
        """For the verdict. A search has already chosen."""
        return [self.searched.arm] if self.searched and self.searched.arm else self.passed


def endpoints_in(gate: Manifest) -> dict[str, Endpoint]:
    found = gate.summary_as(Gate).found if gate.summary else {}
    return gate.settings_as(OnServers).servers | found


def endpoints_of(job: "Evidence") -> dict[str, Endpoint]:
    """Those that were planned and, after the gate, those that it found."""
    gated = Gate.JOB in job.upstream_names
    return job.settings(OnServers).servers | (job.summary_of(Gate).found if gated else {})


class ServerBaseline(Summary):
    JOB = "server_baseline"

    arm: str
    confidence: float
    overall: ServingRow
    limit: Limit
    hit_rate: float | None
    client_overhead: float | None


class CheckJob(Record):
    bases: dict[str, str]  # By arm: what it is timed against.
    tolerance: float
    max_contention: float


class ArmCheck(Record):
    outcome: Outcome
    reason: str
    speed: Ratio  # Over its base.
    documents: int
    compared: int  # Outputs that are equal as a rule: greedy ones, and those that share a seed.
    changed: int
    regressions: list[str]  # What the old build did for a client, and this one does not.


class Check(Summary):
    JOB = "server_check"

    arms: dict[str, ArmCheck]
