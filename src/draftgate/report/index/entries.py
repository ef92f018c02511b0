"""What the index should hold: an entry for each attempt, read from the evidence alone."""

import contextlib
import json
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Literal

from draftgate.evidence.hashing import digest, remembered_hash
from draftgate.evidence.records import MANIFEST, Manifest
from draftgate.evidence.starts import read_starts
from draftgate.report.attempts import (
    Attempt,
    Inspector,
    attempt_folders,
    attempt_name,
    has_finished,
)

State = Literal["passed", "failed", "skipped", "stale", "damaged", "crashed", "unfinished", "gone"]

_LAYOUT = 1  # Raised when runs are to be logged differently, so that old ones are logged again.
_FOLDERS = {".parquet": "tables", ".svg": "plots", ".html": "pages", ".md": "pages"}


@dataclass(frozen=True, slots=True)
class File:
    path: Path
    sha256: str


@dataclass(frozen=True, slots=True)
class Entry:
    name: str  # <job>/<key>/<attempt>
    state: State
    reason: str
    experiment: str | None = None  # None if nothing says.
    started: str | None = None
    manifest: Manifest | None = None  # Only if the attempt is intact.
    files: dict[str, File] = field(default_factory=dict)  # By their path among the artifacts.

    @property
    def fingerprint(self) -> str:
        hashes = {name: file.sha256 for name, file in self.files.items()}
        return digest([_LAYOUT, self.state, self.reason, hashes])[:16]


def read_entries(root: Path, *, include_private: bool) -> dict[str, Entry]:
    inspector, entries = Inspector(root, remembered_hash), {}
    for folder in attempt_folders(root):
        if has_finished(folder):
            entry = _finished(inspector, inspector.inspect(folder), include_private)
        else:
            entry = _unfinished(folder)
        entries[entry.name] = entry
    _share_plots(entries)
    return entries


def _finished(inspector: Inspector, attempt: Attempt, include_private: bool) -> Entry:
    manifest = attempt.manifest
    if manifest is None:
        return Entry(attempt.name, "damaged", attempt.faults[0], _planned(attempt.folder))
    origin = manifest.experiment, manifest.started
    if attempt.faults:
        return Entry(attempt.name, "damaged", attempt.faults[0], *origin)
    files = {MANIFEST: File(attempt.folder / MANIFEST, attempt.sha256)}
    for name, output in manifest.outputs.items():
        place = _FOLDERS.get(PurePosixPath(name).suffix)
        if place and name not in attempt.withheld and (include_private or not output.private):
            flat = name.removeprefix(f"{place}/").replace("/", ".")
            files[f"{place}/{flat}"] = File(attempt.folder / name, output.sha256)
    if manifest.verdict != "failed" and (doubt := inspector.doubt(attempt)):
        return Entry(attempt.name, "stale", doubt, *origin, manifest, files)
    return Entry(attempt.name, manifest.verdict, manifest.reason, *origin, manifest, files)


def _unfinished(folder: Path) -> Entry:
    start = [None, *read_starts(folder)][-1]
    origin = _planned(folder), start.at if start else None
    if start and start.error:
        return Entry(attempt_name(folder), "crashed", start.error, *origin)
    return Entry(attempt_name(folder), "unfinished", "is running or was interrupted", *origin)


def _planned(folder: Path) -> str | None:
    """The experiment in the spec that the job was started from."""
    job, key, _ = folder.parts[-3:]
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        spec = json.loads((folder.parents[2] / ".jobs" / f"{job}.{key}.done.json").read_bytes())
        return str(spec["config"]["study"]["experiment"])
    return None


def _share_plots(entries: dict[str, Entry]) -> None:
    """A report's `plots/<job>.<name>.svg` goes to the attempt of that job which it drew."""
    reports = [entry for entry in entries.values() if entry.name.startswith("report/")]
    for report in sorted(reports, key=lambda entry: entry.started or ""):
        for job, read in report.manifest.upstream.items() if report.manifest else ():
            drawn = entries.get(f"{job}/{read.key}/{read.attempt}")
            if drawn and drawn.manifest:
                own = (name for name in report.files if name.startswith(f"plots/{job}."))
                drawn.files.update({name: report.files[name] for name in own})
