"""Hold teacher data and training to the limits of the frozen plan."""

import contextlib
import signal
from collections.abc import Iterator

from draftgate.errors import EvidenceError, TimeLimitError
from draftgate.evidence.job import Job, Skip
from draftgate.evidence.records import Manifest
from draftgate.evidence.store import Store

_COSTLY = ("teacher_shard.*", "rollout_shard.*", "train_codec.*", "train_drafter.*")


@contextlib.contextmanager
def within_limits(job: Job) -> Iterator[float]:
    """Yields the seconds that are left, and skips the job when they have passed."""
    for name in job.upstream_names:
        if (manifest := job.upstream(name).manifest).verdict == "skipped":
            raise Skip(manifest.reason)
    plan = job.gate("pilot_plan").manifest
    whole_s = plan.summary["limit_s"] - _spent_s(job, plan)
    own_s = 60 * plan.summary["max_job_minutes"]
    which = "max_job_minutes" if own_s < whole_s else "max_minutes or max_spend"
    stop = Skip(f"{job.ingredients.job} was stopped by the limit of pilot.plan.{which}")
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
            under = manifest.gates["pilot_plan"]
            spent += manifest.seconds * ((under.key, under.attempt) == (plan.key, plan.attempt))
    return spent
