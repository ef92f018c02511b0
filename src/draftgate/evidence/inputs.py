"""Files from outside: which ones an input stands for, and their digest."""

from collections.abc import Callable, Iterator
from pathlib import Path

from draftgate.errors import InputError
from draftgate.evidence.hashing import digest
from draftgate.targets.folder import checkpoint_files
from draftgate.targets.sources import base_folder, named_base
from draftgate.workloads.files import files_of, format_of


def input_hashes(kind: str, path: Path, hash_of: Callable[[Path], str]) -> dict[str, str]:
    """A hash for each file. A lone file has no name here, so that renaming it changes no key."""
    try:
        if kind == "log" and (files := files_of(path)) != [path]:  # Their names may be private.
            return {
                f"file {at}{format_of(file)}": hash_of(file) for at, file in enumerate(files, 1)
            }
        if kind in ("file", "log"):
            return {"content": hash_of(path)}
        if kind == "folder":
            files = [file for file in path.iterdir() if file.is_file() and file.suffix != ".md"]
        elif kind == "tree":
            files = list(_tree(path))
        elif kind == "tokenizer":
            files = checkpoint_files(path, weights=False)
            unread = ("generation_config.json", ".index.json")
            files = [file for file in files if not file.name.endswith(unread)]
        else:
            files = checkpoint_files(path)
        hashes = {file.relative_to(path).as_posix(): hash_of(file) for file in sorted(files)}
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    return hashes if kind in ("folder", "tree") else hashes | base_hashes(kind, path, hash_of)


def base_hashes(kind: str, folder: Path, hash_of: Callable[[Path], str]) -> dict[str, str]:
    """The base model of an adapter that was saved alone. Empty for any other checkpoint.

    A base on the hub counts by its commit, so that planning downloads no weights.
    """
    if (name := named_base(folder)) is None:
        return {}
    base = base_folder(folder, weights=False)
    if not Path(name).expanduser().is_dir():
        return {"base/commit": digest([name, base.name])}
    return {f"base/{file}": one for file, one in input_hashes(kind, base, hash_of).items()}


def _tree(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file but hidden ones and bytecode. Links are followed, though not in a circle."""
    if (real := folder.resolve()) in above:
        return
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name == "__pycache__":
            continue
        if path.is_dir():
            yield from _tree(path, (*above, real))
        elif path.is_file():
            yield path
