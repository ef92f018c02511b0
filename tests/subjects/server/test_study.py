"""From the gate to the decision, on stand-ins."""

import hashlib
import itertools
import json
import shutil
import time
from collections import Counter
from types import SimpleNamespace

import pytest
from support import standin
from support.tracked import runs_of

from draftgate.cli import main
from draftgate.decoding.trace import Result
from draftgate.errors import EvidenceError, ServerError
from draftgate.evidence.verify import verify
from draftgate.measure.timer import Call
from draftgate.pipeline import runner
from draftgate.pipeline.publish import publish
from draftgate.pipeline.status import stage_statuses
from draftgate.pipeline.terminal import decision_text
from draftgate.settings.server import Endpoint
from draftgate.study.prompts import Encoded
from draftgate.subjects.server.subject import ServerSubject

pytestmark = pytest.mark.slow


def lines(record, kind):
    return [line for line in record.read_text().splitlines() if line.startswith(kind)]


def is_timed(body):
    return body.get("stream") and body["max_tokens"] == 16


def prompt_of(body):
    return tuple(standin.encode(body))


def test_the_answer_is_the_flags_of_the_arm_that_the_tune_split_chose(study, command, record):
    arms = {
        "slow": "--spec --step-ms 40",
        "fast": "--spec --step-ms 1",
        "wrong": "--spec --flaw swap",
    }
    flags = [f"server.arms.{name}.flags={own}" for name, own in arms.items()]
    few = ["server.gate.max_new_tokens=12", "decoding.max_new_tokens=9"]
    summary = study.on("vllm", f"{command} --step-ms 8", *flags, *few).run().manifest.summary
    server = summary["server"]
    assert (server["arm"], server["flags"]) == ("fast", arms["fast"])
    assert server["arms"] == {"slow": "identical", "fast": "identical", "wrong": "fault"}
    assert [row["stratum"] for row in summary["serving"]] == ["continue", "copy", "edit"]
    assert f"\n  {arms['fast']}\n" in decision_text(study.plan())

    tuned, timed = (
        study.evidence(job).frame("requests") for job in ("server_sweep", "server_timing")
    )
    assert set(tuned["arm"]) == {"ordinary", "slow", "fast"}
    assert set(timed["arm"]) == {"ordinary", "fast"}
    assert not set(tuned["document"]) & set(timed["document"])
    assert set(timed.groupby(["stratum", "arm"])["place"].mean()) == {0.5}
    baseline = study.evidence("server_baseline")
    assert baseline.manifest.summary["hit_rate"] == pytest.approx(1.0, abs=0.1)
    assert list(baseline.frame("gains")["level"]) == [1, 2, 4]
    audit = verify(study.results)
    assert (audit.faults, audit.rederived) == ([], 7)


def test_two_equal_servers_never_get_an_on(study, serve):
    study.on(
        "openai", serve("--step-ms", "1"), "decision.clients=null", same=serve("--step-ms", "1")
    )
    summary = study.run().manifest.summary
    assert "on" not in [
        row["verdict"] for row in [*summary["serving"], summary["server"]["overall"]]
    ]
    assert any("nothing proves that it speculated" in one for one in summary["server"]["caveats"])
    assert "Should I serve it? Yes" not in decision_text(study.plan())


def test_an_arm_gets_no_credit_for_a_cache_hit_that_the_ordinary_server_missed():
    def call(prefill_ms, reused):
        return Call(0, Result([1], "eos", [], prefill_ms, prefill_ms + 50, reused_tokens=reused), 0)

    endpoints = dict.fromkeys(("ordinary", "arm"), Endpoint(command="serve"))
    subject = ServerSubject.__new__(ServerSubject)
    subject.fleet = SimpleNamespace(endpoints=endpoints)
    calls = {
        "ordinary": [call(900, 10), call(100, 500), call(200, 10)],
        "arm": [call(100, 500), call(900, 10), call(190, 10)],
    }
    evened = subject.evened(calls)
    assert [one.result.total_ms for one in evened["arm"]] == [950, 950, 240]
    assert [one.result.total_ms for one in evened["ordinary"]] == [950, 150, 250]


def test_a_fault_that_begins_after_the_gate_ends_the_timing(study, serve):
    arm = serve("--spec")
    study.on("vllm", serve(), "decoding.max_new_tokens=32", arm=arm).run("server_gate")
    arm.asked.flaw = "late"
    found = study.run()
    assert (found.manifest.job, found.manifest.verdict) == ("server_timing", "failed")
    assert "token 21 has a regret" in found.manifest.reason
    assert (found.folder / "reproduce_arm.py").exists()


def test_a_url_that_may_remember_is_sent_no_timed_prompt_twice(study, serve):
    arm = serve("--spec")
    study.on(
        "vllm",
        serve(),
        "workload.train_documents=8",
        arm=arm,
        other=serve("--spec", "--step-ms", "9"),
    )
    summary = study.run().manifest.summary
    sent, timed = Counter(map(prompt_of, arm.bodies)), []
    tokens = {
        one.prompt_id: one.tokens for one in study.evidence("workload").rows("prompt_text", Encoded)
    }
    for job, table in (("sweep", "requests"), ("timing", "requests"), ("load", "served")):
        timed += {*study.evidence(f"server_{job}").frame(table)["prompt_id"]}
    assert len(timed) > 6 + 24  # Some were sent under load.
    assert {sent[tuple(tokens[name])] for name in timed} == {1}
    assert "Reached by URL: ordinary and arm" in summary["server"]["caveats"][0]


@pytest.mark.parametrize(("remembers", "twice"), [("true", False), ("false", True)])
def test_our_own_server_is_started_anew_if_it_may_remember(
    study, serve, command, record, remembers, twice
):
    settings = f"server.arms.arm.remembers={remembers}", "server.ordinary.remembers=false"
    study.on("vllm", serve(), *settings, arm=f"{command} --spec").run("server_gate")
    record.unlink()
    study.run()
    assert (max(Counter(lines(record, "prompt")).values()) > 1) == twice


def test_servers_that_do_not_fit_together_take_turns_in_blocks(study, command, record):
    settings = (
        "server.together=false",
        "server.block=6",
        "decision.clients=null",
        "server.warm_requests=0",
    )
    summary = study.on("vllm", command, *settings, arm=f"{command} --spec").run().manifest.summary
    pids = [line.split()[1] for line in lines(record, "prompt")[-48:]]
    assert [len([*run]) for _, run in itertools.groupby(pids)] == [6, 12, 6, 6, 12, 6]
    assert any("in blocks" in one for one in summary["server"]["caveats"])


@pytest.mark.parametrize("trouble", [429, 503, "cut"])
def test_a_request_that_was_sent_again_counts_in_no_figure(study, serve, trouble):
    arm, count = serve("--spec"), itertools.count()
    study.on("vllm", serve(), "decision.clients=null", "server.warm_requests=0", arm=arm)
    study.run("server_gate")
    arm.trouble = lambda body: trouble if is_timed(body) and next(count) == 2 else None
    summary = study.run().manifest.summary
    retried = study.evidence("server_timing").frame("requests").query("condition == 'retried'")
    assert dict(zip(retried["arm"], retried["tries"], strict=True)) == {"ordinary": 1, "arm": 2}
    assert study.evidence("server_baseline").frame("seen")["requests"].max() == 23
    assert any(
        "1 of the test prompts had to be sent again" in one for one in summary["server"]["caveats"]
    )


@pytest.mark.parametrize(
    ("trouble", "said"),
    [
        (503, "answered /v1/chat/completions with 503 Service Unavailable, in 2 tries"),
        (400, "with 400 Bad Request\nIt said"),
        ("cut", "ended a reply before its output had ended, in 2 tries"),
        ("hang", "did not finish /v1/chat/completions within server.timeout_s, 1 s"),
        ("ping", "did not finish /v1/chat/completions within server.timeout_s, 1 s"),
    ],
)
def test_a_lasting_fault_ends_the_job_with_its_cause(study, serve, trouble, said):
    arm = serve("--spec")
    arm.trouble = lambda body: trouble if body["stream"] else None
    limit_s = 1 if trouble in ("hang", "ping") else 30
    study.on("vllm", serve(), "server.retries=1", f"server.timeout_s={limit_s}", arm=arm)
    with pytest.raises(ServerError, match=said):
        study.run("server_gate")
    arm.trouble = lambda body: None
    assert study.run("server_gate", "server.timeout_s=60").manifest.resumed == 1


def test_a_server_that_dies_is_reported_and_the_job_resumes(study, command, record, tmp_path):
    poison, settings = tmp_path / "poison", ("decision.clients=null", "server.warm_requests=0")
    study.on("vllm", command, *settings, arm=f"{command} --spec --die-if {poison}")
    study.run("server_gate")
    poison.touch()
    with pytest.raises(ServerError, match=r"(?s)`arm` exited with 3\nThe end of .*out of memory"):
        study.run()
    plan = study.plan()
    assert stage_statuses(plan, plan.store())["server_baseline"].reason.endswith("exited with 3")
    before = len(lines(record, "prompt"))
    poison.unlink()
    study.run()
    timing = study.evidence("server_timing")
    assert len(lines(record, "prompt")) - before == 2 * (24 - 2)
    assert Counter(timing.frame("requests")["condition"]) == {"measured": 48}
    assert "out of memory" in (timing.folder / "logs" / "arm.log").read_text()
    assert timing.manifest.outputs["logs/arm.log"].private


def test_a_changed_server_behind_the_same_url_is_noticed(study, serve):
    arm = serve("--spec")
    study.on("sglang", serve(), arm=arm).run("server_gate")
    planned = study.plan()
    assert stage_statuses(planned, planned.store())["server_gate"].state == "passed"
    arm.asked.version = "2.0"
    plan = study.plan()
    status = stage_statuses(plan, plan.store())["server_gate"]
    assert (status.state, status.reason) == ("stale", "changed: setting identities.arm")
    runner.run(planned.specs["server_sweep"], planned.root)
    with pytest.raises(EvidenceError, match="is not what answered at its URL"):
        runner.run(planned.specs["server_timing"], planned.root)


def test_evidence_stays_current_while_its_server_is_down(study, serve):
    arm = serve("--spec")
    study.on("vllm", serve(), "server.retries=0", arm=arm).run("server_gate")
    arm.shutdown()
    arm.server_close()
    plan = study.plan()
    assert stage_statuses(plan, plan.store())["server_gate"].state == "passed"
    with pytest.raises(ServerError, match="`arm` cannot be reached"):
        study.run()


def test_a_key_holds_the_command_the_program_and_a_local_model(study, tmp_path):
    program, library, model = (tmp_path / name for name in ("server", "libggml-cpu.so", "m.gguf"))
    for file in (program, library, model):
        file.touch(0o755)
    study.on("llama.cpp", f"{program} --model={model}")
    keys = [study.plan().specs["server_gate"].key]
    for file in (program, library, model):
        file.write_text("changed")
        keys.append(study.plan().specs["server_gate"].key)
    keys.append(study.plan("server.presets=[ngram_mod]").specs["server_gate"].key)
    assert len(set(keys)) == 5
    assert study.plan("server.timeout_s=5").specs["server_gate"].key == keys[3]


def test_a_preset_that_the_server_lacks_is_left_out(study, command):
    study.on("vllm", command, "server.presets=[suffix]", arm=f"{command} --spec")
    summary = study.run("server_gate").manifest.summary
    assert summary["arms"] == {"arm": "identical"}
    assert summary["left_out"] == {"suffix": "the server `suffix` exited with 2"}


def test_a_prompt_that_a_log_repeats_is_timed_once_on_a_server_that_may_remember(
    study, serve, tmp_path
):
    texts = [hashlib.sha256(bytes(at % 20)).hexdigest() for at in range(60)]
    (log := tmp_path / "log.jsonl").write_text(
        "".join(json.dumps({"id": at, "prompt": text}) + "\n" for at, text in enumerate(texts))
    )
    arm = serve("--spec")
    study.on("vllm", serve(), f"workload.path={log}", "server.warm_requests=0", arm=arm)
    study.run("server_gate")
    arm.bodies.clear()
    study.run()
    assert set(Counter(map(prompt_of, filter(is_timed, arm.bodies))).values()) == {1}


def test_no_on_rests_on_prompts_that_a_url_may_remember_from_an_earlier_run(study, serve):
    slow, fast = serve("--step-ms", "5"), serve("--spec")
    first = study.on("vllm", slow, "decision.clients=null", arm=fast).run()
    assert first.manifest.summary["overall"]["cause"] != "remembered"
    assert not study.evidence("server_timing").frame("requests")["sent_before"].any()
    study.run("serving_decision", "decision.min_speedup=1.0")
    timing = study.evidence("server_timing", "decision.min_speedup=1.0")
    assert timing.frame("requests")["sent_before"].all()
    assert timing.manifest.summary["overall"]["verdict"] != "on"


def test_a_url_that_has_learnt_the_log_is_found_with_no_record_of_who_sent_it(study, serve):
    slow, learner = serve("--step-ms", "5"), serve("--spec", "--learns")
    study.on("vllm", slow, "decision.clients=null", "decoding.max_new_tokens=24", arm=learner)
    for has_served in (False, True):
        shutil.rmtree(study.results, ignore_errors=True)
        overall = study.run().manifest.summary["overall"]
        assert (
            study.evidence("server_gate").manifest.summary["know_the_log"] == ["arm"] * has_served
        )
        assert (overall["cause"] == "remembered") == has_served


def test_a_url_without_draft_counts_shows_by_its_times_that_it_learns(study, serve):
    arms = {"learner": serve("--spec", "--learns", "--step-ms", "2")}
    arms["plain"] = serve("--spec", "--step-ms", "2")
    gate = study.on("openai", serve(), "server.gate.draws=20", **arms).run("server_gate")
    assert gate.manifest.summary["know_the_log"] == ["learner"]


def test_a_prompt_cache_is_not_taken_for_a_drafter_that_learns(study, serve):
    arm, seen = serve("--spec", "--step-ms", "2"), set()

    def prefill(body):
        if "long story" in (text := str(body.get("messages"))) and text not in seen:
            seen.add(text)
            time.sleep(0.15)

    arm.trouble = prefill
    gate = study.on("openai", serve(), "server.gate.draws=20", arm=arm).run("server_gate")
    assert (bool(seen), gate.manifest.summary["know_the_log"]) == (True, [])


def test_a_servers_report_and_runs_lead_with_its_flags_and_its_faulty_arm(study, command, capsys):
    flags = ["server.arms.good.flags=--spec", "server.arms.wrong.flags=--spec --flaw swap"]
    study.on("vllm", command, *flags, "decision.clients=null", "decoding.max_new_tokens=9").run()
    publish(study.plan())
    page = (study.results / "report" / "latest" / "report.html").read_text().partition("<h2")[0]
    assert "<pre>--spec</pre>" in page
    assert "Do not use “wrong”: outputs were wrong." in page
    assert "<dfn>good</dfn>: the server with --spec." in page
    overall = study.evidence("server_baseline").manifest.summary["overall"]
    [arm] = runs_of(study.results, "params.measured_in = 'server_baseline'")
    assert (arm.data.tags["arm"], arm.data.metrics["speedup_low"]) == ("good", overall["low"])
    assert (
        main(["export", str(study.results.with_name("out")), "--drafter", "good", *study.settings])
        == 1
    )
    assert "good is a server" in capsys.readouterr().err
