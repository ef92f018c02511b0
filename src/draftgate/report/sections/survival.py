"""How deep drafts survive, against the length at which a round pays for itself."""

import math
from collections.abc import Iterator
from typing import Any

from matplotlib.ticker import PercentFormatter

from draftgate.evidence.names import POOLED
from draftgate.report import plots
from draftgate.report.blocks import Block, Drawing, Heading, Paragraph, Plot, Table
from draftgate.report.sources import Sources, arm_name
from draftgate.report.text import count, number, share


def blocks(sources: Sources) -> Iterator[Block]:
    if not (arms := [arm for arm in sources.arms() if arm.cap or arm.finalist]):
        return
    points = [one for one in sources.rows("lookup_baseline", "survival") if one.subset == "all"]
    finalists = [arm for arm in arms if arm.finalist and arm.stratum != POOLED]
    yield Heading("Draft survival")
    yield Paragraph(
        "Survival at depth d is the share of rounds with a draft that accepted at least d tokens. "
        "The bars add up to the mean accepted length, and drafting pays where that exceeds "
        "break-even: the time of a round over the time of an ordinary step, minus 1."
    )
    yield Plot(
        "lookup_baseline",
        "survival",
        _curves(finalists[: plots.MOST_STRATA], points),
        "Each stratum's chosen arm. The conditional rate counts only the rounds that drafted that "
        "deep and accepted all that came before." + plots.left_out(len(finalists)),
    )
    columns = {
        "Stratum": lambda arm: arm.stratum,
        "Arm": arm_name,
        "Accepted length": lambda arm: number(arm.accepted_length),
        "Break-even": lambda arm: number(arm.break_even_accepted),
        "Tokens per pass": lambda arm: number(arm.tokens_per_pass),
        "Hit rate": lambda arm: share(arm.hit_rate),
        "Empty drafts": lambda arm: share(arm.empty_share),
        "Passes": lambda arm: count(arm.passes),
        "Drafted": lambda arm: count(arm.drafted),
        "Accepted": lambda arm: count(arm.accepted),
        "Committed": lambda arm: count(arm.committed),
    }
    yield Table.of(arms, columns, "Acceptance of every drafting arm (first repeat)")
    calm = [arm for arm in sources.arms("no_loops") if arm.cap or arm.finalist]
    if [arm.passes for arm in calm] != [arm.passes for arm in arms]:
        yield Table.of(calm, columns, "The same, without the outputs that loop")
    yield Table.of(
        points,
        {
            "Stratum": lambda point: point.stratum,
            "Arm": arm_name,
            "Depth": lambda point: count(point.depth),
            "Survived": lambda point: count(point.survived),
            "Rounds with a draft": lambda point: count(point.drafting_passes),
            "Survival": lambda point: share(point.survival),
            "Rounds that reached it": lambda point: count(point.reached),
            "Conditional": lambda point: share(point.conditional),
        },
        "Survival by depth, with both denominators",
    )


def _curves(arms: list[Any], points: list[Any]) -> Drawing:
    across = min(len(arms), 3 if len(arms) in (3, 5, 6, 9) else 4)
    down = math.ceil(len(arms) / across)

    def draw(figure: Any) -> None:
        width_in = 3.0 if plots.is_narrow(figure) else 9.2 / across - 0.3
        for axes, arm in zip(plots.panels(figure, len(arms), across), arms, strict=True):
            own = [one for one in points if (one.stratum, one.arm) == (arm.stratum, arm.arm)]
            _panel(axes, arm, own, width_in)
        if points:
            plots.legend(figure)

    return plots.svg(0.6 + 2.2 * down, draw)


def _panel(axes: Any, arm: Any, curve: list[Any], width_in: float) -> None:
    axes.set_title(f"{plots.label(arm.stratum, width_in)}\n{arm.arm}", fontsize=9)
    axes.set_ylim(0, 1.04)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_yticks([0, 0.5, 1])
    if not curve:
        axes.set_xlabel("it never drafted")
        return
    depths, heights = [point.depth for point in curve], [point.survival for point in curve]
    axes.bar(depths, heights, 0.8, color=plots.BLUE, alpha=0.25, label="survival")
    rates = [math.nan if point.conditional is None else point.conditional for point in curve]
    axes.plot(depths, rates, "o", color=plots.MUTED, markersize=3, label="conditional rate")
    axes.set_xticks([0, *depths][:: math.ceil(len(depths) / 8)])
    axes.tick_params(axis="x", labelsize=9)
    axes.set_xlim(0, depths[-1] + 0.6)
    axes.axvline(arm.accepted_length, color=plots.BLUE, label="mean accepted length")
    if arm.break_even_accepted is not None:
        axes.axvline(arm.break_even_accepted, color=plots.AMBER, ls="--", label="break-even")
    axes.set_xlabel(
        f"depth · mean {number(arm.accepted_length)}, needs {number(arm.break_even_accepted)}"
    )
