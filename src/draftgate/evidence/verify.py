"""Check all retained evidence: every hash, every link upstream, and every summary."""

import importlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from pydantic_core import to_jsonable_python

from draftgate.errors import ConfigError, EvidenceError
from draftgate.evidence.attempts import BUNDLE, Attempt, Bundle, Inspector
from draftgate.evidence.bundle import unpacked
from draftgate.evidence.hashing import file_hash
from draftgate.evidence.records import MANIFEST, Manifest, read_sealed
from draftgate.evidence.source import is_ours, source_hashes
from draftgate.evidence.view import Finished


@dataclass(slots=True)
class Audit:
    attempts: int = 0
    rederived: int = 0
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # What could not be checked, and why.


class _NotDerivedError(Exception):
    """No fault of the attempt's own: its hashes hold, but its summary cannot be checked here."""


def verify(results: Path) -> Audit:
    """Of a results folder, or of a bundle as a folder or an archive."""
    with unpacked(results) as root:
        inspector, audit = Inspector(root), Audit()
        if not (attempts := inspector.finished()):
            raise EvidenceError(f"there is no evidence in {results}")
        audit.attempts = len(attempts)
        if bundle := inspector.bundle:
            audit.faults += [f"{results}: {fault}" for fault in _undeclared(root, bundle, attempts)]
        if withheld := sum(len(attempt.withheld) for attempt in attempts):
            audit.notes.append(f"{withheld} files are declared withheld, and not checked")
        for attempt in attempts:
            place = results / attempt.name
            faults = attempt.faults + inspector.broken_links(attempt)
            if not faults:
                try:
                    faults = _rederive(inspector, attempt)
                    audit.rederived += 1
                except _NotDerivedError as why:
                    audit.notes.append(f"{place}: its summary was not derived again: {why}")
            audit.faults += [f"{place}: {fault}" for fault in faults]
    return audit


def _undeclared(root: Path, bundle: Bundle, attempts: list[Attempt]) -> Iterator[str]:
    for name, sha256 in bundle.files.items():
        if not (root / name).is_file() or file_hash(root / name) != sha256:
            yield f"{name} is gone or changed since the export"
    for attempt in attempts:
        if f"{attempt.name}/{MANIFEST}" not in bundle.files:
            yield f"{attempt.name} is not listed in {BUNDLE}"


def _rederive(inspector: Inspector, attempt: Attempt) -> list[str]:
    evidence = Finished(attempt.folder)
    manifest = evidence.manifest
    if not is_ours(manifest.module):
        return [f"{manifest.module} is not a stage"]
    if manifest.ruled_out:
        return []
    if doubt := inspector.doubt(attempt):
        raise _NotDerivedError(doubt)
    if not _same_code(manifest):
        raise _NotDerivedError("other code wrote it")
    try:
        findings = importlib.import_module(manifest.module).derive(evidence)
    except Exception as error:
        if isinstance(error, FileNotFoundError) and (file := _withheld(inspector, error)):
            raise _NotDerivedError(f"it needs {file}, which is withheld") from error
        return [f"its summary cannot be derived from its tables: {error}"]
    faults = []
    found = [findings.verdict, findings.reason, to_jsonable_python(findings.summary)]
    if not _equal(
        found, [manifest.verdict, manifest.reason, read_sealed(attempt.folder)["summary"]]
    ):
        faults.append("its verdict or summary does not follow from its tables")
    for table, rows in findings.tables.items():
        if table.file not in attempt.withheld:
            path = evidence.folder / table.file
            kept = pq.read_table(path).to_pylist() if path.is_file() else None
            if not _equal(table.arrow(rows).to_pylist(), kept):
                faults.append(f"{table.file} does not follow from the raw tables")
    return faults


def _withheld(inspector: Inspector, error: FileNotFoundError) -> str | None:
    """The missing file, if it is a private one that the bundle declares."""
    names = (f"{one.name}/{file}" for one in inspector.finished() for file in one.withheld)
    return next((name for name in names if name in str(error)), None)


def _same_code(manifest: Manifest) -> bool:
    try:
        now = source_hashes([manifest.module])
    except ConfigError:
        return False
    return manifest.module in now and now.items() <= manifest.ingredients.source.items()


def _equal(a: Any, b: Any) -> bool:
    """Equal but for the last digits of a float, which another NumPy may add up differently."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_equal(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_equal, a, b))
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-12) or (math.isnan(a) and math.isnan(b))
    return bool(a == b)
