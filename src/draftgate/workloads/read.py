"""Read a file of prompts in any of the usual formats."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from draftgate.errors import InputError
from draftgate.workloads import source, table_rows
from draftgate.workloads.fields import Fields, Record, listed
from draftgate.workloads.json_rows import json_rows
from draftgate.workloads.records import Prompt, derived_document
from draftgate.workloads.shapes import conversation, label
from draftgate.workloads.source import Row, refusal

_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"|\s*\[\s*"')


def read_prompts(
    path: str | os.PathLike[str], *, fields: Mapping[str, str] | None = None
) -> list[Prompt]:
    """The file's prompts, in its order.

    `fields` names the field that holds the `prompt`, `id`, `category` or `document`, where the
    file doesn't use a usual name. A broken or ambiguous file raises InputError.
    """
    path, mapping = Path(path).expanduser(), Fields(fields)
    prompts: list[Prompt] = []
    places: dict[str, str] = {}
    unseen, first_names = set(mapping.chosen) - {"prompt"}, None
    for row in _rows(path, mapping):
        record = Record(row.values)
        if record.is_empty():
            continue
        if len(prompts) == source.MAX_RECORDS:
            cause = f"more than the limit of {source.MAX_RECORDS:,} prompts. Use a sample."
            raise refusal(path, row.place, cause)
        try:
            messages = conversation(record, mapping)
            labels = {role: label(record, mapping, role) for role in ("id", "category", "document")}
        except ValueError as error:
            raise refusal(path, row.place, str(error)) from None
        name = labels["id"] or f"prompt-{len(prompts) + 1}"
        if name in places:
            raise refusal(
                path, row.place, f"the id {name!r} is also on {places[name]}. Ids must differ."
            )
        places[name] = row.place
        unseen = {role for role in unseen if labels[role] is None}
        first_names = first_names or record.names
        document = labels["document"] or derived_document(messages)
        prompts.append(Prompt(name, labels["category"], messages, document))
    if not prompts:
        raise InputError(f"{path} holds no prompts.")
    if unseen:
        role = min(unseen)
        raise InputError(
            f"{path}: no record has a value under {mapping.chosen[role]!r}, which "
            f"workload.fields.{role} names. The fields are {listed(first_names or [])}."
        )
    return prompts


def _rows(path: Path, fields: Fields) -> Iterator[Row]:
    """The content decides the format where it can, since files are often misnamed."""
    data = source.read_bytes(path)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix == ".parquet" or (data.startswith(b"PAR1") and b"\0" in data):
        return table_rows.parquet_rows(path, data)
    text = source.decode(path, data)
    if not text or text.isspace():
        return iter(())
    if suffix in (".json", ".jsonl", ".ndjson") or _JSON_START.match(text):
        return json_rows(path, text)
    header = table_rows.find_header(text, fields)
    if suffix in (".csv", ".tsv") or fields.chosen:
        if header is None:
            raise table_rows.missing_header(path, text, fields)
        return table_rows.delimited_rows(path, text, header)
    if header is not None and table_rows.heads_a_table(text, header):
        return table_rows.delimited_rows(path, text, header)
    return (
        Row(f"line {number}", {"prompt": line.removesuffix("\n")})
        for number, line in enumerate(table_rows.lines(text), 1)
    )
