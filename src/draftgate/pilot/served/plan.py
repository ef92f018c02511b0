"""Enter the pilot unless the server's own timings have ruled every drafter out."""

from draftgate.backends.servers.flags import Drafting, drafting_of
from draftgate.evidence.view import Evidence, Findings
from draftgate.pilot.plan import frozen
from draftgate.pilot.records import PlanJob
from draftgate.stats.outcomes import Train
from draftgate.study.verdicts import Decision


def derive(evidence: Evidence) -> Findings:
    if reason := why_no_rival(evidence.summary_of(Decision)):
        return frozen(evidence, None, reason, enters=False)
    if not (found := evidence.summary_of(Decision).headroom):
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
