"""Summarise the replays by load, and say where speculation stops paying. Nothing is timed here."""

import itertools
from typing import Any

import pandas as pd

from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.stats.load_gain import limit, load_gain
from draftgate.stats.load_rows import Gain, Load, Side
from draftgate.stats.load_summary import (
    GapQuantile,
    Latency,
    SideSummary,
    gap_quantiles,
    gaps_ms,
    latencies,
    side_summary,
)
from draftgate.study.verdicts import Replayed
from draftgate.subjects.engine.records import Serving, ServingJob

GAINS = Table("gains", (Load, Gain))
SIDES = Table("sides", (Load, Side, SideSummary))
LATENCIES = Table("latencies", (Load, Side, Latency))
GAPS = Table("gaps", (Load, Side, GapQuantile))


def derive(evidence: Evidence) -> Findings:
    replay = evidence.upstream("serving_replay")
    asked = evidence.settings(ServingJob)
    raw = [replay.frame(name) for name in ("replays", "served", "rounds", "bursts")]
    tables: dict[Table, list[Any]] = {GAINS: [], SIDES: [], LATENCIES: [], GAPS: []}
    for load in dict.fromkeys(replay.rows("replays", Load)):
        both = [_at(frame, load) for frame in raw]
        tables[GAINS].append(
            (load, load_gain(both[0], both[1], asked.confidence, asked.thresholds))
        )
        for side in (Side(False), Side(True)):
            replays, outcomes, rounds, bursts = (
                f[f["speculation"] == side.speculation] for f in both
            )
            gaps = gaps_ms(bursts)
            tables[SIDES].append((load, side, side_summary(replays, outcomes, rounds, gaps)))
            tables[LATENCIES] += [(load, side, row) for row in latencies(outcomes, gaps)]
            tables[GAPS] += [(load, side, row) for row in gap_quantiles(gaps)]

    kinds = itertools.groupby(tables[GAINS], lambda row: row[0].arrivals)
    limits = {kind: limit(list(curve)) for kind, curve in kinds}
    measured, setup = replay.manifest.summary_as(Replayed), replay.frame("setup").iloc[0]
    summary = Serving(
        policy=measured.policy,
        claim=measured.claim,
        arm=setup["arm"],
        capacity_per_s=setup["capacity_per_s"],
        confidence=asked.confidence,
        limits=limits,
    )
    findings = ". ".join(one.finding[0].upper() + one.finding[1:] for one in limits.values())
    reason = f"{summary.arm}, {summary.policy} decoding. {findings}"
    return Findings("passed", reason, summary, tables)


def _at(frame: pd.DataFrame, load: Load) -> pd.DataFrame:
    return frame[(frame["arrivals"] == load.arrivals) & (frame["level"] == load.level)]
