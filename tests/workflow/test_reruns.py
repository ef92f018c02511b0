"""The real protocol through real Snakemake. pipeline/test_plan.py has the table of what re-runs."""

import json
import re
import shutil
import time
import zipfile

from draftgate.pipeline.jobs import STAGES

NO_WORK = "Nothing to be done"


def listed(dry_run):
    return set(re.findall(r"^(?:local)?rule (\w+):$", dry_run.stdout, re.MULTILINE))


def test_a_second_run_does_nothing_after_a_move_and_without_snakemakes_folder(project):
    before = [folder.relative_to(project.results) for folder in project.attempts()]
    moved = project.results.rename(project.work / "moved, it's here")
    shutil.rmtree(project.work / ".snakemake")
    shutil.rmtree(moved / ".jobs")
    done = project.draftgate("run", "protocol", f"results_dir={moved.name}")
    assert "starts" not in done.stderr
    assert f"Report: {moved.name}/report/latest/report.html" in done.stdout
    assert (moved / "report" / "latest" / "evidence.json").exists()
    moved.rename(project.results)
    assert [folder.relative_to(project.results) for folder in project.attempts()] == before


def test_an_edit_reruns_its_stage_and_those_after_and_going_back_reruns_nothing(project):
    module = project.code / "src" / "draftgate" / "subjects/engine/lookup_baseline.py"
    original = module.read_text()
    module.write_text(original + "\nEDITED = True\n")
    rules = listed(project.snakemake("--dry-run"))
    assert {"lookup_baseline", "go_no_go", "report"} <= rules
    assert not rules & {"workload", "verifier_gate", "cost_table", "baseline_timing"}
    status = project.status()
    assert status["lookup_baseline"]["state"] == status["go_no_go"]["state"] == "stale"
    assert "code draftgate.subjects.engine.lookup_baseline" in status["lookup_baseline"]["reason"]

    module.write_text(original.replace('"""', '"""Reworded. ', 1) + "\n# A remark.\n")
    again = project.snakemake("protocol", "--dry-run")
    assert NO_WORK in again.stdout
    assert "Traceback" not in again.stderr


def test_every_module_that_a_job_loaded_is_in_its_digest(finished):
    manifests = [json.loads((one / "evidence.json").read_text()) for one in finished.attempts()]
    assert {*STAGES, "report"} <= {manifest["job"] for manifest in manifests}
    assert {
        one["job"]: one["undigested_modules"] for one in manifests if one["undigested_modules"]
    } == {}


def test_status_gives_each_stages_state_reason_and_evidence(finished):
    status = finished.status()
    assert list(status) == [*STAGES, "report"]
    for stage, one in status.items():
        assert one.keys() == {"state", "reason", "path"}
        assert one["state"] == finished.evidence(stage)["verdict"] != "failed"
        assert one["path"] == str(finished.attempts(stage)[-1] / "evidence.json")


def test_the_tiny_run_verifies(finished):
    count = len(finished.attempts())
    found = finished.draftgate("verify").stdout
    assert re.match(
        rf"{count} attempts hashed, {count} of them derived again.* 0 mismatches", found
    )


def test_an_edit_to_one_free_drafter_lists_just_what_will_be_computed_again(project):
    project.append("drafters/recycling.py", "EDITED = True")
    assert listed(project.snakemake("--dry-run")) == {
        *("draft_sweep", "baseline_timing", "lookup_baseline", "decision_timing", "load_check"),
        *("serving_decision", "pilot_plan", "pilot_sweep", "pilot_timing", "pilot_quality"),
        *("drafter_pilot", "go_no_go", "report", "all"),
    }


def test_a_dry_run_leaves_every_link(project):
    def links():
        return {one: one.resolve() for one in project.results.rglob("*") if one.is_symlink()}

    before = links()
    assert "verifier_gate" in project.draftgate("run", "-n", "--force", "verifier_gate").stdout
    project.append("drafters/recycling.py", "EDITED = True")
    assert "report" in listed(project.snakemake("--dry-run"))
    assert links() == before


def test_snakemakes_summary_and_report_lead_to_the_evidence_with_its_dates(project):
    header, *rows = (
        line.split("\t") for line in project.snakemake("protocol", "--summary").stdout.splitlines()
    )
    by_rule = {row[2]: dict(zip(header, row, strict=True)) for row in rows}
    assert {(row["status"], row["plan"]) for row in by_rule.values()} == {("ok", "no update")}
    gate, written = by_rule["verifier_gate"], project.attempts("verifier_gate")[0] / "evidence.json"
    assert (project.work / gate["output_file"]).resolve() == written.resolve()
    assert gate["date"] == time.ctime(written.stat().st_mtime)
    assert "[verifier_gate] passed" in (project.work / gate["log-file(s)"]).read_text()

    project.snakemake("--report", "made.zip")
    with zipfile.ZipFile(project.work / "made.zip") as made:
        files = {made.read(name) for name in made.namelist()}
    page = project.results / "report" / "latest" / "report.html"
    assert {written.read_bytes(), page.read_bytes()} <= files
