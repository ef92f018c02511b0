"""What a long piece of work tells its user: a bar on a terminal, and plain lines in a log."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
_BAR = "{desc} {percentage:3.0f}%|{bar}| {n_fmt} of {total_fmt}, {remaining} left"
_INSTANT_S = 0.002  # An item that takes less was done by an earlier start, or passed over.
_SILENCE_S = 15.0
_spoken = threading.Event()


def say(label: str, message: str) -> None:
    tqdm.write(f"[{label}] {message}", file=sys.stderr)
    sys.stderr.flush()
    _spoken.set()


@contextlib.contextmanager
def never_silent(label: str) -> Iterator[None]:
    """A line goes out whenever none has for a while."""
    began, ended = time.monotonic(), threading.Event()

    def watch() -> None:
        while not ended.is_set():
            if not _spoken.wait(_SILENCE_S):
                say(label, f"is at work, {duration(time.monotonic() - began)} so far")
            _spoken.clear()

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        while watcher.is_alive():
            _spoken.set()
            watcher.join(0.01)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def track(items: Sequence[T], label: str) -> Iterator[T]:
    """In a log, a line follows each tenth of the items, while a second or more is left."""
    # A job's stderr is a pipe into its log, so its rule hands it the terminal apart.
    if os.isatty(descriptor := int(os.environ.get("DRAFTGATE_BAR_FD", 2))):
        with os.fdopen(descriptor, "w", closefd=False) as terminal:
            style = {"leave": False, "bar_format": _BAR, "dynamic_ncols": True}
            yield from tqdm(items, f"[{label}]", file=terminal, **style)
        return
    spent_s: list[float] = []
    for done, item in enumerate(items, 1):
        began = time.monotonic()
        yield item
        if (own_s := time.monotonic() - began) > _INSTANT_S:
            spent_s.append(own_s)
        if (
            spent_s
            and done < len(items)
            and done * 10 // len(items) > (done - 1) * 10 // len(items)
        ):
            left_s = (len(items) - done) * sum(spent_s) / len(spent_s)
            if left_s >= 1:
                say(label, f"{done} of {len(items)}, about {duration(left_s)} left")
