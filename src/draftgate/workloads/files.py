"""The files that a path stands for: itself, those of a folder, or those that match a pattern."""

import glob
from pathlib import Path

from draftgate.errors import InputError

MAX_BYTES = 16 << 30  # Of all of them, unpacked.
FORMATS = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet")
UNREAD = {".yaml": "YAML", ".yml": "YAML", ".toml": "TOML", ".xml": "XML", ".html": "HTML"}
_ABOUT_THE_LOGS = ("readme*", "*.md", "*.sh", "*.crc", "*.tmp", "_success", "_metadata")


def files_of(path: Path) -> list[Path]:
    """In the order of their names. A folder's subfolders count, and its hidden files do not."""
    try:
        files = [path]
        if path.is_dir() or (not path.exists() and glob.has_magic(str(path))):
            matches = [path] if path.is_dir() else glob.glob(str(path), recursive=True)  # noqa: PTH207
            found = sorted({file for match in matches for file in _below(Path(match))})
            real = {file.resolve(): file for file in reversed(found)}  # A link adds nothing.
            if not (files := sorted(real.values())):
                raise InputError(f"{path} stands for no file.")
        if sum(file.stat().st_size for file in files) > MAX_BYTES:
            raise too_large(path, MAX_BYTES)
    except OSError as error:
        own = error.filename in (None, str(path))  # In quotes, another name stays private.
        raise unreadable(path if own else repr(error.filename), error) from None
    return files


def format_of(path: Path) -> str:
    """The suffix that names it, even in `requests.csv.2.gz`. Empty if none does."""
    named = [suffix for suffix in map(str.lower, path.suffixes) if suffix in (*FORMATS, *UNREAD)]
    return named[-1] if named and path.suffix.lower() != ".txt" else ""


def too_large(path: Path, limit: int) -> InputError:
    return InputError(f"{path} holds more than the limit of {limit:,} bytes, unpacked. Use a part.")


def unreadable(path: Path | str, error: OSError) -> InputError:
    return InputError(f"{path} cannot be read: {error.strerror}.")


def _below(path: Path) -> list[Path]:
    """A link to a folder is not followed, since it may lead in a circle."""
    if not path.is_dir():
        return [path]
    return [
        file
        for inner in path.iterdir()
        if not (
            inner.name.startswith(".") or any(map(Path(inner.name.lower()).match, _ABOUT_THE_LOGS))
        )
        if not (inner.is_symlink() and inner.is_dir())
        for file in _below(inner)
    ]
