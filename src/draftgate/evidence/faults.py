"""A fault that was seen once stands until what could cause it changes, or it is set aside."""

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from draftgate.errors import EvidenceError
from draftgate.evidence.records import MANIFEST, Ingredients, Manifest, Record, Spec
from draftgate.evidence.tables import Table

if TYPE_CHECKING:  # It imports pandas, which a refresh with nothing new does without.
    from draftgate.evidence.view import Evidence


@dataclass(frozen=True, slots=True)
class StandingFault:
    attempt: str  # As job/key/number, which is how `set_aside` names it.
    arm: str
    how: str
    failed: bool  # It failed its job, and did not just rule the arm out.

    @property
    def job(self) -> str:
        return self.attempt.split("/")[0]

    @property
    def key(self) -> str:
        return self.attempt.split("/")[1]


STANDING = Table("standing_faults", StandingFault)
_SIGHTINGS = "faults.jsonl"  # Of an attempt that has no manifest yet.
# These say how long to measure and how to judge speed, so no wrong output can come of them.
_BUDGETS = {
    *("statistics", "thresholds", "minutes", "max_minutes", "strata_minutes"),
    *("documents", "clients", "schedules", "load_requests", "replicas", "slo", "tolerance"),
}
# Their keys hold such settings. A later job's own key has the servers.
_BUDGETED = ("server_gate", "server_sweep", "server_timing")


class _Sighting(Record):
    scope: str
    fault: StandingFault


def scope_of(ingredients: Ingredients) -> str:
    """A job's key, without what cannot cause a fault."""
    settings = {name: one for name, one in ingredients.settings.items() if name not in _BUDGETS}
    upstream = {job: key for job, key in ingredients.upstream.items() if job not in _BUDGETED}
    return ingredients.model_copy(update={"settings": settings, "upstream": upstream}).key


def note_fault(job: "Evidence", arm: str, how: str, *, failed: bool = True) -> None:
    """At once, so that it stands even if the job does not finish."""
    fault = StandingFault("/".join(job.folder.parts[-3:]), arm, how, failed)
    (folder := job.folder / "shards").mkdir(exist_ok=True)
    with (folder / _SIGHTINGS).open("a", encoding="utf-8") as file:
        print(_Sighting(scope=scope_of(job.ingredients), fault=fault).model_dump_json(), file=file)


def standing_faults(
    key_folder: Path, set_aside: Collection[str], scope: str | None = None
) -> list[StandingFault]:
    """Of every attempt under one key, or in its `scope`. Each is listed for the first to see it."""
    attempts = f"{'*' if scope else key_folder.name}/[0-9]*"
    manifests, sightings = [], []
    for folder in sorted(key_folder.parent.glob(attempts), key=lambda one: (len(one.name), one)):
        with contextlib.suppress(EvidenceError, OSError, ValueError):  # The store reports damage.
            if (folder / MANIFEST).exists():
                manifests.append(manifest := Manifest.read(folder))
                name, failed = "/".join(folder.parts[-3:]), manifest.verdict == "failed"
                sightings += [
                    _Sighting(
                        scope=scope_of(manifest.ingredients),
                        fault=StandingFault(name, *found, failed),
                    )
                    for found in manifest.faults.items()
                ]
            else:
                for line in (folder / "shards" / _SIGHTINGS).read_bytes().splitlines():
                    sightings.append(_Sighting.model_validate_json(line))
    aside = {*set_aside, *(name for manifest in manifests for name in manifest.set_aside)}
    standing: dict[str, StandingFault] = {}
    for sighting in sightings:
        fault = sighting.fault
        if fault.attempt not in aside and (fault.key == key_folder.name or sighting.scope == scope):
            standing.setdefault(fault.arm, fault)
    return [*standing.values()]


def faults_of_jobs(
    root: Path, keys: Mapping[str, str], set_aside: Collection[str]
) -> list[StandingFault]:
    """Those that were seen in a study whose jobs have these keys."""
    folders = (root / job / key for job, key in keys.items())
    return [fault for folder in folders for fault in standing_faults(folder, set_aside)]


def faults_against(spec: Spec, root: Path) -> list[StandingFault]:
    """Those that stand for a planned job."""
    scope = scope_of(spec.ingredients)
    return standing_faults(root / spec.name / spec.key, spec.config["set_aside"], scope)


def inherited_faults(evidence: "Evidence") -> dict[str, str]:
    """The arms that an earlier attempt of this job ruled out, and why."""
    if not (evidence.folder / STANDING.file).exists():
        return {}
    faults = evidence.rows(STANDING.name, StandingFault)
    return {fault.arm: f"{fault.how} (seen in {fault.attempt})" for fault in faults}
