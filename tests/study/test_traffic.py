"""A user's log, from the file to the verdict."""

import json

import pytest
from support.requests import TOOLS, WITH_TOOL, assistant, checkpoint, user, write_log
from support.requests import run_jobs as run_jobs
from support.workflow import fresh as fresh

from draftgate import generate, load_target
from draftgate.errors import InputError
from draftgate.evidence.view import Finished
from draftgate.pipeline.plan import Plan
from draftgate.settings import load
from draftgate.study.prompts import Encoded
from draftgate.targets.checkpoint import load_tokenizer

EVERY = [f"workload.{split}_documents=99" for split in ("train", "tune", "test")]
SYSTEM = {"role": "system", "content": "You run the counter of a village bakery. " * 4}


def frozen(workload):
    own = dict(workload.frame("aliases").values)
    return {
        own.get(one.prompt_id, one.prompt_id): one for one in workload.rows("prompt_text", Encoded)
    }


def bakery(count=40):
    """Every third request is sampled, and a quarter of them are orders."""
    for at in range(count):
        asked = {"max_tokens": 6 + at % 5, "temperature": 0.8 * (at % 3 == 0), "seed": at}
        asked |= {
            "messages": [SYSTEM, user(f"{at} loaves")],
            "stop": ["\x12", "~"],
        }  # The tiny model says the first.
        kind = "order" if at % 4 == 0 else "chat"
        yield {"id": f"r{at}", "category": kind, "timestamp": at / 50, "request": asked}


def test_the_frozen_ids_are_the_templates_for_each_whole_request(tmp_path, run_jobs):
    model, off = checkpoint(tmp_path / "model"), {"enable_thinking": False}
    rendered = "[user Rye?][assistant "
    records = [
        {"id": "tools", "messages": WITH_TOOL, "tools": TOOLS},
        {"id": "off", "body": {"messages": [user("Oats?")], "chat_template_kwargs": off}},
        {"id": "bare", "url": "/v1/completions", "body": {"prompt": "Once upon"}},
        {"id": "rendered", "prompt": rendered},
        {"id": "rejected", "prompt": "Spelt?", "chat_template_kwargs": {"tokenize": True}},
    ]
    settings = [
        f"target.model={model}",
        f"workload.path={write_log(tmp_path / 'l.jsonl', records)}",
    ]
    tokenizer, workload = load_tokenizer(model), run_jobs("workload", *settings, *EVERY)

    def chat(messages, **options):
        return tokenizer.apply_chat_template(messages, add_generation_prompt=True, **options)

    assert {name: one.tokens for name, one in frozen(workload).items()} == {
        "tools": chat(WITH_TOOL, tools=TOOLS)["input_ids"],
        "off": chat([user("Oats?")], **off)["input_ids"],
        "bare": tokenizer.encode("Once upon"),
        "rendered": tokenizer.encode(rendered),
    }
    assert workload.manifest.summary["records"] == {"read": 5, "skipped": 1, "used": 4}

    on = "workload.template_arguments.enable_thinking=true"
    thinking = frozen(run_jobs("workload", *settings, *EVERY, on))
    assert tokenizer.decode(thinking["off"].tokens).endswith("<think>")
    assert [name for name, one in sorted(thinking.items()) if one.opens_thought] == ["off", "tools"]
    plain = run_jobs("workload", *settings, *EVERY, "workload.template=none")
    assert tokenizer.decode(frozen(plain)["off"].tokens) == "Oats?"
    assert [one.manifest.summary["lost_tools"] for one in (workload, plain)] == [0, 1]


def test_a_skipped_document_makes_room_for_the_next(tmp_path, run_jobs):
    records = [{"id": at, "prompt": f"{at}" + "x" * 99 * (at % 4 > 0)} for at in range(80)]
    settings = (
        f"workload.path={write_log(tmp_path / 'l.jsonl', records)}",
        "workload.by_length=false",
    )
    limits = "workload.max_prompt_tokens=60", "workload.overlong=skip", "workload.test_documents=4"
    summary = run_jobs("workload", *settings, *limits).manifest.summary
    assert summary["test_documents"] == {"all": 4}
    assert summary["records"]["skipped"] == summary["skipped_overlong"] > 4


def test_the_date_is_frozen_and_in_the_key(tmp_path, run_jobs):
    model = checkpoint(tmp_path, "{{ strftime_now('%Y') }}{{ messages[0].content }}")
    runs = [
        run_jobs("workload", f"target.model={model}", *more)
        for more in ([], ["workload.date=2031-05-06"])
    ]
    years = [
        load_tokenizer(model).decode(next(iter(frozen(one).values())).tokens[:4]) for one in runs
    ]
    assert years == ["2026", "2031"]
    assert runs[0].manifest.key != runs[1].manifest.key


@pytest.mark.parametrize(("samples", "temperature"), [(True, 0.6), (False, 0)])
def test_a_request_that_says_nothing_has_the_checkpoints_temperature_and_its_logged_length(
    tmp_path, run_jobs, samples, temperature
):
    model = checkpoint(tmp_path / "model")
    own = {"do_sample": samples, "temperature": 0.6}
    (model / "generation_config.json").write_text(json.dumps(own))
    records = [{"prompt": f"{at} buns", "completion_tokens": 70 + at} for at in range(4)]
    pattern = write_log(tmp_path / "calls.jsonl.1", records).with_name("calls*")
    settings = [f"target.model={model}", f"workload.path={pattern}"]
    prompts = frozen(run_jobs("workload", *settings, *EVERY))
    decoding = Plan([*settings, f"results_dir={tmp_path / 'own'}"]).config.decoding
    asked = {name: one.query(decoding) for name, one in prompts.items()}
    assert {name: one.max_new_tokens for name, one in asked.items()} == {
        f"prompt-{at + 1}": 70 + at for at in range(4)
    }
    assert {one.sampling.temperature for one in asked.values()} == {temperature}


def test_a_later_turn_has_the_targets_own_answer_as_its_history(tmp_path, run_jobs):
    records = [{"id": name, "turns": [name, "Why?", "And?"]} for name in ("Tea", "Jam", "Egg")]
    path = write_log(tmp_path / "l.jsonl", records)
    workload = run_jobs("workload", f"workload.path={path}", "workload.later_turns=1")
    prompts, target = frozen(workload), load_target("builtin:tiny")
    answer = generate(target, prompts["Tea"].tokens, 16).tokens
    history = [user("Tea"), assistant(target.tokenizer.decode(answer, skip_special_tokens=True))]
    expected = target.tokenizer.apply_chat_template(
        [*history, user("Why?")], add_generation_prompt=True
    )
    later = prompts["Tea/turn-2"]
    assert later.tokens == expected["input_ids"]
    assert (later.split, later.document) == (prompts["Tea"].split, prompts["Tea"].document)
    assert (len(prompts), workload.manifest.summary["untimed_turns"]) == (6, 3)


def test_much_repeated_texts_are_always_tested_and_weigh_as_their_requests(tmp_path, run_jobs):
    records = [{"prompt": "ping"}] * 120 + [{"prompt": "Hours?"}, {"prompt": "Menu?"}] * 6
    records += [{"prompt": f"{7919 * at} loaves"} for at in range(68)]
    settings = (
        f"workload.path={write_log(tmp_path / 'l.jsonl', records)}",
        "workload.by_length=false",
    )
    workload = run_jobs("workload", *settings, "workload.test_documents=null")
    shares = {"common text 1": 0.6, "frequent texts": 0.06, "all": 0.34}
    assert workload.manifest.summary["shares"] == pytest.approx(shares)
    repeated = workload.frame("prompts").query("stratum != 'all'")
    assert set(repeated["split"]) == {"test"}
    assert repeated.groupby("stratum")["requests"].agg(list).to_dict() == {
        "common text 1": [1] * 77,
        "frequent texts": [6, 6],
    }


def test_a_long_document_gives_only_a_few_of_its_prompts(tmp_path, run_jobs):
    records = [{"prompt": f"{7919 * at} loaves", "document": f"d{at % 8}"} for at in range(400)]
    workload = run_jobs("workload", f"workload.path={write_log(tmp_path / 'l.jsonl', records)}")
    prompts = workload.frame("prompts")
    assert (set(prompts.groupby("document").size()), set(prompts["requests"])) == ({4}, {50})


@pytest.mark.parametrize(
    ("settings", "policy", "gated"),
    [
        ([], "greedy and sampled (as logged: max_tokens temperature stop)", True),
        (["decoding.temperature=0"], "greedy (as logged: max_tokens stop)", False),
        (
            ["decoding.max_new_tokens=5", "decoding.top_k=3"],
            "greedy and sampled (top_k 3, as logged: temperature stop)",
            True,
        ),
        (["decoding.from_log=[]"], "greedy", False),
    ],
)
def test_the_study_overrides_a_log_and_only_sampling_needs_its_gate(
    tmp_path, settings, policy, gated
):
    path = write_log(tmp_path / "l.jsonl", bakery())
    plan = Plan(["target.model=builtin:tiny", f"workload.path={path}", *settings])
    assert plan.config.decoding.policy == policy
    assert ("stochastic_gate" in plan.specs["baseline_timing"].ingredients.upstream) == gated
    sampling = plan.specs["stochastic_gate"].ingredients.settings["sampling"]
    assert sampling["temperature"] == (0.8 if gated else 0.7)


def test_a_log_is_timed_as_it_was_sent_and_accounted_for(fresh, tmp_path):
    records = [*bakery(), {"id": "empty", "messages": []}]
    thinks = "workload.template_arguments.enable_thinking=true"
    settings = [f"workload.path={write_log(tmp_path / 'l.jsonl', records)}", thinks]
    settings += [f"target.model={checkpoint(tmp_path / 'model')}", "decoding.prompt_reuse=true"]
    settings += ["serving.clients=[]", "serving.loads=[0.5]"]
    settings += ["decoding.from_log=[max_tokens,temperature,stop]"]
    fresh.draftgate("run", "serving", *settings)
    said = " ".join(fresh.draftgate("run", "serving_decision", *settings).stdout.split())
    page = (fresh.results / "report/latest/report.md").read_text().replace("\\", "")
    timing = Finished(fresh.attempts("baseline_timing")[-1])
    summary = timing.manifest.summary
    for sentence in (
        "Of 41 records read, the study skipped 1, and used 21 prompts of the rest.",
        "Skipped: 1 with no prompt text (first at line 41).",
        "Taken from each request: max_tokens (40), temperature (40), stop (40).",
        "Ignored: seed (40).",
        "13 of 13 outputs ended while the model was still thinking",
        f"spared {summary['reused_share']:.0%} of the prompt tokens",
    ):
        assert sentence in page
    assert "ended while the model was still thinking" in said

    requests = timing.frame("requests").query("condition == 'measured' and arm != 'generate'")
    number = requests["prompt_id"].str.removeprefix("prompt-").astype(int) - 1
    full = requests["stop_reason"] == "length"
    assert (requests["output_tokens"] == 6 + number % 5)[full].all()
    assert full.any()
    assert (requests["stop_reason"] == "stop_string").any()
    assert (
        requests["identity"] == (number % 3 == 0).map({True: "sampled", False: "identical"})
    ).all()
    assert "every greedy output is token-identical" in summary["claim"]
    assert "outputs were sampled, so their tokens were not compared" in summary["claim"]
    assert (requests.groupby("prompt_id")["reused_tokens"].nunique() == 1).all()
    assert (
        requests["reused_tokens"]
        .between(len(SYSTEM["content"]), requests["prompt_tokens"] - 10)
        .all()
    )

    decided, baseline = (
        fresh.evidence(job)["summary"] for job in ("serving_decision", "lookup_baseline")
    )

    def in_the_mix(timed):
        once = timed.groupby(["stratum", "arm", "prompt_id"])[["output_tokens", "total_ms"]].mean()
        means, totals = once.groupby(["stratum", "arm"]).mean(), {}
        for row in decided["serving"]:
            share = {"order": 0.25, "chat": 0.75}[row["stratum"]]
            for side, arm in enumerate(("ordinary", f"{row['drafter']}@{row['cap']}")):
                totals[side] = totals.get(side, 0) + share * means.loc[row["stratum"], arm]
        off, on = (one["output_tokens"] / one["total_ms"] for one in totals.values())
        return pytest.approx(on / off)

    assert baseline["speedup"] == in_the_mix(requests)
    assert decided["overall"]["speedup"] == in_the_mix(requests[requests["repeat"] == 0])

    served = Finished(fresh.attempts("serving_replay")[-1]).frame("served")
    number = served["prompt_id"].str.removeprefix("prompt-").astype(int) - 1
    assert (served["max_new_tokens"] == 6 + number % 5).all()
    logged = served.query("arrivals == 'timestamps' and speculation and repeat == 0")
    assert logged["arrival_ms"].tolist() == pytest.approx([0, 20, 40, 60, 80, 100])


def test_a_guess_of_windows_1252_is_said_and_another_code_page_can_be_named(tmp_path, run_jobs):
    lines = [f"Şu {7919 * at} sayısı asal mı, değil mi?" for at in range(12)]  # noqa: RUF001
    (path := tmp_path / "turkish.txt").write_bytes("\n".join(lines).encode("cp1254"))
    with pytest.raises(InputError, match="name its encoding"):
        run_jobs("workload", f"workload.path={path}")
    (western := tmp_path / "french.txt").write_bytes(
        "\n".join(f"Où est le quai {7919 * at} ?" for at in range(12)).encode("cp1252")
    )
    guessed = run_jobs("workload", f"workload.path={western}")
    assert "Windows-1252" in guessed.manifest.reason
    named = run_jobs("workload", f"workload.path={path}", "workload.encoding=cp1254")
    assert "Windows-1252" not in named.manifest.reason
    tokens = next(iter(frozen(named).values())).tokens
    assert "değil" in load_tokenizer("builtin:tiny").decode(tokens)


@pytest.mark.slow
@pytest.mark.parametrize("own", [{}, {"max_tokens": 8}])
def test_no_off_rests_on_outputs_that_our_own_default_cut(tmp_path, run_jobs, monkeypatch, own):
    monkeypatch.setattr(load, "_keys_of", lambda _: set())  # The experiment's length is a default.
    rows = [{"prompt": f"Tell of {7919 * at}."} | own for at in range(64)]
    settings = [f"workload.path={write_log(tmp_path / 'log.jsonl', rows)}", "timing.every_cap=[]"]
    settings += ["workload.test_documents=16", "workload.by_length=false", "decision.clients=null"]
    settings += ["decision.min_speedup=50", "decision.max_contention=100"]
    found = run_jobs("go_no_go", *settings, "decision.min_headroom=50").manifest.summary
    causes = found["overall"]["cause"], found["training"]["cause"]
    assert causes == (("below_bar", "no_headroom") if own else ("cut_short", "uncovered"))
