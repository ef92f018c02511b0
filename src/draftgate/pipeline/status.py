"""The state of each stage under a plan, and what the report is to show."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from draftgate.errors import EvidenceError
from draftgate.evidence.attempts import Inspector
from draftgate.evidence.faults import StandingFault, faults_against
from draftgate.evidence.hashing import remembered_hash
from draftgate.evidence.records import MANIFEST, Ingredients, Manifest, Spec
from draftgate.evidence.redact import redact_override, redact_text
from draftgate.evidence.store import Store
from draftgate.evidence.undigested import outside_key_note
from draftgate.pipeline.jobs import STAGES
from draftgate.pipeline.plan import Plan
from draftgate.pipeline.rules import Edges
from draftgate.report.basis import Basis
from draftgate.report.records import ReportJob, StageState, failures
from draftgate.study.definition import JobDefinition


@dataclass(frozen=True, slots=True)
class Status(StageState):
    path: str | None  # Its evidence.json.


def stage_statuses(plan: Plan, store: Store) -> dict[str, Status]:
    statuses = {}
    for stage in STAGES:
        statuses[stage] = job_status(plan.specs[stage], store)
        if plan.specs[stage].left_out:
            reason = plan.specs[stage].ingredients.settings["reason"]
            statuses[stage] = Status("skipped", reason, statuses[stage].path)
        elif statuses[stage].state in ("missing", "stale"):  # A part of it may be the cause.
            for spec in (spec for spec in plan.specs.values() if spec.stage == stage):
                if (part := job_status(spec, store)).state == "failed":
                    statuses[stage] = Status("failed", f"{spec.name}: {part.reason}", part.path)
        elif statuses[stage].state == "passed" and (names := _outside_key(plan, store, stage)):
            reason = f"{statuses[stage].reason}; {outside_key_note(names)}"
            statuses[stage] = replace(statuses[stage], reason=reason)
        if plan.unreached and statuses[stage].state == "passed":
            reason = (
                f"{statuses[stage].reason}; {' and '.join(plan.unreached)} cannot be reached now"
            )
            statuses[stage] = replace(statuses[stage], reason=reason)
    return statuses


def _outside_key(plan: Plan, store: Store, stage: str) -> list[str]:
    jobs = (store.standing(one.name, one.key) for one in plan.specs.values() if one.stage == stage)
    return sorted({name for job in jobs if job.manifest for name in job.manifest.outside_key})


def report_spec(plan: Plan, store: Store) -> Spec:
    """The report reads whatever is current, so its key is known only once other jobs have run."""
    config = plan.config
    paths = [source.location for spec in plan.specs.values() for source in spec.inputs.values()]
    paths += [str(plan.root.absolute()), str(Path.home())]
    settings = ReportJob(
        report=config.report,
        name=plan.study,
        study=config.study,
        decoding=config.decoding,
        statistics=config.statistics,
        seed=config.seed,
        set_aside=config.set_aside,
        unreached=plan.unreached,
        overrides=[redact_override(override) for override in plan.departures or plan.changes],
        stages={
            name: StageState(status.state, redact_text(status.reason, paths))
            for name, status in stage_statuses(plan, store).items()
        },
        faults=[replace(fault, how=redact_text(fault.how, paths)) for fault in _faults(plan)],
        retained=dict(_retained_runs(store)),
    )
    libraries = ("matplotlib", "jinja2", "numpy", "pandas")
    return plan.spec(
        JobDefinition(name="report", module="report.job", settings=[settings], libraries=libraries),
        Edges(reads=list(_current(plan, store))),
    )


def current_basis(plan: Plan) -> Basis:
    """What the report's answers rest on too."""
    store = plan.store()
    jobs = {
        job: found for job, found in _current(plan, store).items() if not plan.specs[job].left_out
    }
    return Basis(jobs, failures(stage_statuses(plan, store)), _faults(plan), plan.unreached)


def _current(plan: Plan, store: Store) -> dict[str, Manifest]:
    standings = {name: store.standing(name, spec.key) for name, spec in plan.specs.items()}
    return {name: own.manifest for name, own in standings.items() if own.current and own.manifest}


def _faults(plan: Plan) -> list[StandingFault]:
    return [fault for spec in plan.specs.values() for fault in faults_against(spec, plan.root)]


def _retained_runs(store: Store) -> Iterator[tuple[str, str]]:
    """For the leaderboard: each intact attempt with raw requests and rounds, and its hash."""
    inspector = Inspector(store.root, remembered_hash)
    for folder in store.finished():
        if all((folder / table).exists() for table in ("requests.parquet", "rounds.parquet")):
            attempt = inspector.inspect(folder)
            if not attempt.faults and not inspector.broken_links(attempt):
                yield attempt.name, attempt.sha256


def job_status(spec: Spec, store: Store) -> Status:
    standing = store.standing(spec.name, spec.key)
    if standing.folder is None and (earlier := _last_run(spec, store)):
        path = store.folder(earlier.job, earlier.key, earlier.attempt) / MANIFEST
        changes = list(_changes(earlier.ingredients, spec.ingredients))
        more = f" and {len(changes) - 3} more" if len(changes) > 3 else ""
        return Status("stale", f"changed: {', '.join(changes[:3])}{more}", str(path.absolute()))
    path = (standing.folder or store.root) / MANIFEST
    for gate, key in spec.gates.items():
        if standing.usable and store.standing(gate, key).state == "failed":
            return Status("stale", f"its gate {gate} has failed since", str(path.absolute()))
    return Status(standing.state, standing.reason, str(path.absolute()) if path.exists() else None)


def _last_run(spec: Spec, store: Store) -> Manifest | None:
    """The newest evidence of this job in this experiment, under any key."""
    folders = sorted(store.finished(spec.name), key=lambda path: -(path / MANIFEST).stat().st_mtime)
    for folder in folders:
        with contextlib.suppress(EvidenceError):
            if (manifest := Manifest.read(folder)).experiment == spec.config["study"]["experiment"]:
                return manifest
    return None


def _changes(old: Ingredients, new: Ingredients) -> Iterator[str]:
    labels = {
        "settings": "setting",
        "inputs": "input",
        "source": "code",
        "libraries": "library",
        "machine": "machine",
        "upstream": "upstream",
    }
    for part, label in labels.items():
        for path in _differences(getattr(old, part), getattr(new, part)):
            yield f"{label} {'.'.join(path)}".strip()


def _differences(old: Any, new: Any) -> Iterator[tuple[str, ...]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys()):
            yield from ((key, *rest) for rest in _differences(old.get(key), new.get(key)))
    elif old != new:
        yield ()
