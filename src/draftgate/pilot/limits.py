"""Hold teacher data and training to the limits of the frozen plan."""

import contextlib
import signal
from collections.abc import Iterator

from draftgate.errors import EvidenceError, TimeLimitError
from draftgate.evidence.job import Job, Skip
from draftgate.evidence.records import Manifest
from draftgate.evidence.store import Store
from draftgate.pilot.records import FrozenPlan, PlanLimit, Stopped

_COSTLY = ("teacher_shard.*", "rollout_shard.*", "train_codec.*", "train_drafter.*")


def skip_with(job: Job, *earlier: str) -> None:
    """If one of those jobs was skipped, so is this one, and for the same cause."""
    for name in earlier:
        if (manifest := job.upstream(name).manifest).verdict == "skipped":
            raise Skip(manifest.reason, manifest.summary_as(Stopped))


@contextlib.contextmanager
def within_limits(job: Job) -> Iterator[float]:
    """Yields the seconds that are left, and skips the job when they have passed."""
    skip_with(job, *job.upstream_names)
    planned = job.gate(FrozenPlan.JOB).manifest
    plan = planned.summary_as(FrozenPlan)
    whole_s, own_s = plan.limit_s - _spent_s(job, planned), 60 * plan.max_job_minutes
    limit = PlanLimit.JOB if own_s < whole_s else PlanLimit.WHOLE
    reason = f"{job.ingredients.job} was stopped by the limit of pilot.plan.{limit}"
    stop = Skip(reason, Stopped(limit=limit))
    if whole_s <= 0:
        raise stop

    def expire(*_: object) -> None:
        raise stop

    before = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, min(own_s, whole_s))
    try:
        yield min(own_s, whole_s)
    except TimeLimitError:  # The trainer also counts the time before a resume.
        raise stop from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def _spent_s(job: Job, plan: Manifest) -> float:
    """By every attempt that this plan let run."""
    store, spent = Store(job.folder.parents[2]), 0.0
    for folder in (folder for pattern in _COSTLY for folder in store.finished(pattern)):
        with contextlib.suppress(EvidenceError):
            manifest = Manifest.read(folder)
            under = manifest.gates[FrozenPlan.JOB]
            if (under.key, under.attempt) == (plan.key, plan.attempt):
                spent += manifest.seconds
    return spent
