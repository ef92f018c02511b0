"""Which commit and which libraries a job ran on."""

import functools
import importlib.metadata
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


@functools.cache
def _version(name: str) -> str:
    return importlib.metadata.version(name)


def library_versions(names: Iterable[str]) -> dict[str, str]:
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return {"python": python} | {name: _version(name) for name in sorted(names)}


def commit_and_dirty() -> tuple[str | None, bool | None]:
    """Both None unless the package runs from a checkout of its own."""

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(_PACKAGE), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    try:
        git("ls-files", "--error-unmatch", "__init__.py")
        return git("rev-parse", "HEAD"), bool(git("status", "--porcelain"))
    except (OSError, subprocess.CalledProcessError):
        return None, None
