"""The sentences of the first screen and of the decision."""

import shlex

import pytest
from support.reported import decided, failed, faulted, only, planned, row

from draftgate.pipeline.plan import Plan
from draftgate.report.answers import study_notice
from draftgate.report.blocks import Code, Table
from draftgate.report.drafter_names import drafter_meanings
from draftgate.report.glossary import text_of
from draftgate.report.headroom import without_a_pilot
from draftgate.report.sections import decision, failures, title
from draftgate.report.text import interval
from draftgate.settings.study import StudySettings
from draftgate.stats.needed import Work
from draftgate.study.verdicts import Headroom, Need

# What fits in a card of the first screen at 1280 by 720, beside the most labels that it can have.
CARD_LETTERS = 760


def said(section, sources):
    return " ".join(map(text_of, section.blocks(sources)))


def test_the_answer_comes_first_and_then_the_kinds_of_request_that_differ(study_of):
    strata = [row("on", "qa"), row("off", "rag"), *(row("inconclusive", n) for n in "abcd")]
    serve = decided(study_of("server"), overall=row("on"), serving=strata).answers.serve
    assert serve.text.startswith("Yes. Over all the traffic, one request at a time, it gives 1.50")
    assert serve.text.endswith(
        "(1.20 to 1.90). Speculation does not pay on “rag”. "
        "It is too close or too noisy to call on 4 kinds of request."
    )


@pytest.mark.parametrize("overall", [None, row("inconclusive")])
def test_long_names_and_many_caveats_still_fit_their_cards(study_of, overall):
    strata = [row(verdict, "kind " * 40) for verdict in ("on", "off", "inconclusive") * 3]
    sources = decided(study_of("engine"), overall=overall, serving=strata)
    assert all(len(card.text + "".join(card.caveats)) < CARD_LETTERS for card in sources.answers)


def test_a_verdict_that_the_interval_does_not_explain_gives_its_cause(study_of):
    busy = row("inconclusive", cause="contention", reason="other processes kept 1.30 cores busy")
    text = decided(study_of("server"), overall=busy).answers.serve.text
    assert text.startswith("There is no verdict: other processes kept 1.30 cores busy.")


def test_an_end_of_an_interval_never_reads_as_the_bar_that_it_misses():
    assert interval(0.88, 1.0487, 1.05, " to ") == "0.88 to 1.049"
    assert interval(1.05004, 1.3, 1.05, " to ") == "1.05004 to 1.30"
    assert interval(0.88, 1.0487, between=" to ") == "0.88 to 1.05"


@pytest.mark.parametrize(
    ("verdict", "load", "pays_up_to", "label"),
    [
        ("on", "on", 4, "up to 4 clients"),
        ("on", "off", 2, "up to 2 clients"),
        ("on", "off", None, "one request at a time"),
        ("off", "on", 4, "none"),
    ],
)
def test_only_an_on_is_advice_up_to_the_load_that_pays(study_of, verdict, load, pays_up_to, label):
    server = study_of("server")
    checked = server.basis.decision.load.model_dump() | {"verdict": load}
    limit = {"pays_up_to": pays_up_to, "stops_paying_at": None, "finding": "a finding"}
    settings = decided(server, overall=row(verdict), load=checked, limit=limit).answers.settings
    assert (settings.verdict, settings.code) == (label, "--spec --step-ms 2")
    assert settings.text.startswith("Use") == (verdict == "on")


def test_requests_left_out_and_stalls_are_on_the_first_screen_and_named_below(study_of):
    stalls = {"arm": ["copy-3", "edit-1"], "ordinary": ["copy-9"], "counted": True}
    sources = decided(study_of("server"), covered=0.99996, stalls=stalls)
    assert "speaks for 99.9% of the requests" in said(title, sources)
    assert "stalled again and again, on 2 prompts" in said(title, sources)
    assert "speculation: copy-3, edit-1. Without speculation: copy-9." in said(decision, sources)


@pytest.mark.parametrize("subject", ["engine", "server"])
def test_the_decision_has_all_the_traffic_before_its_strata(study_of, subject):
    sources = decided(study_of(subject), overall=row("inconclusive"))
    table = next(block for block in decision.blocks(sources) if isinstance(block, Table))
    assert [cells[0] for cells in table.rows] == ["(all strata)", "continue", "copy", "edit"]


def test_the_lines_of_python_are_one_block(study_of):
    code = [block for block in decision.blocks(study_of("engine")) if isinstance(block, Code)]
    assert [len(block.lines) for block in code] == [1, 4]


def test_an_earlier_fault_is_told_with_the_way_to_set_it_aside_and_nothing_is_advised(study_of):
    sources = faulted(study_of("server"), "server_timing", "fast", fatal=True)
    name = sources.settings.faults[0].attempt
    assert "a fault in fast: token 5 is wrong" in sources.answers.correct.text
    assert f"set_aside=[{name}]" in sources.answers.correct.caveats[0]
    assert name in said(failures, sources)
    blocks = list(decision.blocks(sources))
    assert not sources.answers.settings.code
    assert not any(isinstance(block, Code) for block in blocks)
    assert {cells[1] for b in blocks if isinstance(b, Table) for cells in b.rows} == {"void"}


def test_a_stage_that_the_study_lacks_names_no_arm(study_of):
    gate = study_of("server").manifest("server_gate")
    assert drafter_meanings({gate.job: gate})["fast"] == "is the server with --spec --step-ms 2"
    ingredients = gate.ingredients.model_copy(update={"settings": {"reason": "no server"}})
    lacking = {"verdict": "skipped", "outputs": {}, "ingredients": ingredients}
    assert drafter_meanings({gate.job: gate.model_copy(update=lacking)}) == {}


def test_an_absent_answer_says_whether_a_stage_failed_or_has_not_run(study_of):
    gated = only(study_of("server"), "workload", "server_gate")
    assert "has not run with these settings and this code" in gated.answers.serve.text
    correct = failed(gated, "server_baseline", "no arm drafts").answers.correct
    assert correct.verdict == "cannot tell"
    assert correct.text.endswith("server_baseline did not pass: no arm drafts.")


@pytest.mark.parametrize(
    ("study", "notice"),
    [
        ({"id": "mine", "experiment": "mine"}, ""),
        ({"id": "DG-002", "experiment": "full", "prespecified": True}, ""),
        ({"id": "DG-002", "experiment": "full"}, "This run departs from the prespecified study"),
        ({"id": "tiny", "experiment": "tiny", "smoke": True}, "Smoke test"),
    ],
)
def test_only_a_smoke_test_or_a_departure_is_labelled(study_of, study, notice):
    study = StudySettings(**{"smoke": False} | study)
    text = said(title, planned(study_of("server"), study=study, overrides=["seed=7"]))
    assert study_notice(study).startswith(notice)
    assert bool(study_notice(study)) == bool(notice)
    assert notice in text
    assert "seed=7" not in text


def headroom(verdict, acceptance):
    drafts = {"acceptance": acceptance, "length": acceptance and 3, "tokens_per_pass": None}
    need = Need(clients=4, work=Work(1, 1, []), free=1, perfect=1.02, most=1.06, **drafts)
    return Headroom(verdict=verdict, min_gain=1.1, at_once=5, needs=[need], rows_measured=True)


@pytest.mark.parametrize(
    ("verdict", "acceptance", "words"),
    [
        ("no-go", None, "1.06\N{MULTIPLICATION SIGN} at most with 4 requests at a time."),
        ("inconclusive", 0.4, "40% of its guesses must be accepted, in drafts of 3. Published"),
        ("inconclusive", 0.4, "59% to 71%. For a trial"),
        ("inconclusive", 0.8, "59% to 71%, so it is unlikely to pay."),
        ("inconclusive", None, "even a perfect drafter is expected to give only 1.02"),
    ],
)
def test_a_server_study_says_what_a_drafter_would_need(verdict, acceptance, words):
    answer = without_a_pilot("", headroom(verdict, acceptance), shows_ids=True)
    assert words in answer.text
    assert bool(answer.code) == (verdict != "no-go")


def test_spoilt_timings_give_no_outlook_for_a_drafter():
    spoilt = headroom("inconclusive", 0.8).model_copy(update={"is_quiet": False})
    text = without_a_pilot("", spoilt, shows_ids=True).text
    assert "Other work spoilt" in text
    assert "%" not in text
    assert "unlikely" not in text


@pytest.mark.parametrize(("dialect", "shows_ids"), [("vllm", True), ("openai", False)])
def test_the_advice_to_try_training_is_a_command_that_plans_the_pilot(dialect, shows_ids):
    answer = without_a_pilot("", headroom("inconclusive", 0.8), shows_ids=shows_ids)
    code = answer.code.replace("CHECKPOINT", "builtin:tiny")
    program, command, target, *settings = shlex.split(code)
    if shows_ids:
        settings += [f"server.dialect={dialect}", "server.ordinary.command=true"]
    plan = Plan(["experiment=tiny", *settings])
    assert (program, command) == ("draftgate", "run")
    assert not plan.specs[target].left_out
    assert "drafter_pilot" in plan.specs[target].ingredients.upstream
