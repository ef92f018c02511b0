"""What a reader who has not met our words gets: the answers, their terms, and legible plots."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from draftgate.evidence.view import Finished
from draftgate.report import plots
from draftgate.report.blocks import Cards, Drawing, Heading, Plot, Terms
from draftgate.report.glossary import text_of
from draftgate.report.html import to_html
from draftgate.report.pages import build
from draftgate.report.sources import Sources, StageState

# What fits in a card of the first screen at 1280 by 720, beside the most labels that it can have.
_CARD_LETTERS = 760


@pytest.fixture
def answers(results, monkeypatch):
    """Call it after changing the results."""
    monkeypatch.setattr(plots, "svg", lambda *_: Drawing(b"", b""))

    def rendered(without=(), **changes):
        whole = Sources.of(Finished(results.folder("report")), include_private=False)
        jobs = {name: job for name, job in whole.jobs.items() if name not in without}
        blocks = build(replace(whole, jobs=jobs, retained=[], **changes))
        [cards] = (block for block in blocks if isinstance(block, Cards))
        assert not any(isinstance(one, Heading) for one in blocks[1 : blocks.index(cards)])
        page = to_html(blocks)
        assert page.index('class="cards"') < page.index("<h2")
        for one in cards.answers:
            assert len(one.text + one.code + "".join(one.caveats)) < _CARD_LETTERS
        return dict(zip(("correct", "serve", "settings", "train"), cards.answers, strict=True))

    return rendered


def decide(results, verdicts, load="off", reason="the interval spans 1.05x"):
    summary = results.manifest("serving_decision").summary
    figures = {"drafter": "auto_ngram", "cap": 16, "speedup": 1.5, "low": 1.2, "high": 1.9}
    figures["reason"] = reason
    rows = [
        summary["serving"][0] | figures | {"stratum": f"kind {at} " * 9, "verdict": verdict}
        for at, verdict in enumerate(verdicts)
    ]
    changes = {"serving": rows, "load": summary["load"] | {"verdict": load}}
    results.reseal("serving_decision", summary=summary | changes)
    results.reseal("serving", summary=results.manifest("serving").summary | {"limits": {}})


def test_the_answers_name_the_arm_explain_it_and_carry_their_caveats(results, answers):
    decide(results, ["on", "inconclusive", "off"])
    found = answers()
    assert [one.verdict for one in found.values()][:3] == [
        "yes",
        "on in part",
        "one request at a time",
    ]
    assert re.match(
        r"Yes for “kind 0.* 1.50. the speed \(1.20 to 1.90\)\. No for", found["serve"].text
    )
    assert any("own engine" in one for one in found["serve"].caveats)
    assert any("not yours" in one for one in found["serve"].caveats)
    assert found["settings"].text.startswith("Use auto_ngram@16: up to 16 guesses")
    assert "4 clients at once it does not pay" in found["settings"].text
    assert "@" not in found["train"].text


@pytest.mark.parametrize(
    ("verdict", "load", "settings"), [("on", "on", "up to 4 clients"), ("off", "on", "none")]
)
def test_many_strata_are_counted_and_only_an_on_is_advice(
    results, answers, verdict, load, settings
):
    decide(results, [verdict] * 40, load)
    found = answers()
    assert (found["serve"].verdict, found["settings"].verdict) == (verdict, settings)
    assert "40 kinds of prompt" in found["serve"].text
    assert found["settings"].text.startswith("Use") == (verdict == "on")


def test_a_verdict_that_the_interval_does_not_explain_gives_its_cause(results, answers):
    decide(results, ["inconclusive"], reason="other processes kept 1.30 cores busy; time it again")
    assert answers()["serve"].text.endswith("other processes kept 1.30 cores busy.")
    decide(results, ["inconclusive"])
    assert "A yes needs the whole range" in answers()["serve"].text


def test_the_load_is_the_heaviest_that_was_shown_to_pay(results, answers):
    decide(results, ["on"])
    limit = {"pays_up_to": 2.0, "finding": "speculation is shown to pay up to 2 clients"}
    summary = results.manifest("serving").summary | {"limits": {"closed_loop": limit}}
    results.reseal("serving", summary=summary)
    assert answers()["settings"].verdict == "up to 2 clients"


def test_a_later_mismatch_voids_an_earlier_on(results, answers):
    decide(results, ["on"])
    results.reseal("serving_replay", verdict="failed", reason="1 of 9 outputs differ")
    found = answers()
    assert [found[name].verdict for name in ("correct", "serve", "settings")] == [
        "failed",
        "failed",
        "none",
    ]
    assert "1 of 9 outputs differ" in found["correct"].text


def test_stale_and_crashed_stages_give_no_answer_and_say_which_it_is(answers):
    gone = ("serving_decision", "go_no_go")
    stale = answers(gone, stages={"serving_decision": StageState("stale", "changed: code")})
    assert [one.verdict for one in stale.values()] == ["yes", *["not known"] * 3]
    assert "has not run with these settings and this code" in stale["serve"].text
    crashed = answers(gone, stages={"serving_decision": StageState("failed", "MemoryError")})
    assert crashed["correct"].verdict == "yes"
    assert "serving_decision failed" in crashed["serve"].text


def test_rounding_is_never_a_plain_yes_in_a_private_report_either(results, answers):
    results.reseal("load_check", summary=results.manifest("load_check").summary | {"near_ties": 1})
    assert answers(include_private=True)["correct"].verdict == "rounding"


def test_every_drafter_is_explained_once_where_it_first_appears_and_plots_suit_a_phone(results):
    sources = Sources.of(Finished(results.folder("report")), include_private=False)
    blocks = build(sources)
    names = {
        row.drafter
        for job in ("draft_sweep", "pilot_sweep")
        for row in sources.rows(job, "predictions")
    }
    shown = names & {*re.findall(r"\w+", " ".join(map(text_of, blocks)))}
    assert shown >= {"lookup", "auto_ngram"}
    assert any(name.startswith("pilot_") for name in shown)  # Timings decide which are finalists.
    for name in {*shown, "stratum", "prefill", "cap"}:
        first = next(
            at for at, one in enumerate(blocks) if re.search(rf"\b{name}\b", text_of(one), re.I)
        )
        [told] = (
            at for at, one in enumerate(blocks) if isinstance(one, Terms) and name in one.meanings
        )
        assert told <= first + 4, name

    drawn = [block for block in blocks if isinstance(block, Plot)]
    assert len(drawn) > 8
    for plot in drawn:
        width_pt = float(ElementTree.fromstring(plot.drawing.narrow).get("width")[:-2])
        sizes_pt = re.findall(r"font(?:-size)?: ([\d.]+)px", plot.drawing.narrow.decode())
        assert min(map(float, sizes_pt)) * 362 / width_pt >= 10, plot.name
