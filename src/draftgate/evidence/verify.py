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
from draftgate.evidence.attempts import INDEX, Attempt, Inspector
from draftgate.evidence.bundle import unpacked
from draftgate.evidence.records import Manifest, read_sealed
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
        faults, foreign = list(inspector.faults()), []
        damaged = {name for name, _ in faults}
        for attempt in attempts:
            if attempt.name in damaged or not attempt.manifest:
                continue
            if not is_ours(module := attempt.manifest.module):
                faults.append((attempt.name, f"{module} is not a stage"))
            elif not _same_code(attempt.manifest):
                foreign.append(attempt.manifest)
            else:
                try:
                    faults += [(attempt.name, fault) for fault in _rederive(inspector, attempt)]
                    audit.rederived += 1
                except _NotDerivedError as why:
                    place = results / attempt.name
                    audit.notes.append(f"{place}: its summary was not derived again: {why}")
        audit.faults = [f"{results / name}: {fault}" for name, fault in faults]
        audit.notes += _unchecked(inspector, foreign)
    return audit


def _unchecked(inspector: Inspector, foreign: list[Manifest]) -> Iterator[str]:
    if foreign:
        commits = ", ".join(sorted({one.commit[:12] for one in foreign if one.commit}))
        where = f" To derive them again, run verify at the commit that wrote them: {commits}."
        said = f"Other code wrote {len(foreign)} attempts, so only their hashes were checked."
        yield said + where if commits else said
    if withheld := sum(len(attempt.withheld) for attempt in inspector.finished()):
        yield f"{withheld} files are declared withheld, and not checked."
    if inspector.bundle and (inspector.root / INDEX).exists():
        yield f"The folder {INDEX} is no part of the bundle, and was not checked."


def _rederive(inspector: Inspector, attempt: Attempt) -> list[str]:
    evidence, stored = Finished(attempt.folder), read_sealed(attempt.folder)
    manifest = evidence.manifest
    if manifest.ruled_out:
        return []
    if doubt := inspector.doubt(attempt):
        raise _NotDerivedError(doubt)
    try:
        findings = importlib.import_module(manifest.module).derive(evidence)
    except Exception as error:
        if isinstance(error, FileNotFoundError) and (file := _withheld(inspector, error)):
            raise _NotDerivedError(f"it needs {file}, which is withheld") from error
        return [f"its summary cannot be derived from its tables: {error}"]
    faults = []
    found = [findings.verdict, findings.reason, findings.summary, dict(findings.faults)]
    recorded = [stored[name] for name in ("verdict", "reason", "summary", "faults")]
    if not _equal(to_jsonable_python(found), recorded):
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
