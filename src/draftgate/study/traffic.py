"""From a server's replays to its latencies, its capacity, and its gain at the log's load."""

import math

import pandas as pd

from draftgate.evidence.view import Finished
from draftgate.measure.ruling import REFUSED
from draftgate.settings.decision import Slo
from draftgate.stats import capacity
from draftgate.stats.capacity import SCHEDULE, busy_periods
from draftgate.stats.load_gain import load_gain
from draftgate.stats.load_rows import Arrivals, Load, Rate
from draftgate.stats.load_summary import gaps_ms, latencies
from draftgate.study.load_plan import RATES, LoggedRates
from draftgate.study.records import DecisionJob, LoadJob
from draftgate.study.verdicts import AtLoad, Capacity, ClientsSaw, Percentiles, Traffic

FOR_A_P95 = 60  # Requests. With fewer, even the slowest may well be under the true p95.
OF_THE_LOG: list[Arrivals] = ["timestamps", "peak"]
_OPEN: list[Arrivals] = [*OF_THE_LOG, "rate"]


def traffic_of(loaded: Finished, jobs: DecisionJob) -> Traffic | None:
    if loaded.manifest.verdict != "passed" or RATES.file not in loaded.manifest.outputs:
        return None
    served, bursts, replays = map(loaded.frame, ("served", "bursts", "replays"))
    served = _with_refusals(served)
    slo, confidence = loaded.settings(LoadJob).slo, jobs.statistics.confidence
    loads = [
        _at_load(Load(kind, level), own, bursts, slo)
        for kind in _OPEN
        for level, own in served[served["arrivals"] == kind].groupby("level", sort=False)
    ]
    taken, gain = served[served["taken"]], None
    if len(logged := taken[taken["arrivals"].isin(OF_THE_LOG)]):
        own_replays = replays[replays["arrivals"].isin(OF_THE_LOG)]
        # Requests that met share a queue, and those of one schedule share the machine's drift.
        gains = (
            load_gain(own_replays, logged.assign(group=groups), confidence, jobs.thresholds)
            for groups in (busy_periods(logged), logged["group"])
        )
        gain = max(gains, key=lambda one: one.high / one.low if one.low and one.high else math.inf)
    timed = loaded.upstream(jobs.timed_by).frame("requests")
    rates = next(iter(loaded.rows(RATES.name, LoggedRates)), None)
    return Traffic(
        mean_per_s=rates.mean_per_s if rates else None,
        peak_per_s=rates.peak_per_s if rates else None,
        gain=gain,
        loads=loads,
        capacity=_capacity(taken, bursts, timed, slo, jobs),
    )


def _with_refusals(served: pd.DataFrame) -> pd.DataFrame:
    """A refusal is a failure. What the ordinary server has not `taken` says nothing of load."""
    refused, keys = served["reason"] == REFUSED, [served[one] for one in (*SCHEDULE, "request")]
    taken = ~(refused & ~served["speculation"]).groupby(keys).transform("any")
    return served.assign(taken=taken, status=served["status"].mask(refused, "failed"))


def _sides(served: pd.DataFrame, bursts: pd.DataFrame) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
    names = [*SCHEDULE, "speculation", "request"]
    sides = (served[served["speculation"] == on] for on in (False, True))
    return [(own, bursts.merge(own[names])) for own in sides]


def _at_load(load: Load, served: pd.DataFrame, bursts: pd.DataFrame, slo: Slo) -> AtLoad:
    ordinary, arm = (_seen(*side, slo) for side in _sides(served, bursts))
    # A later turn may have been held, so the side that held it least is nearest to the schedule.
    spans_ms = (
        served.groupby(["speculation", "repeat"])["arrival_ms"].max().groupby("speculation").sum()
    )
    gaps = ordinary.requests - served["repeat"].nunique()
    return AtLoad(
        load=load,
        per_s=load.level if load.arrivals == "rate" else 1e3 * gaps / max(1.0, spans_ms.min()),
        ordinary=ordinary,
        arm=arm,
        too_few=min(side.requests - side.errors - side.dropped for side in (ordinary, arm))
        < FOR_A_P95,
        client_late_s=served["queue_ms"].fillna(0).quantile(0.95) / 1e3,
    )


def _seen(served: pd.DataFrame, bursts: pd.DataFrame, slo: Slo) -> ClientsSaw:
    answered = served[served["status"] == "completed"]
    gaps = gaps_ms(bursts.merge(answered[["repeat", "request"]]))
    found = {
        one.metric: Percentiles(p50_s=one.p50_ms / 1e3, p95_s=one.p95_ms / 1e3)
        for one in latencies(answered, gaps)
    }
    shares = [late.mean() for late in capacity.lateness(served[served["taken"]], bursts, slo)]
    return ClientsSaw(
        requests=len(served),
        errors=(served["status"] == "failed").sum(),
        dropped=(served["status"] == "dropped").sum(),
        request=found.get("completion"),
        first_token=found.get("first_token"),
        token_gap=found.get("gap"),
        keeps_slo=all(share <= capacity.ALLOWED for share in shares) if slo else None,
    )


def _capacity(
    served: pd.DataFrame, bursts: pd.DataFrame, timed: pd.DataFrame, slo: Slo, jobs: DecisionJob
) -> Capacity | None:
    sides, confidence = _sides(served, bursts), jobs.statistics.confidence
    ordinary, arm = (
        capacity.saturated(*side, capacity.one_client(timed, speculation=bool(on)), confidence)
        for on, side in enumerate(sides)
    )
    if not (ordinary and arm):
        return None
    first, second = (
        capacity.within(*side, slo, most, confidence) if slo else None
        for side, most in zip(sides, (ordinary, arm), strict=True)
    )
    if slo and not (first and second):
        return None
    # The ordinary side's lengths for both, so that longer outputs earn nothing.
    tokens = sides[0][0].query("status == 'completed'")["tokens"].mean()

    def cost(rate: Rate) -> float | None:
        return (
            1e6 * (jobs.price_per_hour or 0) / (3600 * rate.value * tokens) if rate.value else None
        )

    return Capacity(
        slo=slo,
        saturated=(ordinary, arm),
        within_slo=(first, second) if first and second else None,
        per_million_tokens=(cost(first or ordinary), cost(second or arm))
        if jobs.price_per_hour
        else None,
    )
