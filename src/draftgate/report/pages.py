"""The report: its sections in order, written out in each format."""

from collections.abc import Iterator
from dataclasses import dataclass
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
    costs,
    decision,
    failures,
    gate,
    latency,
    leaderboard,
    private,
    provenance,
    sampling,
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


@dataclass(frozen=True, slots=True)
class Written:
    path: Path
    private: bool


def build(sources: Sources) -> list[Block]:
    blocks = (block for section in SECTIONS for block in section.blocks(sources))
    shown = [block for block in blocks if not isinstance(block, Table) or block.rows]
    return list(explained(shown, drafter_meanings(sources.basis.jobs)))


def write_report(sources: Sources, folder: Path) -> list[Written]:
    written = []
    for name, content, is_private in _files(sources):
        with replacing(folder / name) as scratch:
            scratch.write_bytes(content)
        written.append(Written(folder / name, is_private))
    return written


def _files(sources: Sources) -> Iterator[tuple[str, bytes, bool]]:
    blocks = build(sources)
    yield "report.html", to_html(blocks).encode(), sources.include_private
    yield "report.md", to_markdown(blocks).encode(), sources.include_private
    yield VERDICT_FILE, f"{sources.answers.verdict.model_dump_json(indent=1)}\n".encode(), False
    yield from (
        (block.file, block.drawing.wide, False) for block in blocks if isinstance(block, Plot)
    )
