"""Wall time that includes the work which a device still has queued."""

import time

import torch


def now_ms(device: str) -> float:
    if device != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter() * 1e3
