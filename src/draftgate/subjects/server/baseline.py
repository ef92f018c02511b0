"""Summarise the chosen arm on the test split and under load. Nothing is timed here."""

from dataclasses import asdict
from typing import Any, cast

from draftgate.evidence.names import POOLED
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.settings.decision import Thresholds
from draftgate.stats.bootstrap import Bootstrap
from draftgate.stats.load_gain import Gain, limit, load_gain
from draftgate.stats.load_rows import Load
from draftgate.stats.server_summary import Seen, seen
from draftgate.study.looks import ServingRow
from draftgate.subjects.server.server_looks import ServerLooks

SERVING = Table("serving", ServingRow)
SEEN = Table("seen", Seen)
GAINS = Table("gains", (Load, Gain))


def derive(evidence: Evidence) -> Findings:
    arm, timing = (
        evidence.upstream("server_sweep").manifest.summary["arm"],
        evidence.upstream("server_timing"),
    )
    requests, bursts = timing.frame("requests"), timing.frame("bursts")
    serving = ServerLooks(evidence, arm).verdicts(requests)
    measured, overall = requests[requests["condition"] == "measured"], serving[-1]
    clients = [
        seen(row.stratum, str(name), own, bursts)
        for row in serving
        for name, own in measured[
            (measured["stratum"] == row.stratum) | (row.stratum == POOLED)
        ].groupby("arm")
    ]
    alone = Gain(
        overall.speedup,
        overall.low,
        overall.high,
        overall.speedup,
        cast(Any, overall.verdict),
        overall.reason,
    )
    curve = {Load("closed_loop", 1): alone} | _gains(evidence)
    pooled = next((one for one in reversed(clients) if one.arm == arm), None)
    summary = {
        "arm": arm,
        "confidence": Bootstrap.of(evidence).confidence,
        "overall": asdict(overall),
        "limit": asdict(limit(list(curve.items()))),
        "hit_rate": pooled and pooled.hit_rate,
        "client_overhead": pooled and pooled.client_overhead,
    }
    figure = (
        "no figure" if overall.speedup is None else f"{overall.speedup:.2f}x the ordinary server"
    )
    tables: dict[Table, Any] = {SERVING: serving, SEEN: clients, GAINS: list(curve.items())}
    return Findings(
        "passed", f"{arm} gives {figure} on {overall.documents} documents", summary, tables
    )


def _gains(evidence: Evidence) -> dict[Load, Gain]:
    if (load := evidence.upstream("server_load")).manifest.verdict == "skipped":
        return {}
    confidence, bars = (
        Bootstrap.of(evidence).confidence,
        evidence.setting("thresholds", Thresholds),
    )
    served = load.frame("served")
    return {
        Load("closed_loop", level): load_gain(
            own, served[served["level"] == level], confidence, bars
        )
        for level, own in load.frame("replays").groupby("level")
    }
