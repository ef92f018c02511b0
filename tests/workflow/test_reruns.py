"""The real protocol through real Snakemake. pipeline/test_plan.py has the table of what re-runs."""

import json
import re
import shutil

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
    module = project.code / "src" / "draftgate" / "stages" / "lookup_baseline.py"
    original = module.read_text()
    module.write_text(original + "\nEDITED = True\n")
    rules = listed(project.snakemake("--dry-run"))
    assert {"lookup_baseline", "go_no_go", "closing_report"} <= rules
    assert not rules & {"workload", "verifier_gate", "cost_table", "baseline_timing"}
    status = project.status()
    assert status["lookup_baseline"]["state"] == status["go_no_go"]["state"] == "stale"
    assert "code draftgate.stages.lookup_baseline" in status["lookup_baseline"]["reason"]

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
