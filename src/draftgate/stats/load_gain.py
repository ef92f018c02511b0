"""What speculation gains at one load, and the load at which it stops paying."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd

from draftgate.settings.decision import Thresholds
from draftgate.stats.interval import jackknife, leave_each_out
from draftgate.stats.load_rows import Load


@dataclass(frozen=True, slots=True)
class Gain:
    """On over off, in tokens for each millisecond that clients waited from their arrival.

    Throughput cannot stand in for it: below capacity, open arrivals fix that on both sides.
    """

    gain: float | None  # None if some replay delivered nothing.
    low: float | None
    high: float | None
    throughput_gain: float | None
    verdict: Literal["on", "off", "inconclusive"]
    reason: str


def load_gain(
    replays: pd.DataFrame, outcomes: pd.DataFrame, confidence: float, bars: Thresholds
) -> Gain:
    """From the rows of one load: both sides, all repeats.

    Requests that share a server are not independent, and nor are those that share a document.
    So the interval leaves out in turn each group of documents, with every schedule drawn from it.
    """
    sums = outcomes.groupby(["group", "speculation"])[["tokens", "completion_ms"]].sum()
    totals = sums.to_numpy(dtype=float).reshape(-1, 4)  # [groups, (tokens, ms) off and on]
    # A request that is turned away waits for nothing, and shortens the wait of the others.
    lost = outcomes["status"].isin(["failed", "dropped"]).groupby(outcomes["speculation"]).sum()
    losses = f"{lost.loc[True]} requests are lost with speculation, and {lost.loc[False]} without"
    if not totals.all() and lost.loc[True] > lost.loc[False]:
        return Gain(None, None, None, None, "off", losses)
    if not totals.all():
        return Gain(None, None, None, None, "inconclusive", "a replay delivered no token")
    off_tokens, off_ms, on_tokens, on_ms = leave_each_out(totals).T
    with np.errstate(invalid="ignore"):  # A single group leaves nothing.
        found = jackknife(on_tokens / on_ms * off_ms / off_tokens, len(totals), confidence)
    wall_ms = replays.groupby("speculation")["wall_ms"].sum()
    rates = sums["tokens"].groupby("speculation").sum() / wall_ms
    gain = partial(
        Gain, found.value, found.low, found.high, float(rates.loc[True] / rates.loc[False])
    )

    bar = f"{bars.min_speedup:g}x"
    if (others := replays["other_cores"].max()) > bars.max_contention:
        return gain("inconclusive", f"other work kept {others:.2f} cores busy")
    if lost.loc[True] > lost.loc[False]:
        return gain("off", losses)
    if found.low is None or found.high is None:
        return gain("inconclusive", "one repeat, or one document, gives no interval")
    if found.low >= bars.min_speedup:
        return gain("on", f"the whole interval is at or above {bar}")
    if lost.loc[True] < lost.loc[False]:
        return gain("inconclusive", losses)
    if found.high < bars.min_speedup:
        return gain("off", f"the whole interval is below {bar}")
    return gain("inconclusive", f"the interval spans {bar}")


@dataclass(frozen=True, slots=True)
class Limit:
    """For one kind of arrivals. The levels are None where there is no such load."""

    pays_up_to: float | None  # It is on here and at every lighter load.
    stops_paying_at: float | None  # The lightest past the last `on` that is off, or gains nothing.
    finding: str


def limit(curve: Sequence[tuple[Load, Gain]]) -> Limit:
    """`curve` runs from the lightest load to the heaviest."""
    at = next((at for at, (_, one) in enumerate(curve) if one.verdict != "on"), len(curve))
    if at == len(curve):
        heaviest, tried = curve[-1][0], "every load tried, up to " * (len(curve) > 1)
        return Limit(heaviest.level, None, f"speculation pays at {tried}{heaviest.name}")
    paying = [load.name for load, one in curve if one.verdict == "on"]
    if not paying:
        lead = "speculation is never shown to pay"
    elif len(paying) == at:
        lead = f"speculation is shown to pay up to {paying[-1]}"
    else:
        lead = f"speculation is shown to pay at {', '.join(paying)}"
    last_on = max((at for at, (_, one) in enumerate(curve) if one.verdict == "on"), default=0)
    stops = [(load, one) for load, one in curve[last_on:] if _gains_nothing(one)]
    load, one = (stops or curve[at:])[0]
    state = "is inconclusive" if not stops else "stops paying" if at else "does not pay"
    if stops and one.verdict != "off":
        state = f"by the point estimate alone {state}"
    figure = "" if one.gain is None else f"{one.gain:.2f}x; "
    return Limit(
        pays_up_to=curve[at - 1][0].level if at else None,
        stops_paying_at=load.level if stops else None,
        finding=f"{lead}, and {state} at {load.name} ({figure}{one.reason})",
    )


def _gains_nothing(one: Gain) -> bool:
    return one.verdict == "off" or (one.gain is not None and one.gain <= 1)
