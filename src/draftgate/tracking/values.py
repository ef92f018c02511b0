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
from draftgate.pilot.verdict import Training
from draftgate.report.at_load import headlines
from draftgate.report.studies import Study
from draftgate.report.text import flattened
from draftgate.study.verdicts import Decision, ServingRow
from draftgate.subjects.engine.records import Baseline, Costs
from draftgate.subjects.server.records import ServerBaseline
from draftgate.tracking.entries import Entry

_LONGEST_PARAM = 6000
MOST_STRATA = 100  # And the most numbers of any one part of a summary.
_ENGINE_SECTIONS = (
    *("target", "verifier", "stochastic", "costs", "drafters", "responses"),
    *("serving", "prefix_cache", "pilot"),
)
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


def study_params(study: Study) -> dict[str, str]:
    """Its config, without the sections of a subject that it did not run."""
    jobs = [one.manifest for one in study.attempts if one.manifest]
    unused = {"results_dir", "report", "set_aside"}
    if not study.config.get("server", {}).get("dialect"):
        unused.add("server")
    elif not any(source.kind == "checkpoint" for job in jobs for source in job.inputs.values()):
        unused.update(_ENGINE_SECTIONS)
    return flat_params({key: part for key, part in study.config.items() if key not in unused})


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
    groups = [list(numbers({key: part})) for key, part in manifest.summary.items()]
    points = [point for group in groups if len(group) <= MOST_STRATA for point in group]
    points += numbers(cost, ("job",))
    for file, output in manifest.outputs.items():
        if (table := file.removesuffix(".parquet")) == "curve":
            points += _curve(rows_of(entry, table))
        elif output.derived:
            points += _by_stratum(table, rows_of(entry, table))
    return list(dict.fromkeys([*points, *_other_curves(entry), *pooled_speedup(entry)]))


def decision_metrics(decision: Decision, training: Training | None) -> list[Point]:
    points = _speedup(decision.overall) if decision.overall else []
    for row in decision.serving[:MOST_STRATA]:
        points += _speedup(row, "serve", row.stratum)
    if (load := decision.load).clients is not None:
        points += with_interval(("load", "gain"), load.gain, load.low, load.high)
        points.append(Point("load/clients", load.clients))
    for at in headlines(decision.traffic)[:1] if decision.traffic else ():
        points += numbers(at.model_dump(include={"per_s", "ordinary", "arm"}), ("latency",))
    if capacity := decision.traffic and decision.traffic.capacity:
        for side, rate in zip(("ordinary", "arm"), capacity.rates, strict=True):
            points += with_interval(("capacity", side), rate.value, rate.low, rate.high)
    if training and (figures := training.figures):
        points += with_interval(("training", "gain"), figures.gain, figures.low, figures.high)
    return points


def pooled_speedup(entry: Entry) -> list[Point]:
    """Of a baseline, over all strata, under the names that the arms use."""
    if entry.job == ServerBaseline.JOB and entry.manifest and entry.manifest.verdict == "passed":
        return _speedup(entry.manifest.summary_as(ServerBaseline).overall)
    for row in rows_of(entry, "arms") if entry.job == Baseline.JOB else ():
        if (row["stratum"], row["arm"], row["subset"]) == (POOLED, "finalist", "all"):
            return with_interval(("speedup",), row["speedup"], row["low"], row["high"])
    return []


def _speedup(row: ServingRow, *path: str) -> list[Point]:
    return with_interval((*path, "speedup"), row.speedup, row.low, row.high)


def with_interval(
    path: Path, value: float | None, low: float | None, high: float | None, *, step: int = 0
) -> list[Point]:
    *group, name = path
    return list(numbers({name: value, f"{name}_low": low, f"{name}_high": high}, (*group,), step))


def rows_of(entry: Entry, table: str) -> list[dict[str, Any]]:
    file = entry.files.get(f"tables/{table}.parquet")
    return list(pq.read_table(file.path).to_pylist()) if file and not file.private else []


def _other_curves(entry: Entry) -> Iterator[Point]:
    """Costs by rows, gains by clients, and acceptance by teacher tokens."""
    for row in rows_of(entry, "costs") if entry.job == Costs.JOB else ():
        path = ("verify_ms", f"batch_{row['batch']}")
        yield from numbers({f"context_{row['context']}": row["verify_ms"]}, path, row["rows"])
    for row in rows_of(entry, "gains"):
        if row.get("arrivals") == "closed_loop":
            gain = row["gain"], row["low"], row["high"]
            yield from with_interval(("by_clients", "gain"), *gain, step=int(row["level"]))
    for row in rows_of(entry, "learning"):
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
    if None not in strata and len(strata) == len(chosen) <= MOST_STRATA:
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
