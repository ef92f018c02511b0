"""`docker run` as a server's command, on a stand-in for the client."""

import contextlib
import json
import os
import shlex
import signal
import sys
import time
from http.server import ThreadingHTTPServer

import psutil
import pytest
from support import docker, standin

from draftgate.backends.servers.command import Command
from draftgate.errors import ConfigError, EvidenceError
from draftgate.host.child import Child, free_port
from draftgate.pipeline import runner
from draftgate.settings.server import Endpoint

USUAL = "docker run -dit --gpus all --name llm --restart=always -p 8000:8000 org/image:1"


class Engine(standin.QuietHandler):
    def do_POST(self):
        state, words = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if words[0] == "image":
            return self.send(state.images.get(words[-1], "Error: No such image"))
        if words[0] == "inspect":  # As in a virtual machine: here that id is an old process's.
            return self.send("1")
        if words[0] == "rm":
            state.containers.pop(words[-1], contextlib.ExitStack()).close()
            return self.send("")
        options = dict(word.split("=", 1) for word in words if "=" in word)
        host, port, _ = options["--publish"].split(":")
        asked = standin.options(
            [*words[words.index("org/image:1") + 1 :], "--host", host, "--port", port]
        )
        (container := contextlib.ExitStack()).enter_context(standin.running(standin.Standin(asked)))
        state.containers[options["--name"]] = container
        state.most = max(state.most, len(state.containers))
        return self.send("")


@pytest.fixture
def engine(tmp_path, monkeypatch):
    (client := tmp_path / "bin" / "docker").parent.mkdir()
    client.write_text(
        f'#!/bin/sh\nexec {shlex.join([sys.executable, "-S", "-P", docker.__file__])} "$@"\n'
    )
    client.chmod(0o755)
    with standin.running(ThreadingHTTPServer(("127.0.0.1", 0), Engine)) as server:
        server.images, server.containers, server.most = {"org/image:1": "sha256:aa"}, {}, 0
        monkeypatch.setenv("PATH", f"{client.parent}:{os.environ['PATH']}")
        monkeypatch.setenv("ENGINE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.delenv("DOCKER_HOST", raising=False)
        yield server


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("given", "run"),
    [
        (USUAL, "--gpus=all --publish=127.0.0.1:7:8000 org/image:1"),
        ("docker run -p {port}:9000/tcp i -m x", "--publish=127.0.0.1:7:9000 i -m x"),
        ("docker container run -P -e A=b i", "-e=A=b --publish=127.0.0.1:7:8000 i"),
        ("podman run -dp0.0.0.0:80:81 -p 9:9 i --port=82", "--publish=127.0.0.1:7:82 i --port=82"),
        ("sudo docker run --net host i --host ::", "--net=host i --host 127.0.0.1 --port 7"),
        ("docker run --network=host i", "--network=host i --port 7 --host 127.0.0.1"),
    ],
)
def test_it_is_published_on_loopback_alone_and_stays_in_the_foreground(given, run):
    orders = Command.of(Endpoint(command=given)).orders(7, 8000, "log", [])
    rm, name, *rest = orders.words[orders.words.index("run") + 1 :]
    assert (rm, rest) == ("--rm", run.split())
    assert orders.cleanup[-1] == name.removeprefix("--name=")


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("docker compose up", "only `docker run`"),
        ("docker -H ssh://box run i", "only `docker run`"),
        ("DOCKER_HOST=ssh://box docker run i", "another machine"),
        ("nice docker --context default run -p 8:8 i", "hides a `docker run`"),
        ("sh -c 'docker run -d -p {port}:8 i'", "hides a `docker run`"),
        ("docker run -v $UNSET_FOLDER:/m org/image:1", "-v has a variable"),
        ("docker run --rm", "names no image"),
        ("docker run org/absent", "run: docker pull org/absent"),
    ],
)
def test_what_cannot_be_run_is_refused_before_any_start(study, engine, given, said):
    with pytest.raises(ConfigError, match=said):
        study.on("vllm", given).plan()


def test_a_script_that_starts_a_container_is_refused(study, engine, tmp_path):
    (script := tmp_path / "serve.sh").write_text("#!/bin/sh\nexec /usr/bin/docker run -p 8:8 i\n")
    with pytest.raises(ConfigError, match="hides a `docker run`"):
        study.on("vllm", f"sh {script}").plan()


def test_its_options_may_have_variables_as_in_a_shell(study, engine, monkeypatch):
    given, keys = "docker run -v $(pwd)/m:/m -e VLLM_A=${LEVEL} org/image:1", set()
    for level in "12":
        monkeypatch.setenv("LEVEL", level)
        keys.add(study.on("vllm", given).plan().specs["server_gate"].key)
    words = Command.of(Endpoint(command=given)).orders(7, 8000, "log", []).words
    assert (words[4:6], len(keys)) == (["-v=./m:/m", "-e=VLLM_A=2"], 2)


def test_a_key_holds_the_image_and_the_mounted_model(study, engine, tmp_path):
    (model := tmp_path / "m.gguf").touch()
    study.on("llama.cpp", f"docker run -v {tmp_path}:/models:ro org/image:1 -m /models/m.gguf")
    keys = [(planned := study.plan()).specs["server_gate"].key]
    model.write_text("other")
    keys.append(study.plan().specs["server_gate"].key)
    engine.images["org/image:1"] = "sha256:bb"
    assert len({*keys, study.plan().specs["server_gate"].key}) == 3
    assert planned.specs["server_gate"].ingredients.settings["unhashed"] == []


@pytest.mark.slow
def test_containers_take_turns_and_none_is_left(study, engine):
    planned = study.on("vllm", USUAL, "server.arms.a.flags=--spec").plan("seed=1")
    summary = study.run().manifest.summary
    assert (summary["correct"], summary["launch"]["flags"]) == ("identical", "--spec")
    assert (engine.most, engine.containers) == (1, {})
    assert any("out of our sight" in caveat for caveat in summary["caveats"])
    engine.images["org/image:1"] = "sha256:bb"
    with pytest.raises(EvidenceError, match="is not the image"):
        runner.run(planned.specs["workload"], planned.root)
    assert engine.containers == {}


@pytest.mark.parametrize("victim", ["client", "keeper", "both"])
def test_a_container_is_removed_after_kill_9(engine, tmp_path, victim):
    child = Child(
        Command.of(Endpoint(command=USUAL)).orders(free_port(), 8000, tmp_path / "log", [])
    )
    wait_for(lambda: engine.containers)
    keeper = psutil.Process(child._keeper.pid)
    for process in {"client": keeper.children(), "keeper": [keeper]}.get(
        victim, [keeper, *keeper.children()]
    ):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    wait_for(lambda: not engine.containers)
    child.stop()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)]
)
def test_no_container_outlives_the_run(engine, fresh, send, number):
    run = fresh.start(
        *("-m", "draftgate.cli", "run", "experiment=tiny", "server.dialect=vllm"),
        *(f"server.ordinary.command={USUAL} --step-ms 2000", "server.arms.a.flags=--spec"),
    )
    wait_for(lambda: any(fresh.results.glob("server_gate/*/1/logs")) and engine.containers)
    send(run.pid, number)
    run.communicate()
    wait_for(lambda: not engine.containers)
