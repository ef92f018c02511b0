import subprocess
import sys
import types

import pynvml

from draftgate.host import contention, memory


def test_a_busy_process_that_is_not_ours_shows_as_other_load():
    code = "import os, time\nif not os.fork():\n    while time.process_time() < 0.3: pass"
    with contention.watch_contention() as record:  # The orphan holds the pipe until it ends.
        subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, check=True)
    assert record.other_cores > 0.05


def test_gpu_load_is_recorded_where_nvml_answers(monkeypatch):
    fake = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetUtilizationRates": lambda index: types.SimpleNamespace(gpu=75 * index),
        "nvmlDeviceGetComputeRunningProcesses": lambda index: ["process"] * index,
    }
    for name, function in fake.items():
        monkeypatch.setattr(pynvml, name, function)
    with contention.watch_contention() as record:
        pass
    assert (record.gpu_load_before, record.gpu_processes_before) == ([0, 0.75], [0, 1])


def test_the_process_peak_outlives_a_restart():
    memory.restart_peak()
    before = memory.stretch_peak_bytes()
    ballast = b"x" * (64 << 20)
    del ballast
    memory.restart_peak()
    assert memory.process_peak_bytes() > before + (32 << 20)


def test_work_that_is_ours_by_another_clock_is_not_other_load():
    code = "import os, time\nif not os.fork():\n    while time.process_time() < 0.3: pass"
    with contention.watch_contention(iter([0.0, 60.0]).__next__) as record:
        subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, check=True)
    assert record.other_cores == 0


def test_a_busy_gpu_counts_only_once_we_have_joined_it(monkeypatch):
    states = {0: (0.0, 1), 1: (0.75, 1), 2: (1.0, 1)}
    monkeypatch.setattr(contention, "_gpu_states", lambda: dict(states))
    neighbours = contention.GpuNeighbours()
    states[0] = (1.0, 2)
    assert neighbours.load() == 0
    states[1] = (1.0, 2)
    assert neighbours.load() == 0.75
