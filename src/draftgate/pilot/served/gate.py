"""Hold the server with the head to the cases, the answers and the limit of its own gate."""

from draftgate.evidence.faults import inherited_faults
from draftgate.evidence.job import Job
from draftgate.evidence.view import Evidence, Findings
from draftgate.pilot.limits import skip_with
from draftgate.pilot.served.arms import add_heads, fit_together
from draftgate.pilot.served.records import HeadGate, HeadSweep
from draftgate.settings.server import ORDINARY
from draftgate.stats.leanings import leaning_faults
from draftgate.stats.outcomes import ArmOutcome
from draftgate.study.client_checks import COMPARED
from draftgate.subjects.server.audit.referee import Referee
from draftgate.subjects.server.fleet import Fleet
from draftgate.subjects.server.gate import trial
from draftgate.subjects.server.gate.verdict import arm_row
from draftgate.subjects.server.records import Gate
from draftgate.subjects.server.showing import show_differences


def measure(job: Job) -> None:
    skip_with(job, HeadSweep.JOB)
    arm, gate = job.summary_of(HeadSweep).arm, job.summary_of(Gate)
    assert gate.reference  # Only stored results lack these.
    assert gate.allowance
    cases, top = trial.kept_cases(job.upstream(Gate.JOB)), gate.reference.alternatives
    with Fleet(job, together=fit_together(job, [ORDINARY, arm])) as fleet:
        add_heads(job, fleet)
        referee = Referee(fleet.ordinary, gate.reference, gate.allowance)
        job.in_shards(
            trial.TABLES, [arm], lambda _: trial.of_arm(job, fleet, arm, cases, referee, top)
        )
    show_differences(job, fleet.endpoints)


def derive(evidence: Evidence) -> Findings:
    arm, limit = evidence.summary_of(HeadSweep).arm, evidence.summary_of(Gate).limit
    faults = leaning_faults(evidence.frame(COMPARED.name)) | inherited_faults(evidence)
    row = arm_row(arm, evidence.frame("checks"), faults.get(arm, ""), limit)
    reason, summary = f"with the trained head, {row.reason}", HeadGate(outcome=row.outcome)
    if row.outcome is ArmOutcome.FAULT:
        return Findings("failed", reason, summary, faults={arm: row.reason})
    return Findings("passed" if row.outcome.passed else "skipped", reason, summary)
