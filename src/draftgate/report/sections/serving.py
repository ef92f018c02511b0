"""Gain against load, and what clients saw with speculation off and on."""

import math
from collections.abc import Iterator
from typing import Any

from matplotlib.ticker import PercentFormatter

from draftgate.report import plots
from draftgate.report.blocks import Block, Drawing, Heading, Number, Paragraph, Plot, Table, Verdict
from draftgate.report.sources import Sources
from draftgate.report.text import (
    TIMES,
    count,
    measured,
    memory,
    number,
    p50_p95,
    share,
    speedup,
    times,
)
from draftgate.stats.load_rows import Load
from draftgate.subjects.engine.records import ReplayJob, Serving

_KINDS = {
    "closed_loop": ("Closed loop", "clients"),
    "poisson": ("Poisson arrivals", "share of ordinary decoding's capacity"),
    "timestamps": ("Your timestamps", ""),
}
_METRICS = {
    "queue": "Queueing",
    "prefill": "Prefill",
    "first_token": "First token",
    "gap": "Token gap",
    "completion": "Completion",
}
_SIDE = {"Load": lambda row: _name(row), "Speculation": lambda row: _side(row.speculation)}


def blocks(sources: Sources) -> Iterator[Block]:
    summary, gains = sources.summary_of(Serving), sources.rows(Serving.JOB, "gains")
    if not (summary and gains):
        return
    settings = sources.jobs["serving_replay"].settings(ReplayJob).serving
    yield Heading("Serving under load")
    yield Paragraph(
        "A longer test than the decision's check under load, with other schedules and lengths of "
        "output, so the two give different figures for the same number of clients.",
        "note",
    )
    for kind, limit in summary.limits.items():
        yield Paragraph(f"{_KINDS[kind][0]}: {limit.finding}.")
    yield Plot(
        Serving.JOB,
        "gain",
        gain_curves(gains),
        f"{summary.arm}, {summary.policy} decoding. Gain is on over off, in tokens for each "
        f"second that clients waited from their arrival. Bars are {summary.confidence:.0%} "
        f"intervals over whole schedules that share no document, "
        f"{settings.repeats} for each load.",
    )
    yield gain_table(sources, gains)
    yield Paragraph(
        f"Test prompts, with budgets of {', '.join(map(str, settings.output_tokens))} tokens, "
        f"in batches of up to {settings.max_batch}; {settings.cancel_share:.0%} of clients "
        f"hang up. The cost table puts ordinary decoding's capacity at "
        f"{measured(summary.capacity_per_s)} requests a second. In this test, "
        f"{summary.claim}.",
        "note",
    )
    if gaps := sources.rows(Serving.JOB, "gaps"):
        yield Plot(
            Serving.JOB,
            "gaps",
            _gap_curves(gaps),
            "The share of inter-token gaps that are no longer than a given time. Tokens of one "
            "burst are 0 ms apart; the long tail is the wait behind other requests' prefills.",
        )
    yield from _tables(sources.rows(Serving.JOB, "sides"), sources.rows(Serving.JOB, "latencies"))


def gain_curves(gains: list[Any]) -> Drawing:
    return plots.svg(3.0, lambda figure: _draw_gains(figure, gains))


def gain_table(sources: Sources, gains: list[Any]) -> Table:
    bar = sources.basis.decision.min_speedup if sources.basis.decision else None
    return Table.of(
        gains,
        {
            "Load": _name,
            "Serve": lambda row: Verdict(row.verdict),
            "Gain": lambda row: speedup(row.gain, row.low, row.high, bar),
            "Throughput gain": lambda row: times(row.throughput_gain),
            "Why": lambda row: row.reason,
        },
    )


def _tables(sides: list[Any], latencies: list[Any]) -> Iterator[Block]:
    found = {(_name(row), row.speculation, row.metric): row for row in latencies}

    def column(metric: str) -> Any:
        def cell(side: Any) -> Number:
            row = found.get((_name(side), side.speculation, metric))
            return p50_p95(row and row.p50_ms, row and row.p95_ms)

        return cell

    columns = {title: column(metric) for metric, title in _METRICS.items()}
    yield Table.of(sides, {**_SIDE, "Tokens/s": lambda row: measured(row.tokens_per_s), **columns})
    yield Paragraph("Times in ms, as p50 / p95, after a warm-up. Repeats are pooled.", "note")
    ends = ("requests", "completed", "cancelled", "failed", "dropped", "looping")
    yield Table.of(
        sides,
        _SIDE | {end.capitalize(): lambda row, end=end: count(getattr(row, end)) for end in ends},
        "How requests ended, and the outputs that loop",
    )
    yield Table.of(
        sides,
        {
            **_SIDE,
            "Busy": lambda row: share(row.busy_share),
            "Mean batch": lambda row: number(row.mean_batch),
            "Hit rate": lambda row: share(row.hit_rate),
            "Tokens per pass": lambda row: number(row.tokens_per_pass),
            "Gaps of 0": lambda row: share(row.burst_share),
            "Peak memory": lambda row: memory(row.peak_memory_bytes),
        },
        "Acceptance, batch size and memory",
    )


def _name(row: Any) -> str:
    return Load(row.arrivals, row.level).name


def _side(speculation: bool) -> str:
    return "on" if speculation else "off"


def _draw_gains(figure: Any, gains: list[Any]) -> None:
    kinds = [kind for kind in _KINDS if any(row.arrivals == kind for row in gains)]
    panels = plots.panels(figure, len(kinds), sharey=True)
    for axes, kind in zip(panels, kinds, strict=True):
        own = [row for row in gains if row.arrivals == kind and row.gain is not None]
        levels, bounded = [row.level for row in own], [row for row in own if row.low is not None]
        axes.axhline(1, color=plots.MUTED, linewidth=1)
        axes.plot(levels, [row.gain for row in own], "o-", color=plots.BLUE, label="gain")
        for row in bounded:
            axes.vlines(row.level, row.low, row.high, color=plots.BLUE, alpha=0.45, linewidth=3)
        rates = [row.throughput_gain for row in own]
        axes.plot(levels, rates, "s:", color=plots.AMBER, label="throughput gain")
        if kind == "closed_loop":
            axes.set_xscale("log", base=2)
            axes.minorticks_off()
        axes.set_xticks([] if kind == "timestamps" else levels)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_major_formatter(f"{{x:g}}{TIMES}")
        axes.set(title=_KINDS[kind][0], xlabel=_KINDS[kind][1], xmargin=0.12)
        axes.grid(axis="y")
    plots.legend(figure)


def _gap_curves(gaps: list[Any]) -> Drawing:
    names = list(dict.fromkeys(map(_name, gaps)))
    across, longest_ms = min(len(names), 3), max(row.gap_ms for row in gaps)
    down = math.ceil(len(names) / across)
    shortest_ms = min((row.gap_ms for row in gaps if row.gap_ms), default=1.0)
    linear_ms = 10 ** math.floor(math.log10(shortest_ms))  # The scale is linear from 0 to here.

    def draw(figure: Any) -> None:
        for axes, name in zip(plots.panels(figure, len(names), across), names, strict=True):
            for on, colour in ((False, plots.MUTED), (True, plots.BLUE)):
                own = [row for row in gaps if (_name(row), row.speculation) == (name, on)]
                points = [row.gap_ms for row in own], [row.share for row in own]
                axes.step(*points, where="post", color=colour, label=f"speculation {_side(on)}")
            axes.set_xscale("symlog", linthresh=linear_ms, linscale=0.4)
            axes.set_xlim(-0.2 * linear_ms, 1.3 * max(longest_ms, linear_ms))
            axes.set(title=name, xlabel="gap (ms)", ylim=(0, 1.03), yticks=[0, 0.5, 1])
            axes.xaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.grid(axis="y")
        plots.legend(figure)

    return plots.svg(0.4 + 1.9 * down, draw)
