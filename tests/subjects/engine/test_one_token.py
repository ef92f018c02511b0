"""Outputs that end at their first token leave nothing to speculate on."""

from support.requests import run_jobs as run_jobs
from support.requests import write_log

from draftgate.pipeline.plan import Plan
from draftgate.pipeline.publish import refresh_report


def study(tmp_path, **budgets):
    records = [
        {"prompt": f"Is {kind} number {7919 * at} prime?", "category": kind, "max_tokens": budget}
        for kind, budget in budgets.items()
        for at in range(40)
    ]
    log = write_log(tmp_path / "log.jsonl", records)
    settings = ["decoding.from_log=[max_tokens]", "decision.clients=null"]
    return [f"workload.path={log}", f"results_dir={tmp_path / 'results'}", *settings]


def test_if_every_output_is_one_token_serving_is_off(tmp_path, run_jobs):
    settings = study(tmp_path, labels=1)
    (row,) = run_jobs("serving_decision", *settings).manifest.summary["serving"]
    assert (row["verdict"], row["reason"][:23]) == ("off", "nothing to speculate on")
    page = refresh_report(Plan(["experiment=tiny", *settings])).with_suffix(".md").read_text()
    assert "nothing to speculate on" in page


def test_such_a_stratum_is_off_beside_one_that_is_judged_by_its_timing(tmp_path, run_jobs):
    rows = run_jobs("serving_decision", *study(tmp_path, labels=1, essays=6)).records("serving")
    assert {row.stratum: "nothing to speculate on" in row.reason for row in rows} == {
        "labels": True,
        "essays": False,
    }
