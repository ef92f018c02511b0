"""The sweep on the tune split, and how much a perfect drafter could add to it."""

from collections.abc import Iterator
from typing import Any

from draftgate.evidence.names import POOLED
from draftgate.report import plots
from draftgate.report.blocks import Block, Heading, Paragraph, Plot, Table
from draftgate.report.sources import Sources, predicted
from draftgate.report.text import count, number, share, speedup, times
from draftgate.subjects.engine.records import Swept


def blocks(sources: Sources) -> Iterator[Block]:
    swept, predictions = sources.summary_of(Swept), sources.rows(Swept.JOB, "predictions")
    if not (swept and predictions):
        return
    ceilings = sources.rows(Swept.JOB, "ceilings")
    chosen = {row.stratum: row for row in predictions if row.rank == 1}
    pooled = [row for row in predictions if row.stratum == POOLED]
    yield Heading("Tune sweep and ceiling")
    yield Paragraph(
        "These are predictions, from the tune split and costs fitted to its live rounds, frozen "
        "with their 95% intervals before the test split was timed."
        " The ceiling is a drafter that is always right and takes no time."
    )
    yield Plot(
        Swept.JOB,
        "sweep",
        plots.svg(3.2, lambda figure: _draw(figure, pooled, swept.ceiling_speedup)),
        "Predicted speed-up of whole requests, over all strata.",
    )
    if borrowing := [name for name, row in chosen.items() if getattr(row, "borrowed", False)]:
        yield Paragraph(
            "These strata have too few tune documents to choose for themselves, and take the "
            f"pooled order of arms: {', '.join(borrowing)}.",
            "note",
        )
    yield Table.of(
        ceilings,
        {
            "Stratum": lambda row: row.stratum,
            "Chosen free arm": lambda row: row.best_free_arm,
            "Predicted": lambda row: predicted(chosen[row.stratum]),
            "Ceiling": lambda row: _ranged(row, row.ceiling_speedup, "ceiling"),
            "Ceiling, decode only": lambda row: times(row.ceiling_decode_speedup),
            "At cap": lambda row: count(row.cap),
            "Headroom": lambda row: _ranged(row, row.headroom, "headroom"),
        },
        "Ceiling by stratum",
    )
    yield Table.of(
        predictions,
        {
            "Stratum": lambda row: row.stratum,
            "Rank": lambda row: count(row.rank),
            "Arm": lambda row: row.arm,
            "Method": lambda row: row.method,
            "Predicted": predicted,
            "Predicted decode": lambda row: predicted(row, "decode_"),
            "Tokens per pass": lambda row: number(row.tokens_per_pass),
            "Hit rate": lambda row: share(row.hit_rate),
            "Empty drafts": lambda row: share(row.empty_share),
        },
        "Every swept arm",
    )


def _ranged(row: Any, value: float, name: str) -> str:
    return speedup(value, getattr(row, f"{name}_low"), getattr(row, f"{name}_high"))


def _draw(figure: Any, rows: list[Any], ceiling: float) -> None:
    axes = figure.subplots()
    for index, drafter in enumerate(dict.fromkeys(row.drafter for row in rows)):
        own = sorted((row.cap, row.predicted_speedup) for row in rows if row.drafter == drafter)
        axes.plot(*zip(*own, strict=True), marker="osD^vP"[index % 6], ms=5, label=drafter)
    axes.axhline(ceiling, color=plots.INK, ls=":", lw=1, label=f"ceiling, {times(ceiling)}")
    axes.axhline(1, color=plots.MUTED, lw=1)
    caps = sorted({row.cap for row in rows})
    axes.set_xscale("log", base=2)
    axes.set_xticks(caps, map(str, caps))
    axes.minorticks_off()
    axes.set_xlabel("draft cap")
    axes.yaxis.set_major_formatter(lambda value, _: times(value))
    axes.grid(axis="y")
    plots.legend(figure)
