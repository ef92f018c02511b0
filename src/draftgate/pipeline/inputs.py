"""Identify inputs for a key, before anything is downloaded."""

import json
import re
from pathlib import Path
from typing import Literal

import yaml

from draftgate.errors import InputError
from draftgate.evidence.hashing import digest, remembered_hash, write_text
from draftgate.evidence.inputs import input_hashes
from draftgate.evidence.records import Input
from draftgate.pipeline.project import PROJECT
from draftgate.targets.folder import check_folder
from draftgate.targets.sources import TINY, refuse_missing_folder, unreachable

Kind = Literal["file", "folder", "checkpoint", "tokenizer"]


def local_input(kind: Kind, location: str | Path) -> Input:
    path = Path(location).expanduser().absolute()
    hashes = input_hashes(kind, path, remembered_hash)
    return Input(kind=kind, location=str(path), digest=digest(hashes))


def model_input(kind: Kind, model: str, revision: str | None, results: Path) -> Input:
    if model == TINY:  # Its weights follow from the source digest.
        return Input(kind=kind, location=TINY, digest=digest(TINY))
    if (folder := Path(model).expanduser()).is_dir():
        check_folder(model, folder, weights=kind == "checkpoint")
        return local_input(kind, folder)
    refuse_missing_folder(model)
    commit = _commit(model, revision, results / "revisions.json")
    return Input(kind=kind, location=model, revision=commit, digest=digest([model, commit]))


def _commit(model: str, revision: str | None, record: Path) -> str:
    """A branch or tag is resolved once; the results folder then keeps to that commit."""
    if revision and re.fullmatch(r"[0-9a-f]{40}", revision):
        return revision
    pinned = yaml.safe_load((PROJECT / "config" / "revisions.yaml").read_text())
    if revision is None and model in pinned:
        return str(pinned[model])
    try:
        resolved = json.loads(record.read_text()) if record.exists() else {}
    except ValueError as error:
        raise InputError(f"{record} is not valid JSON; mend or delete it") from error
    name = f"{model}@{revision or 'main'}"
    if name not in resolved:
        from huggingface_hub import hf_hub_download

        try:  # The cache files a download under its commit, so this works offline too.
            resolved[name] = Path(
                hf_hub_download(model, "config.json", revision=revision)
            ).parent.name
        except Exception as error:
            raise unreachable(model, error) from error
        write_text(record, json.dumps(resolved, indent=1))
    return str(resolved[name])
