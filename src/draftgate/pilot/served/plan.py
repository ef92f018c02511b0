"""Enter the pilot unless the server's timings rule every drafter out, or it runs no head."""

from dataclasses import dataclass

from draftgate.backends.servers.flags import Drafting, drafting_of
from draftgate.evidence.job import Job
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.pilot.plan import frozen
from draftgate.pilot.records import PlanJob
from draftgate.stats.outcomes import Train
from draftgate.study.verdicts import Decision


@dataclass(frozen=True, slots=True)
class Unserved:
    cause: str


UNSERVED = Table("unserved", Unserved)


def measure(job: Job) -> None:
    from draftgate.pilot.served.trial import why_no_head  # It loads torch.

    cause = why_no_head(job) if _by_the_timings(job).verdict == "passed" else ""
    job.write(UNSERVED, [Unserved(cause)] if cause else [])


def derive(evidence: Evidence) -> Findings:
    for row in evidence.rows(UNSERVED.name, Unserved):
        reason = f"the server does not run an EAGLE-3 head for this model: {row.cause}"
        return frozen(evidence, None, reason, enters=False)
    return _by_the_timings(evidence)


def _by_the_timings(evidence: Evidence) -> Findings:
    if reason := why_no_rival(evidence.summary_of(Decision)):
        return frozen(evidence, None, reason, enters=False)
    if not (found := evidence.summary_of(Decision).headroom) or not found.is_quiet:
        return frozen(evidence, None, "the server's timings do not show how much room there is")
    is_out = found.verdict is Train.NO_GO and evidence.settings(PlanJob).min_headroom > 0
    best = max((need.most or 0.0) if is_out else need.perfect for need in found.needs)
    speed = f"{best:.2f}x the speed of the server's best setting that needs no training"
    if is_out:
        reason = f"a perfect drafter would run at most at {speed}, short of {found.min_gain:g}x"
        return frozen(evidence, best, reason, enters=False)
    return frozen(evidence, best, f"a perfect drafter is expected to run at {speed}")


def why_no_rival(decision: Decision) -> str:
    """Empty if the chosen arm can stand for what needs no training."""
    is_head = drafting_of((decision.launch and decision.launch.command) or "") is Drafting.EAGLE
    return f"the server's best arm, {decision.arm}, is an EAGLE head already" * is_head
