"""Identify inputs for a key, before anything is downloaded."""

import contextlib
import json
import re
from pathlib import Path
from typing import Literal

import yaml

from draftgate.errors import InputError
from draftgate.evidence.hashing import digest, remembered_hash, write_text
from draftgate.evidence.inputs import base_hashes, input_hashes
from draftgate.evidence.records import Input
from draftgate.settings.project import PROJECT
from draftgate.targets.folder import ADAPTER_CONFIG, check_folder
from draftgate.targets.sources import TINY, refuse_missing_folder, unreachable

Kind = Literal["file", "folder", "log", "checkpoint", "tokenizer"]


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
    pinned = yaml.safe_load((PROJECT / "config" / "revisions.yaml").read_text())
    if revision is None and model in pinned:
        revision = str(pinned[model])
    commit = _commit(model, revision, results / "revisions.json")
    parts: list[object] = [model, commit]
    if model not in pinned and (adapter := _lone_adapter(model, commit)):
        parts.append(base_hashes(kind, adapter, remembered_hash))
    return Input(kind=kind, location=model, revision=commit, digest=digest(parts))


def _commit(model: str, revision: str | None, record: Path) -> str:
    """A branch or tag is resolved once; the results folder then keeps to that commit."""
    if revision and re.fullmatch(r"[0-9a-f]{40}", revision):
        return revision
    try:
        resolved = json.loads(record.read_text()) if record.exists() else {}
    except ValueError as error:
        raise InputError(f"{record} is not valid JSON; mend or delete it") from error
    name = f"{model}@{revision or 'main'}"
    if name not in resolved:
        # The cache files a download under its commit, so this works offline too.
        resolved[name] = _config_file(model, revision).parent.name
        write_text(record, json.dumps(resolved, indent=1))
    return str(resolved[name])


def _lone_adapter(model: str, commit: str) -> Path | None:
    """The folder of its config, if this commit holds an adapter and no model."""
    with contextlib.suppress(InputError):  # The job that loads it says what is wrong.
        if (file := _config_file(model, commit)).name == ADAPTER_CONFIG:
            return file.parent
    return None


def _config_file(model: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, RemoteEntryNotFoundError

    try:
        with contextlib.suppress(EntryNotFoundError):
            return Path(hf_hub_download(model, "config.json", revision=revision))
        return Path(hf_hub_download(model, ADAPTER_CONFIG, revision=revision))
    except RemoteEntryNotFoundError as error:
        raise InputError(
            f"{model} has no config.json, so it is not a transformers checkpoint"
        ) from error
    except Exception as error:
        raise unreachable(model, error) from error
