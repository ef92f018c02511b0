"""Blocks as one HTML page that needs no network and no script."""

import base64
from collections.abc import Sequence
from pathlib import Path

import jinja2

from draftgate.report.blocks import Block, Heading
from draftgate.report.text import one_line

_COLOURS = {
    **dict.fromkeys(["on", "go", "passed", "enable", "identical", "yes"], "good"),
    **dict.fromkeys(["inconclusive", "stale", "on in part", "cannot tell"], "unsure"),
    **dict.fromkeys(
        ["near tie", "cannot_tell", "not explained", "rounding", "approximate"], "unsure"
    ),
    **dict.fromkeys(["failed", "fault"], "bad"),
}


def to_html(blocks: Sequence[Block]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: one_line(value) if isinstance(value, str) else value,
    )
    environment.filters |= {
        "kind": lambda value: type(value).__name__,
        "colour": lambda verdict: _COLOURS.get(verdict, "neutral"),
        "base64": lambda content: base64.b64encode(content).decode(),
    }
    headings = [(at, block) for at, block in enumerate(blocks) if isinstance(block, Heading)]
    return environment.get_template("page.html.j2").render(
        blocks=blocks,
        title=headings[0][1].text,
        contents=[(at, heading.text) for at, heading in headings if heading.level == 2],
    )
