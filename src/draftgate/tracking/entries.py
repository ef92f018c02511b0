"""What the index should hold: an entry for each attempt, read from the evidence alone."""

import contextlib
import json
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from draftgate.evidence.attempts import (
    Attempt,
    Inspector,
    attempt_folders,
    attempt_name,
    has_finished,
)
from draftgate.evidence.hashing import digest
from draftgate.evidence.layout import spec_file, study_name
from draftgate.evidence.public import unscreened_stages
from draftgate.evidence.records import MANIFEST, Manifest
from draftgate.evidence.starts import read_starts

State = Literal["passed", "failed", "skipped", "stale", "damaged", "crashed", "unfinished", "gone"]

_FOLDERS = {".parquet": "tables", ".svg": "plots", ".html": "pages", ".md": "pages"}


@dataclass(frozen=True, slots=True)
class File:
    path: Path
    sha256: str
    private: bool = False


@dataclass(frozen=True, slots=True)
class Entry:
    name: str  # <job>/<key>/<attempt>
    state: State
    reason: str
    origin: str  # When it was first started.
    config: dict[str, Any] | None  # None if nothing says.
    started: str | None = None
    manifest: Manifest | None = None  # Only if the attempt is intact.
    files: dict[str, File] = field(default_factory=dict)  # By their path among the artifacts.

    @property
    def experiment(self) -> str | None:
        return str(self.config["study"]["experiment"]) if self.config else None

    @property
    def study(self) -> str | None:
        return study_name(self.config) if self.config else None

    @property
    def fingerprint(self) -> str:
        hashes = {name: file.sha256 for name, file in self.files.items()}
        return digest([self.state, self.reason, hashes])[:16]


def read_entries(inspector: Inspector, *, include_private: bool) -> dict[str, Entry]:
    entries = {}
    for folder in attempt_folders(inspector.root):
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
        return Entry(
            attempt.name,
            "damaged",
            attempt.faults[0],
            _origin(attempt.folder),
            _planned(attempt.folder),
        )
    origin = _origin(attempt.folder) or manifest.started, manifest.config, manifest.started
    if attempt.faults:
        return Entry(attempt.name, "damaged", attempt.faults[0], *origin)
    if unscreened_stages(manifest):
        reason = "an earlier version wrote it, and it may quote a private error"
        return Entry(attempt.name, "stale", reason, *origin)
    files = {MANIFEST: File(attempt.folder / MANIFEST, attempt.sha256)}
    for name, output in manifest.outputs.items():
        place = _FOLDERS.get(PurePosixPath(name).suffix)
        if place and name not in attempt.withheld and (include_private or not output.private):
            flat = name.removeprefix(f"{place}/").replace("/", ".")
            files[f"{place}/{flat}"] = File(attempt.folder / name, output.sha256, output.private)
    if manifest.verdict != "failed" and (doubt := inspector.doubt(attempt)):
        return Entry(attempt.name, "stale", doubt, *origin, manifest, files)
    return Entry(attempt.name, manifest.verdict, manifest.reason, *origin, manifest, files)


def _unfinished(folder: Path) -> Entry:
    start = [None, *read_starts(folder)][-1]
    origin = _origin(folder), _planned(folder), start.at if start else None
    if start and start.public_error:
        return Entry(attempt_name(folder), "crashed", start.public_error, *origin)
    return Entry(attempt_name(folder), "unfinished", "is running or was interrupted", *origin)


def _origin(folder: Path) -> str:
    return next((start.at for start in read_starts(folder) if start), "")


def _planned(folder: Path) -> dict[str, Any] | None:
    """The config in the spec that the job was started from."""
    job, key, _ = folder.parts[-3:]
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        spec = json.loads(spec_file(folder.parents[2], job, key).read_bytes())
        return dict(spec["config"])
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
