"""The drafter pilot: its gain, its learning curve, what each drafter learnt, and what it cost."""

import math
from collections.abc import Iterator
from typing import Any

from draftgate.evidence.names import POOLED
from draftgate.pilot.records import DrafterPilot, FrozenPlan, PilotOutcome, Quality
from draftgate.pilot.served import section as served
from draftgate.pilot.verdict import GoNoGo, Training
from draftgate.report import plots
from draftgate.report.blocks import Block, Figure, Figures, Heading, Paragraph, Plot, Table, Verdict
from draftgate.report.sources import Sources, predicted
from draftgate.report.text import count, interval, number, share, speedup, times
from draftgate.stats.interval import Ratio


def blocks(sources: Sources) -> Iterator[Block]:
    if (manifest := sources.manifest(PilotOutcome.JOB)) is None:
        return
    yield Heading("Drafter pilot")
    if manifest.verdict == "skipped":
        yield Paragraph(f"The pilot timed nothing: {manifest.reason}.", verdict="skipped")
    else:
        pilot = manifest.summary_as(DrafterPilot)
        if decided := sources.summary_of(GoNoGo):
            yield from _verdicts(sources, decided.training, pilot.plan)
        yield from served.blocks(sources, pilot) if pilot.flags else _speed(sources, pilot)
        yield from _learning(sources)
        yield from _quality(sources)
    yield from _plan(sources, manifest.summary_as(PilotOutcome))


def _verdicts(sources: Sources, training: Training, plan: FrozenPlan) -> Iterator[Block]:
    if training.predicted:
        yield Paragraph(
            "The verdict is a prediction: the EAGLE-3 head's acceptance in chains of "
            f"{training.chain}, priced with the server's own times. To measure it, export the "
            "eagle arm and time it in a study of its own. The later tables are of our own engine.",
            "warning",
        )
    columns = {
        "Stratum": lambda row: row.stratum,
        "Train": lambda row: Verdict(row.verdict),
        "Gain": lambda row: times(row.gain),
        "Interval": lambda row: interval(row.low, row.high),
        "Documents": lambda row: count(row.documents),
        "Speed for each doubling of data": _slope,
        "Next": lambda row: row.next_step,
    }
    if rows := sources.rows(GoNoGo.JOB, "training"):
        yield Table.of(rows, columns)
    ahead = {
        "Times the data": lambda one: count(one.scale),
        "Gain": lambda one: speedup(one.gain.value, one.gain.low, one.gain.high),
        "First drafts accepted": lambda one: _shares(one.first_draft),
    }
    if training.forecasts:
        yield Table.of(training.forecasts, ahead, "What a larger pilot should give")
    if run := training.run:
        facts = {"Settings to add": " ".join(run.settings), "Minutes": count(run.minutes)}
        yield Table.facts(facts, "The next run; next.yaml, beside this study's report, starts it")
    if best := training.figures:
        repay, unit = best.tokens_to_repay, "tokens per pass"
        yield Figures(
            [
                Figure("Gain over the best free drafter", times(best.gain), best.arm),
                Figure("Tokens per pass", number(best.tokens_per_pass), "on the test split"),
                Figure("To match the best free drafter", number(best.to_break_even), unit),
                Figure(f"To reach {times(plan.min_gain)}", number(best.to_be_useful), unit),
                Figure("Repaid after", f"{repay:,.0f}" if repay else "never", "tokens served"),
            ]
        )


def _shares(one: Ratio) -> str | None:
    """Without its middle, which is far off where a curve has begun to level."""
    return None if one.value is None else f"{one.low:.1%} to {one.high:.1%}"


def _slope(row: Any) -> str | None:
    if row.slope is None:
        return None
    return f"{math.expm1(row.slope):+.1%} ± {math.expm1(row.slope_margin):.1%}"


def _speed(sources: Sources, pilot: DrafterPilot) -> Iterator[Block]:
    gains, arms = (sources.rows(pilot.JOB, table) for table in ("gains", "arms"))
    yield Plot(
        pilot.JOB,
        "gain",
        plots.svg(1.0 + 0.3 * len(pilot.gains), lambda figure: _draw_gains(figure, pilot)),
        "Whole requests, discarded drafts and codec work included, against each stratum's best "
        "free drafter in the same run. The dotted line is the least useful gain.",
    )
    columns = {
        "Arm": lambda row: row.arm,
        "Prompts": lambda row: count(row.prompts),
        "Speed-up": lambda row: times(row.speedup),
        "Interval": lambda row: interval(row.low, row.high),
        "Predicted": predicted,
        "Repriced": lambda row: times(row.repriced_speedup),
        "Decode only": lambda row: times(row.decode_speedup),
        "Tokens per pass": lambda row: number(row.tokens_per_pass),
        "Hit rate": lambda row: share(row.hit_rate),
        "Accepted": lambda row: number(row.accepted_length),
        "Break-even": lambda row: number(row.break_even_accepted),
    }
    where = {
        "Stratum": lambda row: row.stratum,
        "Outputs": lambda row: row.subset.replace("_", " "),
    }
    yield Paragraph(
        "Over all strata, with the trained drafters first, in the order of their gain over the "
        "best free drafter on the same prompts. Speed-ups are against ordinary decoding, and do "
        "not rank arms that ran on different prompts, here or in the decision. Break-even is the "
        "accepted length at which an arm matches ordinary decoding.",
        leads=True,
    )
    pooled = {row.arm: row for row in arms if (row.stratum, row.subset) == (POOLED, "all")}
    ranked = [pooled[arm] for arm in dict.fromkeys([*pilot.gains, *pooled]) if arm in pooled]
    paired = {arm: speedup(own.gain, own.low, own.high) for arm, own in pilot.gains.items()}
    leading = {"Arm": lambda row: row.arm, "Gain": lambda row: paired.get(row.arm)}
    yield Table.of(ranked, leading | columns)
    yield Table.of(arms, where | columns, "By stratum, with and without outputs that loop")
    against_free = {
        "Arm": lambda row: row.arm,
        "Gain": lambda row: times(row.gain),
        "Interval": lambda row: interval(row.low, row.high),
        "Decode only": lambda row: times(row.decode_gain),
    }
    yield Table.of(gains, where | against_free, "Gain over the best free drafter, by stratum")


def _learning(sources: Sources) -> Iterator[Block]:
    if points := sources.rows(DrafterPilot.JOB, "learning"):
        yield Plot(
            DrafterPilot.JOB,
            "learning",
            plots.svg(2.6, lambda figure: _draw_learning(figure, points)),
            f"Measured on the {'tune' if sources.rows(DrafterPilot.JOB, 'cases') else 'test'} "
            "split. Each size has training steps in proportion to its data.",
        )


def _quality(sources: Sources) -> Iterator[Block]:
    def table(name: str, title: str, **columns: Any) -> Table:
        named = {key.replace("_", " "): cell for key, cell in columns.items()}
        return Table.of(
            sources.rows(Quality.JOB, name), {"Arm": lambda row: row.arm, **named}, title
        )

    yield Heading("What each drafter learnt", level=3)
    yield Paragraph(
        "Chains of up to four tokens on the test split's greedy outputs. Live and offline count "
        "the tokens accepted at the same positions, and must agree.",
        "note",
    )
    yield table(
        "acceptance",
        "",
        First_draft=lambda row: share(row.first_draft),
        Accepted=lambda row: number(row.accepted_length),
        Positions=lambda row: count(row.positions),
        Live=lambda row: count(row.live_accepted if row.live_rounds else None),
        Offline=lambda row: count(row.offline_accepted if row.live_rounds else None),
    )
    yield table(
        "first_drafts",
        "First drafts accepted, by stratum",
        Stratum=lambda row: row.stratum,
        Right=lambda row: share(row.first_draft),
        Prompts=lambda row: count(row.prompts),
    )
    yield table(
        "depths",
        "Acceptance by depth",
        Depth=lambda row: count(row.depth),
        Survival=lambda row: f"{share(row.survival)} ({row.survived}/{row.drafting_passes})",
        Conditional=lambda row: (
            f"too few chains ({row.survived}/{row.reached})"
            if row.too_few
            else f"{share(row.conditional)} ({row.survived}/{row.reached})"
        ),
    )
    yield table(
        "text_quality",
        "Standalone text; a text that loops has a low perplexity",
        Perplexity_under_the_target=lambda row: number(row.perplexity),
        Repetition=lambda row: share(row.repetition),
        Tokens=lambda row: count(row.tokens),
    )
    yield table(
        "coverage",
        "Vocabulary coverage",
        Vocabulary=lambda row: count(row.vocab_size),
        Coverage=lambda row: share(row.coverage),
    )
    yield table(
        "latent_accuracy",
        "Latent accuracy, given the true levels below",
        Level=lambda row: count(row.level),
        Accuracy=lambda row: share(row.accuracy),
        Codes=lambda row: count(row.codes),
    )


def _plan(sources: Sources, pilot: PilotOutcome) -> Iterator[Block]:
    if (plan := pilot.plan) is None:
        return
    spent = sources.rows(pilot.JOB, "spent")
    if not all(row.under_this_plan for row in spent):
        yield Paragraph("Some data or training is kept from an earlier plan.", "warning")
    arms = (
        f"{row.arm} ({row.factor}={row.value})" if row.factor else row.arm
        for row in sources.rows(FrozenPlan.JOB, "arms")
    )
    facts = {
        "Hypothesis": plan.hypothesis,
        "Arms": ", ".join(arms),
        "Least useful gain": times(plan.min_gain),
        "Time": f"{pilot.seconds / 60:.1f} of {plan.max_minutes:g} minutes",
        "Price of this machine": f"{plan.price_per_hour:g} an hour, in your currency",
        "Spend": f"{pilot.spend:.3f} of {plan.max_spend:g}, in that currency",
        "Teacher data rights": getattr(sources.manifest("teacher_shard.0"), "data_rights", None),
    }
    yield Table.facts(facts, "The frozen plan")
    columns = {
        "Job": lambda row: row.job,
        "State": lambda row: Verdict(row.verdict),
        "Seconds": lambda row: count(round(row.seconds)),
        "Result": lambda row: row.reason,
    }
    yield Table.of(spent, columns, "Teacher data, codec reconstruction and training")


def _draw_gains(figure: Any, pilot: DrafterPilot) -> None:
    axes = figure.subplots()
    for place, own in enumerate(pilot.gains.values()):
        axes.plot([own.low or own.gain, own.high or own.gain], [place, place], color="C0")
        axes.plot(own.gain, place, "o", color="C0")
    plots.name_rows(axes, list(pilot.gains))
    axes.locator_params(axis="x", nbins=3 if plots.is_narrow(figure) else 8)
    axes.axvline(1, color=plots.MUTED, lw=1)
    axes.axvline(pilot.plan.min_gain, color=plots.INK, ls=":", lw=1)
    axes.xaxis.set_major_formatter(lambda value, _: times(value))
    axes.set_xlabel("over the best free drafter")


def _draw_learning(figure: Any, rows: list[Any]) -> None:
    axes = figure.subplots()
    for base in dict.fromkeys(row.base for row in rows):
        own = sorted((row.teacher_tokens, row.first_draft) for row in rows if row.base == base)
        axes.plot(*zip(*own, strict=True), marker="o", label=base)
    sizes = sorted({row.teacher_tokens for row in rows})
    axes.set_xscale("log")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.minorticks_off()
    axes.yaxis.set_major_formatter(lambda value, _: f"{100 * value:.3g}%")
    axes.set(xlabel="teacher tokens", ylabel="first-draft acceptance")
    axes.grid(axis="y")
    plots.legend(figure)
