"""Each timed arm's figures, under names that are the same for all of them, so that they compare."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from draftgate.evidence.names import EAGER, PILOT_PREFIX, POOLED
from draftgate.tracking.entries import Entry
from draftgate.tracking.values import Point, numbers, rows_of, with_interval

_FIGURES = ("prompts", "documents", "tokens_per_s", "tokens_per_pass", "hit_rate")
_MOST_STRATA = 100


@dataclass(frozen=True, slots=True)
class TimedArm:
    name: str
    params: dict[str, str]
    metrics: list[Point]

    def figure(self, name: str) -> float | None:
        return next((point.value for point in self.metrics if point.name == name), None)


@dataclass(frozen=True, slots=True)
class Trained:
    tags: dict[str, str]
    metrics: list[Point]


def timed_arms(entry: Entry) -> Iterator[TimedArm]:
    job = entry.manifest.job if entry.manifest and entry.manifest.verdict == "passed" else ""
    if job in ("lookup_baseline", "drafter_pilot"):
        yield from _engine_arms(entry, job)
    elif job == "server_baseline" and entry.manifest:
        rows = rows_of(entry, "serving")
        yield _arm(entry.manifest.summary["arm"], job, entry.manifest.summary["overall"], rows, [])
    elif job == "server_sweep":
        for row in rows_of(entry, "swept"):
            figures = {"tune_speedup": row["speedup"], "hit_rate": row["hit_rate"]}
            points = numbers(figures | {"prompts": row["prompts"]})
            yield TimedArm(row["arm"], {"drafter": row["arm"], "measured_in": job}, list(points))


def trained_as(entries: Iterable[Entry]) -> dict[str, Trained]:
    """For each training's attempt, its arm in the latest pilot that timed it."""
    found = {}
    for entry in sorted(entries, key=lambda entry: entry.started or ""):
        if entry.manifest and entry.manifest.job == "drafter_pilot" and entry.state == "passed":
            arms = {arm.params["drafter"]: arm for arm in timed_arms(entry)}
            # A base comes before its variants, which may share its weights, and so has the say.
            for name, own in reversed(entry.manifest.ingredients.settings["arms"].items()):
                read = entry.manifest.upstream[own["trained_by"]]
                uses = (PILOT_PREFIX + name + use for use in ("", "_merged", f"_merged{EAGER}"))
                if arm := next((arms[use] for use in uses if use in arms), None):
                    points = [point for point in arm.metrics if point.name.startswith("speedup")]
                    attempt = f"{own['trained_by']}/{read.key}/{read.attempt}"
                    found[attempt] = Trained({"timed_as": arm.name}, points)
    return found


def _engine_arms(entry: Entry, job: str) -> Iterator[TimedArm]:
    rows = [row for row in rows_of(entry, "arms") if row["subset"] == "all" and "@" in row["arm"]]
    gains, depths = (
        [row for row in rows_of(entry, table) if (row["stratum"], row["subset"]) == (POOLED, "all")]
        for table in ("gains", "survival")
    )
    for pooled in (row for row in rows if row["stratum"] == POOLED):
        name = pooled["arm"]
        more = [
            point
            for row in gains
            if row["arm"] == name
            for point in numbers(with_interval(row, "gain", "gain_over_best_free"))
        ]
        more += [Point("survival", r["survival"], r["depth"]) for r in depths if r["arm"] == name]
        yield _arm(name, job, pooled, [row for row in rows if row["arm"] == name], more)


def _arm(
    name: str, job: str, pooled: dict[str, Any], rows: list[dict[str, Any]], more: list[Point]
) -> TimedArm:
    drafter, _, cap = name.partition("@")
    strata = {row["stratum"]: row for row in rows if row["stratum"] != POOLED}
    figures = with_interval(pooled) | {key: pooled.get(key) for key in _FIGURES}
    figures |= {
        f"decode_speedup{end}": pooled.get(f"decode{end or '_speedup'}")
        for end in ("", "_low", "_high")
    }
    figures["predicted_speedup"] = pooled.get("predicted_speedup")
    figures["stratum"] = {key: with_interval(row) for key, row in [*strata.items()][:_MOST_STRATA]}
    params = {
        "drafter": drafter,
        "cap": cap,
        "measured_in": job,
        "strata": ", ".join(strata)[:6000],
    }
    return TimedArm(
        name, {key: one for key, one in params.items() if one}, [*numbers(figures), *more]
    )
