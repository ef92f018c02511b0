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
