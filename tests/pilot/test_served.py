"""A server study's pilot, on a stand-in whose head is right at two positions in three."""

import json
import shlex
import sys
from pathlib import Path

import pytest
from support import standin
from support.requests import assistant, checkpoint, user, write_log
from support.requests import run_jobs as run_jobs

from draftgate.backends.servers.checkpoints import Kind, read_checkpoint
from draftgate.backends.servers.containers import Container
from draftgate.commands.export_arm import export_arm
from draftgate.errors import ConfigError
from draftgate.pilot import teacher_shard
from draftgate.pilot.served import same_model
from draftgate.pipeline.plan import Plan
from draftgate.targets.tiny import tiny_tokenizer
from draftgate.training.drafting.shards import read_shard
from draftgate.workloads.read import read_log
from draftgate.workloads.split import split_prompts

SERVER = f"{sys.executable} {standin.__file__} --step-ms 3"
PUBLISHED = {"method": "eagle3", "model": "org/head", "num_speculative_tokens": 3}
STUDY = [
    *("server.dialect=vllm", "target.model=builtin:tiny", "workload.shipped=[open]"),
    *("server.gate.prompts=2", "server.gate.noise_samples=8", "server.warm_requests=1"),
    "server.gate.draws=20",
    *("decision.max_contention=100", "decision.clients=null", "study.smoke=false"),
    *("server.presets=[ngram]", "decoding.max_new_tokens=24", "workload.tune_documents=3"),
]


@pytest.fixture
def decide(run_jobs, monkeypatch):
    monkeypatch.setattr(same_model, "shares_ids", lambda *_: True)  # Both are toys.
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    def run(flags="", *settings, job="go_no_go"):
        return run_jobs(job, *STUDY, f"server.ordinary.command={SERVER} {flags}", *settings)

    return run


@pytest.mark.slow
def test_a_head_is_exported_gated_and_timed_on_the_server(decide, tmp_path):
    decided = decide()
    training, pilot = decided.manifest.summary["training"], decided.upstream("drafter_pilot")
    assert (training["verdict"], training["predicted"]) == ("go", False)
    assert json.loads(shlex.split(training["flags"])[1])["model"] == "head"
    assert pilot.upstream("head_gate").manifest.summary["outcome"] == "identical"
    timed = pilot.upstream("head_timing").frame("requests").groupby("arm")["total_ms"].sum()
    head = training["figures"]["arm"]
    assert {*timed.index} == {"ordinary", "ngram", head}
    assert training["figures"]["gain"] == pytest.approx(timed.drop(head).min() / timed[head])
    assert decided.frame("training")["slope"].notna().all()
    assert [one["scale"] for one in training["forecasts"]] == [4, 16]

    exported = pilot.upstream("head_export")
    log = (pilot.upstream("head_gate").folder / "logs" / f"{head}.log").read_text()
    assert str(exported.folder / "train_drafter.eagle" / "head") in log
    jobs = {name: pilot.upstream(name) for name in pilot.upstream_names}
    taken = export_arm(jobs, "eagle", tmp_path / "mine").for_servers
    assert taken == {"vLLM": training["flags"].replace('"head"', f'"{tmp_path / "mine"}"')}
    for path in (tmp_path / "mine", tmp_path / "mine" / "head.gguf"):
        found = read_checkpoint(str(path), Path())
        assert (found.kind, found.width) == (Kind.EAGLE3, 32)


@pytest.mark.slow
def test_a_server_that_is_wrong_with_the_head_fails_its_gate_and_gets_no_flags(decide, tmp_path):
    gate = decide("--faulty-method eagle3", job="head_gate")
    jobs = {name: gate.upstream(name) for name in gate.upstream_names} | {"head_gate": gate}
    assert export_arm(jobs, "eagle", tmp_path / "mine").for_servers == {}
    gated = gate.manifest
    assert gated.verdict == "failed"
    assert [arm.rpartition("_")[0] for arm in gated.faults] == ["pilot_eagle"]


@pytest.mark.slow
@pytest.mark.parametrize("has_times", [True, False])
def test_a_head_that_pays_alone_but_not_under_load_gets_no_go_ahead(decide, tmp_path, has_times):
    asked = ({"prompt": f"Tell {at * 7919} {'tales ' * (at % 3)}"} for at in range(64))
    rows = [one | {"timestamp": has_times and 1.7e9 + at / 200} for at, one in enumerate(asked)]
    log = write_log(tmp_path / "log.jsonl", [{k: v for k, v in one.items() if v} for one in rows])
    loaded = ("decision.clients=4", "decision.schedules=2", "decision.load_requests=24")
    loaded += ("server.clients=[]", "workload.by_length=false")
    decided = decide("--crowded-row-ms 3", f"workload.path={log}", *loaded)
    training, headroom = (decided.manifest.summary[key] for key in ("training", "headroom"))
    assert (training["verdict"], training["cause"]) == ("inconclusive", "under_load")
    clients = round(headroom["at_once"]) if has_times else 4
    assert f"with {clients} clients at once" in training["reason"]
    workload = decided.upstream("drafter_pilot").upstream("head_timing").upstream("workload")
    prompts = read_log(log).prompts
    taught = split_prompts(prompts, seed=0, train=len(prompts), tune=0, test=0)["train"]
    spares = {*workload.frame("spares")["prompt_id"]}
    assert len(spares) > 8
    assert spares.isdisjoint(f"prompt-{one.number}" for one in taught)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--idle-method eagle3", "not_served"),
        ("--fatal-method eagle3", "not_served"),
        (f"--speculative-config '{json.dumps(PUBLISHED)}'", "already_a_head"),
    ],
)
def test_a_gain_that_would_mean_nothing_is_not_given(decide, flags, cause):
    presets = ["server.presets=[]"] * (cause == "already_a_head")
    training = decide(flags, "pilot.plan.max_scale=1", *presets).manifest.summary["training"]
    assert (training["verdict"], training["cause"]) == ("inconclusive", cause)


@pytest.mark.slow
def test_nothing_is_trained_for_a_server_that_dies_with_a_head(decide, tmp_path):
    checkpoint(tmp_path / "model")
    decided = decide("--fatal-method eagle3", f"target.model={tmp_path / 'model'}")
    assert decided.manifest.summary["training"]["cause"] == "not_served"
    assert {*decided.upstream("drafter_pilot").frame("spent")["verdict"]} == {"skipped"}


@pytest.mark.slow
def test_a_stream_that_is_held_back_is_not_taken_for_a_long_prefill(decide):
    decided = decide("--held --row-ms 6")
    assert decided.manifest.summary["training"]["cause"] == "unsettled"
    assert decided.upstream("drafter_pilot").frame("cases")["prefill_share"].max() < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("is_own", [True, False])
def test_the_teacher_reads_the_answers_of_the_servers_model_and_no_other(
    decide, tmp_path, monkeypatch, is_own
):
    """A name in the log proves nothing, so the answers must also be like the model's own."""
    if is_own:
        monkeypatch.setattr(teacher_shard, "could_have_written", lambda *_: True)

    def row(at):
        reply = {"choices": [{"message": {"content": "Theirs." if at % 2 else "Our own."}}]}
        messages = [user(f"Tell {at * 7919} tales")]
        return {"model": "other" if at % 2 else "toy", "messages": messages, "response": reply}

    log = write_log(tmp_path / "log.jsonl", [row(at) for at in range(96)])
    shard = decide("", f"workload.path={log}", job="teacher_shard.0")
    streams = read_shard(shard.folder / "shard.safetensors").streams
    taught = {tiny_tokenizer().decode(one.outputs) for one in streams}
    assert taught == {"Our own."} if is_own else taught.isdisjoint({"Our own.", "Theirs."})
    assert shard.records("cost")[0].foreign_responses == (0 if is_own else len(streams))


@pytest.mark.slow
def test_the_head_is_timed_on_the_commonest_stratum_and_on_later_turns(decide, tmp_path):
    def turns(at):
        asked = [
            user(f"Tell {at * 7919} tales, or {at**5}"),
            assistant("Done."),
            user(f"More {at}"),
        ]
        labels = {"category": f"a{at % 6}" if at < 24 else "support", "document": f"d{at}"}
        return [labels | {"messages": asked[:depth]} for depth in (1, 3)]

    log = write_log(tmp_path / "log.jsonl", [row for at in range(240) for row in turns(at)])
    sizes = "pilot.prompts=4", "workload.test_documents=8"
    job = decide("", f"workload.path={log}", *sizes, job="head_timing")
    timed = job.frame("requests").query("stratum == 'support'").groupby("document")["prompt_id"]
    assert timed.ngroups >= 2
    assert {*timed.nunique()} == {2}


def test_another_models_checkpoint_is_refused_before_anything_is_trained(run_jobs):
    with pytest.raises(ConfigError, match="its tokenizer gives other ids"):
        run_jobs("same_model", *STUDY, f"server.ordinary.command={SERVER}")


def test_naming_the_weights_adds_a_pilot_of_one_head_and_repeats_no_server_job():
    server = ["experiment=tiny", "server.dialect=vllm", "server.ordinary.command=true"]
    without, named = Plan(server).specs, Plan([*server, "target.model=builtin:tiny"]).specs
    assert (without["go_no_go"].left_out, named["go_no_go"].left_out) == (True, False)
    assert named["serving_decision"].key == without["serving_decision"].key
    assert named["lookup_baseline"].left_out
    trained = [name.partition(".")[2] for name in named if name.startswith("train_drafter")]
    assert trained == ["eagle-on-1", "eagle-on-2", "eagle"]


def test_a_container_is_given_the_heads_folder_to_read():
    folder = Path("/my results/it's $here")
    command = Container.mounting("sudo docker run -p 80:80 image --run", folder, Path("/in"))
    assert shlex.split(command)[2:5] == ["run", f"--volume={folder}:/in:ro", "-p"]


@pytest.mark.slow
def test_a_head_that_never_saw_the_servers_schemas_gets_no_no_go(decide, tmp_path):
    schema = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "object"}}}
    rows = [{"messages": [user(f"{at * 7919}?")], "response_format": schema} for at in range(64)]
    log = f"workload.path={write_log(tmp_path / 'log.jsonl', rows)}"
    decided = decide("", log, "workload.by_length=false", "pilot.plan.min_gain=3")
    assert decided.manifest.summary["training"]["cause"] == "untaught"
