"""The workload that comes with draftgate: prompts over its own source documents."""

from pathlib import Path

from draftgate.workloads.json_rows import json_rows
from draftgate.workloads.records import Prompt
from draftgate.workloads.source import decode, read_bytes, refusal

_SLOT = "{document}"


def shipped_prompts(folder: Path) -> list[Prompt]:
    """Each line of `prompts.jsonl`, with its text from `documents.jsonl` put in."""
    documents = _by_id(folder / "documents.jsonl", "text")
    path = folder / "prompts.jsonl"
    prompts = []
    for name, (place, row) in _by_id(path, "document", "category", "prompt").items():
        if row["document"] not in documents:
            raise refusal(path, place, f"documents.jsonl has no document {row['document']!r}.")
        if row["prompt"].count(_SLOT) != 1:
            raise refusal(path, place, f"the prompt must hold {_SLOT} exactly once.")
        _, document = documents[row["document"]]
        message = {"role": "user", "content": row["prompt"].replace(_SLOT, document["text"])}
        prompts.append(Prompt(name, row["category"], [message], row["document"]))
    return prompts


def _by_id(path: Path, *keys: str) -> dict[str, tuple[str, dict[str, str]]]:
    rows: dict[str, tuple[str, dict[str, str]]] = {}
    for row in json_rows(path, decode(path, read_bytes(path))):
        for key in ("id", *keys):
            if type(row.values.get(key)) is not str:
                raise refusal(path, row.place, f"{key!r} is missing or is not text.")
        if (name := row.values["id"]) in rows:
            raise refusal(path, row.place, f"the id {name!r} is also on {rows[name][0]}.")
        rows[name] = (row.place, row.values)
    return rows
