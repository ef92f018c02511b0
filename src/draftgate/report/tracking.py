"""Keep the MLflow index in step with the evidence: one run for each attempt of each job."""

import os
from pathlib import Path

from draftgate.evidence.locks import locked
from draftgate.evidence.records import MANIFEST
from draftgate.report.index.artifacts import remove_artifacts
from draftgate.report.index.database import ENVIRONMENT, Database, Run
from draftgate.report.index.entries import Entry, read_entries


def refresh_index(root: Path, *, include_private: bool) -> None:
    """Log what is new or has changed. A run keeps its id, and the notes and tags of its user."""
    database = Database(root)
    with locked(database.folder / ".lock", lambda: None):
        database.set_aside_if_ruined()
        database.follow_move()
        entries, runs = read_entries(root, include_private=include_private), database.runs()
        for name in runs.keys() - entries.keys():
            entries[name] = Entry(name, "gone", "its folder is no longer in the results")
        # A lost database leaves files behind, and some may be private.
        known = {run.id for run in runs.values()}
        for orphan in database.artifacts.glob("*"):
            if orphan.name not in known and (orphan / "artifacts" / MANIFEST).exists():
                remove_artifacts(orphan / "artifacts")

        work: list[tuple[Entry, Run | None]] = []
        for name, entry in entries.items():
            run = runs.get(name)
            if run and _is_current(database, run, entry):
                continue
            if run:
                remove_artifacts(database.artifacts_of(run.id))
            if not (run and run.deleted):  # That one is logged again if its user restores it.
                work.append((entry, run))
        if work:
            os.environ.update(ENVIRONMENT)
            from draftgate.report.index.writer import write_runs

            write_runs(database, work)


def _is_current(database: Database, run: Run, entry: Entry) -> bool:
    folder = database.artifacts_of(run.id)
    whole = all((folder / name).is_file() for name in entry.files)
    return whole and run.fingerprint == entry.fingerprint
