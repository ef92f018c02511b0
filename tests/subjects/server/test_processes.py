"""Servers that we start: their command, their end, and their secrets."""

import base64
import os
import signal
import sys
import time

import psutil
import pytest

from draftgate.backends.servers.command import Command, added_flags
from draftgate.errors import ConfigError, ServerError
from draftgate.host.child import Child
from draftgate.host.contention import _cpu_seconds
from draftgate.host.keeper import Orders
from draftgate.settings.load import load_config
from draftgate.settings.secrets import masked
from draftgate.settings.server import Endpoint

SECRET = "canary-7Qx"


def wait_for(condition, limit_s=120):
    deadline = time.monotonic() + limit_s
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def alive(record):
    def runs(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    lines = record.read_text().splitlines() if record.exists() else []
    return [line for line in lines if line.startswith("pid") and runs(int(line.split()[1]))]


@pytest.mark.parametrize(
    ("given", "run"),
    [
        ("llama-server -m m.gguf", "llama-server -m m.gguf --port 7"),
        ("server --port 8080 --host 0.0.0.0", "server --port 7 --host 127.0.0.1"),
        ("server --listen=:{port} \\\n  --host=::", "server --listen=:7 --host=127.0.0.1"),
        ("A=1 vllm serve org/m --port=8000", "vllm serve org/m --port=7 --host 127.0.0.1"),
        (
            "python -m vllm.entrypoints.api",
            "python -m vllm.entrypoints.api --port 7 --host 127.0.0.1",
        ),
        ("server $HOME `id`", "server $HOME `id` --port 7"),
    ],
)
def test_a_usual_command_is_made_to_listen_on_loopback(given, run):
    assert Command.of(Endpoint(command=given)).orders(7, 8000, "log", []).words == run.split()


def test_no_more_than_a_credential_is_masked():
    plain = "FUSION_PASS=0 podman run --secret hf,type=env image:1 --api-key-file keys"
    assert masked(plain) == plain
    assert masked("s --hf-token abc org/model") == "s --hf-token *** org/model"


@pytest.mark.parametrize(
    "text",
    [
        "vllm serve m --api-key one {0} --port 1",
        "vllm '--api-key' '{0}' '--port' 1",
        "s --api-key \\\n  {0} --port 1",
        "HF_TOKEN={0} s --port 1",
        "hf_token={0} DB_PASS={0} s --redis-password {0} --port 1",
        """s --headers '{{"Authorization": "Bearer {0}"}}' --port 1""",
        "OTEL_HEADERS='a=b,Authorization=Bearer {0}' s --port 1",
        "s -mu https://host/m.gguf?token={0} --port 1",
        "s --peer http://me:a/{0}@host --port 1",
    ],
)
def test_credentials_in_a_command_are_masked_and_still_reach_the_server(study, text):
    endpoint = Endpoint(command=text.format(SECRET))
    assert SECRET not in endpoint.line + masked(text.format(SECRET))
    assert "--port" in endpoint.line
    assert SECRET in repr(Command.of(endpoint))


def test_the_flags_to_copy_are_what_an_arm_adds():
    ordinary = Endpoint(command="s -m a.gguf --port {port}")
    assert (
        added_flags(ordinary, Endpoint(command="s -m a.gguf -x 'a b' --port {port}")) == "-x 'a b'"
    )
    assert added_flags(ordinary, Endpoint(command="s -m b.gguf --port {port} -x")) is None


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (["ordinary.command=s"], "set server.dialect"),
        (["dialect=vLLM", "ordinary.command=s"], "no dialect 'vLLM'; choose from llama.cpp"),
        (["dialect=vllm", "ordinary.url=http://127.0.0.1:abc"], "has no valid port"),
        (["dialect=vllm"], "either server.ordinary.command or"),
        (["dialect=vllm", "ordinary.command=s > log"], "no shell runs it"),
        (["dialect=vllm", f"ordinary.command=s --api-key {SECRET} 'open"], "No closing quotation"),
        (["dialect=vllm", "ordinary.url=localhost:8000"], "must start with http://"),
        (["dialect=vllm", f"ordinary.url=http://127.0.0.1/?key={SECRET}"], "must not have ?"),
        (["dialect=vllm", "ordinary.url=http://127.0.0.1"], "presets need ordinary.command"),
        (["dialect=vllm", f"ordinary.uri=http://me:{SECRET}@127.0.0.1"], "server.ordinary.ur"),
        (["dialect=vllm", "ordinary.command=s", "arms.a.comand=s"], "server.arms.a.comand"),
    ],
)
def test_a_bad_server_setting_is_refused_by_its_cause(settings, said):
    with pytest.raises(ConfigError) as refusal:
        load_config([f"server.{setting}" for setting in settings])
    assert said in str(refusal.value)
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("exit('no such model')", r"(?s)exited with 1\nThe end of .*\n  no such model"),
        ("__import__('time').sleep(60)", "not ready within server.start_timeout_s, 1.5 s"),
    ],
)
def test_a_server_that_does_not_start_is_reported_and_gone(study, code, said):
    study.on("vllm", f'{sys.executable} -c "{code}"', "server.start_timeout_s=1.5")
    before = set(psutil.Process().children(recursive=True))
    with pytest.raises(ServerError, match=said):
        study.run()
    assert set(psutil.Process().children(recursive=True)) == before


def test_a_server_that_listens_beyond_loopback_is_stopped(study, command, record, monkeypatch):
    monkeypatch.setattr(Child, "hosts", lambda self, port: {"0.0.0.0"} if alive(record) else set())
    with pytest.raises(ServerError, match=r"listens on 0\.0\.0\.0"):
        study.on("vllm", command).run()
    assert not alive(record)


def test_our_own_server_is_no_contention(tmp_path, monkeypatch):
    burn = "import time\nwhile time.process_time() < 0.5: pass\n"
    burn += "print('done', flush=True)\ntime.sleep(60)"
    frozen = psutil.cpu_times(percpu=True)
    monkeypatch.setattr(psutil, "cpu_times", lambda percpu: frozen)
    before, own = _cpu_seconds()[0], sum(os.times()[:4])
    child = Child(Orders([sys.executable, "-c", burn], dict(os.environ), str(tmp_path / "log")))
    wait_for(lambda: "done" in child.tail())
    discounted = before - _cpu_seconds()[0] - (sum(os.times()[:4]) - own)
    child.stop()
    assert discounted > 0.4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL), (os.killpg, signal.SIGKILL)],
    ids=["ctrl-c", "kill -9 of the command", "kill -9 of its group"],
)
def test_no_server_outlives_the_run(fresh, command, record, send, number):
    run = fresh.start(
        *("-m", "draftgate.cli", "run", "experiment=tiny", "server.dialect=vllm"),
        *(f"server.ordinary.command={command} --step-ms 2000", "server.arms.a.flags=--spec"),
    )
    wait_for(lambda: record.exists() and record.read_text().count("pid") == 2)  # In the gate.
    assert alive(record)
    send(run.pid, number)
    wait_for(lambda: not alive(record), limit_s=15)
    run.communicate()


@pytest.mark.slow
def test_a_whole_run_needs_no_weights_and_records_no_secret(
    fresh, command, serve, record, monkeypatch
):
    basic = base64.b64encode(f"me:{SECRET}-url".encode()).decode()
    by_url, by_variable = (
        serve("--spec", "--api-key", basic),
        serve("--spec", "--api-key", f"{SECRET}-env"),
    )
    monkeypatch.setenv("DRAFTGATE_API_KEY", f"{SECRET}-env")
    settings = [
        *("server.dialect=vllm", "target.model=./absent", "server.gate.prompts=1"),
        f"server.ordinary.command={command} --api-key {SECRET}-flag",
        "server.arms.own.flags=--spec --version '<b>|2'",
        f"server.arms.basic.url={by_url.url.replace('//', f'//me:{SECRET}-url@')}/v1",
        f"server.arms.bearer.url={by_variable.url}",
    ]
    done = fresh.draftgate("run", *settings)
    assert not alive(record)
    status = fresh.status(*settings)
    stages = ("workload", "server_gate", "server_baseline", "serving_decision", "report")
    assert {status[stage]["state"] for stage in stages} == {"passed"}
    assert set(fresh.evidence("server_gate")["summary"]["arms"].values()) == {"identical"}
    assert not fresh.evidence("server_timing")["undigested_modules"]
    page = (fresh.results / "report" / "latest" / "report.html").read_text()
    assert "Server gate" in page
    assert "&lt;b&gt;|2" in page

    fresh.python("-m", "draftgate.cli", "export", "bundle", "--include-private")
    assert "0 mismatches" in fresh.draftgate("verify", "results_dir=bundle").stdout
    assert "***" in (fresh.attempts("server_gate")[0] / "logs" / "ordinary.log").read_text()
    files = [file for file in fresh.work.rglob("*") if file.is_file()]
    assert [file for file in files if SECRET.encode() in file.read_bytes()] == []
    assert SECRET not in done.stdout + done.stderr
