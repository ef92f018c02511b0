"""`draftgate check`, as a CI job runs it."""

import json
from xml.etree import ElementTree

import pytest
from support.requests import user, write_log
from support.standin import running
from support.talker import Talker
from support.workflow import CHECKOUT, warmed

from draftgate.cli import main
from draftgate.evidence.verify import verify
from draftgate.settings.server import Endpoint
from draftgate.subjects.server.jobs import ServerStudy

pytestmark = pytest.mark.slow

CANARY = "canary-Tq4"


@pytest.fixture
def check(study, tmp_path, capfd, monkeypatch):
    for name, value in warmed(CHECKOUT / "src").items():
        monkeypatch.setenv(name, value)
    rows = (
        {"id": f"{CANARY}{at}", "messages": [user(f"{at**9} {CANARY} {at**7}")]} for at in range(60)
    )
    log = write_log(tmp_path / "log.jsonl", rows)
    study.settings += [
        f"workload.path={log}",
        "workload.by_length=false",
        "workload.test_documents=12",
        "decoding.max_new_tokens=8",
    ]

    def run(*words):
        status = main(
            ["check", *study.settings, "--junit", str(file := tmp_path / "junit.xml"), *words]
        )
        (summary, progress), suite = capfd.readouterr(), ElementTree.parse(file).getroot()[0]
        assert CANARY not in summary + progress + file.read_text()
        assert (int(suite.get("failures")) > 0) == (status == 1)
        run.progress = progress
        cases = {(one.get("classname"), one.get("name")): one[0].tag for one in suite}
        return status, summary, cases

    return run


def test_it_checks_the_flags_that_a_study_chose_and_leaves_the_study_alone(study, command, check):
    arms = "server.arms.fast.flags=--spec", "server.arms.wrong.flags=--spec --flaw swap"
    study.on(
        "vllm",
        f"{command} --step-ms 8",
        "decision.clients=null",
        "server.gate.draws=20",
        "server.gate.max_new_tokens=12",
    ).run("serving_decision", *arms)
    before = sorted(study.results.glob("s*/*/*/evidence.json"))
    status, summary, cases = check()
    assert (status, [*cases]) == (0, [("fast", "outputs"), ("fast", "speed")])
    assert summary.startswith("## draftgate check: passed")
    assert sorted(study.results.glob("s*/*/*/evidence.json")) == before
    assert (verify(study.results).faults, verify(study.results / "check").faults) == ([], [])


def test_a_fault_fails_it_and_a_slow_arm_too(study, command, check):
    arms = (
        "server.arms.slow.flags=--spec --step-ms 60",
        "server.arms.wrong.flags=--spec --flaw swap",
    )
    study.on("vllm", f"{command} --step-ms 1", *arms)
    status, _, cases = check()
    assert (status, cases["wrong", "outputs"], cases["slow", "speed"]) == (1, "failure", "failure")
    assert cases["slow", "outputs"] == "system-out"


def test_against_an_old_build_it_reports_changes_and_speed(study, command, check):
    study.on("vllm", f"{command} --step-ms 20", "server.arms.served.flags=--spec")
    status, summary, cases = check("--against", f"{command} --step-ms 1 --flaw rounding")
    assert (status, cases["served", "speed"]) == (1, "failure")
    assert cases["served", "against the old build"] == "system-out"
    assert "the speed of the old build" in summary
    (manifest,) = (study.results / "check" / "server_check").glob("*/1/evidence.json")
    found = json.loads(manifest.read_text())["summary"]["arms"]["served"]
    assert 0 < found["changed"] <= found["compared"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "has chosen flags"),
        (["server.arms.a.flags=--unknown"], "exited with 2"),
        (["server.arms.a.flags=--spec", "--against", "absent-program"], "was not found"),
        (["server.arms.a.flags=--spec", "--against", "a | b"], "no shell runs it"),
        (["server.arms.a.flags=--step-ms 0"], "no drafted token"),
        (["server.presets=[ngram]", "server.draft_model=org/small"], "has chosen flags"),
        (["seeed=1"], "unknown config key"),
    ],
)
def test_what_keeps_it_from_an_answer_is_neither_a_pass_nor_a_fault(
    study, command, check, words, said
):
    study.on("vllm", command)
    status, summary, _ = check(*words)
    assert (status, said in summary) == (2, True)


@pytest.mark.parametrize(
    ("given", "old", "line"),
    [
        ("server.arms.a.flags=--spec-type ngram-mod", "{0} -t 1", "{0} -t 1 --spec-type ngram-mod"),
        ("server.ordinary.command={0} --spec-type ngram-mod", "{0}", "{0} --spec-type ngram-mod"),
        ("server.arms.a.flags=--spec-type ngram-mod", "{0} --spec-default", "{0} --spec-default"),
    ],
)
def test_the_old_command_gets_the_arms_flags_unless_it_has_its_own(study, given, old, line):
    config = study.on("llama.cpp", "true", given.format("true"), "server.presets=[]").plan().config
    job = ServerStudy(config).check(Endpoint(command=old.format("echo")), 0.03)
    assert [*job.settings[-1].servers.values()][-1].line == line.format("echo")


def test_a_new_build_that_no_longer_enforces_a_schema_fails(study, check, tmp_path):
    asks = {
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "n", "schema": {"type": "object", "properties": {"a": {}}}},
        }
    }
    rows = ({"messages": [user(f"{at**9} {at**7}")], **asks} for at in range(40))
    write_log(tmp_path / "log.jsonl", rows)
    study.settings.remove("decoding.max_new_tokens=8")
    with (
        running(Talker(enforces=False)) as ordinary,
        running(Talker(spec=True, enforces=False)) as new,
        running(Talker(spec=True)) as old,
    ):
        study.on("openai", ordinary, served=new)
        status, summary, cases = check("--against", old.url)
    assert (status, cases["served", "against the old build"]) == (1, "failure")
    assert "is no longer enforced" in summary


@pytest.fixture
def greedy(study, check, tmp_path):
    rows = ({"messages": [user(f"{at**9} logged {at**7}")], "temperature": 0} for at in range(120))
    write_log(tmp_path / "log.jsonl", rows)
    study.settings += ["workload.test_documents=24", "decoding.max_new_tokens=48"]
    return check


def test_a_change_from_the_old_build_is_held_to_the_new_ordinary_server(study, serve, greedy):
    study.on("vllm", serve(), a=serve("--spec", "--flaw", "late_in_logs"))
    for _ in range(2):
        status, summary, cases = greedy("--against", serve("--spec").url)
        assert (status, cases["a", "outputs"]) == (1, "failure")
        assert ("check/" in summary, "did not start" in summary) == (True, False)


def test_a_build_that_cuts_its_streams_does_not_pass(study, serve, greedy):
    new, seen = serve("--spec"), set()

    def trouble(body):
        if body["stream"] and body.get("max_tokens") == 48 and str(body["messages"]) not in seen:
            seen.add(str(body["messages"]))
            return "cut" if len(seen) % 2 else None
        return None

    new.trouble = trouble
    study.on("vllm", serve(), a=new)
    status, summary, _ = greedy("--against", serve("--spec", "--step-ms", "8").url)
    assert (status, "had to be sent again" in summary) == (2, True)


def test_an_old_build_that_stays_up_gets_other_prompts_until_none_is_left(study, serve, greedy):
    old = serve("--spec", "--step-ms", "12")
    study.on("vllm", serve(), a=serve("--spec"))
    assert [greedy("--against", old.url)[0] for _ in range(2)] == [0, 0]
    assert len({str(body["messages"]) for body in old.bodies if body.get("max_tokens") == 48}) > 23
    status, summary, _ = greedy("--against", old.url)
    assert (status, "may remember them" in summary) == (2, True)


def test_an_old_build_that_serves_other_clients_flatters_no_new_one(study, serve, check):
    study.on("vllm", serve(), "decision.max_contention=0.25", a=serve("--spec"))
    old = serve("--spec", "--step-ms", "12", "--other-requests", "3")
    status, summary, _ = check("--against", old.url)
    assert (status, "server slots busy" in summary) == (2, True)


def test_an_old_build_that_learns_is_no_measure_of_a_slowdown(study, serve, check):
    study.on("vllm", serve(), a=serve("--spec", "--step-ms", "8"))
    status, summary, _ = check("--against", serve("--spec", "--learns").url)
    assert (status, "old build's drafter learns" in summary) == (2, True)


def test_an_error_that_quotes_a_prompt_stays_out_of_the_jobs_log(study, serve, check):
    arm = serve("--spec")
    arm.trouble = lambda body: 503 if CANARY in str(body) else None
    study.on("vllm", serve(), "server.retries=0", a=arm)
    assert check()[0] == 2
    assert any(CANARY in one.read_text() for one in study.results.glob("check/*/*/1/starts/*"))


@pytest.mark.parametrize(
    ("word", "said"),
    [("server.arms.a.flags=--unknown", "unrecognized"), ("decision.clients=four", "integer")],
)
def test_the_jobs_log_says_what_is_wrong_with_a_flag_or_a_setting(
    study, command, check, word, said
):
    study.on("vllm", command)
    assert (check(word)[0], said in check.progress) == (2, True)


def test_flags_that_a_study_advised_against_are_not_checked(study, command, check):
    study.on("vllm", command, "decision.clients=null", "server.gate.draws=20")
    study.run("serving_decision", "server.arms.slow.flags=--spec --step-ms 40")
    status, summary, _ = check()
    assert (status, "advised against" in summary) == (2, True)
