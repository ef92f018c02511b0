"""Free memory, and the peak of the whole process and of one stretch of it."""

import contextlib
import os
import re
import resource
import sys
from pathlib import Path

from draftgate.host.cgroup import memory_left_bytes

_before_restart = 0


def available_bytes() -> float:
    """Host memory that the process can still take, within its container's limit.

    Only Linux says what is free. Elsewhere this is all the memory that there is.
    """
    free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError):
        if match := re.search(r"MemAvailable:\s+(\d+) kB", Path("/proc/meminfo").read_text()):
            free = int(match[1]) * 1024
    return min(free, memory_left_bytes())


def gpu_peak_bytes() -> int | None:
    """The most that torch has reserved on CUDA devices. None if this process has used none."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return None
    return sum(map(torch.cuda.max_memory_reserved, range(torch.cuda.device_count())))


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
