"""Part of one of the report's tables, for another page to quote."""

import re
from collections.abc import Iterator, Sequence

from draftgate.errors import InputError
from draftgate.report.blocks import Block, Figures, Table


def columns_of(
    blocks: Sequence[Block], names: Sequence[str], rows: str = "", nth: int = 1
) -> Table:
    """From the nth table that has all these columns, the rows in which `rows` finds a match."""
    tables = [one for one in blocks if isinstance(one, Table) and set(names) <= set(one.header)]
    if len(tables) < nth:
        raise InputError(f"{len(tables)} of the report's tables have the columns {list(names)}")
    table = tables[nth - 1]
    if not (kept := [row for row in table.rows if re.search(rows, " | ".join(row))]):
        raise InputError(f"no row under {list(names)} matches {rows!r}")
    places = [table.header.index(name) for name in names]
    return Table(list(names), [[row[place] for place in places] for row in kept])


def facts_of(blocks: Sequence[Block], names: Sequence[str]) -> Table:
    """Headline figures and listed facts, by name. Where two share one, the later counts."""
    facts = dict(_facts(blocks))
    if absent := [name for name in names if name not in facts]:
        raise InputError(f"the report does not give {absent}")
    return Table.facts({name: facts[name] for name in names})


def _facts(blocks: Sequence[Block]) -> Iterator[tuple[str, str]]:
    for block in blocks:
        if isinstance(block, Figures):
            for one in block.figures:
                yield one.label, f"{one.value} ({one.note})" if one.note else one.value
        elif isinstance(block, Table) and not block.header:
            yield from ((name, value) for name, value in block.rows)
