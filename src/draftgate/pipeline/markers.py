"""The plan as Snakemake sees it: one disposable marker file for each job.

Snakemake deletes declared outputs before a run and after a failure, and trusts timestamps. So it
is shown only markers, which are set right from the evidence each time the Snakefile is read.
"""

import atexit
import contextlib
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from draftgate.errors import ConfigError, EvidenceError
from draftgate.evidence.hashing import digest, write_text
from draftgate.evidence.locks import locked
from draftgate.evidence.notes import take_notes
from draftgate.evidence.records import Spec
from draftgate.pipeline.plan import Plan
from draftgate.pipeline.status import report_spec


class Markers:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._folder = plan.jobs_folder
        self.lock = self._folder / "snakemake.lock"
        self._held: contextlib.ExitStack | None = None
        self._plan_key = digest([spec.key for spec in plan.specs.values()])[:16]

    def of(self, job: str) -> str:
        """The Snakefile has rules for jobs that this study lacks, too."""
        key = self.plan.specs[job].key if job in self.plan.specs else "absent"
        return str(self._folder / f"{job}.{key}.done")

    def pattern(self, rule: str) -> str:
        """For a rule that runs several jobs, named `<rule>.<part>`."""
        return str(self._folder / f"{rule}.{{part}}.{{key}}.done")

    def needs(self, job: str) -> list[str]:
        if not (spec := self.plan.specs.get(job)):
            raise ConfigError(f"{job} is no job of this study")
        return [self.of(name) for name in (*spec.ingredients.upstream, *spec.gates)]

    def report(self, after: str) -> str:
        return str(self._folder / f"report.{self._plan_key}.{after}")

    def claim(self) -> bool:
        """Hold the markers until this process ends. False, and no change, if a live run does."""

        def give_up() -> None:
            raise BlockingIOError

        if self._held is None:
            held = contextlib.ExitStack()
            try:
                held.enter_context(locked(self.lock, give_up))
            except BlockingIOError:
                return False
            self._held = held
            atexit.register(held.close)
            self.reconcile()
        return True

    def reconcile(self) -> None:
        """Leave a marker exactly where the evidence is usable, all of one age.

        Snakemake makes no missing input for an output that exists. So a job whose gate is still to
        pass loses its marker too, and runs to no effect after it.
        """
        store, usable = self.plan.store(), dict[str, bool]()
        for name, spec in self.plan.specs.items():
            ready = all(usable[marker] for marker in self.needs(name))
            usable[self.of(name)] = ready and store.standing(name, spec.key).usable
        report = report_spec(self.plan, store)
        is_latest = latest_report(self.plan).resolve().parent.name == report.key
        shown = store.standing("report", report.key).usable and is_latest
        usable |= {self.report(after): shown for after in ("now", "all", "protocol")}
        for name, present in usable.items():
            if present:
                Path(name).touch()
                os.utime(name, (1e9, 1e9))
            else:
                Path(name).unlink(missing_ok=True)

    def forced(self, asked: Any) -> set[str]:
        """The jobs that Snakemake's DAG settings force."""
        if asked.forceall:
            return set(self.plan.specs)
        return self.named({*asked.forcerun, *(asked.targets if asked.forcetargets else ())})

    def named(self, rules: Collection[str]) -> set[str]:
        """A stage or a rule stands for all of its jobs."""
        return {
            name
            for name, spec in self.plan.specs.items()
            if {spec.stage, name.partition(".")[0], self.of(name)} & set(map(str, rules))
        }

    def drop(self, jobs: Collection[str]) -> None:
        for name in jobs if self._held else ():
            Path(self.of(name)).unlink(missing_ok=True)

    def freeze(self, forced: Collection[str]) -> None:
        """Write each job's spec beside its marker."""
        if not self.claim():
            raise EvidenceError(f"another run is using {self.plan.root}; wait for it to end")
        self.drop(forced)
        take_notes(self._folder)
        store = self.plan.store()
        for name, spec in self.plan.specs.items():
            supersedes = store.newest(name, spec.key) if name in forced else None
            write_spec(self.plan, spec.model_copy(update={"supersedes": supersedes}))


def write_spec(plan: Plan, spec: Spec) -> Path:
    path = plan.jobs_folder / f"{spec.name}.{spec.key}.done.json"
    write_text(path, spec.model_dump_json())
    return path


def latest_report(plan: Plan) -> Path:
    """A link to the attempt of the newest report."""
    return plan.root / "report" / "latest"
