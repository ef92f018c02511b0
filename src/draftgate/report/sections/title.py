"""The first screen: which study this is, its answers, and what it may be quoted for."""

from collections.abc import Iterator

from draftgate.evidence.undigested import outside_key_note
from draftgate.report.answers import study_notice
from draftgate.report.blocks import Block, Cards, Heading, Paragraph
from draftgate.report.sources import Sources, target_name
from draftgate.report.text import clipped
from draftgate.subjects.engine.records import VerifierGate
from draftgate.subjects.server.records import Gate


def blocks(sources: Sources) -> Iterator[Block]:
    yield Heading(f"draftgate report: {clipped(sources.settings.study.id, 48)}", level=1)
    about = [*_subject(sources), f"{sources.settings.decoding.policy} decoding"]
    yield Paragraph(" · ".join(about), "note", leads=True)
    yield from (Paragraph(label, "warning", leads=True) for label in _labels(sources))
    yield Cards(list(sources.answers))


def _subject(sources: Sources) -> list[str]:
    decision, server = sources.basis.decision, sources.manifest(Gate.JOB)
    if not server and (gate := sources.manifest(VerifierGate.JOB)) and gate.engine:
        engine = "{engine} engine, {dtype} on {device}".format(**gate.engine)
        return [target_name(gate), engine, gate.machine["label"]]
    subject = [clipped(decision.subject, 90)] if decision else []
    return [*subject, server.machine["label"]] if server else subject


def _labels(sources: Sources) -> Iterator[str]:
    if notice := study_notice(sources.settings.study):
        yield notice
    if sources.settings.decoding.lenience:
        yield (
            "APPROXIMATE: lenient acceptance changes the outputs. No figure holds for exact "
            "sampling."
        )
    if names := {name for job in sources.jobs.values() for name in job.manifest.outside_key}:
        yield f"{outside_key_note(sorted(names))}."
    if sources.include_private:
        yield "PRIVATE: this report holds prompts and outputs."
