"""How many requests a second one side can take: when saturated, and within limits on p95.

Frames are one side's rows of a load job. A schedule is the rows of one load and one `repeat`.
"""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import log_expit, logit, ndtr, ndtri

from draftgate.settings.decision import Slo
from draftgate.settings.server import ORDINARY
from draftgate.stats.load_rows import Rate

SCHEDULE = ["arrivals", "level", "repeat"]
ALLOWED = 0.05  # Of the requests, or of the gaps, may be over a limit on p95.
_STILL_RISING, _AS_HIGH = 1.15, 0.9  # Throughput after a doubling; and against the highest.
_LEAST_DRIFT = 0.04  # Of a throughput's logarithm. A few schedules may happen to agree.
_SHARES = np.geomspace(1 / 64, 1.5, 240)  # Of the saturated rate.
_SLOPES = np.geomspace(1, 40, 24)  # Of the log odds of being late, against the log of the rate.
_USUAL_CLUSTER = 3  # Late requests that come together, until the replays show otherwise.
_FAR_OVER = 0.3  # A rate at which such a share is late says little of the clusters at the limit.
_NEAR = 1.1  # Times an estimate: the rates that were tried at it.


def one_client(requests: pd.DataFrame, *, speculation: bool) -> pd.DataFrame:
    """One side of a timing's requests, as the rows of a closed loop."""
    own = requests[(requests["arm"] != ORDINARY) == speculation].query("condition == 'measured'")
    loop = {"arrivals": "closed_loop", "level": 1.0, "repeat": -1, "status": "completed"}
    ms = own["total_ms"]
    times = {"arrival_ms": ms.cumsum() - ms, "completion_ms": ms, "tokens": own["output_tokens"]}
    return pd.DataFrame(times).assign(**loop)


def saturated(
    served: pd.DataFrame, bursts: pd.DataFrame, alone: pd.DataFrame, confidence: float
) -> Rate | None:
    """From the closed loops, pooled over the numbers of clients that came near the highest."""
    loops = served[served["arrivals"].isin(["closed_loop", "saturation"])]
    if not loops.loc[loops["status"] == "completed", "tokens"].any():
        return None
    done = pd.concat([loops[loops["status"] == "completed"], alone], ignore_index=True)
    chunks = dict(iter(bursts.groupby(SCHEDULE)))
    rows = [
        (own["level"].iloc[0], len(own), own["tokens"].sum(), _seconds(own, chunks.get(key)))
        for key, own in done.groupby(SCHEDULE)
    ]
    schedules = pd.DataFrame(rows, columns=["level", "requests", "tokens", "s"])
    totals = schedules.groupby("level").sum()
    rates = totals[["requests", "tokens"]].div(totals["s"], axis=0)
    lighter, most = rates[rates.index <= rates.index[-1] / 2].max(), rates.index[-1]
    # A loop of one request a client is all start and drain.
    is_steady = loops[loops["level"] == most].groupby(SCHEDULE).size().max() >= 2 * most
    is_flat = is_steady and (rates.iloc[-1] < _STILL_RISING * lighter).all()
    lost = loops.loc[loops["level"] == most, "status"] != "completed"
    is_full = is_flat or (loops["status"] == "dropped").any() or lost.sum() > 1
    near = totals[(rates >= _AS_HIGH * rates.max()).any(axis=1)]
    tokens = done.loc[done["level"].isin(near.index), "tokens"]
    drift = _drift(schedules[schedules["level"].isin(near.index)])
    error = math.hypot(drift, tokens.std(ddof=0) / tokens.mean() / math.sqrt(len(tokens)))
    value = float(near["requests"].sum() / near["s"].sum())
    reach = math.exp(ndtri((1 + confidence) / 2) * error)
    return Rate(value, value / reach, value * reach, len(tokens), at_least=not is_full)


def _drift(schedules: pd.DataFrame) -> float:
    """The relative error of their pooled tokens a second, from how they differ in it."""
    shares, count = schedules[["tokens", "s"]] / schedules[["tokens", "s"]].sum(), len(schedules)
    variance = ((shares["tokens"] - shares["s"]) ** 2).sum() * count / max(1, count - 1)
    return max(_LEAST_DRIFT, math.sqrt(variance))


def _seconds(schedule: pd.DataFrame, chunks: pd.DataFrame | None) -> float:
    """At the pace that it had until its last request was sent, unless the whole was faster.

    The drain at its end runs with few clients, and its start with nothing but prefills.
    """
    whole_ms = (schedule["arrival_ms"] + schedule["completion_ms"]).max()
    last_ms = schedule["arrival_ms"].max()
    if chunks is None or len(schedule) < 2 * schedule["level"].iloc[0]:
        return float(whole_ms / 1e3)
    early = (chunks["at_ms"] <= last_ms).groupby(chunks["request"]).mean()
    share = (schedule["request"].map(early) * schedule["tokens"]).sum() / schedule["tokens"].sum()
    return float(min(whole_ms, last_ms / share if share > 0 else math.inf) / 1e3)


def busy_periods(served: pd.DataFrame) -> pd.Series:
    """A number for each row. Requests of two periods never met, on any of the sides given."""
    ordered = served.sort_values([*SCHEDULE, "arrival_ms"])
    ends = ordered["arrival_ms"] + ordered["completion_ms"].fillna(0)
    ends = ends.groupby([ordered[name] for name in (*SCHEDULE, "request")]).transform("max")
    keys = [ordered[name] for name in SCHEDULE]
    before = ends.groupby(keys).cummax().groupby(keys).shift()
    return (~(ordered["arrival_ms"] <= before)).cumsum().reindex(served.index)


def lateness(served: pd.DataFrame, bursts: pd.DataFrame, slo: Slo) -> Iterator[pd.Series]:
    """For each limit, a weight for each row, whose mean is the share that is over it."""
    lost = served["status"].isin(["failed", "dropped"])
    for column, limit_s in (
        ("completion", slo.request_p95_s),
        ("first_token", slo.first_token_p95_s),
    ):
        if limit_s:
            yield (lost | (served[f"{column}_ms"] > 1e3 * limit_s)).astype(float)
    if slo.token_gap_p95_s:
        names = [*SCHEDULE, "request"]
        waits = bursts.groupby(names)["at_ms"].diff()
        long = (waits > 1e3 * slo.token_gap_p95_s).groupby([bursts[name] for name in names]).sum()
        own = long.reindex(pd.MultiIndex.from_frame(served[names]), fill_value=0).to_numpy()
        yield lost + own / max(1.0, (served["tokens"] - 1).clip(0).mean())


def within(
    served: pd.DataFrame, bursts: pd.DataFrame, slo: Slo, most: Rate, confidence: float
) -> Rate | None:
    """The highest Poisson rate that keeps every limit. 0 if none does."""
    tried = served[served["arrivals"] == "rate"]
    tried = tried.assign(period=busy_periods(tried))
    if tried.empty:
        return None
    limits = [_crossing(tried, late, most, confidence) for late in lateness(tried, bursts, slo)]
    low, value, high = (
        0.0 if rate < 2 * _SHARES[0] * most.value else float(rate)
        for rate in np.min(limits, axis=0)
    )
    value = min(value, most.value)
    return Rate(
        value, min(low, value), max(high, value), len(tried), most.at_least and high > most.value
    )


def _crossing(tried: pd.DataFrame, late: pd.Series, most: Rate, confidence: float) -> list[float]:
    """The rate at which 5% are late, between its ends, under a logistic curve of unknown slope.

    Before any replay, each rate below the saturated one is as likely as another. Late requests
    come in clusters, so for the ends each counts for less than an independent one would.
    """
    near = late.groupby(tried["level"]).transform("mean") < _FAR_OVER
    clusters = late[near].groupby(tried["period"]).sum()
    spread = max(1.0, ((clusters**2).sum() + _USUAL_CLUSTER**2) / (clusters.sum() + _USUAL_CLUSTER))
    by_rate = late.groupby(tried["level"]).agg(["mean", "size"])
    # Far over the limit the curve need not hold, so such a rate counts only as being there.
    shares = by_rate["mean"].clip(upper=1).to_numpy()
    sizes = by_rate["size"].to_numpy() * np.where(shares < _FAR_OVER, 1, ALLOWED)
    rates = most.value * _SHARES
    apart = np.log(by_rate.index.to_numpy() / rates[:, None, None])
    odds = logit(ALLOWED) + _SLOPES[:, None] * apart  # [rates, slopes, rates tried]
    likelihood = log_expit(odds) @ (sizes * shares) + log_expit(-odds) @ (sizes * (1 - shares))
    prior = _SHARES * ndtr(-2 * np.log(_SHARES) / math.log(most.high / most.value))

    def quantile(share: float, spread: float) -> float:
        chances = (np.exp((likelihood - likelihood.max()) / spread).sum(axis=1) * prior).cumsum()
        return float(np.interp(share, chances / chances[-1], rates))

    tail = (1 - confidence) / 2
    low, value, high = quantile(tail, spread), quantile(0.5, 1.0), quantile(1 - tail, spread)
    # Some requests may be late at any rate, however low. The curve cannot say so.
    below = late[tried["level"] <= _NEAR * value]
    error = math.sqrt(ALLOWED * spread / max(1, len(below)))
    is_never = shares.min() > ALLOWED and below.mean() > ALLOWED + ndtri(1 - tail) * error
    return [0.0, 0.0, high] if is_never else [low, value, high]
