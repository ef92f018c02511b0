"""A server's latency and capacity, in sentences."""

from collections.abc import Iterator

from draftgate.report.text import measured, several
from draftgate.settings.decision import Slo
from draftgate.stats.load_rows import Rate
from draftgate.study.verdicts import AtLoad, Capacity, ClientsSaw, Decision, Traffic

_LATE = 0.05  # Of a median request.
_ABOVE_A_P95 = 20  # With fewer requests, it is in effect the slowest one.
_LIMITS = {
    "request_p95_s": "request",
    "first_token_p95_s": "first token",
    "token_gap_p95_s": "token gap",
}


def where(one: AtLoad) -> str:
    rate = f"{measured(one.per_s)} requests a second"
    return {
        "timestamps": f"your log's arrivals ({rate})",
        "peak": f"its busiest stretch ({rate})",
    }.get(one.load.arrivals, f"{rate}, arriving at random")


def headlines(traffic: Traffic) -> list[AtLoad]:
    return [one for one in traffic.loads if one.load.arrivals != "rate"] or traffic.loads[:1]


def p95_change(one: AtLoad) -> str:
    sides, requests = (one.ordinary, one.arm), several(one.arm.requests, "request")
    before, after = (
        f"{measured(side.request.p95_s)} s" if side.request else "no answer" for side in sides
    )
    few = f", from only {requests}" if one.too_few else ""
    text = f"At {where(one)}, a request's p95 goes from {before} to {after}{few}."
    if one.arm.requests < _ABOVE_A_P95:
        text = f"At {where(one)}, a p95 needs more than the {requests} that were replayed."
    if lost(one.ordinary) or lost(one.arm):
        text += f" Of {one.arm.requests}, {lost(one.arm)} are lost, against {lost(one.ordinary)}."
    return text


def lost(side: ClientsSaw) -> int:
    return side.errors + side.dropped


def rate_text(rate: Rate) -> str:
    if rate.at_least:
        return f"at least {measured(rate.value)}"
    return (
        f"{measured(rate.value)} ({measured(rate.low)} to {measured(rate.high)})"
        if rate.value
        else "0"
    )


def limits_text(slo: Slo) -> str:
    limits = (f"{_LIMITS[name]} p95 within {seconds:g} s" for name, seconds in slo if seconds)
    return f"with {' and '.join(limits)}" if slo else "when saturated"


def capacity_change(capacity: Capacity) -> str:
    before, after = map(rate_text, capacity.rates)
    limits = limits_text(capacity.slo)
    if any(rate.at_least for rate in capacity.rates):
        return (
            f"The change in capacity is not known, as the loads stopped short of it: {limits}, "
            f"it is {before} requests a second without speculation, and {after} with it."
        )
    text = f"Capacity, {limits}, goes from {before} to {after} requests a second."
    if (costs := capacity.per_million_tokens) and all(costs):
        before, after = map(measured, costs)
        text += f" A million output tokens then cost {after} in place of {before}."
    return text


def load_caveats(decision: Decision) -> Iterator[str]:
    yield from (f"{effect}." for effect in decision.side_effects)
    if (searched := decision.searched) and searched.best_loaded is not None:
        other = (
            f"these flags should do better: {searched.best_loaded}"
            if searched.best_loaded
            else "none should pay"
        )
        yield f"The best setting changes with load. With {searched.clients} clients, {other}."
    if not (traffic := decision.traffic):
        return
    if traffic.capacity and traffic.peak_per_s:
        sides = zip(("the ordinary server", "the arm"), traffic.capacity.rates, strict=True)
        if over := [
            name for name, one in sides if traffic.peak_per_s > one.high and not one.at_least
        ]:
            yield (
                f"Your log's busiest minute, at {measured(traffic.peak_per_s)} requests a second, "
                f"is beyond the capacity of {' and of '.join(over)}. If several servers shared it, "
                "set decision.replicas."
            )
    for one in headlines(traffic)[:1]:
        if one.arm.request and one.client_late_s > _LATE * one.arm.request.p50_s:
            late = measured(one.client_late_s)
            yield f"Our client sent some requests {late} s late, which the latencies include."
