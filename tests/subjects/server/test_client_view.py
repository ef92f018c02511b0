"""Logged requests with default settings: what is sent, and what the gate makes of the answers."""

import contextlib
import itertools
import json
import re
import subprocess
import sys
from collections import Counter

import pandas as pd
import pytest
from support.requests import user, write_log
from support.standin import running
from support.talker import Talker

from draftgate.pipeline.status import current_basis
from draftgate.pipeline.terminal import closing_text, decision_text
from draftgate.report.verdict import StudyVerdict
from draftgate.study import load_pairs
from draftgate.study.verdicts import Decision
from draftgate.subjects.server.records import Gate

pytestmark = pytest.mark.slow

SCHEMA = {"type": "object", "properties": {"note": {"type": "string"}}, "required": ["note"]}
JSON = {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}}
QUESTION = {"type": "object", "properties": {"q": {"type": "string"}}, "required": ["q"]}
TOOLS = {"tools": [{"type": "function", "function": {"name": "find", "parameters": QUESTION}}]}
GREEDY = {"temperature": 0}
FORGETS = "server.ordinary.remembers=false", "server.arms.arm.remembers=false"


def asked(at, text="", **fields):
    return {"messages": [user(f"Which tree grows by gate {at}? {text}")], **fields}


@pytest.fixture
def on(study, tmp_path):
    """A study of that log, whose every server is a `Talker` with those habits."""
    study.settings = [f"results_dir={study.results}", "decision.max_contention=100"]
    with contextlib.ExitStack() as stack:

        def prepare(log, *settings, both=(), **arms):
            shared = dict(both)
            study.ordinary = stack.enter_context(running(Talker(**shared)))
            study.arms = {
                name: stack.enter_context(running(Talker(**{"spec": True} | shared | own)))
                for name, own in arms.items()
            }
            path = write_log(tmp_path / "log.jsonl", log)
            return study.on(
                "openai", study.ordinary, f"workload.path={path}", *settings, **study.arms
            )

        yield prepare


def gated(study):
    gate = study.run("server_gate")
    return gate.manifest.summary["arms"], {row.arm: row.reason for row in gate.records("arms")}


def verdict(study):
    study.run()
    return StudyVerdict.of(current_basis(study.plan()))


def test_each_fault_is_found_though_few_requests_have_its_feature(on):
    special = [JSON, TOOLS, {"frequency_penalty": 2.0}, {"min_p": 0.05}]
    special.append({"logprobs": True, "top_logprobs": 3})
    log = [asked(at) for at in range(80)]
    log += [asked(100 + at, **special[at % 5]) for at in range(10)]
    log += [asked(200, "Tell it at length.", max_tokens=200), asked(201, "Yew. " * 300)]
    log = [{"max_tokens": 64} | one for one in log]
    causes = {
        "grammar": "regret of 20.00",
        "tool_arguments": "in its arguments 1",
        "penalties": "has a regret of",
        "rejects": "refuses with 400 a request that has min_p",
        "logprobs": "lacks log-probabilities",
        "cache": "has a regret of",
        "long_output": "token 81 has a regret",
        "long_prompt": "its content is empty",
        "usage": "tokens for a text that had",
        "greedy_batch": "first in `concurrent`",
        "sampled_batch": "its sampled outputs",
        "always_greedy": "its sampled outputs",
        "late_greedy": "its sampled outputs",
    }
    arms = {flaw: {"flaw": flaw} for flaw in causes}
    outcomes, reasons = gated(on(log, both={"length": 26}, exact={}, **arms))
    assert outcomes == dict.fromkeys(causes, "fault") | {"exact": "identical"}
    assert {
        flaw: reasons[flaw] for flaw, cause in causes.items() if cause not in reasons[flaw]
    } == {}


def test_an_answer_that_arrives_as_reasoning_is_a_fault(on):
    log = [asked(at) for at in range(24)]
    outcomes, reasons = gated(on(log, both={"thinks": True}, exact={}, lost={"flaw": "reasoning"}))
    assert outcomes == {"exact": "identical", "lost": "fault"}
    assert "another channel" in reasons["lost"]


def test_a_stop_string_must_stop_a_sampled_output_too(on):
    log = [asked(at, stop=["ash", "elm", "oak"]) for at in range(24)]
    outcomes, reasons = gated(on(log, exact={}, deaf={"flaw": "sampled_stops"}))
    assert outcomes == {"exact": "identical", "deaf": "fault"}
    assert "past the stop string" in reasons["deaf"]


@pytest.mark.parametrize("most", [20, 11])
def test_honest_rounding_passes_with_thoughts_tools_and_schemas_and_no_setting(on, most):
    kinds = [{}, JSON, TOOLS, {"frequency_penalty": 0.5}]
    log = [asked(at, **GREEDY, **kinds[at % 4]) for at in range(64)]
    study = on(log, both={"noise": 0.06, "thinks": True, "most_alternatives": most}, arm={})
    found = verdict(study)
    assert (found.correct, found.faults) == ("rounding", [])
    decision = study.evidence("serving_decision").manifest.summary_as(Decision)
    assert decision.checked.changed > 5
    assert decision.checked.json_valid[0] == decision.checked.json_valid[2] > 8
    assert "against itself under load" in " ".join(decision_text(study.plan()).split())


def test_what_follows_a_near_tie_is_audited_and_so_is_the_rate_of_ties(on):
    log = [asked(at, **GREEDY) for at in range(48)]
    arms = {flaw: {"flaw": flaw} for flaw in ("tie_garbage", "tie_silence", "lenient")}
    study = on(log, "server.gate.noise_multiple=20", both={"noise": 0.015}, exact={}, **arms)
    outcomes, reasons = gated(study)
    assert study.evidence("server_gate").manifest.summary["limit"] > 0.7
    assert outcomes.pop("exact") in ("identical", "rounding")
    assert outcomes == dict.fromkeys(arms, "fault")
    found = study.evidence("server_gate").frame("differences").query("arm == 'tie_garbage'")
    assert found["breach"].str.startswith("after a near tie").any()
    assert "against itself" in reasons["lenient"]


def test_without_scores_a_rare_change_is_never_called_rounding_on_a_steady_server(on):
    log = [asked(at, **GREEDY) for at in range(64)]
    both = {"most_alternatives": 0, "pass_ms": 2, "length": 12}
    found = verdict(on(log, "decision.clients=null", both=both, arm={"noise": 0.03}))
    assert (found.correct, found.serve) == ("cannot_tell", "inconclusive")


def test_a_server_that_enforces_no_schema_is_not_convicted_of_breaking_one(on):
    log = [asked(at, **JSON) for at in range(24)]
    gate = on(log, both={"enforces": False}, arm={}).run("server_gate").manifest.summary_as(Gate)
    assert gate.arms == {"arm": "identical"}
    assert gate.reference.keeps == ["/v1/chat/completions max_tokens"]
    assert gate.checked["arm"].json_valid[:2] == (0, 0)


def test_the_timed_body_is_the_logged_one_on_its_own_route(on):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    spelt = {"name": "find", "input_schema": QUESTION}
    kinds = [
        lambda at: ("/v1/chat/completions", asked(at, **JSON, novel={"a": [1]}, top_k=-1)),
        lambda at: (
            "/v1/chat/completions",
            asked(at, **TOOLS, tool_choice="required", model="legal"),
        ),
        lambda at: (
            "/v1/chat/completions",
            {"messages": [user([picture, {"type": "text", "text": f"No. {at}?"}])]},
        ),
        lambda at: ("/v1/completions", {"prompt": f"Gate {at} has", "max_tokens": 20}),
        lambda at: ("/v1/responses", {"instructions": "Be brief.", "input": f"Gate {at}?"}),
        lambda at: ("/v1/messages", asked(at, system="Be brief.", max_tokens=50, tools=[spelt])),
    ]
    logged = [kinds[at % 6](at) for at in range(96)]
    log = [
        {"url": url, "request": {"model": "shop"} | body | {"stream": False}}
        for url, body in logged
    ]
    study = on(
        log, "server.model=toy", "decision.clients=null", both={"models": ("toy", "legal")}, arm={}
    )
    found = verdict(study)
    assert (found.correct, found.covered) == ("identical", 1.0)
    timed = study.evidence("server_timing").frame("requests").query("arm == 'arm'")
    routes = Counter()
    for prompt_id in timed["prompt_id"]:
        url, body = logged[int(prompt_id.removeprefix("prompt-")) - 1]
        streaming = {"stream_options": {"include_usage": True}} if "completions" in url else {}
        sent = (url, {"model": "toy"} | body | {"stream": True} | streaming)
        assert study.arms["arm"].sent.count(sent) == study.ordinary.sent.count(sent) == 1
        routes[url] += 1
    assert len(routes) == 4
    assert study.evidence("workload").manifest.summary["renamed"] == {"model-1": 80}
    assert "another name for the model in 80 requests" in decision_text(study.plan())


def test_a_request_for_an_api_that_the_server_lacks_is_translated(on):
    spelt = {"name": "find", "input_schema": QUESTION}
    log = [
        asked(at, system="Be brief.", max_tokens=50, tools=[spelt], **GREEDY) for at in range(24)
    ]
    log += [{"model": "toy", "input": f"Gate {at}?", **GREEDY} for at in range(12)]
    study = on(log, "decision.clients=null", both={"lacks": ("/v1/messages",)}, arm={})
    found = verdict(study)
    assert (found.correct, found.covered) == ("identical", 1.0)
    assert {path for path, _ in study.arms["arm"].sent} == {"/v1/chat/completions", "/v1/responses"}
    timed = next(body for path, body in reversed(study.arms["arm"].sent) if "chat" in path)
    assert (timed["tools"], timed["messages"][0]["content"]) == (TOOLS["tools"], "Be brief.")
    said = " ".join(decision_text(study.plan()).split())
    assert "Anthropic's Messages API (24) were translated" in said


def test_nothing_of_a_customer_is_public_and_a_private_table_leads_back(on):
    around = {"call_type": "acompletion", "model": "tuned-for-zorbex", "session_id": "zorbex"}
    log = [asked(at, id=f"zorbex-{at}") | around for at in range(36)]
    log += [{"id": "zorbex-x", "prompt": "Why\x1b[2J?", "zorbex's rating": 5}]
    log += [around | {"messages": [user("redacted-by-litellm")]}] * 2
    said = {"gen_ai.input.messages": [user("As JSON.")], "gen_ai.output.type": "json"}
    log += [{"span_id": "zorbex", "attributes": said}]
    log += [around | asked(0, cache_hit=True)] * 9
    study = on(log, "decision.clients=null", arm={"flaw": "always_greedy"}, exact={})
    assert verdict(study).covered == 37 / 40
    for job in study.results.glob("*/*/1/evidence.json"):
        outputs = json.loads(job.read_text())["outputs"]
        public = [job.parent / name for name, one in outputs.items() if not one["private"]]
        shown = [pd.read_parquet(one).to_csv() for one in public if one.suffix == ".parquet"]
        assert "zorbex" not in job.read_text() + "".join(shown)
    assert "zorbex" not in decision_text(study.plan())
    names = dict(study.evidence("workload").frame("aliases").values)
    assert (names["field-1"], names["model-1"]) == ("zorbex's rating", "tuned-for-zorbex")
    used = study.evidence("workload").frame("prompts")["prompt_id"]
    numbers = {int(one.removeprefix("prompt-")) for one in used} - {37, 40}
    assert len(numbers) > 20
    assert all(names[f"prompt-{at}"] == f"zorbex-{at - 1}" for at in numbers)
    text = closing_text(study.plan(), study.results, of_the_log=True)
    assert "as logged by LiteLLM (47), OpenTelemetry (1)" in text
    assert re.search(r'"zorbex.*" goes to /v1/chat/completions.*\n  "model": "toy"', text)
    assert "\x1b" not in text


def test_a_setting_of_the_study_overrides_the_log_and_is_named(on):
    log = [asked(at, temperature=0.9, max_completion_tokens=99, top_p=0.5) for at in range(24)]
    settings = "decoding.temperature=0", "decoding.max_new_tokens=11", "decision.clients=null"
    study = on(log, *settings, arm={})
    study.run()
    last = study.arms["arm"].sent[-1][1]
    assert (last["temperature"], last["max_completion_tokens"], last["top_p"]) == (0, 11, 0.5)
    assert "max_tokens" not in last
    assert "did not go as they were logged" in " ".join(decision_text(study.plan()).split())


def test_chunks_of_several_tokens_are_no_loop_and_the_gain_is_found(on):
    log = [asked(at, **GREEDY) for at in range(64)]
    study = on(log, "decision.clients=null", both={"pass_ms": 4, "length": 20}, arm={})
    found = verdict(study)
    assert (found.serve, found.speedup.value > 2) == ("on", True)
    assert study.evidence("server_timing").frame("requests")["loops"].mean() < 0.3


@pytest.mark.parametrize("lost", ["refused", "other model", "too long"])
def test_there_is_no_on_for_less_than_nine_tenths_of_the_log(on, lost):
    spoiled = {
        "refused": lambda at: asked(at, "Please refuse me.", model="toy"),
        "other model": lambda at: asked(at, model="large"),
        "too long": lambda at: asked(at, f"{at} " * 400, model="toy"),
    }[lost]
    log = [spoiled(at) if at % 4 == 0 else asked(at, model="toy") for at in range(96)]
    settings = "decision.clients=null", "workload.max_prompt_tokens=100", "workload.by_length=false"
    study = on([one | GREEDY for one in log], *settings, both={"pass_ms": 4, "length": 12}, arm={})
    found = verdict(study)
    assert 0.55 < found.covered < 0.9
    overall = study.evidence("serving_decision").manifest.summary["overall"]
    assert (found.serve, overall["cause"]) == ("inconclusive", "partly_covered")


def test_nor_is_there_an_off(on):
    log = [asked(at, model="toy" if at % 4 else "large", **GREEDY) for at in range(96)]
    study = on(log, "decision.clients=null", both={"length": 8}, arm={"pass_ms": 6})
    assert verdict(study).serve == "inconclusive"
    assert study.evidence("server_timing").manifest.summary["overall"]["verdict"] == "off"
    assert "not pay" not in decision_text(study.plan())


def test_a_schema_that_breaks_under_load_is_a_fault_when_the_audit_has_no_time(on, monkeypatch):
    study = on([asked(at, **JSON, **GREEDY) for at in range(64)], *FORGETS, arm={})
    study.run("server_timing")
    study.arms["arm"].habits.flaw = "grammar"
    monkeypatch.setattr(load_pairs, "monotonic", itertools.count(step=60).__next__)
    assert "under load" in study.run().manifest.faults["arm"]


def test_a_refused_text_counts_at_its_share_of_the_traffic(on):
    log = [asked(at, **GREEDY) for at in range(80)] + [
        asked(0, "Now refuse me, at once.", **GREEDY)
    ] * 80
    assert verdict(on(log, "decision.clients=null", arm={})).covered == pytest.approx(0.5, abs=0.02)


def test_an_endless_output_is_stopped_and_counted(on):
    log = [asked(at, "Go on for ever." * (at % 6 == 0), **GREEDY) for at in range(36)]
    study = on(
        log, "decision.clients=null", "server.max_output_tokens=100", both={"pass_ms": 0}, arm={}
    )
    assert verdict(study).correct == "identical"
    timing = study.evidence("server_timing")
    endless = timing.frame("requests").query("stop_reason == 'ran_on'")
    assert timing.manifest.summary["ran_on"] == len(endless) / 2 > 0
    assert endless["output_tokens"].between(100, 105).all()


def test_lost_cache_hits_are_named(on):
    system = {"role": "system", "content": "You keep the register of a village's old trees. " * 2}
    log = [{"messages": [system, user(f"Gate {at}?")], **GREEDY} for at in range(24)]
    study = on(log, "decision.clients=null", arm={"flaw": "no_hits"})
    caveats = study.run().manifest.summary["caveats"]
    assert caveats[0].startswith("Speculation loses cache hits: 0% of its prompt tokens")


@pytest.mark.parametrize(
    ("arm", "added"),
    [
        ("fields.draft_model=small", {"draft_model": "small"}),
        ("model=drafting", {"model": "drafting"}),
    ],
)
def test_an_arm_may_be_a_field_or_a_model_of_the_same_server(on, arm, added):
    log = [asked(at, **GREEDY) for at in range(64)]
    study = on(log, f"server.arms.own.{arm}", both={"pass_ms": 4, "length": 12})
    decision = study.run().manifest.summary_as(Decision)
    assert json.loads(decision.launch.request) == added
    assert decision.load.reason.startswith("both sides are one server") == ("fields" in arm)
    assert decision.overall.cause == "company_untried"
    study.settings.append("decision.clients=null")
    assert verdict(study).serve == "on"


def test_a_fault_comes_with_a_page_of_plain_text_and_a_script_that_repeats_it(on):
    log = [asked(at, '<script>alert(\'"""\')</script>', **JSON) for at in range(24)]
    study = on(log, arm={"flaw": "grammar"})
    gate = study.run()
    outputs = gate.manifest.outputs
    assert outputs["differences.html"].private
    assert outputs["reproduce_arm.py"].private
    page = (gate.folder / "differences.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert "its answer is not JSON" in gate.manifest.reason
    assert "reproduce_arm.py" in decision_text(study.plan())
    script = [sys.executable, "-S", gate.folder / "reproduce_arm.py"]
    assert subprocess.run(script, capture_output=True, timeout=60, check=False).returncode == 1
    study.arms["arm"].habits.flaw = ""
    assert subprocess.run(script, capture_output=True, timeout=60, check=False).returncode == 0
