"""What a job really imported and opened, beyond what its key foresaw."""

import contextlib
import functools
import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import draftgate
from draftgate.evidence.hashing import cache_folder
from draftgate.evidence.records import Spec
from draftgate.evidence.source import Sources, is_installed, is_ours
from draftgate.targets.sources import local_folder

_SYSTEM = ("/proc", "/sys", "/dev", "/etc")
_SHOWN = 5
_watching: list["Usage"] = []


class Usage:
    def __init__(self, spec: Spec) -> None:
        self._spec, self._loaded_before = spec, set(sys.modules)
        self._read: set[Path] = set()
        self._written: set[Path] = set()
        digested = (name for name in spec.ingredients.source if not is_ours(name))
        has_own_code = not all(map(is_ours, spec.classes))
        self._packages = {name.partition(".")[0] for name in digested if has_own_code}

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Only a job that runs the user's code pays for the hook."""
        if self._packages:
            _install_hook()
        _watching.append(self)
        try:
            yield
        finally:
            _watching.remove(self)

    def note(self, path: Path, flags: int, frame: FrameType | None) -> None:
        """A file counts if it is opened within a call of the user's code, and is not its output."""
        while frame and str(frame.f_globals.get("__name__")).split(".")[0] not in self._packages:
            frame = frame.f_back
        if frame and flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            self._written.add(path)
        elif frame and path not in self._written:
            self._read.add(path)

    def undigested(self, hashes: Mapping[str, Mapping[str, str]]) -> tuple[list[str], list[str]]:
        """Modules and files. `hashes` has the files of each input that the job checked."""
        modules = {name for name in sys.modules if is_ours(name)}
        modules -= self._spec.ingredients.source.keys()
        if not self._packages:
            return sorted(modules), []
        keyed, loaded = self._keyed(hashes), set()
        for name in sys.modules.keys() - self._loaded_before:
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if isinstance(file, str) and _is_users(path := Path(file).resolve()):
                loaded.add(path)
                modules |= set() if path in keyed else {name}
        read = {_source_of(path).resolve() for path in self._read} - keyed - loaded
        return sorted(modules), sorted(_shown(path) for path in read if _is_users(path))

    def _keyed(self, hashes: Mapping[str, Mapping[str, str]]) -> set[Path]:
        sources = Sources()
        sources.hashes(self._spec.classes)
        files = set(sources.files)
        for name, names in hashes.items():
            given = self._spec.inputs[name]
            place = Path(given.location)
            if given.revision:
                place = local_folder(given.location, given.revision, weights=False)
            files |= {place} if given.kind == "file" else {place / file for file in names}
        return {file.resolve() for file in files}


def outside_key_note(names: Sequence[str]) -> str:
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return (
        f"NOT IN THE KEY: your code used {', '.join(names[:_SHOWN])}{more}. An edit there runs "
        "nothing again, unless you list the file in the drafter's _files_"
    )


@functools.cache
def _install_hook() -> None:
    """Once, since an audit hook cannot be taken away."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "sqlite3.connect") and not isinstance(arguments[0], int):
            flags = arguments[2] if event == "open" else os.O_RDONLY
            for usage in _watching:
                with contextlib.suppress(OSError, TypeError):  # The call itself reports that.
                    usage.note(Path(os.fsdecode(arguments[0])).absolute(), flags, sys._getframe())

    sys.addaudithook(hook)


def _source_of(path: Path) -> Path:
    """A module that has bytecode is loaded without opening its text."""
    with contextlib.suppress(ValueError):
        return Path(importlib.util.source_from_cache(str(path)))
    return path


def _is_users(path: Path) -> bool:
    others = (*map(Path, _SYSTEM), Path(draftgate.__file__).parent, cache_folder())
    elsewhere = is_installed(path) or any(path.is_relative_to(one.resolve()) for one in others)
    return not elsewhere and path.is_file()


def _shown(path: Path) -> str:
    """Evidence may be published, so it has no path from outside the working folder."""
    here = Path.cwd().resolve()
    return path.relative_to(here).as_posix() if path.is_relative_to(here) else f"…/{path.name}"
