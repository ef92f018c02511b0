"""The settings and the summary of the report's job."""

from collections.abc import Mapping
from dataclasses import dataclass

from draftgate.evidence.faults import StandingFault
from draftgate.evidence.records import Record, Summary
from draftgate.evidence.store import State
from draftgate.settings.report import ReportSettings
from draftgate.settings.study import StudySettings
from draftgate.study.records import Intervals, Requests


@dataclass(frozen=True, slots=True)
class StageState:
    state: State
    reason: str


def failures(stages: Mapping[str, StageState]) -> dict[str, str]:
    return {name: stage.reason for name, stage in stages.items() if stage.state == "failed"}


class Progress(Record):
    """How the study stood when its report was planned."""

    stages: dict[str, StageState] = {}
    faults: list[StandingFault] = []
    set_aside: list[str] = []
    unreached: list[str] = []


class ReportJob(Requests, Intervals, Progress):
    study: StudySettings
    report: ReportSettings
    name: str
    overrides: list[str]
    retained: dict[str, str]  # The hash of each timed attempt, for the leaderboard.


class Shown(Summary):
    JOB = "report"

    jobs: int
    retained_runs: int
