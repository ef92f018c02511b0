"""Peak resident memory, of the whole process and of one stretch of it."""

import contextlib
import re
import resource
import sys
from pathlib import Path

_before_restart = 0


def stretch_peak_bytes() -> int:
    """The peak since `restart_peak`. Only Linux can restart it; elsewhere it is the process's."""
    with contextlib.suppress(OSError):
        if match := re.search(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text()):
            return int(match[1]) * 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def process_peak_bytes() -> int:
    return max(_before_restart, stretch_peak_bytes())


def restart_peak() -> None:
    global _before_restart
    _before_restart = process_peak_bytes()
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
