"""Which study this is, and every label that limits what it may be quoted for."""

from collections.abc import Iterator

from draftgate.report.blocks import Block, Heading, Paragraph
from draftgate.report.sources import Sources, target_name
from draftgate.report.wording import departure_note


def blocks(sources: Sources) -> Iterator[Block]:
    study = sources.study
    yield Heading(f"draftgate report: {study.id}", level=1)
    about = [f"experiment {study.experiment}", f"{sources.policy} decoding"]
    if (gate := sources.manifest("verifier_gate")) and gate.engine:
        engine = "{engine} engine, {dtype} on {device}".format(**gate.engine)
        about = [target_name(gate), engine, gate.machine["label"], *about]
    elif (gate := sources.manifest("server_gate")) and gate.summary:
        about = [gate.summary["server"], gate.machine["label"], *about]
    yield Paragraph(" · ".join(about), "note")
    if study.smoke:
        yield Paragraph(
            "SMOKE TEST: a small run that checks the set-up. It is not a headline result, and it "
            "never says go.",
            "warning",
        )
    elif study.departs:
        yield Paragraph(departure_note(study, sources.overrides), "warning")
    if sources.policy.startswith("APPROXIMATE"):
        yield Paragraph(
            "APPROXIMATE: lenient acceptance changes the distribution of the outputs. No figure "
            "here holds for exact sampling.",
            "warning",
        )
    if sources.include_private:
        yield Paragraph("PRIVATE: this report holds prompts and outputs.", "warning")
