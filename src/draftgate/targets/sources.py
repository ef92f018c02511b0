"""Where a checkpoint's files are: a folder, the hub's cache, or nowhere for the built-in model."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from draftgate.errors import ConfigError, InputError
from draftgate.targets.folder import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    INDEX,
    PICKLED_WEIGHTS,
    TEXT_PATTERNS,
    WEIGHTS,
    json_object,
    lacks_head_weights,
    refuse_quantised,
    weight_names,
)

TINY = "builtin:tiny"
_HUB_CAUSES = {
    "GatedRepoError": "it is gated; accept its terms on the hub, and log in with `hf auth login`",
    "RepositoryNotFoundError": "there is no such model, or it is private",
    "RevisionNotFoundError": "it has no such revision",
    "LocalEntryNotFoundError": "it is not in the cache, and the hub cannot be reached",
}


def local_folder(model: str | Path, revision: str | None = None, *, weights: bool = True) -> Path:
    """The checkpoint's folder, downloading it first if `model` is a hub id."""
    if not isinstance(model, str | os.PathLike):
        raise ConfigError(
            f"the model must be a hub id or a checkpoint folder, not a {type(model).__name__}"
        )
    folder = Path(model).expanduser()
    if folder.is_dir():
        return folder
    from huggingface_hub.errors import LocalEntryNotFoundError

    refuse_missing_folder(model)
    try:
        folder = _download(model, revision, TEXT_PATTERNS)
    except InputError as refusal:
        if not isinstance(refusal.__cause__, LocalEntryNotFoundError):
            raise
        # The framework caches only the texts that it reads, which are all that we need.
        folder = _download(model, revision, ["config.json", ADAPTER_CONFIG], local_files_only=True)
    if weights:
        refuse_quantised(model, folder)
        _fetch_weights(model, folder)
    return folder


def _fetch_weights(model: str | Path, folder: Path) -> None:
    """Only the files that loading will read. The folder is named for its commit."""

    def missing() -> list[str]:
        names = (weight_names(folder) or [WEIGHTS]) if (folder / "config.json").is_file() else []
        if (folder / ADAPTER_CONFIG).is_file():
            names.append(ADAPTER_WEIGHTS)
        return [name for name in names if not (folder / name).is_file()]

    if lacks_head_weights(folder) and (folder / PICKLED_WEIGHTS).is_file():
        return
    if missing() and (folder / INDEX).is_file():  # A single file comes first; an index may be old.
        _download(model, folder.name, [INDEX, WEIGHTS])
    if names := missing():
        _download(model, folder.name, names)
    if lacks_head_weights(folder):
        _download(model, folder.name, [PICKLED_WEIGHTS])


def hub_id(source: str) -> str | None:
    """`owner/name`, of a hub id or of a folder in the hub's cache."""
    if cached := re.search(r"models--([\w.-]+?)--([\w.-]+)/snapshots/", source):
        return f"{cached[1]}/{cached[2]}"
    is_id = re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) and not Path(source).exists()
    return source if is_id else None


def base_folder(folder: Path, *, weights: bool = True) -> Path:
    """Where the model's own config and weights are: elsewhere, for an adapter saved alone."""
    if (base := named_base(folder)) is None:
        return folder
    revision = json_object(folder / ADAPTER_CONFIG).get("revision")
    try:
        found = local_folder(base, revision, weights=weights)
    except InputError as error:
        raise InputError(f"{folder} holds a LoRA adapter, but of its base: {error}") from error
    if (found / ADAPTER_CONFIG).is_file():
        raise InputError(f"the base of the adapter in {folder} is an adapter too; merge it first")
    return found


def named_base(folder: Path) -> str | None:
    """The hub id or folder that an adapter saved alone names. None for any other checkpoint."""
    if (folder / "config.json").is_file() or not (folder / ADAPTER_CONFIG).is_file():
        return None
    base = json_object(folder / ADAPTER_CONFIG).get("base_model_name_or_path")
    if not (base and isinstance(base, str)):
        raise InputError(
            f"{folder} holds a LoRA adapter that names no base model; set "
            f"base_model_name_or_path in its {ADAPTER_CONFIG}, or merge it first"
        )
    return base


def _download(
    model: str | Path, revision: str | None, patterns: Sequence[str], **options: Any
) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm

    class Delayed(tqdm):  # No bar for files that are in the cache already.
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"delay": 1.5})

    try:
        return Path(
            snapshot_download(
                str(model),
                revision=revision,
                allow_patterns=list(patterns),
                ignore_patterns=[f"*/{one}" for one in patterns if one != "*.jinja"],
                tqdm_class=Delayed,
                **options,
            )
        )
    except Exception as error:  # The hub client raises its own errors and its HTTP library's.
        raise unreachable(model, error) from error


def refuse_missing_folder(model: str | Path) -> None:
    """Refuse what can only be a path, before the hub is asked about it."""
    name = str(model)
    if isinstance(model, Path) or name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise InputError(f"there is no checkpoint folder {name}")


def unreachable(model: str | Path, error: Exception) -> InputError:
    causes = (_HUB_CAUSES.get(kind.__name__) for kind in type(error).__mro__)
    first_line = next(iter(str(error).strip().splitlines()), type(error).__name__)
    cause = next(filter(None, causes), first_line)
    return InputError(f"{model} is not a folder, and the model hub did not serve it: {cause}")
