"""What a server's load and capacity do to the verdict for one request at a time."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from draftgate.evidence.view import Finished
from draftgate.stats.capacity import SCHEDULE, busy_periods
from draftgate.stats.outcomes import Cause, Serve
from draftgate.study.load_plan import has_arrivals
from draftgate.study.records import LoadJob, Workload
from draftgate.study.traffic import OF_THE_LOG
from draftgate.study.verdicts import LoadCheck, ServingRow, Traffic

_LIGHT = 0.2  # If fewer requests meet another, the load is one request at a time.
_MOST_HELD = 0.2  # Of the requests. If more wait for an earlier turn, the load was a lighter one.
_Doubt = tuple[Serve, Cause, Mapping[str, object]]  # With the figures for its sentence.


def at_the_logs_load(
    alone: ServingRow, crowd: LoadCheck, traffic: Traffic | None, loaded: Finished, bar: float
) -> ServingRow:
    """Where the log has times, "on" needs both verdicts, and "off" that neither is "on"."""
    asked = loaded.settings(LoadJob)
    workload = loaded.summary_of(Workload) if asked.clients and asked.load_requests else None
    is_timed = workload and has_arrivals(workload, asked.replicas)

    def because(verdict: Serve, cause: Cause, **figures: object) -> ServingRow:
        if verdict is Serve.OFF and traffic and _is_overloaded(traffic):
            verdict, cause = Serve.INCONCLUSIVE, Cause.OVERLOADED
        return replace(alone, verdict=verdict, cause=cause, reason=cause.sentence(**figures))

    if is_timed and traffic and (gain := traffic.gain):
        if gain.verdict is Serve.OFF and alone.verdict is not Serve.OFF:
            return because(Serve.OFF, Cause.AT_YOUR_LOAD, why=gain.reason)
        if alone.cause is Cause.BELOW_BAR and gain.verdict is Serve.ON:
            return because(Serve.INCONCLUSIVE, Cause.ONLY_UNDER_LOAD, bar=bar)
    if alone.verdict is not Serve.ON or not workload:
        return alone
    doubts = [*(_doubts(traffic, loaded, bar) if is_timed else _in_company(crowd, bar))]
    doubts += _too_little_room(traffic) if traffic else []
    if not doubts:
        return alone
    verdict, cause, figures = min(doubts, key=lambda doubt: doubt[0] is not Serve.OFF)
    return because(verdict, cause, **figures)


def _is_overloaded(traffic: Traffic) -> bool:
    """The log is then not of one such server, so its replay shows a load that nobody has."""
    most = traffic.capacity and traffic.capacity.saturated[0]
    return bool(most and not most.at_least and (traffic.mean_per_s or 0) > most.high)


def _in_company(crowd: LoadCheck, bar: float) -> Iterator[_Doubt]:
    """The check is short, so its estimate counts too. A gain that only fades does no harm."""
    loses_requests = crowd.cause is Cause.MAY_LOSE_REQUESTS or (
        crowd.cause is Cause.LOST_REQUESTS and crowd.verdict is Serve.OFF
    )
    if loses_requests or (crowd.high or 1) < 1 or (crowd.gain or 1) < 1 / bar:
        yield Serve.INCONCLUSIVE, Cause.LOSES_IN_COMPANY, {"clients": crowd.clients}
    elif crowd.clients in (None, 1):
        why = "too few prompts were left" if crowd.clients else crowd.reason
        yield Serve.INCONCLUSIVE, Cause.COMPANY_UNTRIED, {"why": why}


def _doubts(traffic: Traffic | None, loaded: Finished, bar: float) -> Iterator[_Doubt]:
    """What the replays of the log have against an "on"."""
    if not (traffic and (gain := traffic.gain)):
        yield Serve.INCONCLUSIVE, Cause.LOAD_UNTRIED, {}
        return
    for one in (one for one in traffic.loads if one.load.arrivals in OF_THE_LOG):
        if one.ordinary.keeps_slo and not one.arm.keeps_slo:
            yield Serve.INCONCLUSIVE if one.too_few else Serve.OFF, Cause.BREAKS_SLO, {}
    logged = (served := loaded.frame("served"))[served["arrivals"].isin(OF_THE_LOG)]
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
    if not (found := traffic.capacity):
        return
    (ordinary, arm), peak = found.rates, traffic.peak_per_s
    least = min(ordinary.low, peak or math.inf)
    # Where nothing says that the capacity is needed, only a sure loss counts.
    if (arm.value if peak or found.slo else arm.high) < least and not arm.at_least:
        is_sure = (arm.high < least and peak) or not arm.value
        needed = f"your log's busiest minute has {peak:.3g}" if peak else "your log has no times"
        figures = {"before": ordinary.value, "after": arm.value, "needed": needed}
        yield Serve.OFF if is_sure else Serve.INCONCLUSIVE, Cause.LESS_CAPACITY, figures
