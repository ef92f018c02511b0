"""The peak of tensor memory in one call, whatever the process did before."""

import json
import os
import tempfile
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile

from draftgate.errors import UnsupportedError


def peak_bytes(call: Callable[[], object], device: torch.device) -> int:
    """The most that `call` held at once from torch's allocator, beyond what was held before."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
        torch.accelerator.reset_peak_memory_stats(device)
        before = torch.accelerator.memory_allocated(device)
        call()
        return torch.accelerator.max_memory_allocated(device) - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or the profiler logs each start and stop.
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        call()
    # Only the trace keeps single allocations: the profiler's own events sum them by operator.
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace.json"
        profiler.export_chrome_trace(str(trace))
        events = [
            e for e in json.loads(trace.read_text())["traceEvents"] if e["name"] == "[memory]"
        ]
    if not events:
        raise UnsupportedError("torch's profiler saw no allocation, so peak memory is unknown.")
    events.sort(key=lambda event: event["ts"])
    return max(accumulate(event["args"]["Bytes"] for event in events))
