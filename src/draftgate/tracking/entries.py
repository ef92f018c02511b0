"""What the index should hold: an entry for each attempt, read from the evidence alone."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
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
from draftgate.evidence.records import MANIFEST, Manifest, Upstream
from draftgate.evidence.starts import read_starts

State = Literal["passed", "failed", "skipped", "stale", "damaged", "crashed", "unfinished"]

REPORT = "report"
_FOLDERS = {".parquet": "tables", ".svg": "plots", ".html": "pages", ".md": "pages"}


@dataclass(frozen=True, slots=True)
class File:
    path: Path
    sha256: str
    private: bool = False


@dataclass(frozen=True)
class Entry:
    name: str  # <job>/<key>/<attempt>
    state: State
    reason: str
    origin: str  # When it was first started.
    config: dict[str, Any] | None  # None if nothing says.
    started: str
    manifest: Manifest | None = None  # Only if the attempt is intact.
    files: dict[str, File] = field(default_factory=dict)  # By their path among the artifacts.

    @property
    def job(self) -> str:
        return self.name.partition("/")[0]

    @property
    def experiment(self) -> str | None:
        return str(self.config["study"]["experiment"]) if self.config else None

    @cached_property
    def study(self) -> str | None:
        return study_name(self.config) if self.config else None

    @property
    def fingerprint(self) -> str:
        hashes = {name: file.sha256 for name, file in self.files.items()}
        return digest([self.state, self.reason, hashes])[:16]


def name_of(manifest: Manifest) -> str:
    return f"{manifest.job}/{manifest.key}/{manifest.attempt}"


def linked(links: Mapping[str, Upstream]) -> dict[str, str]:
    """The name of each job's attempt."""
    return {job: f"{job}/{link.key}/{link.attempt}" for job, link in links.items()}


def read_entries(inspector: Inspector, *, include_private: bool) -> dict[str, Entry]:
    """In the order in which they were started."""
    found = [
        _finished(inspector, inspector.inspect(folder), include_private)
        if has_finished(folder)
        else _without_manifest(folder)
        for folder in attempt_folders(inspector.root)
    ]
    entries = {entry.name: entry for entry in sorted(found, key=lambda entry: entry.started)}
    _share_plots(entries)
    return entries


def _finished(inspector: Inspector, attempt: Attempt, include_private: bool) -> Entry:
    entry, manifest = _without_manifest(attempt.folder), attempt.manifest
    if manifest:
        origin = entry.origin or manifest.started
        entry = replace(entry, origin=origin, config=manifest.config, started=manifest.started)
    if attempt.faults or not manifest:
        return replace(entry, state="damaged", reason=attempt.faults[0])
    if manifest.unscreened:
        reason = "an earlier version wrote it, and it may quote a private error"
        return replace(entry, state="stale", reason=reason)
    files = {MANIFEST: File(attempt.folder / MANIFEST, attempt.sha256)}
    for name, output in manifest.outputs.items():
        place = _FOLDERS.get(PurePosixPath(name).suffix)
        if place and name not in attempt.withheld and (include_private or not output.private):
            flat = name.removeprefix(f"{place}/").replace("/", ".")
            files[f"{place}/{flat}"] = File(attempt.folder / name, output.sha256, output.private)
    if manifest.verdict != "failed" and (doubt := inspector.doubt(attempt)):
        shown = {MANIFEST: files[MANIFEST]} if manifest.job == REPORT else files
        return replace(entry, state="stale", reason=doubt, manifest=manifest, files=shown)
    entry = replace(entry, manifest=manifest, files=files)
    return replace(entry, state=manifest.verdict, reason=manifest.reason)


def _without_manifest(folder: Path) -> Entry:
    """From the records of its starts, and the spec that it was started from."""
    starts, config = read_starts(folder), None
    first, last = next(filter(None, starts), None), starts[-1] if starts else None
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        spec = spec_file(folder.parents[2], *folder.parts[-3:-1])
        config = dict(json.loads(spec.read_bytes())["config"])
    error = last.public_error if last else None
    return Entry(
        name=attempt_name(folder),
        state="crashed" if error else "unfinished",
        reason=error or "is running or was interrupted",
        origin=first.at if first else "",
        config=config,
        started=last.at if last else "",
    )


def _share_plots(entries: dict[str, Entry]) -> None:
    """A report's `plots/<job>.<name>.svg` goes to the attempt of that job which it drew."""
    for report in entries.values():
        if report.job == REPORT and report.manifest:
            for job, name in linked(report.manifest.upstream).items():
                if (drawn := entries.get(name)) and drawn.manifest:
                    own = (file for file in report.files if file.startswith(f"plots/{job}."))
                    drawn.files.update({file: report.files[file] for file in own})
