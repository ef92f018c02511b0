import pytest
from support.workflow import finished, project  # noqa: F401

from draftgate.evidence.view import Finished
from draftgate.pipeline.agenda import Agenda
from draftgate.pipeline.plan import Plan
from draftgate.report.text import times


def newest(run, job):
    return Finished(run.attempts(job)[-1])


def test_it_needs_no_pilot_and_no_prefix_cache(tmp_path):
    plan = Plan(["experiment=tiny", f"results_dir={tmp_path}"])
    stages = {plan.specs[job].stage for job in Agenda(plan, ["serving_decision"]).jobs}
    assert stages == {"workload", "verifier_gate", "lookup_baseline", "serving_decision"}


def test_the_verdict_is_printed_before_any_training_and_go_no_go_repeats_it(finished):
    early, _, late = finished.output.partition("[teacher_shard.")
    assert (
        early.index("expected")
        < early.index("[workload] starts")
        < early.index("Should I serve it? ")
    )
    assert "Should I train a drafter?" not in early
    assert "Should I serve it? " in late
    decided, final = (finished.evidence(job)["summary"] for job in ("serving_decision", "go_no_go"))
    assert final == decided | {"training": final["training"]}
    assert [row["confidence"] for row in decided["serving"]] == pytest.approx([1 - 0.05 / 6] * 3)


def test_the_load_check_is_on_the_first_screen_and_its_schedules_share_no_document(finished):
    load, check = (
        finished.evidence("serving_decision")["summary"]["load"],
        newest(finished, "load_check"),
    )
    # A request may end while the last one's prompt is still taking turns with its rounds.
    assert 1 < check.frame("rounds")["batch"].max() <= load["clients"] == 4
    for _, replay in check.frame("served").groupby(["group", "speculation"]):
        assert (replay["arrival_ms"] < replay["completion_ms"].min()).sum() == 4
    assert load["low"] < load["gain"] < load["high"]
    page = (finished.results / "report/latest/report.md").read_text()
    assert times(load["gain"]) in page.partition("## Speed-up")[0]
    served = check.frame("served").merge(
        check.upstream("workload").frame("prompts"), on="prompt_id"
    )
    assert served["group"].nunique() == 4
    assert served.groupby("document")["group"].nunique().max() == 1


def test_open_strata_get_more_documents_and_the_run_ends_with_the_verdict(project):
    settings = ["timing.documents=3", "decision.clients=null"]
    done = project.draftgate("run", "serving_decision", *settings)
    first, later = (
        newest(project, job).frame("requests").query("condition == 'measured'")
        for job in ("baseline_timing", "decision_timing")
    )
    assert (first["prompt_id"].nunique(), later["prompt_id"].nunique(), len(later)) == (9, 15, 30)
    assert not set(first["prompt_id"]) & set(later["prompt_id"])
    summary = project.evidence("serving_decision")["summary"]
    assert {(row["documents"], row["low"] is None) for row in summary["serving"]} == {(8, False)}
    assert (done.stdout + done.stderr).count("Should I serve it?") == 1
    assert "Should I train a drafter?" not in done.stdout
