"""What a study's answers rest on. Any job may be absent, and any may have failed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from draftgate.evidence.faults import StandingFault
from draftgate.evidence.records import Manifest, Summary
from draftgate.pilot.verdict import GoNoGo, Training
from draftgate.settings.decoding import DecodingSettings
from draftgate.stats.outcomes import ArmOutcome, Correct
from draftgate.study.records import Requests
from draftgate.study.verdicts import Decision, ServingRow
from draftgate.subjects.server.records import Gate

S = TypeVar("S", bound=Summary)

TIMINGS = ("server_timing", "baseline_timing")


class Checked(Summary):
    """The part of any job's summary that says what it found in the outputs."""

    correct: Correct | None = None
    near_ties: int = 0


@dataclass(frozen=True)
class Basis:
    jobs: Mapping[str, Manifest]  # Those that are current, whatever their verdict.
    failed: Mapping[str, str] = field(default_factory=dict)  # The reason of each failed stage.
    faults: Sequence[StandingFault] = ()  # Those that stand, of any arm.
    unreached: Sequence[str] = ()  # Servers that were down when the run was planned.

    def passed(self, *jobs: str) -> Manifest | None:
        """The first of these jobs that did."""
        found = (self.jobs[job] for job in jobs if job in self.jobs)
        return next((manifest for manifest in found if manifest.verdict == "passed"), None)

    def summary(self, kind: type[S], *jobs: str) -> S | None:
        """Of the first of these jobs that passed: by default, the one that writes this `kind`."""
        manifest = self.passed(*jobs or [kind.JOB])
        return manifest.summary_as(kind) if manifest else None

    @cached_property
    def decision(self) -> Decision | None:
        return self.summary(Decision, Decision.JOB, GoNoGo.JOB)

    @cached_property
    def training(self) -> Training | None:
        found = self.summary(GoNoGo)
        return found.training if found else None

    @cached_property
    def decoding(self) -> DecodingSettings | None:
        """Of the test split's timing."""
        timed = self.passed(*TIMINGS)
        return timed.settings_as(Requests).decoding if timed else None

    @cached_property
    def checks(self) -> list[Checked]:
        """Of the jobs that passed. Beside a server, those of our engine say nothing of it."""
        if self.decision and self.decision.launch:
            return []
        return [found for job in self.jobs if (found := self.summary(Checked, job))]

    @property
    def arms(self) -> dict[str, ArmOutcome]:
        judged = self.decision or self.summary(Gate)
        faulty = dict.fromkeys((fault.arm for fault in self.faults), ArmOutcome.FAULT)
        return (judged.arms if judged else {}) | faulty

    @property
    def disqualifying(self) -> list[StandingFault]:
        """The faults that are the study's, and not just those of an arm that was not chosen."""
        if not (decision := self.decision):
            return [fault for fault in self.faults if fault.failed]
        if decision.launch:  # Each arm is a server of its own.
            return [fault for fault in self.faults if fault.arm == decision.arm]
        chosen = {decision.arm, *map(arm_of, decision.serving)}
        return [fault for fault in self.faults if fault.failed or fault.arm in chosen]


def arm_of(row: ServingRow) -> str:
    return f"{row.drafter}@{row.cap}" if row.cap else row.drafter
