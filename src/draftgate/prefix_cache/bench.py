"""PC-2: what the prefix cache saves and costs, and whether to enable it."""

from collections.abc import Iterator

import pandas as pd

from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.prefix_cache.recommendation import Observed, recommend
from draftgate.prefix_cache.records import (
    Bench,
    BenchJob,
    CostRow,
    Quality,
    QualityRow,
    SpeedupRow,
    Timing,
    TimingJob,
)
from draftgate.stats.bootstrap import Bootstrap, throughput_ratio
from draftgate.study.reading import bootstrap_of

COSTS = Table("costs", CostRow)
SPEEDUPS = Table("speedups", SpeedupRow)
QUALITY = Table("quality", QualityRow)


def derive(evidence: Evidence) -> Findings:
    timed = evidence.upstream(Timing.JOB)
    timings, settings = timed.frame("timings"), timed.settings(TimingJob).timing
    answers = evidence.upstream(Quality.JOB).frame("boards")
    bootstrap, contention = bootstrap_of(evidence), timed.manifest.contention
    costs = list(cost_rows(timings, timed.frame("memory")))
    speedups = list(speedup_rows(timings, bootstrap))
    quality, cached = list(quality_rows(answers)), answers[answers.path == "cached"]
    seen = Observed(
        lows={row.batch: row.low for row in speedups},
        warmups=settings.warmups,
        repetitions=settings.repetitions,
        other_cores=contention["other_cores"] + contention["stolen_cores"],
        boards=len(cached),
        solved=int(cached.solved.sum()),
        differing=int(answers.board_id[~(answers.same_codes & answers.same_tokens)].nunique()),
    )
    bars = evidence.settings(BenchJob)
    advice = recommend(seen, bars.min_speedup, bars.max_contention)
    summary = Bench(
        smoke=bars.smoke,
        recommendation=advice,
        confidence=bootstrap.confidence,
        boards=seen.boards,
        differing_boards=seen.differing,
        other_cores=seen.other_cores,
        speedups={f"batch_{row.batch}": row for row in speedups},
        costs={f"batch_{row.batch}_{row.path}": row for row in costs},
        skipped=evidence.summary_of(Timing).skipped,
        quality={row.difficulty: row for row in quality if row.path == "cached"},
    )
    reason = f"{'smoke test; ' if bars.smoke else ''}{advice.verdict}: {advice.reason}"
    return Findings("passed", reason, summary, {COSTS: costs, SPEEDUPS: speedups, QUALITY: quality})


def cost_rows(timings: pd.DataFrame, memory: pd.DataFrame) -> Iterator[CostRow]:
    for _, held in memory.iterrows():
        own = timings[(timings.batch == held.batch) & (timings.path == held.path)]
        measured_ms = own.elapsed_ms[own.phase == "measured"]
        yield CostRow(
            batch=int(held.batch),
            path=held.path,
            first_call_ms=float(own.elapsed_ms[own.phase == "first_call"].item()),
            p50_ms=float(measured_ms.quantile(0.5)),
            p95_ms=float(measured_ms.quantile(0.95)),
            total_ms=float(measured_ms.sum()),
            boards_per_s=float(1e3 * held.batch / measured_ms.mean()),
            payload_bytes=int(held.payload_bytes),
            peak_bytes=int(held.peak_bytes),
            weight_bytes=int(held.weight_bytes),
        )


def speedup_rows(timings: pd.DataFrame, bootstrap: Bootstrap) -> Iterator[SpeedupRow]:
    """Total time against total time. A repetition is resampled whole, with all its paths."""
    measured = timings[timings.phase == "measured"]
    requests = measured.assign(
        document=measured.repetition, prompt_id=0, tokens=measured.batch, ms=measured.elapsed_ms
    )
    for batch in sorted(set(requests.batch)):
        paths = {str(path): own for path, own in requests[requests.batch == batch].groupby("path")}
        cached = paths.pop("cached")
        ratios = {path: throughput_ratio(cached, own, bootstrap) for path, own in paths.items()}
        values = {path: ratio.value or 0.0 for path, ratio in ratios.items()}
        against = min(values, key=values.__getitem__)
        # The cache has to beat both paths, so each end is the lower of the two.
        low = min((one.low for one in ratios.values() if one.low is not None), default=None)
        high = min((one.high for one in ratios.values() if one.high is not None), default=None)
        yield SpeedupRow(int(batch), against, values[against], low, high)


def quality_rows(answers: pd.DataFrame) -> Iterator[QualityRow]:
    for (difficulty, path), own in answers.groupby(["difficulty", "path"], sort=False):
        yield QualityRow(
            difficulty=str(difficulty),
            path=str(path),
            boards=len(own),
            solved=float(own.solved.mean()),
            cell_accuracy=float(own.cells_correct.sum() / own.tokens.map(len).sum()),
            clue_retention=float(own.clues_kept.sum() / own.clues.sum()),
            same_codes=int(own.same_codes.sum()),
            same_tokens=int(own.same_tokens.sum()),
        )
