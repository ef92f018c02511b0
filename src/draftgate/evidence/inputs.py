"""Files from outside: which ones an input stands for, and their digest."""

from collections.abc import Callable, Iterator
from pathlib import Path

from draftgate.errors import InputError
from draftgate.targets.sources import checkpoint_files


def input_hashes(kind: str, path: Path, hash_of: Callable[[Path], str]) -> dict[str, str]:
    """A hash for each file. A lone file has no name here, so that renaming it changes no key."""
    try:
        if kind == "file":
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
        return {file.relative_to(path).as_posix(): hash_of(file) for file in sorted(files)}
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error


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
