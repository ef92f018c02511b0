"""The settings and summaries of a server study's own jobs."""

from draftgate.evidence.records import Record, Summary
from draftgate.settings.server import ClientSettings, Endpoint, GateSettings
from draftgate.stats.load_rows import Limit
from draftgate.stats.outcomes import ArmOutcome
from draftgate.study.records import Requests
from draftgate.study.verdicts import ServingRow


class OnServers(Record):
    """Of every job that speaks to them."""

    client: ClientSettings
    servers: dict[str, Endpoint]
    identities: dict[str, str]  # Of those at a URL, when the run was planned.


class OutputRoom(Record):
    longest_output: int


class InBlocks(Record):
    block: int  # Prompts that a server answers in its turn, unless all run together.


class GateJob(Requests):
    gate: GateSettings
    together: bool | None
    presets: list[str]
    unhashed: list[str]  # Servers whose model is no local file.


class Law(Record):
    draws: int
    detectable: float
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
    law: Law | None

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
