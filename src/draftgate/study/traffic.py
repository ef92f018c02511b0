"""From a server's replays to its latencies, its capacity, and the verdict at the log's load."""

import math
from dataclasses import replace

import pandas as pd

from draftgate.evidence.view import Finished
from draftgate.measure.ruling import REFUSED
from draftgate.settings.decision import Slo
from draftgate.stats import capacity
from draftgate.stats.capacity import SCHEDULE, busy_periods
from draftgate.stats.load_gain import load_gain
from draftgate.stats.load_rows import Arrivals, Load
from draftgate.stats.load_summary import gaps_ms, latencies
from draftgate.stats.outcomes import Cause, Serve
from draftgate.study.load_plan import RATES, LoggedRates, has_arrivals
from draftgate.study.records import DecisionJob, LoadJob, Workload
from draftgate.study.verdicts import AtLoad, Capacity, ClientsSaw, Percentiles, ServingRow, Traffic

FOR_A_P95 = 60  # Requests. With fewer, even the slowest may well be under the true p95.
_OF_THE_LOG: list[Arrivals] = ["timestamps", "peak"]
_OPEN: list[Arrivals] = [*_OF_THE_LOG, "rate"]
_LIGHT = 0.2  # If fewer requests meet another, the load is one request at a time.


def traffic_of(loaded: Finished, jobs: DecisionJob) -> Traffic | None:
    if loaded.manifest.verdict != "passed" or RATES.file not in loaded.manifest.outputs:
        return None
    served, bursts, replays = map(loaded.frame, ("served", "bursts", "replays"))
    slo, confidence = loaded.settings(LoadJob).slo, jobs.statistics.confidence
    loads = [
        _at_load(Load(kind, level), own, bursts, slo)
        for kind in _OPEN
        for level, own in served[served["arrivals"] == kind].groupby("level", sort=False)
    ]
    taken, gain = _without_refused(served), None
    if len(logged := taken[taken["arrivals"].isin(_OF_THE_LOG)]):
        own_replays = replays[replays["arrivals"].isin(_OF_THE_LOG)]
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


def at_the_logs_load(
    alone: ServingRow, traffic: Traffic | None, loaded: Finished, bar: float
) -> ServingRow:
    """Where the log has times, "on" needs both verdicts, and "off" that neither is "on"."""
    asked = loaded.settings(LoadJob)
    workload = loaded.summary_of(Workload) if asked.clients and asked.load_requests else None
    if not (workload and has_arrivals(workload, asked.replicas)):
        return alone

    def because(verdict: Serve, cause: Cause, **figures: object) -> ServingRow:
        return replace(alone, verdict=verdict, cause=cause, reason=cause.sentence(**figures))

    if not (traffic and (gain := traffic.gain)):
        return (
            because(Serve.INCONCLUSIVE, Cause.LOAD_UNTRIED) if alone.verdict is Serve.ON else alone
        )
    if gain.verdict is Serve.OFF and alone.verdict is not Serve.OFF:
        return because(Serve.OFF, Cause.AT_YOUR_LOAD, why=gain.reason)
    if alone.verdict is not Serve.ON:
        is_split = alone.cause is Cause.BELOW_BAR and gain.verdict is Serve.ON
        return because(Serve.INCONCLUSIVE, Cause.ONLY_UNDER_LOAD, bar=bar) if is_split else alone
    if gain.verdict is not Serve.ON and not _is_light(loaded.frame("served")):
        return because(Serve.INCONCLUSIVE, Cause.AT_YOUR_LOAD, why=gain.reason)
    for one in (one for one in traffic.loads if one.load.arrivals in _OF_THE_LOG):
        if one.ordinary.keeps_slo and not one.arm.keeps_slo:
            return because(Serve.INCONCLUSIVE if one.too_few else Serve.OFF, Cause.BREAKS_SLO)
    return alone


def _is_light(served: pd.DataFrame) -> bool:
    logged = served[served["arrivals"].isin(_OF_THE_LOG)]
    return bool(
        (busy_periods(logged).groupby(busy_periods(logged)).transform("size") > 2).mean() < _LIGHT
    )


def _without_refused(served: pd.DataFrame) -> pd.DataFrame:
    """What the ordinary server will not take at any load says nothing of load."""
    refused = (served["reason"] == REFUSED) & ~served["speculation"]
    return served[
        ~refused.groupby([served[name] for name in (*SCHEDULE, "request")]).transform("any")
    ]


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
    refused = served["reason"] == REFUSED
    answered = served[(served["status"] == "completed") & ~refused]
    gaps = gaps_ms(bursts.merge(answered[["repeat", "request"]]))
    found = {
        one.metric: Percentiles(p50_s=one.p50_ms / 1e3, p95_s=one.p95_ms / 1e3)
        for one in latencies(answered, gaps)
    }
    shares = [late.mean() for late in capacity.lateness(served[~refused], bursts, slo)]
    return ClientsSaw(
        requests=len(served),
        errors=((served["status"] == "failed") | refused).sum(),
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

    def cost(rate: capacity.Rate) -> float | None:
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
