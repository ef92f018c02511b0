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
from draftgate.report.answers import Answers
from draftgate.report.text import flattened
from draftgate.tracking.entries import Entry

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
    return flat_params(described)


def flat_params(described: dict[str, Any]) -> dict[str, str]:
    return {
        _name(path, "."): (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_PARAM]
        for path, value in flattened(described)
    }


def metrics(entry: Entry, manifest: Manifest) -> list[Point]:
    cost = {
        "seconds": manifest.seconds,
        "peak_memory_bytes": manifest.peak_memory_bytes,
        "peak_gpu_bytes": manifest.peak_gpu_bytes,
        "other_cores": manifest.contention.get("other_cores"),
    }
    points = list(numbers(manifest.summary | {"job": cost}, ()))
    for file, output in manifest.outputs.items():
        source, table = entry.files.get(f"tables/{file}"), file.removesuffix(".parquet")
        if source and not output.private and (table == "curve" or output.derived):
            rows = pq.read_table(source.path).to_pylist()
            points += _curve(rows) if table == "curve" else _by_stratum(table, rows)
    return [*points, *_other_curves(entry, manifest.job), *_headline(entry, manifest)]


def decision_metrics(answers: Answers) -> list[Point]:
    basis = answers.basis
    decision = basis.decision.model_dump(mode="json") if basis.decision else {}
    figures = basis.training.model_dump()["figures"] if basis.training else None
    rows = decision.get("serving", [])[:_MOST_STRATA]
    found: dict[str, Any] = {"serve": {row["stratum"]: with_interval(row) for row in rows}}
    if decision.get("server"):
        found |= with_interval(decision["server"]["overall"])
    if "clients" in (load := decision.get("load", {})):
        found["load"] = with_interval(load, "gain", "gain") | {"clients": load["clients"]}
    if figures:
        found["training"] = with_interval(figures, "gain", "gain")
    return list(numbers(found))


def with_interval(
    row: dict[str, Any], column: str = "speedup", name: str = "speedup"
) -> dict[str, Any]:
    return {name: row[column], f"{name}_low": row["low"], f"{name}_high": row["high"]}


def rows_of(entry: Entry, table: str) -> list[dict[str, Any]]:
    file = entry.files.get(f"tables/{table}.parquet")
    return list(pq.read_table(file.path).to_pylist()) if file and not file.private else []


def _headline(entry: Entry, manifest: Manifest) -> Iterator[Point]:
    """The interval of the speed-up over all strata, under the names that the arms use."""
    if manifest.job == "server_baseline" and "overall" in manifest.summary:
        yield from numbers(with_interval(manifest.summary["overall"]))
    for row in rows_of(entry, "arms") if manifest.job == "lookup_baseline" else ():
        if (row["arm"], row["subset"]) == ("finalist", "all"):
            yield from numbers({"speedup_low": row["low"], "speedup_high": row["high"]})


def _other_curves(entry: Entry, job: str) -> Iterator[Point]:
    """Costs by rows, gains by clients, and acceptance by teacher tokens."""
    for row in rows_of(entry, "costs") if job == "cost_table" else ():
        path = ("verify_ms", f"batch_{row['batch']}")
        yield from numbers({f"context_{row['context']}": row["verify_ms"]}, path, row["rows"])
    for row in rows_of(entry, "gains") if job in ("serving", "server_baseline") else ():
        if row["arrivals"] == "closed_loop":
            yield from numbers(
                with_interval(row, "gain", "gain"), ("by_clients",), int(row["level"])
            )
    for row in rows_of(entry, "learning") if job == "drafter_pilot" else ():
        path = ("learning", row["base"])
        yield from numbers({"first_draft": row["first_draft"]}, path, row["teacher_tokens"])


def _curve(rows: list[dict[str, Any]]) -> Iterator[Point]:
    """Text columns tell several curves in one table apart."""
    for row in rows:
        if (step := row.pop("step", None)) is not None:
            series = (value for value in row.values() if isinstance(value, str))
            yield from numbers(row, ("curve", *series), int(step))


def _by_stratum(table: str, rows: list[dict[str, Any]]) -> Iterator[Point]:
    """Of a table with one row a stratum, or one finalist a stratum."""
    chosen = [row for row in rows if row.get("finalist", True) and row.get("subset") != "no_loops"]
    strata = {row.get("stratum") for row in chosen}
    if None not in strata and len(strata) == len(chosen) <= _MOST_STRATA:
        for row in chosen:
            yield from numbers(row, (table, row["stratum"]))


def numbers(node: dict[str, Any], path: Path = (), step: int = 0) -> Iterator[Point]:
    for place, value in flattened(node, path):
        if type(value) in (int, float) and math.isfinite(value):
            yield Point(_name(place, "/"), float(value), step)


def _name(path: Path, separator: str) -> str:
    name = separator.join(map(_word, path))
    return name if len(name) <= 250 else f"{name[:240]}-{digest(path)[:6]}"


def _word(text: str) -> str:
    """A word that had to be changed gains a hash, so that two of them stay apart."""
    if text == POOLED:
        return "all strata"
    word = re.sub(r"[^\w-]+", "_", text)[:60]
    return word if word and word == text else f"{word}-{digest(text)[:6]}"
