"""The settings, tables and summaries of these jobs. Reading them loads no torch."""

from dataclasses import dataclass

from draftgate.evidence.records import Record, Summary
from draftgate.evidence.tables import Table
from draftgate.stats.outcomes import ArmOutcome

BASE = "eagle"  # The only kind that a server loads.
SAME_MODEL, HEAD_TIMING = "same_model", "head_timing"
WHOLE = f"train_drafter.{BASE}"


class ExportJob(Record):
    head_file: str  # Its name says which format the server reads.
    curve: list[str]  # The jobs that train it on less data.


class Heads(Summary):
    JOB = "head_export"

    teacher_tokens: dict[str, int]  # By the job that trained it. Its file is in a folder so named.


class HeadJob(Record):
    prompts: int | None


@dataclass(frozen=True, slots=True)
class Tried:
    arm: str
    trained_by: str
    flags: str  # With the head's file named as `draftgate export` names it.
    on_curve: bool = False
    is_variant: bool = False  # More than a length sets it apart.


class HeadSweep(Summary):
    JOB = "head_sweep"

    arm: str
    flags: str
    first_draft: float | None = None  # The share that the server accepted, in drafts of one token.


class HeadGate(Summary):
    JOB = "head_gate"

    outcome: ArmOutcome


@dataclass(frozen=True, slots=True)
class Loop:
    """One closed loop on one server."""

    arm: str
    clients: int
    repeat: int
    tokens: int
    wall_ms: float
    other_cores: float


TRIED, LOOPS = Table("tried", Tried), Table("loops", Loop)
