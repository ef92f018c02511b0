"""The search for the best flags, on a stand-in that drafts as vLLM does."""

import json
import random
import shlex

import pytest
from support.requests import assistant, user, write_log

from draftgate.errors import ConfigError
from draftgate.evidence.faults import scope_of
from draftgate.evidence.verify import verify
from draftgate.pipeline.publish import refresh_report
from draftgate.pipeline.terminal import decision_text
from draftgate.subjects.server.gate import plan

pytestmark = pytest.mark.slow

SMALL = ("decoding.max_new_tokens=24", "server.gate.max_new_tokens=12", "server.warm_requests=1")
ALONE = "decision.clients=null"


def flags(method, length, **more):
    config = {"method": method, "num_speculative_tokens": length, **more}
    return f"--speculative-config {shlex.quote(json.dumps(config))}"


def verdict_of(study):
    return json.loads(refresh_report(study.plan()).with_name("verdict.json").read_text())


def standings(study):
    return study.evidence("server_gate").frame("standings").set_index("arm")


def starts(record):
    return sum(line.startswith("pid") for line in record.read_text().splitlines())


@pytest.fixture
def copying(study, tmp_path):
    """A log whose answers copy an earlier turn."""
    texts = (random.Random(at).randbytes(20).hex() for at in range(32))
    chats = ({"messages": [user("Say"), assistant(text), user(text[::-1])]} for text in texts)
    log = write_log(tmp_path / "log.jsonl", chats)
    study.settings += [f"workload.path={log}", "workload.by_length=false", "decoding.temperature=0"]
    study.settings += ["workload.tune_documents=6", "workload.test_documents=12"]
    return study


@pytest.fixture
def drafter(tmp_path):
    def write(name, **config):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(json.dumps(config))
        return tmp_path / name

    return write


def test_a_search_prices_many_settings_and_gates_and_times_only_its_finalist(copying, command):
    study = copying.on("vllm", f"{command} --step-ms 4 --row-ms 0.1", *SMALL)
    study.run()
    verdict, gate, table = verdict_of(study), study.evidence("server_gate"), standings(study)
    assert verdict["considered"] == verdict["searched"]["ngram"] == len(table) > 100
    assert verdict["arms"] == {verdict["arm"]: "identical"}
    assert verdict["flags"] == table.loc[verdict["arm"], "flags"]
    assert table.loc[verdict["arm"], "length"] >= 6  # Rows are cheap, and the outputs copy.
    assert set(table["replay_agrees"]) == {True}
    assert "suffix" in verdict["not_searched"]
    splits = study.evidence("workload").frame("prompts").set_index("prompt_id")["split"]
    assert set(splits[gate.frame("laps")["prompt_id"]]) == {"tune"}
    assert set(splits[study.evidence("server_timing").frame("requests")["prompt_id"]]) == {"test"}
    assert set(gate.frame("pass_costs")["clients"]) == {1, 4}
    page = refresh_report(study.plan()).read_text()
    assert all(one in page for one in ("longest draft", "Break-even", "To the first token"))
    assert verify(study.results).faults == []


def test_dear_rows_give_a_short_draft_and_an_off_says_why(study, command):
    study.on("vllm", f"{command} --step-ms 1 --row-ms 4", *SMALL, ALONE).run()
    verdict, spent = verdict_of(study), study.evidence("serving_decision").manifest.summary["spent"]
    assert verdict["serve"] == "off"
    assert standings(study).loc[verdict["arm"], "length"] <= 2
    assert spent["token_steps"] > spent["hit_rate"]
    said = " ".join(decision_text(study.plan()).split())
    assert "of a step, so it saves nothing" in said
    assert "Not searched: MTP layers" in said


def test_a_method_whose_counters_belie_our_replay_is_judged_only_live(study, command):
    other = f"{command} --step-ms 2 --extra-draft 4"
    study.on("vllm", other, *SMALL, ALONE, "workload.shipped=[open]").run("server_gate")
    table = standings(study)
    assert set(table["replay_agrees"].dropna()) == {False}
    assert study.evidence("server_gate").manifest.summary["searched"]["methods"]["ngram"] <= 3
    assert (table.loc[table["place"] == 1, "prompts"] > 0).all()


def test_one_long_run_of_a_drafter_gives_its_best_length(study, command, drafter):
    head = drafter("head", architectures=["LlamaForCausalLMEagle3"])
    settings = f"server.draft_model={head}", "workload.shipped=[open]"
    study.on("vllm", f"{command} --step-ms 8 --row-ms 2", *SMALL, ALONE, *settings)
    chosen = study.run("server_gate").manifest.summary["searched"]["arm"]
    table = standings(study).query("method == 'EAGLE-3 head head'")
    assert sorted(table["length"]) == [*range(1, 9)]
    assert table["predicted"].idxmax() in ("draft_model_1", "draft_model_2")  # Two are right.
    assert all('"method": "eagle3"' in one for one in table["flags"])
    assert chosen != "draft_model_8"


def test_a_finalist_with_a_fault_gives_way_to_another_method(copying, command, drafter):
    faulty = f"{command} --step-ms 6 --faulty-method ngram"
    study = copying.on("vllm", faulty, *SMALL, ALONE, f"server.draft_model={drafter('small')}")
    gate = study.run("server_gate").manifest
    (first, outcome), (second, later) = gate.summary["arms"].items()
    assert (first.startswith("ngram"), outcome) == (True, "fault")
    assert (second.startswith("draft_model"), later) == (True, "identical")
    assert study.run("server_sweep").manifest.summary["arm"] == second


def test_the_leaders_method_is_raced_however_late_it_is(copying, command, drafter, monkeypatch):
    monkeypatch.setattr(plan, "search_seconds", lambda *_: 0.0)
    settings = *SMALL, ALONE, f"server.draft_model={drafter('small')}"
    gate = copying.on("vllm", f"{command} --step-ms 4", *settings).run("server_gate")
    assert gate.manifest.summary["searched"]["arm"].startswith("ngram")


def test_answers_of_one_token_still_get_their_off(study, command, tmp_path):
    asked = (
        {"messages": [user(random.Random(at).randbytes(20).hex())], "max_tokens": 1}
        for at in range(24)
    )
    log = write_log(tmp_path / "log.jsonl", asked)
    study.on("vllm", command, ALONE, f"workload.path={log}", "decoding.from_log=[max_tokens]")
    assert study.run().manifest.summary["overall"]["verdict"] == "off"


def test_another_load_clears_no_fault_of_the_timing(study, command):
    study.on("vllm", command)
    specs = [study.plan(f"decision.clients={count}").specs["server_timing"] for count in (4, 8)]
    assert specs[0].key != specs[1].key
    assert scope_of(specs[0].ingredients) == scope_of(specs[1].ingredients)


def test_a_fault_in_the_users_own_setting_rules_out_its_method(study, command):
    own = flags("ngram", 4, prompt_lookup_min=2, prompt_lookup_max=4)
    gate = study.on("vllm", f"{command} --faulty-method ngram {own}", *SMALL, ALONE).run().manifest
    assert gate.summary["arms"] == {"your_command": "fault"}


def test_a_fault_is_not_tried_again_at_another_size(study, command):
    study.on("vllm", f"{command} --faulty-method ngram", *SMALL, ALONE)
    gate = study.run().manifest
    assert (gate.job, gate.verdict, len(gate.faults)) == ("server_gate", "failed", 1)
    assert verdict_of(study)["correct"] == "fault"


@pytest.mark.parametrize(
    ("costs", "length", "keep", "said"),
    [
        ("--step-ms 4", 1, False, "replace that setting"),
        ("--step-ms 4", 24, True, "keep that setting"),
        ("--step-ms 1 --row-ms 4", 4, False, "take that setting out"),
    ],
)
def test_a_command_that_speculates_is_an_arm_to_keep_or_not(
    copying, command, costs, length, keep, said
):
    own = flags("ngram", length, prompt_lookup_min=4, prompt_lookup_max=8)
    study = copying.on("vllm", f"{command} {own} {costs}", *SMALL, ALONE)
    study.run()
    verdict = verdict_of(study)
    assert verdict["arms"]["your_command"] == "identical"
    assert (verdict["keep"], verdict["arm"] == "your_command") == (keep, keep)
    assert said in " ".join(decision_text(study.plan()).split())


def test_servers_that_take_turns_are_started_ten_times(study, command, record):
    settings = "server.together=false", "workload.test_documents=16"
    decision = study.on("vllm", f"{command} --step-ms 2", *SMALL, *settings).run().manifest.summary
    assert decision["load"]["clients"] == 4
    assert decision["considered"] > 100
    assert starts(record) <= 10
    timed = study.evidence("server_timing").frame("requests")
    assert timed.groupby("block")["prompt_id"].nunique().tolist() == [16, 16, 16]


def test_minutes_that_are_too_few_are_refused_with_the_figure_that_would_do(study, command, record):
    study.on("vllm", f"{command} --step-ms 20", *SMALL)
    with pytest.raises(ConfigError, match=r"study.minutes=0.4 is too short.*minutes=\d+ would do"):
        study.run("server_gate", "study.minutes=0.4")
    assert starts(record) == 2  # No arm was started.
    assert (
        study.plan().specs["server_gate"].key
        == study.plan("study.minutes=9").specs["server_gate"].key
    )
