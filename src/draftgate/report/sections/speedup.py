"""Speed-up by stratum, beside what was predicted, and apart from the engine's own gain."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from draftgate.evidence.names import POOLED
from draftgate.report import plots
from draftgate.report.blocks import Block, Drawing, Figure, Figures, Heading, Paragraph, Plot, Table
from draftgate.report.sources import Sources, arm_name, predicted
from draftgate.report.text import count, interval, measured, number, several, speedup, times
from draftgate.subjects.engine.records import Baseline

_MISS = 0.1  # A prediction that is further off than this is explained.


def blocks(sources: Sources) -> Iterator[Block]:
    summary, arms, calm = sources.summary_of(Baseline), sources.arms(), sources.arms("no_loops")
    if not (summary and arms):
        return
    finalists = [arm for arm in arms if arm.finalist]
    pooled = next(arm for arm in finalists if arm.stratum == POOLED)
    gain: str = interval(summary.engine_gain_low, summary.engine_gain_high)
    if timed := summary.engine_gain_prompts:
        gain = f"{several(timed, 'prompt')}, {gain}"
    yield Heading("Speed-up")
    yield Paragraph(
        "These figures are the baseline's, from its own documents, and each interval stands alone. "
        "The verdict is the decision's, which may have timed more. Controls ran on fewer prompts, "
        "and are compared on those.",
        "note",
    )
    yield Figures(
        [
            Figure(
                "Speculation, all strata",
                times(pooled.speedup),
                f"whole requests, {interval(pooled.low, pooled.high)}",
            ),
            Figure(
                "Speculation, decode only",
                times(pooled.decode_speedup),
                f"after the first token, {interval(pooled.decode_low, pooled.decode_high)}",
            ),
            Figure(
                "Verifier overhead",
                number(summary.verifier_overhead, "+.1%"),
                _overhead_note(summary),
            ),
            Figure("Engine over generate", times(summary.engine_gain), f"no speculation, {gain}"),
        ]
    )
    bar = sources.basis.decision.min_speedup if sources.basis.decision else None
    drawn = [*finalists[:-1][: plots.MOST_STRATA], pooled]
    yield Plot(
        Baseline.JOB,
        "speedup",
        _forest(drawn, calm, bar),
        f"Each stratum's chosen arm against ordinary decoding on the same engine, with "
        f"{summary.confidence:.0%} intervals from a paired bootstrap over documents."
        + plots.left_out(len(finalists) - 1),
    )
    if any(arm.low is None for arm in finalists):
        yield Paragraph("A point without a line has too few documents for an interval.", "note")
    columns = {
        "Stratum": lambda arm: arm.stratum,
        "Arm": lambda arm: arm_name(arm) + (" (chosen)" if arm.finalist and arm.cap else ""),
        "Documents": lambda arm: count(arm.documents),
        "Tokens/s": lambda arm: measured(arm.tokens_per_s),
        "Whole request": lambda arm: speedup(arm.speedup, arm.low, arm.high),
        "Predicted": predicted,
        "Repriced": lambda arm: times(arm.repriced_speedup),
        "Decode tokens/s": lambda arm: measured(arm.decode_tokens_per_s),
        "Decode only": lambda arm: speedup(arm.decode_speedup, arm.decode_low, arm.decode_high),
        "Predicted decode": lambda arm: predicted(arm, "decode_"),
    }
    yield from _misses(finalists)
    yield Table.of(arms, columns, "Every timed arm")
    if any(stratum.looping_prompts for stratum in sources.rows(Baseline.JOB, "strata")):
        unpredicted = {name: cell for name, cell in columns.items() if "Predicted" not in name}
        yield Table.of(calm, unpredicted, "Every timed arm, without the outputs that loop")
        if gone := {arm.stratum for arm in arms} - {arm.stratum for arm in calm}:
            names = ", ".join(sorted(gone))
            yield Paragraph(
                f"Every output loops, which inflates acceptance, in: {names}.", "warning"
            )
    else:
        yield Paragraph("No output loops, so the figures without loops are the same.", "note")


def _misses(arms: list[Any]) -> Iterator[Block]:
    known = [arm for arm in arms if arm.predicted_speedup and arm.repriced_speedup]
    if missed := [arm for arm in known if abs(arm.predicted_speedup / arm.speedup - 1) > _MISS]:
        yield Paragraph(
            f"These predictions are more than {_MISS:.0%} off. Pricing the test split's own rounds "
            "by costs fitted to them splits each error into two factors, which multiply.",
            "note",
        )
        parts = {
            "Error": ("predicted_speedup", "speedup"),
            "From the tune prompts and their timing": ("predicted_speedup", "repriced_speedup"),
            "From the fitted costs": ("repriced_speedup", "speedup"),
        }
        errors = {name: partial(_error, *pair) for name, pair in parts.items()}
        yield Table.of(missed, {"Stratum": lambda arm: arm.stratum, **errors})


def _error(estimate: str, truth: str, arm: Any) -> str:
    return number(getattr(arm, estimate) / getattr(arm, truth) - 1, "+.0%")


def _forest(arms: list[Any], calm: list[Any], bar: float | None) -> Drawing:
    without_loops = {(arm.stratum, arm.arm): arm for arm in calm}

    def draw(figure: Any) -> None:
        panels = plots.panels(figure, 2, sharey=True)
        names = [arm.stratum for arm in arms]
        for axes, kind, title in zip(
            panels, ("", "decode_"), ("Whole requests, in the baseline", "Decode only"), strict=True
        ):
            axes.set_title(title)
            axes.xaxis.set_major_formatter(lambda value, _: times(value))
            axes.locator_params(axis="x", nbins=3 if plots.is_narrow(figure) else 5)
            axes.axvline(1, color=plots.MUTED, linewidth=1)
            plots.name_rows(axes, names)
            for row, arm in enumerate(arms):
                _point(axes, row, arm, kind, plots.BLUE, "measured")
                other = without_loops.get((arm.stratum, arm.arm))
                if other and other.prompts != arm.prompts:
                    _point(axes, row + 0.26, other, kind, plots.GREY, "without loops")
                ends = ("speedup", "low", "high")
                value, low, high = (getattr(arm, f"predicted_{kind}{e}") for e in ends)
                if low is not None:
                    axes.plot([low, high], [row - 0.24] * 2, color=plots.AMBER, linewidth=1)
                if value is not None:
                    axes.plot(value, row - 0.24, "D", color=plots.AMBER, ms=4, label="predicted")
        if not plots.is_narrow(figure):
            right = panels[1].secondary_yaxis("right")
            right.set_yticks(range(len(arms)), [plots.label(arm_name(arm), 1.5) for arm in arms])
            right.tick_params(length=0, labelcolor=plots.MUTED)
            right.spines["right"].set_visible(False)
        if bar:
            panels[0].axvline(bar, color=plots.GREEN, ls="--", lw=1, label=f"serve at {times(bar)}")
        plots.legend(figure)

    return plots.svg(1.1 + 0.3 * len(arms), draw)


def _point(axes: Any, row: float, arm: Any, kind: str, colour: str, name: str) -> None:
    value, low, high = (getattr(arm, kind + column) for column in ("speedup", "low", "high"))
    if low is not None:
        axes.plot([low, high], [row, row], color=colour, linewidth=1.8)
    if value is not None:
        axes.plot(value, row, "o", color=colour, markersize=5.5, label=name)


def _overhead_note(summary: Baseline) -> str:
    low, high = summary.verifier_overhead_low, summary.verifier_overhead_high
    return "decode time with empty drafts" + ("" if low is None else f", {low:+.1%} to {high:+.1%}")
