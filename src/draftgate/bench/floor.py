"""The memory-bandwidth floor: a step must read every weight once."""

import statistics

import torch

from draftgate.decoding.clock import now_ms
from draftgate.targets.fused.packing import zeroed_bytes


def read_ms(byte_count: int, device: str, repeats: int = 15) -> float:
    """The median time of the fastest of three ways to read that many bytes once."""
    columns = 4096
    memory = zeroed_bytes(max(byte_count // (4 * columns), 1) * 4 * columns)
    values = memory.view(torch.float32).to(device).fill_(1).view(-1, columns)
    ones = torch.ones(columns, device=device)
    medians = []
    for read in (values.sum, values.amax, lambda: values @ ones):
        times = []
        for _ in range(repeats):
            began_ms = now_ms(device)
            read()
            times.append(now_ms(device) - began_ms)
        medians.append(statistics.median(times))
    return min(medians)
