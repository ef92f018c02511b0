"""The settings that many jobs share, and what the workload job says of the prompts."""

from draftgate.evidence.records import Record, Summary
from draftgate.settings.decision import Slo, Thresholds
from draftgate.settings.decoding import DecodingSettings
from draftgate.settings.statistics import StatisticsSettings
from draftgate.settings.study import StudySettings
from draftgate.settings.workload import SplitSettings


class Seeded(Record):
    seed: int


class Requests(Seeded):
    """Of a job that sends the workload's requests."""

    decoding: DecodingSettings


class Intervals(Seeded):
    statistics: StatisticsSettings


class OnSubject(Requests):
    """Of a job that times the arms of a study's subject."""

    subject: str  # The dotted name of its class.
    warmups: int | None  # After a cold call. None: the subject warms its own arms.


class LeftOut(Record):
    reason: str


class InStudy(Record):
    study: StudySettings


class AfterChoice(Record):
    chosen_by: str  # The job whose summary is the `Choice`.


class RuleSettings(Intervals):
    thresholds: Thresholds


class TimingJob(RuleSettings, AfterChoice):
    documents: int | None  # Of each stratum, at the first look. None: all.
    max_minutes: float
    strata_minutes: float
    timed_before: str | None = None  # A job whose timings of the chosen arm count too.
    minutes: float | None = None  # For the whole study.


class LoadJob(AfterChoice):
    clients: list[int]
    schedules: int
    load_requests: int = 0  # Without any, there are only closed loops.
    replicas: int = 1
    slo: Slo = Slo()
    timed_by: str = ""


class DecisionJob(RuleSettings, AfterChoice):
    timed_by: str
    loaded_by: str
    price_per_hour: float | None = None


class HeadroomJob(Record):
    min_gain: float


class WorkloadJob(Seeded):
    workload: SplitSettings
    format: str | None  # The file's suffix, which may pick its reader.
    history_tokens: int | None = None  # The budget of an answer that a later turn quotes.
    bodies: bool = False  # Each prompt keeps the request that a server is sent.


class RecordCounts(Record):
    read: int
    skipped: int
    used: int


class Workload(Summary):
    JOB = "workload"

    prompts: dict[str, int]  # By split.
    test_documents: dict[str, int]  # By stratum.
    skipped_overlong: int
    ordered_prompts_sha256: str
    records: RecordCounts
    skipped: dict[str, int]  # By cause.
    first_skipped: dict[str, str]
    ignored: dict[str, int]  # By field, under an alias unless its name is a usual one.
    own_settings: dict[str, int]
    rendered: int
    lost_tools: int
    commonest_share: float
    untimed_turns: int
    read_as_windows_1252: bool
    shares: dict[str, float]  # Of the traffic, by stratum. Empty for the shipped prompts.
    shared_tokens: float
    shared_share: float
    covered: float | None = None  # The share of the requests that the test split stands for.
    unhonoured: dict[str, int] = {}  # Requests, by what they ask for that our engine cannot do.
    routes: dict[str, int] = {}  # These three count the requests of a server study.
    features: dict[str, int] = {}
    renamed: dict[str, int] = {}  # By the alias of a model that the server calls otherwise.
    sources: dict[str, int] = {}  # Records, by the gateway or tracer that wrote them.
    translated: dict[str, int] = {}  # Requests, by the API that they were for.
    incomplete: int = 0  # Requests whose schema or tools the log lacks.
    files: int = 1
    arrivals: int = 0  # Requests with a time, if the times show a load.
    sampled: int | None = None  # The requests that were kept of a large log.
