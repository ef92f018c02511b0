"""What `drafter_pilot` records on any subject: what was spent and learnt, and its tables."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from draftgate.evidence.records import Manifest
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence
from draftgate.pilot.learning import CurvePoint, Trend
from draftgate.pilot.payback import Candidate
from draftgate.pilot.records import Candidates, FrozenPlan, PilotOutcome, Stopped, Trained
from draftgate.pilot.training_decision import Sample
from draftgate.stats.runs import Slice


@dataclass(frozen=True, slots=True)
class Spent:
    job: str
    verdict: str
    reason: str
    seconds: float
    spend: float
    under_this_plan: bool  # False: it ran under an earlier plan, and was not run again.


@dataclass(frozen=True, slots=True)
class Base:
    base: str


GAINS = Table("gains", (Slice, Candidate))  # Against the best free drafter.
# The chosen candidate, last for the mix. The strata's intervals hold all together.
CASES = Table("cases", (Sample, Candidate, Trend))
LEARNING = Table("learning", (Base, CurvePoint))  # On the tune split.
SPENT = Table("spent", Spent)


def outcome_of(evidence: Evidence) -> tuple[PilotOutcome, list[Spent]]:
    plan = evidence.upstream(FrozenPlan.JOB).manifest
    frozen = None if plan.ruled_out else plan.summary_as(FrozenPlan)
    spent = list(_spent(evidence, plan, frozen.price_per_hour)) if frozen else []
    entries = evidence.settings(Candidates).arms
    stopped = [
        name for name in entries if evidence.summary_of(Stopped, entries[name].trained_by).limit
    ]
    outcome = PilotOutcome(
        plan=frozen,
        entered=plan.verdict == "passed",
        stopped=any(entries[name].factor is None for name in stopped),
        stopped_variants=[name for name in stopped if entries[name].factor],
        seconds=sum(job.seconds for job in spent),
        spend=sum(job.spend for job in spent),
    )
    return outcome, spent


def why_skipped(evidence: Evidence, timing: str) -> str:
    """Empty if it was not. The timing may be kept from an earlier plan."""
    manifests = (evidence.upstream(job).manifest for job in (FrozenPlan.JOB, timing))
    return next((one.reason for one in manifests if one.verdict == "skipped"), "")


def learning(evidence: Evidence, base: str, jobs: Iterable[str]) -> list[tuple[Base, CurvePoint]]:
    return [
        (Base(base), CurvePoint(own.teacher_tokens, own.tune_first_draft, own.tune_accepted_length))
        for job in jobs
        if evidence.upstream(job).manifest.verdict == "passed"
        for own in [evidence.summary_of(Trained, job)]
    ]


def cost_s(evidence: Evidence, job: str) -> float:
    """Of a training job and of all the teacher data and training beneath it."""
    queue, seconds = [job], {}
    while queue:
        if (name := queue.pop()) not in seconds and "." in name:
            manifest = evidence.upstream(name).manifest
            seconds[name] = _seconds(manifest)
            queue += manifest.upstream
    return float(sum(seconds.values()))


def _seconds(manifest: Manifest) -> float:
    """A training's own count spans its resumes."""
    if manifest.job.startswith("train_drafter.") and manifest.verdict == "passed":
        return max(manifest.seconds, manifest.summary_as(Trained).seconds)
    return manifest.seconds


def _spent(evidence: Evidence, plan: Manifest, price_per_hour: float) -> Iterator[Spent]:
    for job in (
        evidence.upstream(name).manifest for name in evidence.upstream_names if "." in name
    ):
        seconds, under_this_plan = _seconds(job), job.gates[plan.job].key == plan.key
        spend = seconds / 3600 * price_per_hour
        yield Spent(job.job, job.verdict, job.reason, seconds, spend, under_this_plan)
