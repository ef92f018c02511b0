"""What else the machine was doing while a job ran."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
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


class GpuNeighbours:
    """Made before we use a GPU, since after that its load does not show whose it is."""

    def __init__(self) -> None:
        self._busy = {at: state for at, state in _gpu_states().items() if state[0]}

    def load(self) -> float:
        """What others put on the GPUs that have more processes now. A busy one counts as 1."""
        now = _gpu_states() if self._busy else {}
        return sum(
            load for at, (load, count) in self._busy.items() if at in now and now[at][1] > count
        )


def _gpu_states() -> dict[int, tuple[float, int]]:
    """The load and the processes of each that says. In a container, their ids mean nothing."""
    with gpus() as handles:
        return {
            at: (rates.gpu / 100, len(running))
            for at, handle in enumerate(handles)
            if (rates := ask(pynvml.nvmlDeviceGetUtilizationRates, handle)) is not None
            if (running := ask(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)) is not None
        }


def own_cpu_s() -> float:
    """Of this process and all its descendants, such as the servers that it starts."""
    return family_cpu_s(psutil.Process())


def family_cpu_s(head: psutil.Process) -> float:
    family, total = [head], 0.0
    with contextlib.suppress(psutil.Error):
        family += head.children(recursive=True)
    for member in family:
        with contextlib.suppress(psutil.Error):
            total += sum(member.cpu_times()[:4])
    return total


def _cpu_seconds() -> tuple[float, float]:
    """Time on our cores that was spent by others, and stolen, since some fixed moment."""
    times = psutil.cpu_times(percpu=True)
    ours = [times[cpu] for cpu in allowed_cpus() if cpu < len(times)]
    busy = sum(cpu.user + cpu.nice + cpu.system for cpu in ours)
    return busy - own_cpu_s(), sum(getattr(cpu, "steal", 0.0) for cpu in ours)


@contextlib.contextmanager
def watch_contention(outside_s: Callable[[], float] = float) -> Iterator[Contention]:
    """The record is complete when the block ends. `outside_s` is a clock of CPU time that is
    ours, though no descendant of ours spends it.
    """
    record = Contention(load_average_before=psutil.getloadavg()[0])
    began, before, outside_before = time.monotonic(), _cpu_seconds(), outside_s()
    with _watch_gpus(record):
        yield record
    elapsed, after = time.monotonic() - began, _cpu_seconds()
    record.other_cores = max(after[0] - before[0] - (outside_s() - outside_before), 0.0) / elapsed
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
