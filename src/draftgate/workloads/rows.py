"""The one reader of tables and records: prompts, responses, arrivals, rounds and costs."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from draftgate.errors import InputError, refuse_lfs_pointer
from draftgate.workloads import files, source, table_rows
from draftgate.workloads.console import refuse_console_log
from draftgate.workloads.fields import Columns
from draftgate.workloads.json_rows import json_rows
from draftgate.workloads.source import Allowance, Row

_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"|\s*\[\s*"')


@dataclass(frozen=True, slots=True)
class Rows:
    rows: Iterator[Row]
    encoding: str | None = None  # None for Parquet.
    is_plain: bool | None = False  # Each line is a value. None for an empty file.


def read_rows(
    path: Path, columns: Columns, encoding: str | None = None, allowance: Allowance | None = None
) -> Rows:
    """The content decides the format where it can, since files are often misnamed."""
    allowance = allowance or Allowance(path, source.MAX_HELD_BYTES)
    content = source.pieces(path, allowance)
    refuse_lfs_pointer(path, start := next(content, b""))
    suffix = files.format_of(path)
    is_parquet = start.startswith(b"PAR1") and b"\0" in start
    if is_parquet and _starts_with(path, start[:4]):
        return Rows(table_rows.parquet_rows(path, path, allowance))
    if suffix == ".parquet" or is_parquet:  # It is packed, or damaged.
        unpacked = io.BytesIO(b"".join(source.pieces(path, Allowance(path, source.MAX_HELD_BYTES))))
        return Rows(table_rows.parquet_rows(path, unpacked, allowance))
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) or start[257:262] == b"ustar":
        raise InputError(f"{path} is a workbook or an archive. Save the prompts as CSV or JSONL.")
    encoding = encoding or source.encoding_of(path, start)
    rest = source.texts(path, chain([start], content), encoding)
    text = chain([head := next(rest)], rest)
    if not head or head.isspace():
        return Rows(iter(()), is_plain=None)
    header = None if _JSON_START.match(head) else table_rows.find_header(head, columns)
    if columns.prose and not header:  # A table's cell may well quote a log.
        refuse_console_log(path, head)
    if suffix in (".json", ".jsonl", ".ndjson") or _JSON_START.match(head):
        return Rows(json_rows(path, text, columns), encoding)
    if markup := files.UNREAD.get(suffix):  # As plain text, each line would pass for a value.
        raise InputError(f"{path}: {markup} is not read. Save it as JSON Lines or CSV.")
    lines = source.lines(path, text)
    is_table = columns.headed or (columns.prose and suffix in (".csv", ".tsv"))
    if header and (is_table or not columns.prose or table_rows.heads_a_table(head, header)):
        return Rows(table_rows.delimited_rows(path, lines, header), encoding)
    if is_table or not (name := columns.bare):
        raise table_rows.missing_header(path, head, columns)
    rows = (
        Row(f"line {number}", {name: line.removesuffix("\n")}, len(line))
        for number, line in enumerate(lines, 1)
        if line.strip()
    )
    return Rows(rows, encoding, is_plain=True)


def _starts_with(path: Path, start: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(start)) == start
