"""Speeds, as all tokens over all time, and their ratios with paired intervals."""

from collections.abc import Callable, Sequence

import numpy as np

from draftgate.bench.records import LoadRun, Run
from draftgate.stats.interval import Ratio, jackknife, leave_each_out

CONFIDENCE = 0.95
MIN_DOCUMENTS = 8  # As in a study: fewer say too little of the workload.
MIN_LOAD_GROUPS = 4

Measure = Callable[[Run], tuple[float, float]]  # Tokens, and ms.


def whole(run: Run) -> tuple[float, float]:
    return run.tokens, run.total_ms


def decode_only(run: Run) -> tuple[float, float]:
    return run.tokens - 1, run.total_ms - run.prefill_ms


def tokens_per_s(runs: Sequence[Run], method: str, measure: Measure = whole) -> float | None:
    tokens, ms = np.sum([measure(run) for run in runs if run.method == method], axis=0)
    return float(1e3 * tokens / ms) if tokens and ms else None


def ratio(runs: Sequence[Run], method: str, base: str, measure: Measure = whole) -> Ratio:
    """On the prompts that both answered. The interval leaves out each document in turn."""
    bases = {run.case: run for run in runs if run.method == base}
    totals: dict[int, np.ndarray] = {}
    for run in runs:
        if run.method == method and run.case in bases:
            document = run.case if run.document is None else run.document
            row = np.array([*measure(run), *measure(bases[run.case])])
            totals[document] = totals.get(document, 0) + row
    return _of_totals([*totals.values()], MIN_DOCUMENTS)


def load_ratio(replays: Sequence[LoadRun], ms: Callable[[LoadRun], float]) -> Ratio:
    """On over off at one load. Requests that share a pass are not independent; groups are."""
    off = {one.group: one for one in replays if not one.speculation}
    pairs = [(on, off[on.group]) for on in replays if on.speculation]
    totals = [np.array([on.tokens, ms(on), off.tokens, ms(off)]) for on, off in pairs]
    return _of_totals(totals, MIN_LOAD_GROUPS)


def _of_totals(totals: Sequence[np.ndarray], least: int) -> Ratio:
    """Each of `totals` is (tokens, ms, base tokens, base ms)."""
    if not totals or not np.sum(totals, axis=0).all():
        return Ratio(None)
    tokens, ms, base_tokens, base_ms = leave_each_out(np.array(totals, dtype=float)).T
    with np.errstate(invalid="ignore", divide="ignore"):  # Leaving one out may leave nothing.
        ratios = tokens / ms * base_ms / base_tokens
    if len(totals) < least:
        return Ratio(float(ratios[0]))
    return jackknife(ratios, len(totals), CONFIDENCE)
