"""What a stage's `measure` works with: checked inputs, resumable shards, and its outputs."""

import contextlib
import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from draftgate.errors import EvidenceError
from draftgate.evidence.hashing import digest, file_hash, write_text
from draftgate.evidence.inputs import input_hashes
from draftgate.evidence.records import Output, Spec, Summary, Upstream
from draftgate.evidence.tables import Table, write_table
from draftgate.evidence.view import Evidence, Finished
from draftgate.host.contention import watch_contention
from draftgate.host.progress import say, track
from draftgate.targets.sources import TINY, local_folder

T = TypeVar("T")
Rows = Mapping[Table, Iterable[Any]]


@dataclass(frozen=True, slots=True)
class ShardRecord:
    hashes: dict[str, str]
    seconds: float
    other_cores: float
    stolen_cores: float


class Skip(BaseException):
    """Rules a job out, with the reason. No error, so no handler of errors may swallow it."""

    def __init__(self, reason: str, summary: Summary | None = None) -> None:
        super().__init__(reason)
        self.summary = summary or Summary()


class Job(Evidence):
    def __init__(
        self,
        folder: Path,
        spec: Spec,
        upstream: Mapping[str, Upstream],
        gates: Mapping[str, Upstream] | None = None,
    ) -> None:
        super().__init__(folder, spec.ingredients, upstream)
        self._inputs, self._gates = spec.inputs, {**upstream, **(gates or {})}
        self.config = spec.config  # Only for what cannot shape a result, such as a time-out.
        self.outputs: dict[str, Output] = {}
        self.input_hashes: dict[str, dict[str, str]] = {}
        self.engine: dict[str, Any] | None = None
        self.data_rights: str | None = None
        self.earlier_shards: list[ShardRecord] = []  # Measured by starts that did not finish.
        # It raises if what was just measured is not what the key says. No shard is saved then.
        self.vouch: Callable[[], None] = lambda: None

    @property
    def results(self) -> Path:
        return self.folder.parents[2]

    def say(self, message: str) -> None:
        say(self.ingredients.job, message)

    def gate(self, job: str) -> Finished:
        """A job that this one is gated on, or reads. It may allow or limit work, not shape it."""
        passed = self._gates[job]
        return Finished(self.results / job / passed.key / str(passed.attempt))

    def has_input(self, name: str) -> bool:
        return name in self._inputs

    def input(self, name: str) -> str | Path:
        """Where an input is, once its real bytes have been checked and recorded."""
        planned = self._inputs[name]
        if planned.location == TINY:
            return TINY
        path = Path(planned.location)
        if planned.revision:
            weights = planned.kind == "checkpoint"
            path = local_folder(planned.location, planned.revision, weights=weights)
        if name not in self.input_hashes:
            hashes = self.input_hashes[name] = input_hashes(planned.kind, path, file_hash)
            if not planned.revision and digest(hashes) != planned.digest:
                raise EvidenceError(f"{path} changed after this run was planned; start it again")
            for job in self.upstream_names:
                earlier = self.upstream(job).manifest.input_hashes.get(name, {})
                if changed := [f for f in hashes if earlier.get(f, hashes[f]) != hashes[f]]:
                    raise EvidenceError(
                        f"{path / changed[0]} is not the file that {job} read; restore it, or "
                        f"download {planned.location} again"
                    )
        return path

    def write(self, table: Table, rows: Iterable[Any], *, derived: bool = False) -> None:
        self._write(table, table.arrow(rows), derived)

    def write_columns(self, table: Table, **columns: Any) -> None:
        """For more rows than are worth an object each."""
        self._write(table, pa.table(columns, schema=table.arrow([]).schema), derived=False)

    def keep(self, path: Path, *, private: bool) -> None:
        """Retain a file that the stage wrote in its folder."""
        name = path.relative_to(self.folder).as_posix()
        self.outputs[name] = Output(
            sha256=file_hash(path), rows=None, private=private, derived=False
        )

    def in_shards(
        self, tables: Sequence[Table], items: Sequence[T], work: Callable[[T], Rows]
    ) -> None:
        """Write `tables` from the rows that `work` gives for each item."""
        with self.shards(tables) as shards:
            for item in track(items, self.ingredients.job):
                shards.add(partial(work, item))

    @contextlib.contextmanager
    def shards(self, tables: Sequence[Table]) -> Iterator["Shards"]:
        """For work that depends on its own rows so far. The tables are written at the end."""
        yield (shards := Shards(self, tables))
        for table in tables:
            self._write(table, shards.so_far(table), derived=False)

    def _write(self, table: Table, content: pa.Table, derived: bool) -> None:
        path = self.folder / table.file
        write_table(path, content)
        self.outputs[table.file] = Output(
            sha256=file_hash(path), rows=len(content), private=table.private, derived=derived
        )


class Shards:
    """Rows are saved as they come, so a job that is started again does only the rest."""

    def __init__(self, job: Job, tables: Sequence[Table]) -> None:
        self._job, self._tables = job, tables
        self._pieces = {table: [table.arrow([])] for table in tables}
        self.count = 0

    def add(self, work: Callable[[], Rows]) -> None:
        shard = self._job.folder / "shards" / f"{self._tables[0].name}-{self.count}"
        if record := _whole_shard(shard):
            self._job.earlier_shards.append(record)
        else:
            _measure_shard(shard, self._tables, work, self._job.vouch)
        for table, pieces in self._pieces.items():
            pieces.append(pq.read_table(shard / table.file))
        self.count += 1

    def so_far(self, table: Table) -> pa.Table:
        return pa.concat_tables(self._pieces[table])


def _measure_shard(
    shard: Path, tables: Sequence[Table], work: Callable[[], Rows], vouch: Callable[[], None]
) -> None:
    began = time.monotonic()
    with watch_contention() as others:
        rows = work()
        vouch()
        for table in tables:
            write_table(shard / table.file, table.arrow(rows.get(table, [])))
    hashes = {table.file: file_hash(shard / table.file) for table in tables}
    record = ShardRecord(hashes, time.monotonic() - began, others.other_cores, others.stolen_cores)
    write_text(shard / "shard.json", json.dumps(asdict(record)))


def _whole_shard(shard: Path) -> ShardRecord | None:
    try:
        record = ShardRecord(**json.loads((shard / "shard.json").read_text()))
        whole = all(file_hash(shard / name) == kept for name, kept in record.hashes.items())
    except (OSError, ValueError, TypeError):
        return None
    return record if whole else None
