"""What the first screen's answers rest on, and the lines to copy. It is alike for every subject."""

import json
import shlex
from collections.abc import Iterator, Sequence

from draftgate.evidence.records import Manifest
from draftgate.report.answers import gain, is_advised
from draftgate.report.blocks import Block, Code, Heading, Paragraph, Table, Verdict
from draftgate.report.sources import Sources, stage_table
from draftgate.report.text import clipped, count, interval, sentence, several, share, times
from draftgate.stats.outcomes import Correct, Serve
from draftgate.study.verdicts import Decision, Launch
from draftgate.subjects.engine.records import VerifierGate

_NAMED_STALLS = 12


def blocks(sources: Sources) -> Iterator[Block]:
    yield Heading("Decision")
    if not (decision := sources.basis.decision):
        yield Paragraph("There is no decision: it needs current evidence from these stages.")
        yield stage_table(sources)
        return
    if faulty := sources.answers.verdict.correct is Correct.FAULT:
        yield Paragraph("These timings are void while a fault stands.", "alarm")
    yield _verdicts(decision, void=faulty)
    yield Paragraph(" ".join(_method(decision)), "note")
    yield from _stalls(decision)
    yield _load(decision)
    yield from (Paragraph(f"{caveat}.", "warning") for caveat in decision.caveats)
    if faulty:
        return
    yield Heading("Exactness", level=3)
    yield _exactness(sources, decision)
    if decision.launch:
        yield from _launch(decision.launch, advised=is_advised(decision))
    elif gate := sources.basis.passed(VerifierGate.JOB):
        yield from _export(sources.settings.name, decision, gate)


def _verdicts(decision: Decision, *, void: bool) -> Table:
    bar, rows = decision.min_speedup, decision.serving
    if decision.overall:
        rows = [decision.overall, *rows] if len(rows) > 1 else [decision.overall]
    drafting = {
        "Drafter": lambda row: row.drafter or None,
        "Cap": lambda row: count(row.cap or None),
    }
    return Table.of(
        rows,
        {
            "Stratum": lambda row: row.stratum,
            "Serve": lambda row: Verdict("void" if void else row.verdict),
            **(drafting if any(row.cap for row in rows) else {}),
            "Speed-up": lambda row: times(row.speedup),
            f"{decision.confidence:.0%} interval": lambda row: interval(row.low, row.high, bar),
            "Documents": lambda row: count(row.documents),
            "Why": lambda row: row.reason,
        },
    )


def _method(decision: Decision) -> Iterator[str]:
    yield f"Whole requests, one at a time, against ordinary decoding on {decision.subject}."
    among = f" from {several(decision.considered, 'setting')}" if decision.considered > 1 else ""
    yield f"The arm was chosen beforehand{among}, on the tune split."
    if decision.overall:
        yield "The first row is the answer, and weighs each stratum by its share of the traffic."
    if decision.traffic and decision.traffic.gain:
        yield "That answer also rests on the replay of your log's arrivals."
    yield (
        "Each verdict is taken at one of its declared looks, on the documents counted here. Other "
        "tables count the documents of their own job, and pay for no looks, so their figures "
        "and intervals can differ."
    )
    if decision.covered is not None:
        yield f"The verdict speaks for {share(decision.covered)} of the workload's requests."
    if (again := decision.retimed) and again.first and again.second:
        yield (
            f"Timed twice, {several(again.prompts, 'prompt')} gave {times(again.first)} and then "
            f"{times(again.second)}."
        )


def _stalls(decision: Decision) -> Iterator[Paragraph]:
    stalls = decision.stalls
    sides = {"With speculation": stalls.arm, "Without speculation": stalls.ordinary}
    found = [f"{side}: {_prompts(ids)}." for side, ids in sides.items() if ids]
    if not found:
        return
    lead = "Some requests stalled: one timing took far longer than another of the same request."
    if stalls.counted:
        ending = "The stalls recur with speculation, so every figure includes them."
    else:
        ending = "They do not recur with speculation, so they do not count against it."
    yield Paragraph(" ".join([lead, *found, ending]), "warning" if stalls.counted else "note")


def _prompts(ids: Sequence[str]) -> str:
    named, more = ", ".join(clipped(name, 40) for name in ids[:_NAMED_STALLS]), ids[_NAMED_STALLS:]
    return f"{named}, and {len(more)} more" if more else named


def _load(decision: Decision) -> Paragraph:
    load = decision.load
    if load.clients is None:
        return Paragraph(f"Under load: not checked, as {load.reason}.", "warning")
    text = (
        f"Under load, with {several(load.clients, 'client')} at once, {load.arm} gives "
        f"{gain(load.gain, load.low, load.high, decision.min_speedup)}: {load.reason}."
    )
    if decision.limit:
        text += f" Over the numbers of clients tried, {decision.limit.finding}."
    elif load.verdict is not Serve.ON and is_advised(decision):
        text += " So it is shown to pay only for one request at a time."
        text += " `draftgate run serving`, with the study's settings, tries other loads."
    return Paragraph(text, verdict=load.verdict)


def _exactness(sources: Sources, decision: Decision) -> Paragraph:
    text, gate = sentence(decision.claim), sources.summary_of(VerifierGate)
    if ties := sum(check.near_ties for check in sources.basis.checks):
        if decision.correct is Correct.IDENTICAL:  # Only a later job saw them.
            text = "No fault was found."
        limit = f", {gate.limit:.2g} nats" if gate and gate.limit else ""
        text += (
            f" Over all the jobs, rounding changed tokens in {several(ties, 'comparison')}. Each "
            f"change was at a near tie, inside the limit{limit}."
        )
    if gate and not decision.launch:
        text += f" The verifier gate certified: {', '.join(gate.modes)}."
    return Paragraph(text, verdict=sources.answers.correct.verdict)


def _launch(launch: Launch, *, advised: bool) -> Iterator[Block]:
    yield Heading("How to serve it" if advised else "What was timed", level=3)
    lines = {
        "The flags that it adds:": launch.flags,
        "The whole command:": launch.command,
        "The server:": launch.url,
    }
    for label, line in lines.items():
        if line:
            yield from (Paragraph(label, "note", leads=True), Code([line]))


def _export(study: str, decision: Decision, gate: Manifest) -> Iterator[Block]:
    lead = "To use" if is_advised(decision) else "Nothing is advised, but to try"
    yield Heading("Export the drafter", level=3)
    yield Paragraph(
        f"{lead} {decision.arm} exactly as it was timed, export it; add your --configfile or "
        "results_dir= if the results are not in ./results. Any other arm goes the same way. The "
        "folder may hold private text.",
        "note",
        leads=True,
    )
    command = ["draftgate", "export", "my-drafter", "--drafter", decision.arm, "--study", study]
    yield Code([shlex.join(command)])
    model, engine = gate.inputs["target"], gate.engine or {}
    # A folder's path stays out of the report.
    name = model.location if model.revision or "/" not in model.location else "YOUR_CHECKPOINT"
    given = [json.dumps(word) for word in (name, engine["engine"], engine["dtype"])]
    if model.revision:
        given.append(f'revision="{model.revision}"')
    if engine["device"] != "cpu":
        given.append(f'device="{engine["device"]}"')
    yield Paragraph("Then, in Python:", "note", leads=True)
    yield Code(
        [
            "import draftgate",
            f"target = draftgate.load_target({', '.join(given)})",
            'drafter = draftgate.load_drafter("my-drafter", target)',
            "result = draftgate.generate(target, prompt_ids, drafter=drafter)",
        ]
    )
