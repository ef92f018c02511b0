"""From a server's replays to its latencies, its capacity, and the verdict at the log's load."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import pandas as pd

from draftgate.evidence.view import Finished
from draftgate.measure.ruling import REFUSED
from draftgate.settings.decision import Slo
from draftgate.stats import capacity
from draftgate.stats.capacity import SCHEDULE, busy_periods
from draftgate.stats.load_gain import load_gain
from draftgate.stats.load_rows import Arrivals, Load, Rate
from draftgate.stats.load_summary import gaps_ms, latencies
from draftgate.stats.outcomes import Cause, Serve
from draftgate.study.load_plan import RATES, LoggedRates, has_arrivals
from draftgate.study.records import DecisionJob, LoadJob, Workload
from draftgate.study.verdicts import AtLoad, Capacity, ClientsSaw, Percentiles, ServingRow, Traffic

FOR_A_P95 = 60  # Requests. With fewer, even the slowest may well be under the true p95.
_OF_THE_LOG: list[Arrivals] = ["timestamps", "peak"]
_OPEN: list[Arrivals] = [*_OF_THE_LOG, "rate"]
_LIGHT = 0.2  # If fewer requests meet another, the load is one request at a time.
_MOST_HELD = 0.2  # Of the requests. If more wait for an earlier turn, the load was a lighter one.
_Doubt = tuple[Serve, Cause, Mapping[str, object]]  # With the figures for its sentence.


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
    is_timed, is_on = workload and has_arrivals(workload, asked.replicas), alone.verdict is Serve.ON

    def because(verdict: Serve, cause: Cause, **figures: object) -> ServingRow:
        return replace(alone, verdict=verdict, cause=cause, reason=cause.sentence(**figures))

    if is_timed and traffic and (gain := traffic.gain):
        if gain.verdict is Serve.OFF and alone.verdict is not Serve.OFF:
            return because(Serve.OFF, Cause.AT_YOUR_LOAD, why=gain.reason)
        is_split = alone.cause is Cause.BELOW_BAR and gain.verdict is Serve.ON
        if is_split:
            return because(Serve.INCONCLUSIVE, Cause.ONLY_UNDER_LOAD, bar=bar)
    if not is_on:
        return alone
    doubts = [*_doubts(traffic, loaded, bar)] if is_timed else []
    doubts += _too_little_room(traffic) if traffic else []
    if not doubts:
        return alone
    verdict, cause, figures = min(doubts, key=lambda doubt: doubt[0] is not Serve.OFF)
    return because(verdict, cause, **figures)


def _doubts(traffic: Traffic | None, loaded: Finished, bar: float) -> Iterator[_Doubt]:
    """What the replays of the log have against an "on"."""
    if not (traffic and (gain := traffic.gain)):
        yield Serve.INCONCLUSIVE, Cause.LOAD_UNTRIED, {}
        return
    for one in (one for one in traffic.loads if one.load.arrivals in _OF_THE_LOG):
        if one.ordinary.keeps_slo and not one.arm.keeps_slo:
            yield Serve.INCONCLUSIVE if one.too_few else Serve.OFF, Cause.BREAKS_SLO, {}
    logged = (served := loaded.frame("served"))[served["arrivals"].isin(_OF_THE_LOG)]
    periods = busy_periods(logged)
    is_light = (periods.groupby(periods).transform("size") > 2).mean() < _LIGHT
    is_noisy = gain.cause in (Cause.SPANS_BAR, Cause.ONE_GROUP) and (gain.gain or 0) >= bar
    if gain.verdict is not Serve.ON and not (is_light and is_noisy):
        yield Serve.INCONCLUSIVE, Cause.AT_YOUR_LOAD, {"why": gain.reason}
    # Only a turn that was held arrives at another time on the other side.
    held = (logged.groupby([*SCHEDULE, "request"])["arrival_ms"].nunique() > 1).mean()
    if held > _MOST_HELD:
        yield Serve.INCONCLUSIVE, Cause.TURNS_HELD, {"held": held}


def _too_little_room(traffic: Traffic) -> Iterator[_Doubt]:
    """A short replay starts with no queue, and so hides an arm that cannot keep up."""
    if not (found := traffic.capacity) or not (traffic.peak_per_s or found.slo):
        return
    (ordinary, arm), peak = found.rates, traffic.peak_per_s
    least = min(ordinary.low, peak or math.inf)
    if arm.value < least and not arm.at_least:
        is_sure = (arm.high < least and peak) or not arm.value
        needed = f"your log's busiest minute has {peak:.3g}" if peak else "your log has no times"
        figures = {"before": ordinary.value, "after": arm.value, "needed": needed}
        yield Serve.OFF if is_sure else Serve.INCONCLUSIVE, Cause.LESS_CAPACITY, figures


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
