"""A server's latency against the rate of arrivals, and its capacity."""

from collections.abc import Iterator
from typing import Any

from draftgate.report import plots
from draftgate.report.at_load import limits_text, rate_text
from draftgate.report.blocks import Block, Heading, Number, Paragraph, Plot, Table
from draftgate.report.sources import Sources
from draftgate.report.text import count, measured, p50_p95
from draftgate.study.traffic import FOR_A_P95
from draftgate.study.verdicts import AtLoad, Capacity, Decision, Percentiles, Traffic

_METRICS = {"request": "Request", "first_token": "First token", "token_gap": "Token gap"}
_NAMES = {"timestamps": "Your log", "peak": "Its busiest stretch", "rate": "Poisson"}
_MARKS = {"timestamps": "D", "peak": "^", "rate": "o"}
_SIDES = {"ordinary": ("off", plots.MUTED), "arm": ("on", plots.BLUE)}


def blocks(sources: Sources) -> Iterator[Block]:
    if not ((decision := sources.basis.decision) and (traffic := decision.traffic)):
        return
    yield Heading("Latency and capacity")
    if traffic.capacity:
        yield from _capacity(traffic.capacity, decision.confidence)
    if not traffic.loads:
        return
    yield Plot(
        Decision.JOB,
        "latency",
        plots.svg(3.0, lambda figure: _draw(figure, traffic)),
        f"p95 against the rate of arrivals. A hollow mark has fewer than {FOR_A_P95} requests. The "
        "busiest stretch is where so many requests came closest together.",
    )
    loads = sorted(traffic.loads, key=lambda one: (one.load.arrivals == "rate", one.per_s))
    yield Table.of(
        [(one, name, getattr(one, name)) for one in loads for name in _SIDES],
        {
            "Arrivals": lambda row: _NAMES[row[0].load.arrivals],
            "A second": lambda row: measured(row[0].per_s),
            "Speculation": lambda row: _SIDES[row[1]][0],
            "Requests": lambda row: Number(
                f"{row[2].requests}{', too few' if row[0].too_few else ''}"
            ),
            **{
                title: lambda row, name=name: _cell(getattr(row[2], name))
                for name, title in _METRICS.items()
            },
            "Errors": lambda row: count(row[2].errors),
            "Dropped": lambda row: count(row[2].dropped),
        },
    )
    yield Paragraph(
        "Times are in seconds, as p50 / p95, from the moment at which a request was due. Both "
        f"sides had the same schedule. With fewer than {FOR_A_P95} requests, a p95 is little more "
        "than the slowest of them.",
        "note",
    )


def _cell(found: Percentiles | None) -> Number:
    return p50_p95(found.p50_s, found.p95_s) if found else count(None)


def _capacity(capacity: Capacity, confidence: float) -> Iterator[Block]:
    rows = {"Requests a second, when saturated": capacity.saturated}
    if capacity.within_slo:
        rows[f"Requests a second, {limits_text(capacity.slo)}"] = capacity.within_slo
    cells = [
        [name, *(Number(rate_text(one)) for one in pair), count(pair[0].requests)]
        for name, pair in rows.items()
    ]
    if costs := capacity.per_million_tokens:
        cells.append(["Cost of a million output tokens", *map(measured, costs), count(None)])
    yield Table(["Capacity", "Speculation off", "Speculation on", "Requests"], cells)
    yield Paragraph(
        f"Ranges are {confidence:.0%} intervals. “At least” means that the time or the prompts ran "
        "out before more clients were shown to add nothing.",
        "note",
    )


def _draw(figure: Any, traffic: Traffic) -> None:
    slo = traffic.capacity.slo if traffic.capacity else None
    for axes, (metric, title) in zip(
        plots.panels(figure, len(_METRICS)), _METRICS.items(), strict=True
    ):
        for label, colour in _SIDES.values():
            axes.plot([], [], color=colour, label=f"speculation {label}")
        for side in _SIDES:
            _draw_side(axes, traffic.loads, side, metric)
        logged = {
            "the log's mean": (traffic.mean_per_s, ":"),
            "the log's busiest minute": (traffic.peak_per_s, "--"),
        }
        for label, (per_s, style) in logged.items():
            if per_s:
                axes.axvline(per_s, color=plots.GREEN, linestyle=style, linewidth=1, label=label)
        if limit_s := slo and getattr(slo, f"{metric}_p95_s"):
            axes.axhline(limit_s, color=plots.AMBER, linewidth=1, label="your limit")
        axes.set(
            title=f"{title}, p95 (s)",
            xlabel="requests a second",
            xlim=(0, None),
            ylim=(0, 1.05 * axes.get_ylim()[1]),
        )
        axes.grid(axis="y")
    plots.legend(figure)


def _draw_side(axes: Any, loads: list[AtLoad], side: str, metric: str) -> None:
    _, colour = _SIDES[side]
    points = [
        (one, found.p95_s)
        for one in sorted(loads, key=lambda one: one.per_s)
        if (found := getattr(getattr(one, side), metric))
    ]
    curve = [(one.per_s, p95_s) for one, p95_s in points if one.load.arrivals == "rate"]
    axes.plot([x for x, _ in curve], [y for _, y in curve], color=colour)
    for one, p95_s in points:
        kind, fill = one.load.arrivals, "white" if one.too_few else colour
        named = {"label": _NAMES[kind]} if side == "ordinary" else {}
        axes.plot(one.per_s, p95_s, _MARKS[kind], color=colour, mfc=fill, markersize=5, **named)
