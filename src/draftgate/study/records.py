"""The settings that many jobs share, and what the workload job says of the prompts."""

from draftgate.evidence.records import Record, Summary
from draftgate.settings.decoding import DecodingSettings
from draftgate.settings.statistics import StatisticsSettings
from draftgate.settings.workload import SplitSettings


class Seeded(Record):
    seed: int


class Requests(Seeded):
    """Of a job that sends the workload's requests."""

    decoding: DecodingSettings


class Intervals(Seeded):
    statistics: StatisticsSettings


class WorkloadJob(Seeded):
    workload: SplitSettings
    format: str | None  # The file's suffixes, which pick its reader.
    history_tokens: int | None = None  # The budget of an answer that a later turn quotes.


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
    ignored: dict[str, int]  # By field.
    own_settings: dict[str, int]
    rendered: int
    lost_tools: int
    commonest_share: float
    untimed_turns: int
    read_as_windows_1252: bool
    shares: dict[str, float]  # Of the traffic, by stratum. Empty for the shipped prompts.
    shared_tokens: float
    shared_share: float
