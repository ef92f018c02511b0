"""Which server was measured: a change is seen, or the verdict says that it could not be."""

import contextlib
import json
import os
import sys

import pytest
from support import standin

from draftgate.backends.servers.connection import Connection
from draftgate.errors import EvidenceError, ServerError
from draftgate.host import gpus
from draftgate.host.child import Child
from draftgate.host.keeper import Orders
from draftgate.pipeline.publish import refresh_report
from draftgate.pipeline.resources import request_of
from draftgate.pipeline.status import stage_statuses
from draftgate.pipeline.terminal import decision_text
from draftgate.settings.server import ConnectionSettings, Endpoint
from draftgate.subjects.server.hidden import HiddenFiles, hashes_of

ALONE = ("decision.clients=null", "server.arms.arm.remembers=false")


def gate_of(study):
    return study.plan().specs["server_gate"]


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("command", "changed"),
    [
        ("numactl --cpunodebind 0 serve", "bin/serve"),
        ("numactl -C 0-3 ./own/serve", "own/libggml-cpu.so"),
        ("env A=1 PATH=own serve", "own/serve"),
        ("env -u A serve", "bin/serve"),
        ("uv run inner", ".venv/bin/inner"),
        ("uv run inner", "uv.lock"),
        ("./start", "own/serve"),
        ("./start", "m.gguf"),
        ("sh -c 'exec serve -m m.gguf'", "bin/serve"),
        ("serve --config c.yaml", "model/model.safetensors"),
        ("LLAMA_ARG_MODEL=m.gguf serve", "m.gguf"),
        ("serve", "home/llama.cpp/config.ini"),
    ],
)
def test_a_key_holds_what_lies_behind_a_wrapper_or_a_settings_file(
    study, tmp_path, monkeypatch, command, changed
):
    for name in ("bin/serve", "bin/numactl", "bin/uv", "own/serve", "model/config.json", changed):
        write(tmp_path / name)
    write(tmp_path / "start", '#!/bin/sh\nMODEL=m.gguf\nexec ./own/serve -m "$MODEL" "$@"')
    write(tmp_path / "c.yaml", "model: model  # A folder.")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "home"))
    before = gate_of(study.on("llama.cpp", command)).key
    assert gate_of(study).key == before
    write(tmp_path / changed, "upgraded")
    assert gate_of(study).key != before


def test_inherited_variables_are_in_the_key_and_their_values_are_not(study, monkeypatch):
    before = gate_of(study.on("llama.cpp", "true")).key
    monkeypatch.setenv("LLAMA_API_KEY", "another")
    assert gate_of(study).key == before
    monkeypatch.setenv("LLAMA_ARG_ALIAS", "canary")
    assert gate_of(study).key != before
    assert "canary" not in gate_of(study).model_dump_json()


@pytest.mark.parametrize(
    ("words", "known"),
    [("-m {0}", True), ("-hf org/m --lora {0}", False), ("-hf org/m -md {0}", False)],
)
def test_a_local_adapter_does_not_pass_for_the_model(study, tmp_path, words, known):
    write(tmp_path / "m.gguf")
    study.on("llama.cpp", f"true --offline {words.format(tmp_path / 'm.gguf')}")
    assert (gate_of(study).ingredients.settings["unhashed"] == []) == known


@pytest.mark.slow
def test_a_program_that_no_word_names_is_owned_up_to(study, tmp_path):
    code = f"__import__('runpy').run_path({standin.__file__!r}, run_name='__main__')"
    write(tmp_path / "opaque", f"#!{sys.executable} -S\n{code}")
    study.on("vllm", str(tmp_path / "opaque"), "server.arms.arm.flags=--spec")
    caveats = study.run("server_sweep").manifest.summary["caveats"]
    assert "model and program" in caveats[0]


def launcher(folder, command, before=""):
    """A program whose words say nothing of what it runs."""
    (folder / "inner").write_text(f'{before}\n{command} "$@"')
    start = f"os.execv('/bin/sh', ['sh', '{folder}/inner', *sys.argv[1:]])"
    write(folder / "launch", f"#!{sys.executable} -S\nimport os, sys\n{start}")
    return str(folder / "launch")


@pytest.mark.slow
@pytest.mark.parametrize("changed", ["m.gguf", "bin/serve", "lib/python3/site-packages"])
def test_what_a_launcher_loads_is_measured_anew_once_it_is_replaced(study, tmp_path, changed):
    package = tmp_path / "lib/python3/site-packages/vllm-1.dist-info/RECORD"
    for file in (tmp_path / "m.gguf", package):
        write(file)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/serve").symlink_to(os.path.realpath(sys.executable))
    command = f"PATH={tmp_path}/bin serve -S {standin.__file__} --model {tmp_path}/m.gguf"
    study.on("vllm", launcher(tmp_path, command), "server.arms.arm.flags=--spec")
    first = gate_of(study).key
    study.run("workload")
    assert gate_of(study).key == first

    file, keys = package if "lib" in changed else tmp_path / changed, {first}
    for change in (lambda: file.rename(tmp_path / "kept"), lambda: write(file, "upgraded")):
        change()
        keys.add(gate_of(study).key)
    assert len(keys) == 3
    (tmp_path / "kept").replace(file)
    assert gate_of(study).key == first


@pytest.mark.slow
def test_a_copy_that_a_launcher_makes_for_one_start_changes_no_key(study, tmp_path, command):
    copy = f"M={tmp_path}/$$.gguf; echo $$ > $M"
    study.on(
        "vllm", launcher(tmp_path, f"{command} --model $M", copy), "server.arms.a.flags=--spec"
    )
    first = gate_of(study).key
    study.run("workload")
    (staged, *_) = tmp_path.glob("*.gguf")
    staged.unlink()
    assert gate_of(study).key == first


def test_a_hidden_file_must_be_what_the_plan_saw_if_it_saw_one(tmp_path):
    write(model := tmp_path / "m.gguf")
    files = HiddenFiles(tmp_path, Endpoint(command="launch"))
    files.note(first := hashes_of([model]))
    write(model, "upgraded")
    upgraded, planned = hashes_of([model]), files.changes()
    assert "m.gguf" not in str(planned)
    files.check(upgraded, planned)
    for loaded, plan in ((upgraded, {}), (first, planned)):
        with pytest.raises(EvidenceError, match="changed after this run was planned"):
            files.check(loaded, plan)
    model.unlink()  # As the planning host sees a disk of the measuring one.
    files.check(first, files.changes())


def test_another_program_on_our_port_does_not_pass_for_a_server_that_has_ended(serve):
    with Child(Orders(["false"], dict(os.environ))) as child:
        child.wait()
        connection = Connection("ours", serve().url, ConnectionSettings(), child=child)
        with contextlib.closing(connection), pytest.raises(ServerError, match="exited with 1"):
            connection.persist(lambda: connection.page("/health"))


@pytest.mark.slow
def test_nothing_is_kept_of_a_build_that_was_swapped_in_for_a_while(study, serve):
    arm, other = serve("--spec"), []
    study.on("vllm", serve(), *ALONE, "server.warm_requests=0", "server.retries=0", arm=arm).run(
        "server_sweep"
    )
    arm.bodies.clear()

    def swap(body):
        if len(arm.bodies) > 4:
            arm.asked.version = "2.0"
            other.append(standin.encode(body))

    arm.trouble = swap
    with pytest.raises(EvidenceError, match="is not what answered"):
        study.run()
    arm.trouble, arm.asked.version = lambda body: None, "1.0"
    arm.bodies.clear()
    study.run()
    assert other[0] in map(standin.encode, arm.bodies)


@pytest.mark.slow
def test_a_model_that_changes_in_mid_job_is_seen(study, serve):
    arm = serve("--spec")
    study.on("vllm", serve(), *ALONE, arm=arm).run("server_sweep")
    arm.trouble = lambda body: setattr(arm, "root", "org/other")
    with pytest.raises(EvidenceError, match="is not what answered"):
        study.run()


@pytest.mark.slow
def test_a_url_that_refuses_is_not_current_and_one_that_is_down_is_said_to_be(study, serve):
    arm = serve("--spec")
    study.on("vllm", serve(), *ALONE, "server.retries=0", arm=arm).run()
    arm.asked.api_key = "new"
    assert stage_statuses(plan := study.plan(), plan.store())["serving_decision"].state == "stale"
    with pytest.raises(ServerError, match="401"):
        study.run()
    arm.shutdown()
    arm.server_close()
    assert "cannot be reached now" in " ".join(decision_text(study.plan()).split())
    verdict = json.loads(refresh_report(study.plan()).with_name("verdict.json").read_text())
    assert (verdict["decided"], verdict["unreached"]) == (True, ["arm"])


@pytest.mark.slow
def test_servers_on_an_accelerator_that_we_cannot_see_take_turns(study, command, monkeypatch):
    monkeypatch.setattr(Child, "devices", lambda self: {"/dev/null", "/dev/kfd"})
    study.on("vllm", command, "server.arms.arm.flags=--spec")
    assert study.run("server_gate").manifest.summary["together"] is False


@pytest.mark.parametrize(
    ("device", "saw", "unseen"),
    [("/dev/nvidia0", True, False), ("/dev/nvidia0", False, True), ("/dev/null", False, False)],
)
def test_an_nvidia_gpu_is_seen_only_if_its_memory_moved(monkeypatch, device, saw, unseen):
    monkeypatch.setattr(sys, "platform", "linux")
    assert gpus.is_unseen({device}, nvml_saw_it=saw) == unseen


@pytest.mark.parametrize(
    ("words", "count"),
    [("", 1), ("-tp 2 --pipeline-parallel-size=2", 4), ("-ngl 0", 0), ("--device cpu", 0)],
)
def test_a_job_that_starts_a_server_asks_a_cluster_for_its_gpus(study, words, count):
    plan = study.on("vllm", f"true {words}").plan()
    assert [request_of(plan, job).gpus for job in ("server_timing", "serving_decision")] == [
        count,
        0,
    ]
