"""A user's log, sent to stand-ins as it was logged."""

import pytest
from support import standin
from support.requests import TOOLS, WITH_TOOL, assistant, user, write_log

from draftgate.pipeline.status import current_basis
from draftgate.report.traffic import traffic_account, traffic_caveats
from draftgate.study.prompts import Encoded

pytestmark = pytest.mark.slow

EVERY = [f"workload.{split}_documents=99" for split in ("train", "tune", "test")]
SYSTEM = {"role": "system", "content": "You keep the tide tables of a small harbour. " * 3}


def frozen(workload):
    own = dict(workload.frame("aliases").values)
    return {own[one.prompt_id]: one.tokens for one in workload.rows("prompt_text", Encoded)}


def notes(study):
    basis = current_basis(plan := study.plan())
    return " ".join([*traffic_caveats(basis), *traffic_account(basis, plan.config.decoding)])


def harbour(folder):
    """Every other request is sampled."""
    asked = [
        {"max_tokens": 9 + at % 4, "temperature": at % 2 / 2, "top_p": 0.9, "stop": ["~", "q"]}
        | {"id": at, "messages": [SYSTEM, user(f"Berth {at}?")]}
        for at in range(32)
    ]
    return f"workload.path={write_log(folder / 'l.jsonl', asked)}"


@pytest.mark.parametrize("dialect", ["vllm", "sglang"])
def test_the_frozen_ids_are_the_servers_for_each_whole_request(study, serve, tmp_path, dialect):
    bodies = {
        "tools": {"messages": WITH_TOOL, "tools": TOOLS},
        "off": {"messages": [user("Oats?")], "chat_template_kwargs": {"enable_thinking": False}},
        "bare": {"prompt": "Once upon"},
        "rejected": {"messages": [user("reject me")]},
    }
    records = [{"id": name, "body": body} for name, body in bodies.items()]
    records.append({"id": "rendered", "prompt": "user: Rye?assistant: "})
    path = write_log(tmp_path / "l.jsonl", records)
    study.on(dialect, serve(), f"workload.path={path}", *EVERY, arm=serve("--spec"))
    workload = study.run("workload")
    del bodies["rejected"]
    assert frozen(workload) == {name: standin.encode(body) for name, body in bodies.items()} | {
        "rendered": [*b"user: Rye?assistant: "]
    }
    assert workload.manifest.summary["skipped"] == {"a request that the chat template rejects": 1}


def test_prompts_that_the_template_rejects_stand_for_those_that_were_not_drawn(
    study, serve, tmp_path
):
    log = [
        {"prompt": f"Berth {at}? {'reject me' if at % 2 else 'let me in'}"} for at in range(2000)
    ]
    settings = f"workload.path={write_log(tmp_path / 'l.jsonl', log)}", "workload.test_documents=64"
    summary = study.on("vllm", serve(), *settings, arm=serve()).run("workload").manifest.summary
    assert summary["covered"] == pytest.approx(0.5, abs=0.12)


def test_a_later_turn_has_the_ordinary_servers_answer_as_its_history(study, serve, tmp_path):
    path = write_log(tmp_path / "l.jsonl", [{"id": one, "turns": [one, "Why?"]} for one in "abc"])
    settings = f"workload.path={path}", "workload.later_turns=1"
    prompts = frozen(study.on("vllm", ordinary := serve(), *settings, arm=serve()).run("workload"))
    passes = ordinary.blocks(prompts["a"], 16, 0, 0, [])
    answer = standin.decode(token for tokens, *_ in passes for token in tokens)
    assert prompts["a/turn-2"] == standin.encode(
        {"messages": [user("a"), assistant(answer), user("Why?")]}
    )


@pytest.mark.parametrize("dialect", ["vllm", "sglang", "openai"])
def test_each_request_is_sent_with_its_own_settings_and_may_reuse_a_prompt(
    study, serve, tmp_path, dialect
):
    arm, settings = serve("--spec"), ["server.gate.draws=20"]
    own = "decoding.from_log=[max_tokens,temperature,top_p,stop]"
    study.on(dialect, serve(), harbour(tmp_path), own, *settings, arm=arm).run("server_gate")
    arm.bodies.clear()
    study.run()
    timed = [body for body in arm.bodies if body.get("stream") and "Berth" in str(body)]
    for body in timed:
        at = int(str(body["messages"]).partition("Berth ")[2].partition("?")[0])
        own = {
            "max_tokens": 9 + at % 4,
            "temperature": at % 2 / 2,
            "top_p": 0.9,
            "stop": ["~", "q"],
        }
        assert own.items() <= body.items()
        assert body.keys() - own.keys() == {"model", "messages", "stream", "stream_options"}
    timing = study.evidence("server_timing")
    requests = timing.frame("requests")
    assert len(timed) >= len(requests) / 2 > 0
    number = requests["prompt_id"].str.removeprefix("prompt-").astype(int) - 1
    full = requests["stop_reason"] == "length"
    assert (requests["output_tokens"] == 9 + number % 4)[full].all()
    assert ((requests["identity"] == "sampled") == (number % 2 == 1)).all()
    assert 0.6 < (share := timing.manifest.summary["reused_share"]) < 1
    assert f"spared {share:.0%} of the prompt tokens" in notes(study)
    assert (study.evidence("server_gate").frame("checks")["case"] == "drawn").sum() == 20


def test_without_prompt_reuse_nothing_is_cached_and_a_shared_prefix_is_a_caveat(
    study, serve, tmp_path
):
    settings = harbour(tmp_path), "decoding.temperature=0", "decision.clients=null"
    study.on("vllm", serve(), *settings, "decoding.prompt_reuse=false", arm=serve("--spec")).run()
    assert not study.evidence("server_timing").frame("requests")["reused_tokens"].any()
    said = notes(study)
    assert "If your server caches prompts, set decoding.prompt_reuse=true." in said
    assert "Overridden by the study: max_tokens (32), temperature (32)" in said
