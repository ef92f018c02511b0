"""Other work beside a server that is no process of ours."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from draftgate.backends.servers import running
from draftgate.backends.servers.containers import Container
from draftgate.host.keeper import Orders
from draftgate.subjects.server import fleet, outsiders
from draftgate.subjects.server.outsiders import Outsiders


@pytest.fixture
def orphan():
    """It spins, and does not descend from this process."""
    code = (
        "import os, time\nif pid := os.fork(): print(pid)\n"
        "else:\n    os.close(1)\n    while time.process_time() < 20: pass"
    )
    pid = int(subprocess.check_output([sys.executable, "-S", "-c", code, "-m", "own.gguf"]))
    yield psutil.Process(pid)
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def test_a_servers_work_counts_once_and_outlasts_it(orphan):
    known = Outsiders()
    for name, process in {"a": orphan, "b": orphan, "ours": psutil.Process(), "far": None}.items():
        known.add(name, process)
    while not known.cpu_s():
        time.sleep(0.01)
    orphan.suspend()
    time.sleep(0.05)
    spent_s = sum(orphan.cpu_times()[:2])
    assert known.cpu_s() == spent_s
    for name in "ab":
        known.remove(name)
    orphan.kill()
    assert known.cpu_s() == spent_s
    assert (known.shows(["a", "ours"]), known.shows(["a", "far"])) == (True, False)


def test_a_containers_process_is_one_that_began_with_it(orphan):
    container = Container([sys.executable, "-c", f"print({orphan.pid})"], [], "image", [])
    started = Orders([], dict(os.environ), cleanup=["name"])
    assert container.process(started, since=time.time() - 10) == orphan
    assert container.process(started, since=time.time() + 10) is None


@pytest.mark.parametrize(("model", "is_it"), [("/models/own.gguf", True), ("far.gguf", False)])
def test_a_proxy_is_not_taken_for_the_server_behind_it(orphan, monkeypatch, model, is_it):
    monkeypatch.setattr(running, "process_behind", lambda _: orphan)
    connection = SimpleNamespace(persist=lambda _: (SimpleNamespace(model=model), 1))
    server = SimpleNamespace(connection=connection, describe=None, SHOWS_IDS=True)
    assert (running.serving_process(server, None) == orphan) == is_it


@pytest.mark.slow
@pytest.mark.parametrize("others", [0, 2])
def test_a_url_that_serves_other_clients_gives_no_verdict(study, serve, monkeypatch, others):
    monkeypatch.setattr(outsiders, "_SETTLING_S", 0)
    ordinary, arm = serve("--other-requests", str(others)), serve("--spec")
    study.on("vllm", ordinary, "decision.max_contention=0.25", arm=arm)
    overall = study.run("server_timing").manifest.summary["overall"]
    assert (overall["cause"] == "contention") == bool(others)


@pytest.mark.slow
def test_it_is_said_if_only_the_ordinary_server_is_out_of_sight(study, serve, command, monkeypatch):
    monkeypatch.setattr(fleet, "serving_process", lambda *_: None)
    chosen = study.on("vllm", serve(), arm=f"{command} --spec").run("server_sweep")
    assert "was not judged" in " ".join(chosen.manifest.summary["caveats"])
