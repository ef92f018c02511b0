"""What this machine is. Timings from two different labels are never pooled."""

import functools
import platform
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import psutil

from draftgate.host.cgroup import memory_left_bytes, memory_limit_bytes
from draftgate.host.gpus import ask, gpus, visible_names
from draftgate.host.processor import processor_name
from draftgate.host.threads import physical_cores, within_quota


@dataclass(frozen=True, slots=True)
class Machine:
    processor: str
    cores: int  # Physical cores that this process may use, within its quota.
    memory_gib: int
    gpus: list[str]
    system: str

    @property
    def label(self) -> str:
        words = " ".join([self.processor, f"{self.cores}c", *sorted(set(self.gpus))])
        return re.sub(r"[^a-z0-9]+", "-", re.sub(r"\((r|tm)\)", "", words.lower())).strip("-")

    def answers_to(self, label: str) -> bool:
        """One label serves a whole study, so a job that uses no GPU ignores the GPU in it."""
        return label == self.label or (not self.gpus and label.startswith(f"{self.label}-"))


def free_bytes() -> list[int]:
    """Memory of the host, and then of each GPU that says."""
    import pynvml

    with gpus() as handles:
        answers = [ask(pynvml.nvmlDeviceGetMemoryInfo, handle) for handle in handles]
    host = min(psutil.virtual_memory().available, memory_left_bytes())
    return [int(host), *(one.free for one in answers if one is not None)]


def device_of(settings: Mapping[str, Any]) -> str | None:
    """Where a job with these settings computes. None for servers, which choose for themselves."""
    if "servers" in settings:
        return None
    return str(settings.get("engine", settings).get("device", "cpu"))


@functools.cache
def this_machine(device: str | None = None) -> Machine:
    """With the GPU that `device` is, if it is one. Without a device, with every visible GPU."""
    kind, _, index = (device or "cuda").partition(":")
    names = visible_names() if kind == "cuda" else []
    return Machine(
        processor=processor_name(),
        cores=within_quota(physical_cores()),
        memory_gib=round(min(psutil.virtual_memory().total, memory_limit_bytes()) / 2**30),
        gpus=names[int(index or 0) :][:1] if device else names,
        system=f"{platform.system()} {platform.machine()}",
    )
