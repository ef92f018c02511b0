import math
import os
import subprocess
import sys
import tempfile

import pytest
import torch

import draftgate
from draftgate.host import cgroup, folders, machine, memory, threads

V2 = "30 20 0:26 {root} {top}/my\\040groups rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = (
    "31 20 0:27 {root} {top}/cpuset rw - cgroup cgroup rw,cpuset\n"
    "32 20 0:28 {root} {top}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
    "33 20 0:29 {root} {top}/memory rw - cgroup cgroup rw,memory"
)


@pytest.fixture
def tree(tmp_path, monkeypatch):
    def make(mounts, groups, files, root="/"):
        own = {"cgroup": groups, "mountinfo": mounts.format(root=root, top=tmp_path)}
        for name, content in (own | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    monkeypatch.setattr(cgroup, "_PROC", tmp_path)
    machine.this_machine.cache_clear()
    yield make
    machine.this_machine.cache_clear()


def test_without_cgroups_nothing_is_limited(tree):
    assert cgroup.cpu_limit() == cgroup.memory_left_bytes() == math.inf
    assert 0 < memory.available_bytes() < math.inf


def test_version_2_takes_the_tightest_of_the_group_and_its_ancestors(tree):
    files = {
        "pod/cpu.max": "250000 100000",
        "pod/job/cpu.max": "max 100000",
        "other/cpu.max": "10000 100000",
        "pod/memory.max": 9000,
        "pod/memory.current": 8000,
        "pod/memory.stat": "anon 5000\nfile 3000\nshmem 500\nactive_file 500\ninactive_file 2000",
        "pod/job/memory.max": "max",
        "pod/job/memory.high": 6000,
        "pod/job/memory.current": 1000,
    }
    tree(V2, "0::/pod/job", {f"my groups/{name}": value for name, value in files.items()})
    assert (cgroup.cpu_limit(), cgroup.memory_limit_bytes()) == (2.5, 6000)
    assert memory.available_bytes() == machine.free_bytes()[0] == 3500


@pytest.mark.parametrize(("root", "own"), [("/", "docker/a1/"), ("/docker/a1", ""), ("/else", "")])
def test_version_1_is_found_wherever_it_is_mounted(tree, root, own):
    files = {
        "cpu/cpu.cfs_quota_us": -1,
        "cpu/cpu.cfs_period_us": 100000,
        f"cpu/{own}cpu.cfs_quota_us": 200000,
        f"cpu/{own}cpu.cfs_period_us": 50000,
        f"memory/{own}memory.limit_in_bytes": 9000,
        f"memory/{own}memory.usage_in_bytes": 4000,
        f"memory/{own}memory.stat": "inactive_file 1\ntotal_inactive_file 1000",
    }
    tree(V1, "4:memory:/docker/a1\n3:cpu,cpuacct:/docker/a1\n2:cpuset:/\n0::/", files, root)
    assert (cgroup.cpu_limit(), cgroup.memory_left_bytes()) == (4, 6000)


@pytest.mark.parametrize(("siblings", "cores"), [(["0,2", "1,3"] * 2, 2), ([], 4)])
def test_hardware_threads_of_one_core_count_once(tmp_path, monkeypatch, siblings, cores):
    for cpu, listed in enumerate(siblings):
        (folder := tmp_path / f"cpu{cpu}" / "topology").mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(listed)
    monkeypatch.setattr(threads, "_CPUS", tmp_path)
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(threads, "allowed_cpus", lambda: list(range(4)))
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    assert threads.physical_cores() == cores


@pytest.mark.parametrize(("quota", "cores"), [("450000", 4), ("50000", 1), ("max", 64)])
def test_default_threads_follow_the_quota(tree, monkeypatch, quota, cores):
    tree(V2, "0::/", {"my groups/cpu.max": f"{quota} 100000"})
    monkeypatch.setattr(threads, "allowed_cpus", lambda: list(range(64)))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(threads, "_installed_cores", lambda: 64)
    assert machine.this_machine("cpu").cores == cores

    counts = [64]
    monkeypatch.setattr(torch, "get_num_threads", lambda: counts[-1])
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    threads.fit_torch_to_quota()
    assert counts == [64]
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert callable(draftgate.load_target)
    assert counts[-1] == cores
    counts.append(8)  # The user's choice.
    threads.fit_torch_to_quota()
    assert counts[-1] == 8


@pytest.fixture
def homeless(tmp_path, monkeypatch):
    """Not even root can make a folder below a file."""
    (tmp_path / "file").touch()
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "HF_HOME", "MPL"))}
    own = {"HOME": str(tmp_path / "file" / "home"), "TMPDIR": str(tmp_path)}
    monkeypatch.setattr(os, "environ", kept | own)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"draftgate-cache-{os.getuid()}"


def test_a_spare_cache_that_others_can_write_is_not_used(homeless):
    homeless.mkdir()
    homeless.chmod(0o777)
    found = folders.cache_home()
    assert (found != homeless, found.stat().st_mode & 0o777) == (True, 0o700)


def test_models_in_a_home_that_cannot_be_written_stay_in_use(homeless, tmp_path):
    os.environ["HOME"] = str(tmp_path)
    (tmp_path / ".cache" / "huggingface").mkdir(parents=True)
    (tmp_path / ".cache" / "draftgate").touch()
    folders.redirect_caches()
    assert os.environ["XDG_CACHE_HOME"] == str(homeless)
    assert os.environ["HF_HOME"] == str(tmp_path / ".cache" / "huggingface")


@pytest.mark.slow
def test_the_gate_runs_on_the_native_kernel_without_a_home(homeless, tmp_path):
    command = [sys.executable, "-m", "draftgate.cli", "run", "verifier_gate", "experiment=tiny"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert list(homeless.glob("draftgate/forward-*.so"))
