"""The first screen: which study this is, what it may be quoted for, and its answers."""

from collections.abc import Iterator

from draftgate.evidence.undigested import outside_key_note
from draftgate.report.blocks import Block, Cards, Heading, Paragraph
from draftgate.report.sources import Sources, target_name
from draftgate.report.text import clipped
from draftgate.report.wording import departure_note


def blocks(sources: Sources) -> Iterator[Block]:
    study = sources.study
    yield Heading(f"draftgate report: {clipped(study.id, 48)}", level=1)
    about = [f"experiment {study.experiment}", f"{sources.policy} decoding"]
    if (gate := sources.manifest("verifier_gate")) and gate.engine:
        engine = "{engine} engine, {dtype} on {device}".format(**gate.engine)
        about = [target_name(gate), engine, gate.machine["label"], *about]
    elif (gate := sources.manifest("server_gate")) and gate.summary:
        server = sources.answers.decision.get("subject") or gate.summary["server"]
        about = [clipped(server, 90), gate.machine["label"], *about]
    yield Paragraph(" · ".join(about), "note", leads=True)
    yield from (Paragraph(label, "warning", leads=True) for label in _labels(sources))
    yield Cards(list(sources.answers))


def _labels(sources: Sources) -> Iterator[str]:
    if sources.study.smoke:
        yield "SMOKE TEST: a small run that checks the set-up. Do not quote it. It never says go."
    elif sources.study.departs:
        yield clipped(
            departure_note(sources.study, sources.overrides), 130
        )  # The end has it whole.
    if sources.policy.startswith("APPROXIMATE"):
        yield (
            "APPROXIMATE: lenient acceptance changes the outputs. No figure holds for exact "
            "sampling."
        )
    if names := {name for job in sources.jobs.values() for name in job.manifest.outside_key}:
        yield f"{outside_key_note(sorted(names))}."
    if sources.include_private:
        yield "PRIVATE: this report holds prompts and outputs."
