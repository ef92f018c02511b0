"""NVIDIA GPUs, as NVML sees them and as CUDA numbers them."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

_T = TypeVar("_T")
_OTHER_MAKERS = ("/dev/kfd", "/dev/accel", "/dev/davinci", "/dev/neuron", "/dev/vfio")
_ANY_GPU = ("/dev/nvidia", "/dev/nvgpu", "/dev/dri/", "/dev/dxg")
_LIST_NAMES = (
    "from torch import cuda\nfor n in range(cuda.device_count()): print(cuda.get_device_name(n))"
)


@contextlib.contextmanager
def gpus() -> Iterator[list[Any]]:
    """NVML's handle for each GPU that we may open; none where there is no NVIDIA driver."""
    import pynvml

    started = False
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        started = True
    if not started:  # Yielding in a handler would chain its error to those of the caller.
        yield []
        return
    try:
        indices = range(ask(pynvml.nvmlDeviceGetCount) or 0)
        handles = (ask(pynvml.nvmlDeviceGetHandleByIndex, index) for index in indices)
        yield [handle for handle in handles if handle is not None]
    finally:
        ask(pynvml.nvmlShutdown)


def ask(query: Callable[..., _T], *arguments: Any) -> _T | None:
    """None if NVML refuses. It does so GPU by GPU, and query by query."""
    import pynvml

    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def visible_names() -> list[str]:
    """The names of `cuda:0`, `cuda:1` and so on."""
    import pynvml

    with gpus() as handles:  # In the order of the PCI bus.
        names = [ask(pynvml.nvmlDeviceGetName, handle) for handle in handles]
        uuids = [ask(pynvml.nvmlDeviceGetUUID, handle) or "" for handle in handles]
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(len(names)))))
    # Otherwise CUDA puts the fastest first, by a rule that it does not publish.
    known_order = len(set(names)) < 2 or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    visible = []
    for word in map(str.strip, listed.split(",") if names else []):
        if word.isdecimal():
            matches = names[int(word) : int(word) + 1]
        else:  # A UUID, or the start of one.
            pairs = zip(names, uuids, strict=True)
            matches = [name for name, uuid in pairs if word and uuid.startswith(word)]
        if word.startswith("MIG-") or None in matches or (word.isdecimal() and not known_order):
            return _names_from_cuda()
        if len(matches) != 1:  # CUDA ignores the list from its first bad entry on.
            break
        visible.append(str(matches[0]))
    return visible


def _names_from_cuda() -> list[str]:
    """In a process of its own: planning loads no torch, and CUDA does not survive a fork."""
    done = subprocess.run([sys.executable, "-c", _LIST_NAMES], capture_output=True, text=True)
    return [] if done.returncode else done.stdout.splitlines()


def is_unseen(devices: Collection[str], *, nvml_saw_it: bool) -> bool:
    """A program with these device files open uses an accelerator whose memory we cannot see."""
    if sys.platform == "darwin" or any(path.startswith(_OTHER_MAKERS) for path in devices):
        return True
    return not nvml_saw_it and any(path.startswith(_ANY_GPU) for path in devices)
