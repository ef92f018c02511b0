"""Why a job stopped, in a file beside its spec, for whoever started it on whatever host."""

import contextlib
import errno
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TypeGuard

from draftgate.errors import DraftgateError

DISK_FULL = "the disk is full{}; free some space and run again to resume"


def is_disk_full(error: BaseException) -> TypeGuard[OSError]:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def one_line(error: BaseException) -> str:
    if isinstance(error, DraftgateError):
        return str(error)
    if is_disk_full(error):
        return DISK_FULL.format(f" at {error.filename}" if error.filename else "")
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")


def leave_note(spec_file: Path, messages: Sequence[str]) -> None:
    """With no message, the note is taken away."""
    note = spec_file.with_suffix(".note")
    with contextlib.suppress(OSError):  # The disk may be full.
        note.unlink(missing_ok=True)
        if messages:
            note.write_text(json.dumps(messages))


def take_notes(folder: Path) -> list[str]:
    messages = []
    for note in sorted(folder.glob("*.note")):
        with contextlib.suppress(OSError, ValueError):
            messages += json.loads(note.read_text())
        note.unlink(missing_ok=True)
    return messages
