"""Each timed arm's figures, under names that are the same for all of them, so that they compare."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from draftgate.evidence.names import EAGER, PILOT_PREFIX, POOLED
from draftgate.pilot.records import Candidates, DrafterPilot
from draftgate.subjects.engine.records import Baseline
from draftgate.subjects.server.records import ServerBaseline
from draftgate.tracking.entries import Entry, linked
from draftgate.tracking.values import MOST_STRATA, Point, numbers, rows_of, with_interval

PAIRED_GAIN = "gain_over_best_free"
_COUNTS = ("prompts", "documents", "hit_rate")
_FIGURES = (*_COUNTS, "tokens_per_s", "tokens_per_pass", "predicted_speedup")


@dataclass(frozen=True, slots=True)
class TimedArm:
    name: str
    strata: list[str]
    metrics: list[Point]

    @property
    def drafter(self) -> str:
        return self.name.partition("@")[0]

    def figure(self, name: str) -> float | None:
        return next((point.value for point in self.metrics if point.name == name), None)


def timed_arms(entry: Entry) -> Iterator[TimedArm]:
    if not entry.manifest or entry.manifest.verdict != "passed":
        return
    if entry.job in (Baseline.JOB, DrafterPilot.JOB):
        yield from _engine_arms(entry)
    if entry.job == ServerBaseline.JOB:
        baseline = entry.manifest.summary_as(ServerBaseline)
        yield _arm(baseline.arm, asdict(baseline.overall), rows_of(entry, "serving"))
    for row in rows_of(entry, "swept"):
        figures = {"tune_speedup": row["speedup"]} | {key: row.get(key) for key in _COUNTS}
        yield TimedArm(row["arm"], [], list(numbers(figures)))


def trained_as(entries: Iterable[Entry]) -> dict[str, TimedArm]:
    """For each training's attempt, its arm in the latest pilot that timed it.

    It has only its paired gain. Candidates run on different prompts, so speed-ups do not rank them.
    """
    found = {}
    for entry in entries:
        if entry.manifest and entry.job == DrafterPilot.JOB and entry.state == "passed":
            arms = {arm.drafter: arm for arm in timed_arms(entry)}
            attempts = linked(entry.manifest.upstream)
            # A base comes before its variants, which may share its weights, and so has the say.
            for name, own in reversed(entry.manifest.settings_as(Candidates).arms.items()):
                uses = (PILOT_PREFIX + name + use for use in ("", "_merged", f"_merged{EAGER}"))
                if arm := next((arms[use] for use in uses if use in arms), None):
                    gain = [point for point in arm.metrics if point.name.startswith(PAIRED_GAIN)]
                    found[attempts[own.trained_by]] = replace(arm, metrics=gain)
    return found


def _engine_arms(entry: Entry) -> Iterator[TimedArm]:
    rows, gains, depths = (
        [row for row in rows_of(entry, table) if row["subset"] == "all"]
        for table in ("arms", "gains", "survival")
    )
    for name in dict.fromkeys(row["arm"] for row in rows if "@" in row["arm"]):
        own = [row for row in rows if row["arm"] == name]
        pooled = next((row for row in own if row["stratum"] == POOLED), {})
        arm = _arm(name, pooled, own)
        decode = (pooled.get(key) for key in ("decode_speedup", "decode_low", "decode_high"))
        arm.metrics.extend(with_interval(("decode_speedup",), *decode))
        for row in (row for row in gains if (row["arm"], row["stratum"]) == (name, POOLED)):
            arm.metrics.extend(with_interval((PAIRED_GAIN,), row["gain"], row["low"], row["high"]))
        for row in (row for row in depths if (row["arm"], row["stratum"]) == (name, POOLED)):
            arm.metrics.append(Point("survival", row["survival"], row["depth"]))
        yield arm


def _arm(name: str, pooled: dict[str, Any], rows: list[dict[str, Any]]) -> TimedArm:
    """`pooled` is empty for an arm that was timed on only some of the strata."""
    strata = [row for row in rows if row["stratum"] != POOLED]
    points = with_interval(("speedup",), *map(pooled.get, ("speedup", "low", "high")))
    points += numbers({key: pooled.get(key) for key in _FIGURES})
    for row in strata[:MOST_STRATA]:
        path = ("stratum", row["stratum"], "speedup")
        points += with_interval(path, row["speedup"], row["low"], row["high"])
    return TimedArm(name, [row["stratum"] for row in strata], points)
