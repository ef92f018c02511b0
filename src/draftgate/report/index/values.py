"""An attempt's params and metrics, under names that MLflow accepts."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow.parquet as pq

from draftgate.evidence.hashing import digest
from draftgate.evidence.names import POOLED
from draftgate.evidence.records import Manifest
from draftgate.report.index.entries import Entry

_LONGEST_PARAM = 6000
_MOST_STRATA = 100
Path = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Point:
    name: str
    value: float
    step: int = 0


def params(manifest: Manifest) -> dict[str, str]:
    """The job's own slice of the config, and what it ran on."""
    settings = manifest.ingredients.settings
    described = {name: value for name, value in settings.items() if name != "retained"}
    described["inputs"] = {
        name: "@".join(filter(None, [source.location, source.revision]))
        for name, source in manifest.inputs.items()
    }
    described["loaded"] = manifest.engine or {}
    return {
        _name(path, "."): (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_PARAM]
        for path, value in _leaves(described, ())
    }


def metrics(entry: Entry, manifest: Manifest) -> list[Point]:
    cost = {
        "seconds": manifest.seconds,
        "peak_memory_bytes": manifest.peak_memory_bytes,
        "other_cores": manifest.contention.get("other_cores"),
    }
    points = list(_numbers(manifest.summary | {"job": cost}, ()))
    for file, output in manifest.outputs.items():
        source, table = entry.files.get(f"tables/{file}"), file.removesuffix(".parquet")
        if source and not output.private and (table == "curve" or output.derived):
            rows = pq.read_table(source.path).to_pylist()
            points += _curve(rows) if table == "curve" else _by_stratum(table, rows)
    return points


def _curve(rows: list[dict[str, Any]]) -> Iterator[Point]:
    """Text columns tell several curves in one table apart."""
    for row in rows:
        if (step := row.pop("step", None)) is not None:
            series = (value for value in row.values() if isinstance(value, str))
            yield from _numbers(row, ("curve", *series), int(step))


def _by_stratum(table: str, rows: list[dict[str, Any]]) -> Iterator[Point]:
    """Of a table with one row a stratum, or one finalist a stratum."""
    chosen = [row for row in rows if row.get("finalist", True) and row.get("subset") != "no_loops"]
    strata = {row.get("stratum") for row in chosen}
    if None not in strata and len(strata) == len(chosen) <= _MOST_STRATA:
        for row in chosen:
            yield from _numbers(row, (table, row["stratum"]))


def _numbers(node: dict[str, Any], path: Path, step: int = 0) -> Iterator[Point]:
    for place, value in _leaves(node, path):
        if type(value) in (int, float) and math.isfinite(value):
            yield Point(_name(place, "/"), float(value), step)


def _leaves(node: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(node, dict):
        for key, value in node.items():
            yield from _leaves(value, (*path, key))
    else:
        yield path, node


def _name(path: Path, separator: str) -> str:
    name = separator.join(map(_word, path))
    return name if len(name) <= 250 else f"{name[:240]}-{digest(path)[:6]}"


def _word(text: str) -> str:
    """A word that had to be changed gains a hash, so that two of them stay apart."""
    if text == POOLED:
        return "all strata"
    word = re.sub(r"[^\w-]+", "_", text)[:60]
    return word if word and word == text else f"{word}-{digest(text)[:6]}"
