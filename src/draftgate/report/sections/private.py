"""The start of each private table, only when it is asked for."""

from collections.abc import Iterator

from draftgate.report.blocks import Block, Heading, Paragraph, Table
from draftgate.report.sources import Sources
from draftgate.report.text import clipped

_ROWS, _LETTERS = 100, 2000


def blocks(sources: Sources) -> Iterator[Block]:
    if not sources.include_private:
        return
    yield Heading("Prompts and outputs")
    yield Paragraph("Outputs are kept as token ids. The Parquet files hold every row.", "note")
    for job, evidence in sources.jobs.items():
        for file, output in evidence.manifest.outputs.items():
            if output.private and output.rows:
                rows = [vars(row) for row in sources.rows(job, file.removesuffix(".parquet"))]
                cells = [
                    [clipped(str(value), _LETTERS) for value in row.values()]
                    for row in rows[:_ROWS]
                ]
                yield Table(
                    list(rows[0]), cells, f"{job}: {file}, {len(cells)} of {len(rows)} rows"
                )
