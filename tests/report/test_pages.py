import json
import re
import shutil
from dataclasses import replace

import pandas as pd
import pytest
from support.reported import planned

from draftgate.evidence.names import POOLED
from draftgate.evidence.view import Finished
from draftgate.pipeline.plan import Plan
from draftgate.pipeline.status import report_spec
from draftgate.report import plots
from draftgate.report.blocks import DASH, Drawing, Heading, Paragraph, Table
from draftgate.report.excerpts import columns_of
from draftgate.report.markdown import to_markdown
from draftgate.report.pages import build, write_report
from draftgate.report.records import StageState
from draftgate.report.sections import costs, decision, leaderboard, title
from draftgate.report.sources import Sources
from draftgate.report.standings import standings
from draftgate.report.text import interval, times


@pytest.fixture
def shown(results):
    """Call it after changing the results."""
    return lambda **changes: replace(
        Sources.of(Finished(results.folder("report")), include_private=False), **changes
    )


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr(plots, "svg", lambda *_: Drawing(b"", b""))


def edit(results, job, table, change):
    frame = Finished(results.folder(job)).frame(table)
    change(frame).to_parquet(results.folder(job) / f"{table}.parquet")


def test_a_run_ends_with_a_self_contained_page_that_leads_with_the_decision(results):
    folder = results.root / "report" / "latest"
    page, markdown = ((folder / name).read_text() for name in ("report.html", "report.md"))
    assert re.findall("<h2.*?>(.*?)<", page)[:2] == ["Decision", "Speed-up"]
    assert page.index("Smoke test") < page.index('class="cards"') < page.index("<h2")
    assert "<script" not in page
    assert {link[:1] for link in re.findall('href="(.*?)"', page)} == {"#"}
    assert {link[:5] for link in re.findall('src="(.*?)"', page)} == {"data:"}
    for row in results.manifest("go_no_go").summary["serving"]:
        cells = [row["stratum"], f"**{row['verdict']}**", row["drafter"], str(row["cap"])]
        cells += [times(row["speedup"]), interval(row["low"], row["high"], 1.05)]
        assert " | ".join(cells) in markdown
    linked = re.findall(r"!\[.*?\]\((.*?)\)", markdown)
    pages = {"report.html", "report.md", "verdict.json"}
    assert {*linked, *pages} == results.manifest("report").outputs.keys()


@pytest.mark.usefixtures("no_plots")
def test_any_first_part_of_the_jobs_gives_a_report_with_only_the_decisions_that_it_has(shown):
    whole = shown(retained=[])
    names = [name for name in whole.jobs if name != "go_no_go"]
    for count in range(len(names) + 1):
        text = to_markdown(build(replace(whole, jobs={n: whole.jobs[n] for n in names[:count]})))
        assert ("There is no decision" in text) == ("serving_decision" not in names[:count])
        assert "Should I train a drafter? not known" in text
        assert ("## Speed-up" in text) == ("lookup_baseline" in names[:count])


@pytest.mark.usefixtures("no_plots")
def test_a_candidate_without_a_learning_curve_is_reported_without_a_slope(results, shown):
    edit(results, "go_no_go", "training", lambda rows: rows.assign(slope=None, slope_margin=None))
    blocks = build(shown(retained=[]))
    slopes = columns_of(blocks, ["Speed for each doubling of data"]).rows
    assert slopes == [[DASH]] * len(Finished(results.folder("go_no_go")).frame("training"))
    assert "Speed for each doubling of data" in to_markdown(blocks)


def test_failed_checks_come_first_and_are_not_folded(results, shown):
    def fail(checks):
        checks.loc[5, ["status", "detail"]] = "failed", "a stale row"
        return checks

    edit(results, "verifier_gate", "checks", fail)
    results.reseal("verifier_gate", verdict="failed", reason="1 check failed")
    jobs = {name: shown().jobs[name] for name in ("workload", "verifier_gate")}
    stages = {"verifier_gate": StageState("failed", "1 check failed")}
    blocks = build(planned(shown(jobs=jobs, retained=[]), stages=stages))
    at = blocks.index(Heading("Failed"))
    assert at < blocks.index(Heading("Decision"))
    assert blocks[at + 1] == Paragraph("verifier_gate failed: 1 check failed", "alarm")
    assert [row[-1] for row in blocks[at + 2].rows] == ["a stale row"]
    assert not blocks[at + 2].folded


@pytest.mark.parametrize("job", ["verifier_gate", "serving_replay"])
def test_a_near_tie_in_any_job_takes_the_word_identical_out_of_the_decision(results, shown, job):
    assert "identical" in to_markdown(list(decision.blocks(shown())))
    rounded = {"near_ties": 2, "correct": "rounding"}
    results.reseal(job, summary=results.manifest(job).summary | rounded)
    text = to_markdown(list(decision.blocks(shown())))
    assert "rounding changed tokens in 2 comparisons" in text
    assert "identical" not in text


@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize(("predicted", "explained"), [(2.1, False), (3.0, True)])
def test_a_prediction_that_is_far_off_is_split_into_its_causes(
    results, shown, predicted, explained
):
    figures = {"speedup": 2.0, "predicted_speedup": predicted, "repriced_speedup": 2.4}
    edit(results, "lookup_baseline", "arms", lambda arms: arms.assign(**figures))
    text = to_markdown(build(shown(retained=[])))
    assert ("more than 10% off" in text) == explained
    assert ("copy | +50% | +25% | +20%" in text.replace("\\", "")) == explained


def test_lenience_is_flagged_at_the_top(shown):
    decoding = shown().settings.decoding.model_copy(update={"temperature": 1.0, "lenience": 0.1})
    blocks = title.blocks(planned(shown(), decoding=decoding))
    warnings = [block.text for block in blocks if getattr(block, "tone", "") == "warning"]
    assert warnings[-1].startswith("APPROXIMATE")


@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize(("longer_ms", "doubted"), [(5.5, False), (4.4, True)])
def test_costs_are_doubted_if_a_longer_context_made_a_step_faster(
    results, shown, longer_ms, doubted
):
    def at_two_contexts(passes):
        costs = ({"context": 256, "verify_ms": 5.6}, {"context": 512, "verify_ms": longer_ms})
        return pd.concat([passes.assign(state_ms=0.0, **cost) for cost in costs])

    edit(results, "cost_table", "passes", at_two_contexts)
    blocks = list(costs.blocks(shown()))
    assert columns_of(blocks, ["Step (ms)"]).rows[0] == [f"5.60 (5.60{DASH}5.60)"]
    assert any(getattr(block, "tone", "") == "warning" for block in blocks) == doubted


def test_odd_names_missing_intervals_and_loops_are_drawn(results, shown, tmp_path):
    names = {"copy": "$\\frac{$ <i>", "edit": "../" + "long " * 40}

    def change(frame):
        if "low" in frame:
            frame = frame.assign(low=None, high=None, decode_low=None, decode_high=None)
        if "looping_prompts" in frame:
            frame = frame.assign(looping_prompts=1)
        if "subset" in frame:
            frame = frame[(frame["subset"] == "all") | (frame["stratum"] != "continue")]
        return frame.assign(stratum=frame["stratum"].replace(names))

    for table in ("arms", "survival", "strata"):
        edit(results, "lookup_baseline", table, change)
    written = write_report(shown(retained=[]), tmp_path / "out")
    assert all(re.fullmatch(r"[a-z_.]+", file.name) for file in written)
    page = (tmp_path / "out" / "report.html").read_text()
    assert "$\\frac{$ &lt;i&gt;" in page
    assert "too few documents for an interval" in page
    assert "Every output loops, which inflates acceptance, in: continue" in page


@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize("asked", [False, True])
def test_prompts_and_outputs_appear_only_when_asked_for(results, shown, tmp_path, asked):
    messages = Finished(results.folder("workload")).frame("prompt_text")["messages"][0]
    words = re.search(r"([a-z]+ ){5}", json.loads(messages)[0]["content"])[0]
    tokens = Finished(results.folder("baseline_timing")).frame("outputs")["tokens"][0]
    written = write_report(shown(include_private=asked, retained=[]), tmp_path)
    for page in (tmp_path / "report.html", tmp_path / "report.md"):
        assert written[page] == asked
        assert (words in page.read_text()) == asked
        assert (", ".join(map(str, tokens)) in page.read_text()) == asked


def test_the_leaderboard_agrees_with_the_baseline_and_follows_the_raw_rounds(results, shown):
    report = shown()
    run = report.jobs["baseline_timing"]
    chosen = next(
        cap for cap in (4, 8) if f"lookup@{cap}" not in {a.arm for a in report.arms() if a.finalist}
    )

    def row():
        rows = standings(run, report.bootstrap)
        return next(one for one in rows if (one.drafter, one.cap) == ("lookup", chosen))

    arm = next(
        arm for arm in report.arms() if (arm.stratum, arm.arm) == (POOLED, f"lookup@{chosen}")
    )
    before = row()
    assert (before.speedup.value, before.speedup.low) == pytest.approx((arm.speedup, arm.low))
    assert before.acceptance.tokens_per_pass == arm.tokens_per_pass

    def more(rounds):
        return rounds.assign(committed=rounds["committed"] + (rounds["arm"] == arm.arm))

    edit(results, "baseline_timing", "rounds", more)
    assert row().speedup.value > 1.2 * before.speedup.value


def test_a_run_of_one_stratum_is_labelled_with_it_and_a_run_without_rounds_has_no_row(
    results, shown
):
    run, bootstrap = shown().jobs["baseline_timing"], shown().bootstrap
    assert POOLED in {row.prompts for row in standings(run, bootstrap)}
    edit(results, "baseline_timing", "requests", lambda rows: rows[rows["stratum"] == "copy"])
    assert {row.prompts for row in standings(run, bootstrap)} == {"copy"}
    edit(results, "baseline_timing", "rounds", lambda rows: rows[:0])
    assert list(standings(run, bootstrap)) == []


def test_runs_share_a_table_only_within_a_window_and_never_a_row(results, shown):
    first = shown().jobs["baseline_timing"]
    again, elsewhere = (shutil.copytree(first.folder, first.folder.with_name(n)) for n in "23")
    first.manifest.model_copy(update={"machine": {"label": "other"}}).write(elsewhere)
    blocks = leaderboard.blocks(shown(retained=[Finished(elsewhere), Finished(again), first]))
    here, there = (block for block in blocks if isinstance(block, Table))
    assert len(here.rows) == 2 * len(there.rows)


def test_the_key_follows_the_intact_retained_runs_and_not_the_folder(results, tmp_path):
    def ingredients(results):
        # Under another seed the run is not current, so only the leaderboard holds it.
        plan = Plan(["experiment=tiny", "seed=7", f"results_dir={results.root}"])
        return report_spec(plan, plan.store()).ingredients

    before = ingredients(results)
    assert "baseline_timing" not in before.upstream
    assert [name.split("/")[0] for name in before.settings["retained"]].count(
        "baseline_timing"
    ) == 1
    assert before.settings["overrides"] == ["seed=7"]
    results = results.moved(tmp_path / "moved")
    assert ingredients(results).key == before.key
    results.spoil("baseline_timing", "rounds.parquet")
    assert ingredients(results).key != before.key
