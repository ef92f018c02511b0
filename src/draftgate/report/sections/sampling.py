"""The three layers of the stochastic gate, and the error of lenient acceptance."""

from collections.abc import Iterator
from typing import Any

from draftgate.report.blocks import Block, Heading, Paragraph, Table
from draftgate.report.sources import Sources
from draftgate.report.text import count, number, share
from draftgate.subjects.engine.records import StochasticGate, StochasticOutcome

_JOB = StochasticGate.JOB


def blocks(sources: Sources) -> Iterator[Block]:
    if not (manifest := sources.manifest(_JOB)):
        return
    summary, (declared,) = manifest.summary_as(StochasticOutcome), sources.rows(_JOB, "declared")
    yield Heading("Stochastic gate")
    if summary.failures:
        yield Paragraph(f"Not certified: {summary.policy}.", verdict="failed")
        yield Table.of(summary.failures, {"Failure": str})
    else:
        yield Paragraph(
            f"With exact acceptance, {summary.policy} keeps the target's law. That does not "
            "promise the same tokens for a seed.",
            verdict="passed",
        )
        yield _layers(sources, manifest.summary_as(StochasticGate), declared)
    if not sources.settings.decoding.sampled_share:
        yield Paragraph("The rest of this report is greedy: these are the gate's defaults.", "note")
    yield from _lenience(sources.rows(_JOB, "lenient"), declared.lenience)
    yield from _details(sources, declared.draws)


def _layers(sources: Sources, summary: StochasticGate, declared: Any) -> Table:
    exact, state = sources.rows(_JOB, "exact"), sources.rows(_JOB, "state")
    rational, rounded = (
        max(row.total_variation for row in exact if row.arithmetic == arithmetic)
        for arithmetic in ("rational", "float32")
    )
    return Table.facts(
        {
            "Exact": f"{count(summary.exact_paths)} paths through {len(exact) // 2} cases. "
            f"Total variation from the target's law: {rational:g} in rational arithmetic, at most "
            f"{rounded:.1e} in float32.",
            "Statistical": f"{count(summary.tests)} exact tests, {count(declared.draws)} draws "
            f"a case. The smallest adjusted p is {summary.smallest_p_value:.2g}, against "
            f"{declared.alpha:g}. An error of {summary.detectable_error:.2g} in one outcome's "
            f"probability is detected with {summary.power:.0%} power; a smaller one may not be.",
            "State": f"After {count(sum(row.positions for row in state))} committed prefixes, "
            f"logits are within {summary.max_logit_error:.1e} of an uncached forward. The "
            f"limit is {declared.logit_tolerance:.2g}.",
        }
    )


def _lenience(rows: list[Any], lenience: float) -> Iterator[Block]:
    laws: dict[str, list[Any]] = {}
    for row in rows:
        laws.setdefault(row.case.rpartition("/")[2].replace("_", " "), []).append(row)

    def mean(column: str) -> Any:
        return lambda law: share(sum(getattr(row, column) for row in laws[law]) / len(laws[law]))

    yield Paragraph(
        f"Lenience {lenience:g} does not keep the law. These figures are for one draft token from "
        "the gate's own drafters, and the error adds up along an output.",
        verdict="APPROXIMATE",
    )
    yield Table.of(
        laws,
        {
            "Proposal law": str,
            "Positions": lambda law: count(len(laws[law])),
            "Exact acceptance": mean("exact_acceptance"),
            "Lenient acceptance": mean("lenient_acceptance"),
            "Mean total variation": mean("total_variation"),
            "Largest": lambda law: share(max(row.total_variation for row in laws[law])),
        },
    )


def _details(sources: Sources, draws: int) -> Iterator[Table]:
    yield Table.of(
        sources.rows(_JOB, "branches"),
        {
            "Layer": lambda row: row.layer,
            "Case": lambda row: row.case,
            "Accept": lambda row: count(row.accept),
            "Correct": lambda row: count(row.correct),
            "Bonus": lambda row: count(row.bonus),
            "Stop": lambda row: count(row.stop),
        },
        "Branches taken in each case",
    )
    yield Table.of(
        sources.rows(_JOB, "cells"),
        {
            "Case": lambda cell: cell.case,
            "Outcome": lambda cell: cell.outcome,
            "Expected": lambda cell: number(cell.probability * draws, ",.1f"),
            "Drawn": lambda cell: count(cell.count),
        },
        "Every statistical test",
    )
