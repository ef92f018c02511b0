"""The report: its sections in order, written out in each format."""

from pathlib import Path

from draftgate.evidence.hashing import replacing
from draftgate.pilot import section as pilot
from draftgate.prefix_cache import section as prefix_cache
from draftgate.report.blocks import Block, Plot, Table
from draftgate.report.drafter_names import drafter_meanings
from draftgate.report.glossary import explained
from draftgate.report.html import to_html
from draftgate.report.markdown import to_markdown
from draftgate.report.sections import (
    at_load,
    costs,
    decision,
    failures,
    gate,
    latency,
    leaderboard,
    private,
    provenance,
    sampling,
    search,
    server,
    serving,
    speedup,
    survival,
    sweep,
    time_split,
    title,
    workload,
)
from draftgate.report.sources import Sources
from draftgate.report.verdict import VERDICT_FILE

# Each has `blocks(sources)`, and yields nothing if it has no evidence to show.
SECTIONS = [
    title,
    failures,
    decision,
    at_load,
    search,
    server,
    speedup,
    survival,
    costs,
    time_split,
    latency,
    serving,
    sweep,
    pilot,
    workload,
    gate,
    sampling,
    prefix_cache,
    leaderboard,
    private,
    provenance,
]


def build(sources: Sources) -> list[Block]:
    blocks = (block for section in SECTIONS for block in section.blocks(sources))
    shown = [block for block in blocks if not isinstance(block, Table) or block.rows]
    return list(explained(shown, drafter_meanings(sources.basis.jobs)))


def write_report(sources: Sources, folder: Path) -> dict[Path, bool]:
    """Each file that it wrote, and whether that is private."""
    blocks = build(sources)
    pages = {"report.html": to_html(blocks).encode(), "report.md": to_markdown(blocks).encode()}
    verdict = sources.answers.verdict.model_dump_json(indent=1)
    files = pages | {VERDICT_FILE: f"{verdict}\n".encode()}
    files |= {block.file: block.drawing.wide for block in blocks if isinstance(block, Plot)}
    for name, content in files.items():
        with replacing(folder / name) as scratch:
            scratch.write_bytes(content)
    return {folder / name: name in pages and sources.include_private for name in files}
