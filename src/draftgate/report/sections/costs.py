"""What a verify pass costs, by rows, context and batch."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from draftgate.report import plots
from draftgate.report.blocks import DASH, Block, Heading, Number, Paragraph, Plot, Table
from draftgate.report.sources import Sources
from draftgate.report.text import TIMES, count, measured, number, times
from draftgate.subjects.engine.records import CostJob, Costs

_WIDTH = 5  # Rows: one token and four drafts.
_DRIFT = 0.9  # A longer context cannot make a step faster. Below this ratio, the machine did.


def blocks(sources: Sources) -> Iterator[Block]:
    if not (costs := sources.rows(Costs.JOB, "costs")):
        return
    yield Heading("Verify cost by width")
    yield from _by_context(sources.rows(Costs.JOB, "passes"))
    repeats = sources.jobs[Costs.JOB].settings(CostJob).costs.repeats
    caption = f"Medians of {repeats} passes, each with its commit. Drafting time is not included."
    yield Plot(Costs.JOB, "widths", plots.svg(3.2, lambda figure: _draw(figure, costs)), caption)
    yield Table.of(
        costs,
        {
            "Batch": lambda cost: count(cost.batch),
            "Context": lambda cost: count(cost.context),
            "Rows": lambda cost: count(cost.rows),
            "Pass (ms)": lambda cost: measured(cost.verify_ms),
            "Extra cost, in ordinary steps": lambda cost: number(cost.break_even_accepted),
        },
        "The cost table",
    )


def _by_context(passes: list[Any]) -> Iterator[Block]:
    samples_ms: dict[tuple[int, int], list[float]] = {}
    for sample in passes:
        if sample.batch == 1:
            samples_ms.setdefault((sample.context, sample.rows), []).append(
                sample.verify_ms + sample.state_ms
            )
    median_ms = {cell: float(np.median(own)) for cell, own in samples_ms.items()}
    contexts = sorted({context for context, _ in samples_ms})
    width = min(_WIDTH, max(rows for _, rows in samples_ms))

    def spread(context: int, rows: int) -> Number:
        low, high = map(measured, np.quantile(samples_ms[context, rows], [0.25, 0.75]))
        return Number(f"{measured(median_ms[context, rows])} ({low}{DASH}{high})")

    yield Paragraph(
        f"An ordinary step, and a pass that checks {width - 1} drafts, for one request. Each is "
        "the median of its timings, with the range of their middle half.",
        leads=True,
    )
    yield Table.of(
        contexts,
        {
            "Context": count,
            "Step (ms)": lambda context: spread(context, 1),
            f"{width} rows (ms)": lambda context: spread(context, width),
            "Ratio": lambda context: times(median_ms[context, width] / median_ms[context, 1]),
        },
    )
    pairs = itertools.combinations((median_ms[context, 1] for context in contexts), 2)
    if any(longer < _DRIFT * shorter for shorter, longer in pairs):
        yield Paragraph(
            "A step was faster after a longer context, so the machine's speed changed while this "
            "was measured. Take these costs as rough. No serving verdict is taken from them.",
            "warning",
        )


def _draw(figure: Any, costs: list[Any]) -> None:
    by_context, by_batch = plots.panels(figure, 2)
    shortest = costs[0].context
    for (batch, context), cell in itertools.groupby(costs, lambda one: (one.batch, one.context)):
        curve = list(cell)
        rows = [cost.rows for cost in curve]
        if batch == 1:
            ms = [cost.verify_ms for cost in curve]
            by_context.plot(rows, ms, "o-", markersize=3, label=f"context {context}")
        if context == shortest:
            ratios = [1 + cost.break_even_accepted for cost in curve]
            by_batch.plot(rows, ratios, "o-", markersize=3, label=f"batch {batch}")
    by_context.set_title("One request: ms a pass")
    by_batch.set_title(f"Against one row, at context {shortest}")
    by_batch.yaxis.set_major_formatter(lambda value, _: f"{value:g}{TIMES}")
    for axes in (by_context, by_batch):
        axes.set_xlabel("rows a request (one token and its drafts)")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
        axes.grid(axis="y")
        axes.legend()
