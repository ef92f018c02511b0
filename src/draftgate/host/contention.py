"""What else the machine was doing while a job ran."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import psutil
import pynvml

from draftgate.host.gpus import ask, gpus
from draftgate.host.threads import allowed_cpus

_GPU_PERIOD_S = 1.0


@dataclass(slots=True)
class Contention:
    load_average_before: float
    other_cores: float = 0.0  # Mean number of our cores that other processes kept busy.
    stolen_cores: float = 0.0  # Likewise, taken by the hypervisor.
    # One entry for each GPU that says. Load during the job includes the job's own.
    gpu_load_before: list[float] = field(default_factory=list)
    gpu_load_during: list[float] = field(default_factory=list)
    gpu_processes_before: list[int] = field(default_factory=list)


def own_cpu_s() -> float:
    """Of this process and all its descendants, such as the servers that it starts."""
    own = sum(os.times()[:4])
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            own += sum(child.cpu_times()[:4])
    return own


def _cpu_seconds() -> tuple[float, float]:
    """Time on our cores that was spent by others, and stolen, since some fixed moment."""
    times = psutil.cpu_times(percpu=True)
    ours = [times[cpu] for cpu in allowed_cpus() if cpu < len(times)]
    busy = sum(cpu.user + cpu.nice + cpu.system for cpu in ours)
    return busy - own_cpu_s(), sum(getattr(cpu, "steal", 0.0) for cpu in ours)


@contextlib.contextmanager
def watch_contention() -> Iterator[Contention]:
    """The record is complete when the block ends."""
    record = Contention(load_average_before=psutil.getloadavg()[0])
    began, before = time.monotonic(), _cpu_seconds()
    with _watch_gpus(record):
        yield record
    elapsed, after = time.monotonic() - began, _cpu_seconds()
    record.other_cores = max(after[0] - before[0], 0.0) / elapsed
    record.stolen_cores = (after[1] - before[1]) / elapsed


@contextlib.contextmanager
def _watch_gpus(record: Contention) -> Iterator[None]:
    with gpus() as handles:
        # A partitioned GPU reports no load, and we may be forbidden to ask.
        loaded = [h for h in handles if ask(pynvml.nvmlDeviceGetUtilizationRates, h) is not None]
        samples: list[list[float]] = []
        done = threading.Event()

        def sample() -> None:
            with contextlib.suppress(pynvml.NVMLError):
                samples.append([pynvml.nvmlDeviceGetUtilizationRates(h).gpu / 100 for h in loaded])

        def keep_sampling() -> None:
            while loaded and not done.wait(_GPU_PERIOD_S):
                sample()

        sample()
        running = (ask(pynvml.nvmlDeviceGetComputeRunningProcesses, h) for h in handles)
        record.gpu_processes_before = [len(found) for found in running if found is not None]
        watcher = threading.Thread(target=keep_sampling, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
    if samples:
        record.gpu_load_before = samples[0]
        record.gpu_load_during = [sum(gpu) / len(gpu) for gpu in zip(*samples[1:], strict=True)]
