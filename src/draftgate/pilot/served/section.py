"""The trained head on the server: how it was run, and the other ways that were tried."""

from collections.abc import Iterator

from draftgate.pilot.records import DrafterPilot
from draftgate.pilot.served.records import WHOLE, HeadGate, HeadSweep
from draftgate.report.blocks import Block, Paragraph, Table
from draftgate.report.sources import Sources
from draftgate.report.text import count, share, times


def blocks(sources: Sources, pilot: DrafterPilot) -> Iterator[Block]:
    yield Paragraph(
        "The head was loaded into your server, gated there, and timed on test requests. Its gain "
        "is over the faster of the ordinary server and the arm that the study chose.",
        leads=True,
    )
    gate, cases = sources.manifest(HeadGate.JOB), sources.rows(pilot.JOB, "cases")
    facts = {
        "Flags": pilot.flags,
        "Timed against": pilot.against,
        "Gate": gate.reason if gate else None,
        "Timed outputs": pilot.claim,
    }
    if (mix := cases[-1]).clients:
        facts[f"Gain with {mix.clients} clients"] = times(mix.loaded_gain)
    yield Table.facts(facts)
    columns = {
        "Arm": lambda row: row.arm,
        "Teacher data": lambda row: "all" if row.trained_by == WHOLE else "a part, for the curve",
        "Tokens/s": lambda row: count(round(row.tokens_per_s)),
        "Drafts accepted": lambda row: share(row.hit_rate),
        "Flags": lambda row: row.flags,
    }
    yield Table.of(
        sources.rows(HeadSweep.JOB, "rates"), columns, "The settings tried on the tune split"
    )
