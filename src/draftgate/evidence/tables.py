"""Parquet tables whose schemas are declared by the dataclasses of their rows."""

import dataclasses
import types
import typing
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq

from draftgate.evidence.hashing import replacing

_SCALARS = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}


def _arrow_type(hint: Any) -> pa.DataType:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return _arrow_type(next(option for option in arguments if option is not type(None)))
    if origin is Literal:
        return _SCALARS[type(arguments[0])]
    if origin in (list, tuple, Sequence):
        return pa.list_(_arrow_type(arguments[0]))
    return pa.string() if issubclass(hint, StrEnum) else _SCALARS[hint]


@dataclass(frozen=True, slots=True)
class Table:
    """A row is one dataclass instance or, to put columns side by side, a tuple of several."""

    name: str
    row: type | tuple[type, ...]
    private: bool = False  # Holds text or token ids.

    @property
    def file(self) -> str:
        return f"{self.name}.parquet"

    def arrow(self, rows: Iterable[Any]) -> pa.Table:
        kinds = self.row if isinstance(self.row, tuple) else (self.row,)
        parts = [row if isinstance(self.row, tuple) else (row,) for row in rows]
        columns, schema = [], []
        for index, kind in enumerate(kinds):
            hints = typing.get_type_hints(kind)
            for field in dataclasses.fields(kind):
                hint = hints[field.name]
                nullable = type(None) in typing.get_args(hint)
                schema.append(pa.field(field.name, _arrow_type(hint), nullable))
                values = [getattr(row[index], field.name) for row in parts]
                columns.append(pa.array(values, schema[-1].type))
        return pa.Table.from_arrays(columns, schema=pa.schema(schema))


def write_table(path: Path, table: pa.Table) -> None:
    with replacing(path) as scratch:
        pq.write_table(table, scratch, compression="zstd")
