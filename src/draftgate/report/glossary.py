"""Explain each term and drafter once, just after the block in which it first appears."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from draftgate.report.blocks import (
    Block,
    Cards,
    Code,
    Figures,
    Heading,
    Paragraph,
    Plot,
    Table,
    Terms,
)


def explained(blocks: Sequence[Block], drafters: Mapping[str, str]) -> Iterator[Block]:
    """`drafters` has what each one does, by its name."""
    waiting = {
        name: (re.compile(rf"\b{name}\b"), meaning.removeprefix("is "))
        for name, meaning in drafters.items()
    }
    for term, one in tomllib.loads(Path(__file__).with_name("terms.toml").read_text()).items():
        spelt = re.compile(rf"\b(?:{one['spelt']})(?!\w)", re.IGNORECASE)
        waiting.setdefault(term, (spelt, one["means"]))
    text = ""
    for block in blocks:
        yield block
        text += f" {text_of(block)}"
        if isinstance(block, Heading) or (isinstance(block, Paragraph) and block.leads):
            continue  # A heading or a label is not parted from what follows it.
        places = {
            term: at.start() for term, (one, _) in waiting.items() if (at := one.search(text))
        }
        if places:
            yield Terms(
                {term: waiting.pop(term)[1] for term in sorted(places, key=places.__getitem__)}
            )
        text = ""


def text_of(block: Block) -> str:
    match block:
        case Cards(answers):
            return " ".join(" ".join([one.question, one.text, *one.caveats]) for one in answers)
        case Figures(figures):
            return " ".join(f"{one.label} {one.note}" for one in figures)
        case Table(header, rows, folded):
            return " ".join([folded, *header, *(cell for row in rows for cell in row)])
        case Plot():
            drawn = re.findall(r"<text[^>]*>([^<]*)", block.drawing.wide.decode())
            return " ".join([block.folded, *drawn, block.caption])
        case Terms() | Code():
            return ""
    return block.text
