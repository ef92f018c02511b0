"""No process of a kept program outlives it, its owner or its keeper."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from draftgate.host.child import Child
from draftgate.host.keeper import Orders

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux tracks workers"),
]

SERVER = """import subprocess, time
worker = subprocess.Popen(["sleep", "60"], start_new_session={own_session})
print("worker", worker.pid, flush=True)
time.sleep(60)"""
OWNER = """import os, sys, time
from draftgate.host.child import Child
from draftgate.host.keeper import Orders
child = Child(Orders([sys.executable, "-S", "-c", sys.argv[1]], dict(os.environ), sys.argv[2]))
time.sleep(60)"""


def wait_for(condition, limit_s=30):
    deadline = time.monotonic() + limit_s
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def lives(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def groups_watched_by(keeper):
    with contextlib.suppress(OSError):
        texts = (file.read_text() for file in Path(f"/proc/{keeper.pid}/fdinfo").iterdir())
        flags = (int(text.partition("flags:")[2].split()[0], 8) for text in texts)
        return sum(bool(each & os.O_ASYNC) for each in flags) // 2
    return 0


@pytest.mark.parametrize("own_session", [False, True], ids=["in its group", "in its own session"])
@pytest.mark.parametrize("killed", ["owner", "server", "keeper", "keeper owner"])
def test_a_worker_ends_whichever_process_above_it_is_killed(tmp_path, killed, own_session):
    log, code = tmp_path / "log", SERVER.format(own_session=own_session)
    with subprocess.Popen([sys.executable, "-c", OWNER, code, log]) as owner:
        wait_for(lambda: log.exists() and log.read_text())
        worker = psutil.Process(int(log.read_text().split()[1]))
        above = dict(zip(("server", "keeper", "owner"), worker.parents(), strict=False))
        try:
            if own_session and "keeper" in killed:  # The keeper must have seen the new group.
                wait_for(lambda: groups_watched_by(above["keeper"]) == 2)
            for name in killed.split():
                above[name].kill()
            wait_for(lambda: not any(map(lives, [worker, above["server"], above["keeper"]])))
        finally:
            owner.kill()
            if lives(worker):
                worker.kill()


def test_a_jobs_server_ends_with_the_bare_snakemake_above_the_job(tmp_path):
    snakemake = """import subprocess, sys
from draftgate.host.keeper import own_servers
own_servers()
subprocess.run([sys.executable, "-c", *sys.argv[1:]])"""
    log, code = tmp_path / "log", SERVER.format(own_session=False)
    with subprocess.Popen([sys.executable, "-c", snakemake, OWNER, code, log]) as run:
        wait_for(lambda: log.exists() and log.read_text())
        worker = psutil.Process(int(log.read_text().split()[1]))
        job = worker.parents()[2]
        run.kill()
        try:
            wait_for(lambda: not lives(worker))
        finally:
            job.kill()


def kept(code, log, **more):
    return Child(Orders([sys.executable, "-S", "-c", code], dict(os.environ), str(log), **more))


@pytest.mark.parametrize("foreground", [False, True])
@pytest.mark.parametrize(
    ("code", "status"), [("", 0), ("exit(3)", 3), ("os.kill(os.getpid(), 9)", -signal.SIGKILL)]
)
def test_the_status_is_the_programs_own(tmp_path, code, status, foreground):
    code = f"import os\nfrom sys import exit\n{code}"
    with kept(code, tmp_path / "log", foreground=foreground) as child:
        assert child.wait(30) == status


def test_a_program_that_cannot_start_says_why_in_its_log(tmp_path):
    with Child(Orders([str(tmp_path / "absent")], {}, str(tmp_path / "log"))) as child:
        assert child.wait(30) == 126
    assert "absent" in child.tail()


@pytest.mark.parametrize(("foreground", "first"), [(False, signal.SIGTERM), (True, signal.SIGINT)])
def test_a_program_is_asked_once_to_stop_and_then_killed(tmp_path, foreground, first):
    code = """import os, signal, sys, time
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda got, _: print(got, file=sys.stderr))
print(os.getpid(), file=sys.stderr)
time.sleep(60)"""
    log = tmp_path / "log"
    with kept(code, log, foreground=foreground, grace_s=1.0):
        wait_for(log.read_text)
    pid, *signals = map(int, log.read_text().split())
    assert signals == [first]
    assert not psutil.pid_exists(pid)
