"""Rows of delimited text and of Parquet."""

import contextlib
import csv
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from draftgate.errors import InputError
from draftgate.workloads import source
from draftgate.workloads.fields import Columns, field_key
from draftgate.workloads.source import Allowance, Row, refusal

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # In a table of one column, a comma is text.
_HEADER_WITHIN_LINES = 50
_MAX_HEADER_CHARS = 100_000


@dataclass(frozen=True, slots=True)
class Header:
    line: int
    separator: str
    names: list[str]
    known: int  # How many of the names have a meaning.
    spaced: bool  # A space follows each separator.


def _first_lines(text: str) -> list[str]:
    return text.split("\n", 2 * _HEADER_WITHIN_LINES)[: 2 * _HEADER_WITHIN_LINES]


def find_header(text: str, columns: Columns) -> Header | None:
    """Of the first lines that name a needed column, the one with the most known names."""
    needed = set(map(field_key, columns.needed))
    known_keys = needed | set(map(field_key, columns.known))
    best, best_known = None, 0
    widest_above = dict.fromkeys(_SEPARATORS, 0)
    for number, line in enumerate(_first_lines(text)[:_HEADER_WITHIN_LINES], 1):
        for separator in _SEPARATORS:
            names = _cells(line, separator)
            keys = {field_key(name) for name in names if name}
            known = len(keys & known_keys) + 2 * (marked := columns.marked(names))
            # One known word, below a line as wide as its own, is a cell and not a header.
            above = widest_above[separator] if len(names) > 1 else max(widest_above.values())
            plausible = known > 1 or above < max(2, len(keys))
            if (keys & needed or marked) and plausible and known > best_known:
                spaced = line.count(separator) == line.count(separator + " ") > 0
                used = separator if len(names) > 1 else _NO_SEPARATOR
                best = Header(number, used, names, known, spaced)
                best_known = known
            widest_above[separator] = max(widest_above[separator], len(keys))
    return best


def heads_a_table(text: str, header: Header) -> bool:
    """One word such as "prompt" in a line of prose doesn't; more names or a row to match do."""
    if header.known > 1 or (header.line == 1 and header.separator == "\t"):
        return True
    if header.spaced:  # As commas are in prose.
        return False
    below = (f"{line[:_MAX_HEADER_CHARS]}\n" for line in _first_lines(text)[header.line :])
    with contextlib.suppress(csv.Error):
        row = next(filter(any, csv.reader(below, delimiter=header.separator)), [])
        return len(row) == len(header.names) > 1
    return False


def missing_header(path: Path, text: str, columns: Columns) -> InputError:
    """Takes the first of the widest lines for the header that the user meant."""
    number, names = max(
        (
            (number, [name for name in _cells(line, separator) if name])
            for number, line in enumerate(_first_lines(text)[:_HEADER_WITHIN_LINES], 1)
            for separator in _SEPARATORS
        ),
        # Prose splits at its commas too, but into cells of many words.
        key=lambda found: sum(len(name.split()) <= 3 for name in found[1]),
    )
    return refusal(path, f"line {number}", columns.lacking(names))


def delimited_rows(path: Path, lines: Iterator[str], header: Header) -> Iterator[Row]:
    named = [name for name in header.names if name]
    if len(set(named)) < len(named):
        twice = next(name for name in named if named.count(name) > 1)
        raise refusal(path, f"line {header.line}", f"two columns are named {twice!r}.")
    width = header.names.index(named[-1]) + 1
    again = [name.casefold() for name in header.names]
    reader = csv.reader(
        islice(lines, header.line, None),
        delimiter=header.separator,
        skipinitialspace=header.spaced,
        strict=True,
    )
    # The csv module has one limit for the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), source.MAX_RECORD_CHARS))
    while True:
        place = f"line {header.line + reader.line_num + 1}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            cause = f'a quote is unclosed or misplaced ({error}). Inside quotes, write " as "".'
            too_long = "field limit" in str(error)
            raise refusal(path, place, source.record_too_long() if too_long else cause) from None
        if cells is None:
            return
        stripped = [cell.strip() for cell in cells]
        if not any(stripped) or [cell.casefold() for cell in stripped] == again:
            continue
        if len(cells) < width or any(stripped[width:]):
            raise refusal(
                path,
                place,
                f"the row has {len(cells)} cells and the header {width}. Put quotes around text "
                f"that holds {header.separator!r} or a line break.",
            )
        yield Row(place, dict(zip(header.names, cells, strict=False)), sum(map(len, cells)))


def parquet_rows(path: Path, data: Path | BinaryIO, allowance: Allowance) -> Iterator[Row]:
    import pyarrow as pa  # Slow to import, and only this format needs it.
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(data, buffer_size=source.PIECE_BYTES, pre_buffer=False)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        allowance.require(sum(group.total_byte_size for group in groups))
        number = 0
        for batch in file.iter_batches(batch_size=64):
            allowance.use(batch.nbytes)  # The footer counts a repeated value only once.
            for values in batch.to_pylist(maps_as_pydicts="lossy"):
                number += 1
                own = {name: _own(one) for name, one in values.items()}
                yield Row(f"row {number}", own, batch.nbytes // len(batch))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path}: the Parquet data is damaged or cut short ({error}).") from None


def _own(value: Any) -> Any:
    """Parquet gives an object every key that any object of its column has, as null."""
    if isinstance(value, dict):
        return {key: _own(one) for key, one in value.items() if one is not None}
    return [_own(one) for one in value] if isinstance(value, list) else value


def _cells(line: str, separator: str) -> list[str]:
    cells = csv.reader([line[:_MAX_HEADER_CHARS]], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(cells, [])]
