"""How many threads this process should run, and the care that torch's threads need."""

import contextlib
import ctypes
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from draftgate.host.cgroup import cpu_limit

_CPUS = Path("/sys/devices/system/cpu")


def allowed_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def within_quota(count: int) -> int:
    """Rounded down: threads that spin use up a quota, and then all of them are stopped."""
    return max(int(min(count, cpu_limit())), 1)


def physical_cores() -> int:
    """Those that the process may run on, whatever its quota."""
    logical = os.cpu_count() or 1
    return max(len(allowed_cpus()) * (_installed_cores() or logical) // logical, 1)


def _installed_cores() -> int:
    """0 if the system does not say. The library must run without psutil, which would."""
    with contextlib.suppress(OSError, ValueError):
        if sys.platform == "darwin":
            command = ["/usr/sbin/sysctl", "-n", "hw.physicalcpu"]
            return int(subprocess.run(command, capture_output=True, check=False).stdout)
        return len({one.read_text() for one in _CPUS.glob("cpu*/topology/thread_siblings_list")})
    return 0


def fit_torch_to_quota() -> None:
    """torch starts a thread a core, even in a container. A count that the user chose is kept."""
    torch = sys.modules.get("torch")
    if torch is None or os.environ.get("OMP_NUM_THREADS") or os.environ.get("MKL_NUM_THREADS"):
        return
    threads = torch.get_num_threads()
    if threads >= physical_cores() and (fitting := within_quota(threads)) < threads:
        torch.set_num_threads(fitting)


def openmp_functions(*names: str) -> list[Callable[..., int]]:
    """From the OpenMP runtime that torch has loaded. Empty, unless it has them all."""
    try:
        runtime = ctypes.CDLL(sys.modules["torch"]._C.__file__)
        return [runtime[name] for name in names]
    except (KeyError, AttributeError, OSError):
        return []


def end_openmp_threads() -> None:
    """Before a fork: in the child, GNU's runtime would wait for ever for its parent's threads.

    Both processes start new ones when they next need them. LLVM's runtime sees to this itself.
    """
    if not openmp_functions("__kmpc_fork_call"):
        for pause in openmp_functions("omp_pause_resource_all"):
            pause(1)  # omp_pause_soft
