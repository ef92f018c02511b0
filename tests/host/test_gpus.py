import subprocess
import sys
from types import SimpleNamespace

import pynvml
import pytest
import torch
from support.requests import run_jobs as run_jobs

from draftgate.errors import EvidenceError
from draftgate.evidence.gate import check_machine
from draftgate.host import gpus, machine, memory
from draftgate.host.contention import watch_contention
from draftgate.pipeline import runner
from draftgate.pipeline.plan import Plan

NAMES = ["Tesla T4", "NVIDIA A100", "NVIDIA L4"]
ANSWERS = {
    "nvmlDeviceGetHandleByIndex": lambda gpu: gpu,
    "nvmlDeviceGetName": NAMES.__getitem__,
    "nvmlDeviceGetUUID": lambda gpu: f"GPU-{gpu}abc",
    "nvmlDeviceGetMemoryInfo": lambda gpu: SimpleNamespace(free=gpu),
    "nvmlDeviceGetUtilizationRates": lambda gpu: SimpleNamespace(gpu=25 * gpu),
    "nvmlDeviceGetComputeRunningProcesses": lambda gpu: ["process"] * gpu,
}


@pytest.fixture(autouse=True)
def nvml(monkeypatch):
    own = {"nvmlInit": lambda: 0, "nvmlShutdown": lambda: 0, "nvmlDeviceGetCount": lambda: 3}
    for name, function in (ANSWERS | own).items():
        monkeypatch.setattr(pynvml, name, function)
    monkeypatch.setattr(gpus, "_LIST_NAMES", "print('Fastest\\nSlowest')")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    machine.this_machine.cache_clear()
    yield
    machine.this_machine.cache_clear()


@pytest.mark.parametrize(
    ("visible", "order", "device", "names"),
    [
        ("0,1,2", "PCI_BUS_ID", "cpu", []),
        ("0,1,2", "PCI_BUS_ID", "cuda", ["Tesla T4"]),
        ("2,1", "PCI_BUS_ID", "cuda:1", ["NVIDIA A100"]),
        ("2,1", "PCI_BUS_ID", None, ["NVIDIA L4", "NVIDIA A100"]),
        ("2,-1,1", "PCI_BUS_ID", "cuda:1", []),
        ("", "PCI_BUS_ID", "cuda", []),
        ("GPU-2a,GPU-0abc", "FASTEST_FIRST", "cuda", ["NVIDIA L4"]),
        ("GPU-", "FASTEST_FIRST", "cuda", []),
        ("0,1", "FASTEST_FIRST", "cuda:1", ["Slowest"]),
        ("MIG-1", "PCI_BUS_ID", "cuda", ["Fastest"]),
    ],
)
def test_the_machine_has_the_gpu_that_is_used(monkeypatch, visible, order, device, names):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setenv("CUDA_DEVICE_ORDER", order)
    assert machine.this_machine(device).gpus == names


def test_only_a_job_without_a_gpu_accepts_the_label_of_another_gpu():
    cpu, first, second = map(machine.this_machine, ("cpu", "cuda:0", "cuda:1"))
    assert [one.answers_to(first.label) for one in (cpu, first, second)] == [True, True, False]
    assert not first.answers_to(cpu.label)
    assert not cpu.answers_to(f"{cpu.label}0")


def test_moving_to_an_unlike_gpu_measures_again(tmp_path, monkeypatch):
    def gate(device, visible):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        machine.this_machine.cache_clear()
        plan = Plan(["experiment=tiny", f"results_dir={tmp_path}", f"target.device={device}"])
        return plan.specs["verifier_gate"]

    assert gate("cpu", "0").key == gate("cpu", "1").key
    before, after = gate("cuda", "0,1"), gate("cuda", "1,0")
    assert before.key != after.key
    check_machine(after)
    with pytest.raises(EvidenceError, match=r"tesla-t4, but this one is \S+a100"):
        check_machine(before)


def test_evidence_has_the_gpu_peak_and_no_gpu_that_its_job_did_not_use(run_jobs, monkeypatch):
    monkeypatch.setattr(runner, "gpu_peak_bytes", lambda: 700)
    manifest = run_jobs("workload").manifest
    assert (manifest.peak_gpu_bytes, manifest.machine["gpus"]) == (700, [])


@pytest.mark.parametrize("query", ANSWERS)
def test_a_gpu_that_is_forbidden_does_not_hide_the_others(monkeypatch, query):
    def answer(gpu):
        if gpu == 0:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
        return ANSWERS[query](gpu)

    monkeypatch.setattr(pynvml, query, answer)
    with watch_contention() as record:
        pass
    assert record.gpu_load_before[-2:] == [0.25, 0.5]
    assert record.gpu_processes_before[-2:] == machine.free_bytes()[-2:] == [1, 2]
    first = {"nvmlDeviceGetHandleByIndex": "NVIDIA A100", "nvmlDeviceGetName": "Fastest"}
    assert machine.this_machine("cuda").gpus == [first.get(query, "Tesla T4")]


def test_the_gpu_peak_is_torchs_and_asking_loads_no_torch(monkeypatch):
    code = (
        "import sys, draftgate.host.memory as m; print(m.gpu_peak_bytes(), 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "None False\n"
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "max_memory_reserved", [0, 700].__getitem__)
    assert memory.gpu_peak_bytes() == 700
