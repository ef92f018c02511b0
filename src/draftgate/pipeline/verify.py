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
from draftgate.evidence.hashing import file_hash
from draftgate.evidence.records import MANIFEST, Manifest
from draftgate.evidence.source import source_hashes
from draftgate.evidence.store import Store, damage
from draftgate.evidence.view import Finished


@dataclass(slots=True)
class Audit:
    attempts: int = 0
    rederived: int = 0  # The others were summarised by other code, and have their hashes checked.
    faults: list[str] = field(default_factory=list)


def verify(root: Path) -> Audit:
    store, audit, broken = Store(root), Audit(), set[Path]()
    whole: dict[Path, Manifest] = {}
    for folder in store.finished():
        audit.attempts += 1
        try:
            manifest = Manifest.read(folder)
            faults = [*damage(folder, manifest, file_hash), *_broken_links(store, manifest)]
        except EvidenceError as error:
            faults = [str(error)]
        audit.faults += [f"{folder}: {fault}" for fault in faults]
        if faults:
            broken.add(folder)
        else:
            whole[folder] = manifest
    if not audit.attempts:
        raise EvidenceError(f"there is no evidence in {root}")

    for folder, manifest in whole.items():
        read = {store.folder(job, one.key, one.attempt) for job, one in manifest.upstream.items()}
        if not read & broken and _same_code(manifest):
            audit.rederived += 1
            audit.faults += [f"{folder}: {fault}" for fault in _rederive(Finished(folder))]
    return audit


def _broken_links(store: Store, manifest: Manifest) -> Iterator[str]:
    if manifest.ingredients.key != manifest.key:
        yield "its key does not follow from its ingredients"
    for job, read in (manifest.upstream | manifest.gates).items():
        path = store.folder(job, read.key, read.attempt) / MANIFEST
        if not path.is_file() or file_hash(path) != read.sha256:
            yield f"the evidence of {job} that it relied on is gone or changed"


def _same_code(manifest: Manifest) -> bool:
    try:
        return source_hashes([manifest.module]).items() <= manifest.ingredients.source.items()
    except ConfigError:
        return False


def _rederive(evidence: Finished) -> Iterator[str]:
    manifest = evidence.manifest
    if not manifest.module.startswith("draftgate.stages."):
        yield f"{manifest.module} is not a stage"
        return
    try:
        findings = importlib.import_module(manifest.module).derive(evidence)
    except Exception as error:
        yield f"its summary cannot be derived from its tables: {error}"
        return
    found = [findings.verdict, findings.reason, to_jsonable_python(findings.summary)]
    if not _equal(found, [manifest.verdict, manifest.reason, manifest.summary]):
        yield "its verdict or summary does not follow from its tables"
    for table, rows in findings.tables.items():
        kept = pq.read_table(evidence.folder / table.file).to_pylist()
        if not _equal(table.arrow(rows).to_pylist(), kept):
            yield f"{table.file} does not follow from the raw tables"


def _equal(a: Any, b: Any) -> bool:
    """Equal but for the last digits of a float, which another NumPy may add up differently."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_equal(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_equal, a, b))
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-12) or (math.isnan(a) and math.isnan(b))
    return bool(a == b)
