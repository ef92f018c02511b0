"""What a job checks before it starts. Snakemake's timestamps are no integrity check."""

import shlex
from collections.abc import Mapping

from draftgate.errors import EvidenceError
from draftgate.evidence.provenance import library_versions
from draftgate.evidence.records import Spec, Upstream
from draftgate.evidence.source import source_hashes
from draftgate.evidence.store import Standing, Store
from draftgate.host.machine import device_of, this_machine


def refusal(spec: Spec, job: str, standing: Standing) -> EvidenceError:
    command = shlex.join(["draftgate", "run", job, *spec.overrides])
    if standing.damaged:
        return EvidenceError(
            f"the evidence of {job} is refused: {standing.reason} (in {standing.folder}). "
            f"Restore it, or measure again with: {command} --force"
        )
    return EvidenceError(
        f"{spec.name} needs {job}, which is {standing.state}: {standing.reason}. Run: {command}"
    )


def check_upstream(spec: Spec, store: Store, keys: Mapping[str, str]) -> dict[str, Upstream]:
    """These jobs' evidence must be present, intact and up to date, and must not have failed."""
    for job, key in keys.items():
        standing = store.standing(job, key)
        if standing.state == "stale" and standing.manifest:  # Name the cause, not its effect.
            check_upstream(spec, store, standing.manifest.ingredients.upstream)
        if not (standing.usable or (spec.stage == "report" and standing.current)):
            raise refusal(spec, job, standing)
    return {job: store.standing(job, key).reference() for job, key in keys.items()}


def check_source(spec: Spec, runner: str) -> None:
    now, planned = source_hashes([runner, spec.module, *spec.classes]), spec.ingredients.source
    if changed := sorted(name for name in now | planned if now.get(name) != planned.get(name)):
        raise EvidenceError(f"{changed[0]} was edited after this run was planned; start it again")


def check_libraries(spec: Spec) -> None:
    planned = spec.ingredients.libraries
    for name, version in library_versions(planned.keys() - {"python"}).items():
        if planned.get(name) != version:
            raise EvidenceError(
                f"{spec.name} was planned for {name} {planned.get(name)}, but runs with {version}; "
                "use one environment throughout, and start the run again"
            )


def check_machine(spec: Spec) -> None:
    planned, here = spec.ingredients.machine, this_machine(device_of(spec.ingredients.settings))
    if planned is not None and not here.answers_to(planned):
        raise EvidenceError(
            f"{spec.name} was planned for the machine {planned}, but this one is {here.label}. "
            f"To measure here, set machine={here.label}"
        )
