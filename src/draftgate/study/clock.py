"""`study.minutes`: what is left when a job starts, and what an earlier timing has measured."""

import contextlib
import math
from dataclasses import dataclass

from draftgate.errors import EvidenceError
from draftgate.evidence.hashing import file_hash
from draftgate.evidence.job import Job
from draftgate.evidence.records import MANIFEST, Ingredients
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Finished

_BETWEEN_JOBS_S = 3.0
CLOSING_S = 20.0  # Planning, the decision, the report and MLflow.
_ALLOWANCES = ("minutes", "max_minutes")


@dataclass(frozen=True, slots=True)
class Sitting:
    """One run of a timing, in the order in which each went on from the one before."""

    first_look: int  # The draws that it had to have at least.
    draws: int  # By its end.
    cut_short: bool  # By `study.minutes`.
    earlier_s: float  # Of the sittings before it.


SITTINGS = Table("sittings", Sitting)


def seconds_spent(job: Evidence) -> float:
    """By the jobs that it reads, whenever they ran."""
    seconds = 0.0
    for earlier in map(job.upstream, job.upstream_names):
        seconds += earlier.manifest.seconds + _BETWEEN_JOBS_S
        if SITTINGS.file in earlier.manifest.outputs:
            seconds += earlier.rows(SITTINGS.name, Sitting)[-1].earlier_s
    return seconds + _BETWEEN_JOBS_S


def seconds_left(job: Job) -> float:
    """For this job and those after it. Only a server study has a limit."""
    minutes = job.config["study"]["minutes"] if job.config["server"]["dialect"] else None
    return 60 * minutes - CLOSING_S - seconds_spent(job) if minutes else math.inf


def earlier_timing(job: Job) -> Finished | None:
    """The latest that differs only in its time. A job that is forced starts afresh."""
    found, read = [], {name: job.upstream(name).folder for name in job.upstream_names}
    for file in job.folder.parents[1].glob(f"*/*/{MANIFEST}") if job.folder.name == "1" else ():
        with contextlib.suppress(EvidenceError):
            other = Finished(file.parent)
            same = _timeless(other.ingredients) == _timeless(job.ingredients)
            if not (same and other.manifest.verdict == "passed" and _is_intact(other)):
                continue
            if read == {name: other.upstream(name).folder for name in other.upstream_names}:
                found.append(other)
    return max(found, key=lambda one: one.manifest.finished, default=None)


def _is_intact(job: Finished) -> bool:
    files = ((job.folder / name, one.sha256) for name, one in job.manifest.outputs.items())
    return all(path.is_file() and file_hash(path) == kept for path, kept in files)


def _timeless(ingredients: Ingredients) -> str:
    settings = {name: one for name, one in ingredients.settings.items() if name not in _ALLOWANCES}
    return ingredients.model_copy(update={"settings": settings}).key
