"""A benchmark's runs, summed by document or by group for a study's intervals."""

from collections.abc import Callable, Sequence

import numpy as np

from draftgate.bench.records import Benchmark, LoadRun, Run
from draftgate.stats.bootstrap import MIN_DOCUMENTS, Bootstrap, ratio_of_totals
from draftgate.stats.interval import Ratio, jackknife_of_totals

# These three are a study's defaults.
CONFIDENCE, RESAMPLES, MOST_OTHER_CORES = 0.95, 4000, 0.25
MIN_LOAD_GROUPS = 4

Measure = Callable[[Run], tuple[float, float]]  # Tokens, and ms.


def whole(run: Run) -> tuple[float, float]:
    return run.tokens, run.total_ms


def decode_only(run: Run) -> tuple[float, float]:
    return run.tokens - 1, run.total_ms - run.prefill_ms


def tokens_per_s(runs: Sequence[Run], method: str, measure: Measure = whole) -> float | None:
    tokens, ms = np.sum([measure(run) for run in runs if run.method == method], axis=0)
    return float(1e3 * tokens / ms) if tokens and ms else None


def ratio(
    benchmark: Benchmark, runs: Sequence[Run], method: str, base: str, measure: Measure = whole
) -> Ratio:
    """On the prompts among `runs` that both answered."""
    bases = {run.case: run for run in runs if run.method == base}
    sums: dict[int, np.ndarray] = {}
    for run in runs:
        if run.method == method and run.case in bases:
            document = run.case if run.document is None else run.document
            row = np.array([*measure(run), *measure(bases[run.case])], float)
            sums[document] = sums.get(document, 0) + row
    totals = np.reshape([*sums.values()], (-1, 4))
    if benchmark.resamples is None:
        return jackknife_of_totals(totals, CONFIDENCE, MIN_DOCUMENTS)
    bootstrap = Bootstrap(CONFIDENCE, benchmark.resamples, abs(benchmark.settings.seed))
    return ratio_of_totals(totals, bootstrap)


def load_ratio(replays: Sequence[LoadRun], ms: Callable[[LoadRun], float]) -> Ratio:
    """On over off at one load. Requests that share a pass are not independent; groups are."""
    off = {replay.group: replay for replay in replays if not replay.speculation}
    pairs = [(on, off[on.group]) for on in replays if on.speculation]
    totals = np.array([[on.tokens, ms(on), off.tokens, ms(off)] for on, off in pairs], float)
    return jackknife_of_totals(totals, CONFIDENCE, MIN_LOAD_GROUPS)
