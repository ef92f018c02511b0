"""The files of a run. They are copies, so nothing done in MLflow can touch the evidence.

They go by the run's own URI: the client remembers a place by the run's id, which a copied store
shares with the first.
"""

import csv
import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from mlflow.entities import Dataset, DatasetInput, InputTag
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from draftgate.evidence.records import MANIFEST
from draftgate.tracking.entries import File

# Anything else in a run is the user's. The manifest marks a folder as ours, and so goes last.
_OURS = ("tables", "previews", "plots", "pages", MANIFEST)
_PREVIEW_ROWS = 500
_COLUMN_TYPES = {"int64": "long", "bool": "boolean"}


def log_artifacts(files: Mapping[str, File], uri: str, tracking_uri: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for name, file in files.items():
            (copy := Path(scratch, name)).parent.mkdir(exist_ok=True)
            shutil.copyfile(file.path, copy)
            if name.startswith("tables/"):  # MLflow shows no Parquet.
                _write_preview(file.path, Path(scratch, "previews", f"{copy.stem}.csv"))
        get_artifact_repository(uri, tracking_uri).log_artifacts(scratch)


def remove_artifacts(uri: str, tracking_uri: str | None = None) -> None:
    if uri.startswith("dbfs:"):  # Databricks cannot. No private file goes there.
        return
    store = get_artifact_repository(uri, tracking_uri)
    held = {found.path for found in store.list_artifacts()}
    for name in filter(held.__contains__, _OURS):
        store.delete_artifacts(name)


def datasets(job: str, files: Mapping[str, File], uri: str) -> Iterator[DatasetInput]:
    """Each public table, with its hash and its columns."""
    for name, file in files.items():
        if name.startswith("tables/") and not file.private:
            with pq.ParquetFile(file.path) as table:
                rows, schema = table.metadata.num_rows, table.schema_arrow
            columns = [
                {"name": one.name, "type": _COLUMN_TYPES.get(str(one.type), str(one.type))}
                for one in schema
            ]
            dataset = Dataset(
                name=f"{job}.{Path(name).stem}",
                digest=file.sha256[:32],
                source_type="local",
                source=json.dumps({"uri": f"{uri}/{name}"}),
                schema=json.dumps({"mlflow_colspec": columns}),
                profile=json.dumps({"num_rows": rows}),
            )
            yield DatasetInput(dataset, [InputTag("mlflow.data.context", "output")])


def _write_preview(table: Path, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    with pq.ParquetFile(table) as source, path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(source.schema_arrow.names)
        if batch := next(source.iter_batches(_PREVIEW_ROWS), None):
            writer.writerows(map(_cell, row.values()) for row in batch.to_pylist())


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value
