"""The plan as Snakemake sees it: each job's output is a link to its evidence.json.

Snakemake deletes declared outputs before a run and after a failure, and trusts timestamps. So it
is shown links, which are set right from the evidence each time the Snakefile is read.
"""

import atexit
import contextlib
from collections.abc import Collection
from pathlib import Path

from draftgate.errors import ConfigError, EvidenceError
from draftgate.evidence.hashing import write_text
from draftgate.evidence.layout import evidence_link, log_file, point, report_link, spec_file
from draftgate.evidence.locks import locked
from draftgate.evidence.notes import take_notes
from draftgate.evidence.records import MANIFEST, Spec
from draftgate.pipeline.agenda import Agenda
from draftgate.pipeline.plan import Plan
from draftgate.pipeline.status import report_spec


class Outputs:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.lock = plan.jobs_folder / "snakemake.lock"
        self.report = str(report_link(plan.root, plan.study))
        self.report_log = str(log_file(plan.root, "report", plan.study))
        self._held: contextlib.ExitStack | None = None
        self._hidden: dict[Path, Path] = {}  # Links to put back, unless their jobs are to run.

    def of(self, job: str) -> str:
        return str(evidence_link(self.plan.root, job, self._key(job)))

    def log(self, job: str) -> str:
        return str(log_file(self.plan.root, job, self._key(job)))

    def _key(self, job: str) -> str:
        """A rule may run several jobs, as `<rule>.{part}`, or one that this study lacks."""
        if job in self.plan.specs:
            return self.plan.specs[job].key
        return "{key}" if "{" in job else "absent"

    def inputs(self, agenda: Agenda, job: str) -> list[str]:
        """A current job is kept even while its gate runs again. Its readers wait for that gate."""
        if job not in self.plan.specs:
            raise ConfigError(f"{job} is no job of this study")
        needs = agenda.needs(job)
        if job in agenda.due or job in self._checked_again(agenda):
            return self.with_open_gates(agenda, needs)
        return [self.of(name) for name in needs if name not in agenda.due]

    def with_open_gates(self, agenda: Agenda, jobs: Collection[str]) -> list[str]:
        gates = sorted(agenda.open_gates(jobs) - set(jobs))
        return [self.of(name) for name in (*jobs, *gates)]

    def claim(self) -> bool:
        """Hold the links until this process ends. False, and no change, if a live run does."""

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
            held.callback(self._put_back)
            self._reconcile()
        return True

    def _reconcile(self) -> None:
        """Leave a link exactly where the evidence is usable."""
        store = self.plan.store()
        for name, spec in self.plan.specs.items():
            standing = store.standing(name, spec.key)
            if standing.usable and standing.folder:
                point(Path(self.of(name)), standing.folder / MANIFEST)
            else:
                Path(self.of(name)).unlink(missing_ok=True)
        report = store.standing("report", report_spec(self.plan, store).key)
        if report.usable and report.folder:
            point(Path(self.report), report.folder / "report.html")
        else:
            self._hide(self.report)

    def drop(self, agenda: Agenda, *, runs: bool = True) -> None:
        """Take away the links of what is to run, since Snakemake makes only what is missing."""
        if self._held:
            for name in (*agenda.jobs, *self._checked_again(agenda)):
                self._hide(self.of(name))
            # A run always leaves its own report as the latest.
            is_latest = latest_report(self.plan).resolve() == Path(self.report).resolve().parent
            if agenda.jobs or (runs and not is_latest):
                self._hide(self.report)

    def _hide(self, link: str) -> None:
        if (path := Path(link)).exists():
            self._hidden[path] = path.resolve()
        path.unlink(missing_ok=True)

    def _put_back(self) -> None:
        """A dry run leaves the results as it found them."""
        for link, target in self._hidden.items():
            point(link, target)

    def _checked_again(self, agenda: Agenda) -> list[str]:
        """Finished jobs that were asked for by name. Only through them is an open gate reached."""
        return [job for job in agenda.named if agenda.open_gates([job]) - {*agenda.named}]

    def freeze(self, agenda: Agenda) -> None:
        """Write each job's spec."""
        if not self.claim():
            raise EvidenceError(f"another run is using {self.plan.root}; wait for it to end")
        self.drop(agenda)
        self._hidden.clear()
        take_notes(self.plan.jobs_folder)
        store = self.plan.store()
        for name, spec in self.plan.specs.items():
            supersedes = store.newest(name, spec.key) if name in agenda.forced else None
            write_spec(self.plan, spec.model_copy(update={"supersedes": supersedes}))


def write_spec(plan: Plan, spec: Spec) -> None:
    write_text(spec_file(plan.root, spec.name, spec.key), spec.model_dump_json())


def latest_report(plan: Plan) -> Path:
    """A link to the attempt of the newest report."""
    return plan.root / "report" / "latest"
