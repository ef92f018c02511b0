"""Where caches go, even when the home folder is missing or read-only."""

import atexit
import contextlib
import functools
import os
import shutil
import stat
import tempfile
from pathlib import Path


def cache_home() -> Path:
    """The user's cache folder if it can be written, and otherwise one in the temporary folder."""
    with contextlib.suppress(OSError, RuntimeError):  # The second: no home is known at all.
        usual = _usual()
        (usual / "draftgate").mkdir(parents=True, exist_ok=True)
        if os.access(usual, os.W_OK) and os.access(usual / "draftgate", os.W_OK):
            return usual
    return _spare(tempfile.gettempdir())


@functools.cache
def _spare(temporary: str) -> Path:
    """Code is loaded from it, so it must be a folder that nobody else can have written to."""
    folder = Path(temporary, f"draftgate-cache-{os.getuid()}")
    with contextlib.suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    found = folder.lstat()
    if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o022:
        return folder
    folder = Path(tempfile.mkdtemp(prefix="draftgate-cache-", dir=temporary))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def redirect_caches() -> None:
    """Point the libraries' caches, and those of child processes, away from an unusable home.

    Models that are cached there already stay in use.
    """
    if not os.environ.get("HOME"):
        try:
            Path.home()
        except RuntimeError:  # A container's user may have no entry in /etc/passwd.
            os.environ["HOME"] = str(_spare(tempfile.gettempdir()))
    usual, usable = _usual(), cache_home()
    if usable == usual:
        return
    if os.path.isdir(usual / "huggingface"):  # noqa: PTH112  # `Path.is_dir` may raise.
        os.environ.setdefault("HF_HOME", str(usual / "huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(usable)
    os.environ.setdefault("MPLCONFIGDIR", str(usable / "matplotlib"))


def _usual() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
