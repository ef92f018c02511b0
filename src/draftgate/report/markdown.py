"""Blocks as GitHub-flavoured Markdown. Plots are links to their files."""

import re
from collections.abc import Iterator, Sequence

from tabulate import DataRow, simple_separated_format, tabulate

from draftgate.report.blocks import (
    Answer,
    Block,
    Cards,
    Code,
    Figures,
    Heading,
    Paragraph,
    Plot,
    Table,
    Terms,
    Verdict,
)
from draftgate.report.text import one_line

# Inline marks, an underscore that could open or close emphasis, and the start of a bare link.
_MARKUP = re.compile(r"[\\`*\[\]|#~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_LIST_MARK = re.compile(r"^(\d*)((?<=\d)[.)](?= |$)|(?<!\d)[-+=])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# Cells may be paragraphs, so columns are not padded to one width.
_UNPADDED = simple_separated_format("")._replace(datarow=DataRow("| ", " | ", " |"))


def to_markdown(blocks: Sequence[Block]) -> str:
    return "\n\n".join(map(_block, blocks)) + "\n"


def escaped(text: str) -> str:
    plain = _MARKUP.sub(r"\\\g<0>", one_line(text).strip()).translate(_ENTITIES)
    return f"**{plain}**" if isinstance(text, Verdict) else plain


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {escaped(text)}"
        case Paragraph(text, tone, verdict):
            line = _LIST_MARK.sub(r"\1\\\2", escaped(text))
            line = f"**{escaped(verdict)}**: {line}" if verdict else line
            return {"warning": f"> {line}", "alarm": f"> **{line}**"}.get(tone, line)
        case Code(lines):
            return "\n".join(f"    {one_line(line)}" for line in lines)
        case Cards(answers):
            return "\n\n".join(part for answer in answers for part in _answer(answer))
        case Terms(meanings):
            return "\n".join(f"- *{escaped(t)}*: {escaped(one)}." for t, one in meanings.items())
        case Figures(figures):
            return _table(Table([], [[one.label, one.value, one.note] for one in figures]))
        case Plot():
            image = f"![{block.name}]({block.file})\n\n{escaped(block.caption)}"
            return _folded(block.folded, image)
        case Table():
            return _folded(block.folded, _table(block))


def _answer(answer: Answer) -> Iterator[str]:
    yield f"**{escaped(answer.question)} {escaped(answer.verdict)}.** {escaped(answer.text)}"
    if answer.code:
        yield _block(Code([answer.code]))
    if answer.caveats:
        yield _block(Paragraph(" ".join(answer.caveats), "warning"))


def _table(table: Table) -> str:
    columns = range(len(table.rows[0]))
    header = [escaped(name) for name in table.header] or ["" for _ in columns]
    rows = [[escaped(cell) for cell in row] for row in table.rows]
    rule = ["--:" if table.is_numeric(column) else "---" for column in columns]
    return tabulate([header, rule, *rows], tablefmt=_UNPADDED, stralign=None, disable_numparse=True)


def _folded(title: str, content: str) -> str:
    if not title:
        return content
    summary = one_line(title).translate(_ENTITIES)
    return f"<details><summary>{summary}</summary>\n\n{content}\n\n</details>"
