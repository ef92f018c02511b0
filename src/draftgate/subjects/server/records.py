"""The settings and summaries of a server study's own jobs."""

from typing import Any

from draftgate.evidence.records import Record, Summary
from draftgate.settings.server import ClientSettings, Endpoint, GateSettings
from draftgate.stats.compared import Allowance
from draftgate.stats.load_rows import Limit
from draftgate.stats.outcomes import ArmOutcome
from draftgate.study.records import Requests
from draftgate.study.verdicts import ClientChecks, ServingRow

PAGE = "differences.html"


def script_name(arm: str) -> str:
    return f"reproduce_{arm}.py"


class OnServers(Record):
    """Of every job that speaks to them."""

    client: ClientSettings
    servers: dict[str, Endpoint]
    identities: dict[str, str]  # Of those at a URL, when the run was planned.


class InBlocks(Record):
    block: int  # Prompts that a server answers in its turn, unless all run together.
    warm_requests: int = 0


class GateJob(Requests):
    gate: GateSettings
    together: bool | None
    presets: list[str]
    unhashed: list[str]  # Servers whose model is no local file.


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

    @property
    def passed(self) -> list[str]:
        return [arm for arm, outcome in self.arms.items() if outcome.passed]


class ServerBaseline(Summary):
    JOB = "server_baseline"

    arm: str
    confidence: float
    overall: ServingRow
    limit: Limit
    hit_rate: float | None
    client_overhead: float | None
