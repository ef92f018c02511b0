"""Refuse a missing device, or a model that cannot fit, before the process dies without a word."""

import contextlib
import math
import re
from pathlib import Path
from typing import Any

import torch

from draftgate.errors import ConfigError, UnsupportedError


def available_bytes() -> float:
    """Free memory, within a container's limit. Unlimited where Linux does not say."""
    found = [math.inf]
    with contextlib.suppress(OSError):
        if match := re.search(r"MemAvailable:\s+(\d+) kB", Path("/proc/meminfo").read_text()):
            found.append(1024 * int(match[1]))
    with contextlib.suppress(OSError, ValueError):
        found.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(found)


def refuse_too_large(model: str | Path, needed: int, what: str, device: torch.device) -> None:
    if device.type in ("cuda", "xpu"):
        module, memory = torch.get_device_module(device), f"memory on {device}"
        idle = module.memory_reserved(device) - module.memory_allocated(device)
        available = module.mem_get_info(device)[0] + idle
    else:  # Apple's GPU has the host's memory.
        available, memory = available_bytes(), "memory"
    if needed > available:
        raise UnsupportedError(
            f"{model} needs {needed / 1e9:.3g} GB of {memory} for {what}, and "
            f"{available / 1e9:.3g} GB is available; use a smaller model or dtype, or study the "
            "server that runs it (docs/servers.md)"
        )


def available_device(device: Any) -> torch.device:
    try:
        place = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ConfigError(f"{device!r} is not a device; try cpu or cuda") from error
    found = torch.accelerator.current_accelerator(check_available=True)
    if place.type != "cpu" and (
        found is None
        or found.type != place.type
        or (place.index or 0) >= torch.accelerator.device_count()
    ):
        raise ConfigError(f"device {device} is not available on this machine")
    return place
