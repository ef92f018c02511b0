"""What the first screen's answers rest on, and the lines to copy."""

import json
import shlex
from collections.abc import Iterator
from typing import Any

from draftgate.report.answers import advised_arms
from draftgate.report.blocks import Block, Code, Heading, Paragraph, Table, Verdict
from draftgate.report.sources import Sources, badge
from draftgate.report.text import count, interval, several, times
from draftgate.report.wording import (
    lines_to_copy,
    load_note,
    method_note,
    overall_note,
    server_answer,
)


def blocks(sources: Sources) -> Iterator[Block]:
    yield Heading("Decision")
    if not (serving := sources.rows(sources.decider, "serving")):
        yield Paragraph("There is no decision: it needs current evidence from these stages.")
        yield Table.of(
            sources.stages.items(),
            {
                "Stage": lambda stage: stage[0],
                "State": lambda stage: badge(stage[0], stage[1].state),
                "Reason": lambda stage: sources.reason(stage[1].reason),
            },
        )
        return
    summary = sources.summary(sources.decider)
    drafting = {"Drafter": lambda row: row.drafter, "Cap": lambda row: count(row.cap)}
    if server := summary.get("server"):
        yield Paragraph(server_answer(summary), verdict=server["overall"]["verdict"])
        for label, line in lines_to_copy(server).items():
            yield from (Paragraph(label, "note", leads=True), Code(line))
    yield Table.of(
        serving,
        {
            "Stratum": lambda row: row.stratum,
            "Serve": lambda row: Verdict(row.verdict),
            **({} if server else drafting),
            "Speed-up": lambda row: times(row.speedup),
            f"{summary['confidence']:.0%} interval": lambda row: interval(row.low, row.high),
            "Documents": lambda row: count(row.documents),
            "Why": lambda row: row.reason,
        },
    )
    if summary.get("overall"):
        yield Paragraph(overall_note(summary), verdict=summary["overall"]["verdict"])
    chosen = "arm was" if server else "drafter and cap were"
    if "load" in summary:  # Format 1's first results have no load check.
        yield Paragraph(
            f"Under load: {load_note(summary)}",
            "plain" if summary["load"]["verdict"] == "on" else "warning",
        )
        yield Paragraph(
            f"Speed-up: {method_note(summary)} The {chosen} chosen beforehand, on the tune split.",
            "note",
        )
    if not server and not sources.answers.broken:
        yield from _take_home(sources, summary["serving"])
    yield Heading("Exactness", level=3)
    if server:
        yield Paragraph(_sentence(summary["claim"]), verdict=server["exactness"])
        yield from (Paragraph(f"{caveat}.", "warning") for caveat in server["caveats"])
    else:
        yield _exactness(sources, summary["claim"])


def _take_home(sources: Sources, rows: list[Any]) -> Iterator[Block]:
    if not (arms := advised_arms(rows)):
        return
    advised = any(row["verdict"] == "on" for row in rows)
    yield Heading("Take it home", level=3)
    yield Paragraph(
        f"{'To use' if advised else 'Nothing is advised, but to try'} {arms[0]} exactly as it was "
        "timed, export it; add your --configfile or results_dir= if the results are not in "
        "./results. Any other arm goes the same way. The folder may hold private text.",
        "note",
        leads=True,
    )
    named = ["--study", sources.name] if sources.name else []
    yield Code(shlex.join(["draftgate", "export", "my-drafter", "--drafter", arms[0], *named]))
    gate = sources.jobs["verifier_gate"].manifest
    model, engine = gate.inputs["target"], gate.engine or {}
    # A folder's path stays out of the report.
    name = model.location if model.revision or "/" not in model.location else "YOUR_CHECKPOINT"
    given = [json.dumps(one) for one in (name, engine["engine"], engine["dtype"])]
    given += [f'revision="{model.revision}"'] * bool(model.revision)
    given += [f'device="{engine["device"]}"'] * (engine["device"] != "cpu")
    yield Code("import draftgate")
    yield Code(f"target = draftgate.load_target({', '.join(given)})")
    yield Code('drafter = draftgate.load_drafter("my-drafter", target)')
    yield Code("result = draftgate.generate(target, prompt_ids, drafter=drafter)")


def _exactness(sources: Sources, claim: str) -> Paragraph:
    gate = sources.summary("verifier_gate")
    if sources.policy.startswith("APPROXIMATE"):
        return Paragraph(_sentence(claim), verdict="approximate")
    if sources.near_ties:
        limit = f", {gate['limit']:.2g} nats" if gate.get("limit") else ""
        return Paragraph(
            f"Rounding changed tokens in {several(sources.near_ties, 'comparison')}, "
            f"{gate['near_ties']} of them in the verifier gate. Each change was at a near tie, "
            f"inside the limit{limit}.",
            verdict="near tie",
        )
    verdict = sources.stages["verifier_gate"].state
    modes = ", ".join(gate["modes"])
    return Paragraph(f"{_sentence(claim)} The verifier gate certified: {modes}.", verdict=verdict)


def _sentence(reason: str) -> str:
    return f"{reason[:1].upper()}{reason[1:]}."
