"""Read access to one attempt: its tables, its slice of the config, and what it read."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from draftgate.evidence.records import Ingredients, Manifest, Record, Summary, Upstream, Verdict
from draftgate.evidence.tables import Table
from draftgate.evidence.upgrade import upgraded_table

T = TypeVar("T")
R = TypeVar("R", bound=Record)
S = TypeVar("S", bound=Summary)


@dataclass(frozen=True, slots=True)
class Findings:
    """What a stage's `derive` makes of retained tables. It must depend on nothing else."""

    verdict: Verdict
    reason: str
    summary: Summary = field(default_factory=Summary)
    tables: Mapping[Table, Iterable[Any]] = field(default_factory=dict)
    faults: Mapping[str, str] = field(default_factory=dict)  # Arms with wrong outputs, and how.


class Evidence:
    def __init__(
        self, folder: Path, ingredients: Ingredients, upstream: Mapping[str, Upstream]
    ) -> None:
        self.folder = folder
        self.ingredients = ingredients
        self._upstream = upstream

    @property
    def upstream_names(self) -> list[str]:
        return list(self._upstream)

    def settings(self, kind: type[R]) -> R:
        """One part of its slice of the config."""
        return kind.model_validate(self.ingredients.settings)

    def summary_of(self, kind: type[S], job: str = "") -> S:
        """Of a job that it read: by default, the one that writes this `kind`."""
        return self.upstream(job or kind.JOB).manifest.summary_as(kind)

    def frame(self, table: str) -> pd.DataFrame:
        return self._table(table).to_pandas()

    def rows(self, table: str, kind: type[T]) -> list[T]:
        """The table's rows as the dataclass `kind`, which may name just some of its columns.

        A column that was added since the table was written takes its default.
        """
        found = self._table(table)
        found = found.select(sorted(vars(kind)["__dataclass_fields__"].keys() & found.column_names))
        return TypeAdapter(list[kind]).validate_python(found.to_pylist())  # type: ignore[valid-type]

    def records(self, table: str) -> list[Any]:
        """The table's rows, with every column as an attribute."""
        return [SimpleNamespace(**row) for row in self._table(table).to_pylist()]

    def _table(self, name: str) -> pa.Table:
        return pq.read_table(self.folder / f"{name}.parquet")

    def upstream(self, job: str) -> "Finished":
        read = self._upstream[job]
        return Finished(self.folder.parents[2] / job / read.key / str(read.attempt))


class Finished(Evidence):
    def __init__(self, folder: Path) -> None:
        self.manifest = Manifest.read(folder)
        super().__init__(folder, self.manifest.ingredients, self.manifest.upstream)

    def _table(self, name: str) -> pa.Table:
        return upgraded_table(super()._table(name), name, self.manifest.format_version)
