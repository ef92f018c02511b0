"""Refuse a missing device, or a model that cannot fit, before the process dies without a word."""

from pathlib import Path
from typing import Any

import torch

from draftgate.errors import ConfigError, UnsupportedError
from draftgate.host.memory import available_bytes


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
            "server that runs it (docs/get-a-verdict.md)"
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
