"""File locks. The kernel drops them with their process, so a kill leaves none behind."""

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path


@contextlib.contextmanager
def locked(path: Path, on_wait: Callable[[], None], *, shared: bool = False) -> Iterator[None]:
    """`on_wait` is called if another process holds the lock; it may raise to give up."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:  # Another user's file in a sticky folder can be opened, but not with O_CREAT.
        descriptor = os.open(path, os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY)
    except FileNotFoundError:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def machine_lock(on_wait: Callable[[], None], *, alone: bool) -> contextlib.AbstractContextManager:
    """Timed work holds it alone and other work shares it, across every run on this machine."""
    return locked(Path(tempfile.gettempdir()) / "draftgate.lock", on_wait, shared=not alone)
