import csv
import json
import math
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from support.tracked import ATTEMPT, NOTE, PARENT, artifacts, by_attempt, client_of, runs_of

from draftgate.errors import ConfigError
from draftgate.evidence.attempts import attempt_folders, attempt_name
from draftgate.evidence.hashing import file_hash
from draftgate.evidence.records import Output
from draftgate.evidence.starts import Start
from draftgate.tracking.database import Database
from draftgate.tracking.refresh import refresh_index


def refreshed(results, include_private=False):
    """The runs by job, once it is checked that there is one for each attempt."""
    refresh_index(results.root, include_private=include_private)
    runs = [run for run in runs_of(results.root) if ATTEMPT in run.data.tags]
    names = [run.data.tags[ATTEMPT] for run in runs if run.data.tags["state"] != "gone"]
    assert sorted(names) == sorted(map(attempt_name, attempt_folders(results.root)))
    return {run.data.tags["job"]: run for run in runs}


def private_copies(results):
    return list((results.root / "mlflow").rglob("prompt_text.*"))


def keep_only(results, *jobs):
    for folder in results.root.iterdir():
        if folder.name not in (*jobs, "mlflow", ".jobs"):
            shutil.rmtree(folder)


def test_each_attempt_has_a_run_with_its_figures_and_public_files(results):
    runs = refreshed(results)
    baseline, summary = runs["lookup_baseline"], results.manifest("lookup_baseline").summary
    assert client_of(results.root).get_experiment(baseline.info.experiment_id).name == "tiny"
    assert baseline.info.status == "FINISHED"
    assert baseline.data.params["statistics.resamples"] == "200"
    assert baseline.data.metrics["speedup"] == summary["speedup"]
    arms = pd.read_parquet(results.folder("lookup_baseline") / "arms.parquet")
    strata = arms.query("finalist and subset == 'all' and stratum != '(all strata)'")
    assert len(strata) == 3
    for row in strata.to_dict("records"):
        assert baseline.data.metrics[f"arms/{row['stratum']}/speedup"] == row["speedup"]
    assert artifacts(baseline).keys() >= {
        *("evidence.json", "tables/arms.parquet", "previews/arms.csv"),
        "plots/lookup_baseline.speedup.svg",
    }
    assert "pages/report.html" in artifacts(runs["report"])
    assert not private_copies(results)


def test_with_nothing_new_neither_mlflow_is_imported_nor_the_index_written(finished):
    before = file_hash(Database(finished.results).path)
    code = (
        "import pathlib, sys; from draftgate.tracking.refresh import refresh_index;"
        "refresh_index(pathlib.Path(sys.argv[1]), include_private=False);"
        "sys.exit(bool({'mlflow', 'pandas'} & sys.modules.keys()))"
    )
    subprocess.run([sys.executable, "-c", code, finished.results], check=True)
    assert file_hash(Database(finished.results).path) == before


def test_a_move_and_private_files_on_and_off_keep_the_users_notes(results, tmp_path):
    run = refreshed(results)["workload"]
    client_of(results.root).set_tag(run.info.run_id, NOTE, "mine")
    artifacts(run)["evidence.json"].with_name("mine.txt").touch()
    results = results.moved(tmp_path / "my results 100%")
    assert "previews/prompt_text.csv" in artifacts(refreshed(results, True)["workload"])
    after = refreshed(results)["workload"]
    assert not private_copies(results)
    assert (after.info.run_id, after.data.tags[NOTE]) == (run.info.run_id, "mine")
    assert artifacts(after)["mine.txt"].is_relative_to(results.root)


def test_a_run_that_its_user_deleted_stays_deleted_and_loses_private_files(results):
    run_id = refreshed(results, include_private=True)["workload"].info.run_id
    client_of(results.root).delete_run(run_id)
    refresh_index(results.root, include_private=False)
    assert client_of(results.root).get_run(run_id).info.lifecycle_stage == "deleted"
    assert not private_copies(results)


@pytest.mark.parametrize("size", [None, 20_000], ids=["deleted", "cut short"])
def test_a_lost_database_is_built_again_by_two_at_once_and_leaves_nothing_private(results, size):
    keep_only(results, "workload")
    refresh_index(results.root, include_private=True)
    assert private_copies(results)
    path = Database(results.root).path
    path.unlink() if size is None else os.truncate(path, size)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: refresh_index(results.root, include_private=False), range(2)))
    assert refreshed(results).keys() == {"workload"}
    assert not private_copies(results)


@pytest.mark.parametrize("step", ["log_batch", "log_inputs", "set_terminated"])
def test_a_run_that_was_cut_off_is_finished_and_not_doubled(results, monkeypatch, step):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    refresh_index(results.root, include_private=False)
    first = results.folder("go_no_go")
    results.manifest("go_no_go").model_copy(update={"attempt": 2}).write(
        shutil.copytree(first, first.with_name("2"))
    )
    with monkeypatch.context() as patch:
        patch.setattr(type(client_of(results.root)), step, interrupt)
        with pytest.raises(KeyboardInterrupt):
            refresh_index(results.root, include_private=False)
    refreshed(results)
    run = by_attempt(results.root)[attempt_name(first.with_name("2"))].info
    assert client_of(results.root).get_run(run.run_id).info.status == "FINISHED"
    assert len(client_of(results.root).get_metric_history(run.run_id, "confidence")) == 1


def test_damaged_evidence_loses_its_figures_and_what_read_it_is_stale(results):
    before = refreshed(results)["lookup_baseline"].data.metrics
    table = results.folder("lookup_baseline") / "arms.parquet"
    whole = table.read_bytes()
    results.spoil("lookup_baseline", "arms.parquet")
    runs = refreshed(results)
    damaged = runs["lookup_baseline"]
    assert (damaged.info.status, damaged.data.tags["state"]) == ("FAILED", "damaged")
    assert damaged.data.metrics
    assert all(map(math.isnan, damaged.data.metrics.values()))
    assert not artifacts(damaged)
    assert (runs["go_no_go"].info.status, runs["go_no_go"].data.tags["state"]) == (
        "FAILED",
        "stale",
    )
    [study] = runs_of(results.root, "tags.job = 'study'")
    assert study.data.tags["serve"] == "not known"
    assert math.isnan(study.data.metrics["serve/copy/speedup"])

    table.write_bytes(whole)
    assert refreshed(results)["lookup_baseline"].data.metrics == before


def test_a_crash_is_a_failed_run_until_the_attempt_is_resumed(results):
    folder = results.folder("go_no_go")
    manifest = (folder / "evidence.json").rename(folder / "aside")
    Start(at="2020-01-01T00:00:00+00:00", upstream={}, error="MemoryError").write(folder, 1)
    crashed = refreshed(results)["go_no_go"]
    assert (crashed.info.status, crashed.data.tags["reason"]) == ("FAILED", "MemoryError")
    manifest.rename(folder / "evidence.json")
    resumed = refreshed(results)["go_no_go"]
    assert (resumed.info.status, resumed.info.run_id) == ("FINISHED", crashed.info.run_id)


def test_curves_become_histories_and_odd_names_stay_text(results):
    strata = ["=1+1", "@1 1", "../x", "é" * 300]
    tables = {
        "curve": pd.DataFrame({"step": [10, 20], "loss": [2.0, 1.5]}),
        "serving": pd.DataFrame({"stratum": strata, "speedup": [-1.0, 2.0, 3.0, 4.0]}),
    }
    outputs, before = {}, refreshed(results)["go_no_go"]
    for name, frame in tables.items():
        frame.to_parquet(path := results.folder("go_no_go") / f"{name}.parquet")
        outputs[path.name] = Output(sha256=file_hash(path), rows=2, private=False, derived=True)
    results.reseal("go_no_go", outputs=outputs)
    run = refreshed(results)["go_no_go"]
    history = client_of(results.root).get_metric_history(run.info.run_id, "curve/loss")
    assert sorted((point.step, point.value) for point in history) == [(10, 2.0), (20, 1.5)]
    names = {name for name in run.data.metrics if name.endswith("/speedup")}
    assert len(names - before.data.metrics.keys()) == len(strata)
    rows = list(csv.reader(artifacts(run)["previews/serving.csv"].read_text().splitlines()))
    assert rows[1:3] == [["'=1+1", "-1.0"], ["'@1 1", "2.0"]]


def test_a_large_part_of_a_summary_gives_no_metrics(results):
    summary = results.manifest("go_no_go").summary
    many = {f"kind_{number}": {"count": number} for number in range(101)}
    results.reseal("go_no_go", summary=summary | {"many": many, "few": {"count": 1}})
    names = refreshed(results)["go_no_go"].data.metrics
    assert [name for name in names if name.startswith(("many", "few"))] == ["few/count"]


def test_a_path_that_sqlite_would_cut_short_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="rename"):
        refresh_index(tmp_path / "why?", include_private=False)
    assert not any(tmp_path.iterdir())


def test_a_study_is_a_parent_with_its_decision_and_its_jobs_in_the_order_of_the_stages(results):
    runs, summary = refreshed(results), results.manifest("go_no_go").summary
    [study] = runs_of(results.root, "tags.job = 'study'")
    assert {run.data.tags[PARENT] for run in runs.values()} == {study.info.run_id}
    for row in summary["serving"]:
        assert study.data.metrics[f"serve/{row['stratum']}/speedup_low"] == row["low"]
    assert study.data.tags["train"] == summary["training"]["verdict"]
    order = sorted(runs, key=lambda job: runs[job].data.tags["ended"])
    chain = [
        "workload",
        "verifier_gate",
        "draft_sweep",
        "lookup_baseline",
        "pilot_plan",
        "go_no_go",
    ]
    assert [job for job in order if job in chain] == chain

    decided = runs["go_no_go"]
    assert "passed" not in decided.data.tags.values()
    assert f"train {summary['training']['verdict']}: go_no_go" in decided.info.run_name


def test_a_run_shows_its_hashes_its_tables_and_the_runs_that_it_relied_on(results):
    runs, manifest = refreshed(results), results.manifest("pilot_plan")
    tags = runs["pilot_plan"].data.tags
    assert tags["source_digest"] == manifest.source_digest
    for job in ("draft_sweep", "lookup_baseline"):
        assert tags[f"relies_on.{job}"] == runs[job].info.run_id
        assert re.search(rf"\[{job}\]\(#/experiments/\d+/runs/{runs[job].info.run_id}", tags[NOTE])
    workload = results.manifest("workload")
    assert workload.input_hashes["shipped"]["prompts.jsonl"] in runs["workload"].data.tags[NOTE]
    datasets = {one.dataset.name: one.dataset for one in runs["workload"].inputs.dataset_inputs}
    assert workload.outputs["prompts.parquet"].sha256.startswith(
        datasets["workload.prompts"].digest
    )
    assert "workload.prompt_text" not in datasets


def test_arms_and_trained_drafters_have_the_same_metrics_and_curves_have_their_points(results):
    runs = refreshed(results)
    arms = {
        (run.data.params["measured_in"], run.data.tags["arm"]): run
        for run in runs_of(results.root, "tags.job = 'arm'")
    }
    for job in ("lookup_baseline", "drafter_pilot"):
        rows = pd.read_parquet(results.folder(job) / "arms.parquet")
        rows = rows[(rows["stratum"] == "(all strata)") & (rows["subset"] == "all")]
        for row in rows[rows["arm"].str.contains("@")].itertuples():
            run = arms.pop((job, row.arm))
            assert run.data.tags[PARENT] == runs[job].info.run_id
            assert run.data.metrics["speedup"] == row.speedup
            assert run.data.metrics.get("speedup_low") == (None if pd.isna(row.low) else row.low)
    assert not any("speedup" in run.data.metrics for run in arms.values())
    gains = pd.read_parquet(results.folder("drafter_pilot") / "gains.parquet")
    gains = gains.query("stratum == '(all strata)' and subset == 'all'").set_index("arm")["gain"]
    for base in ("head", "assistant", "ncm"):
        trained = runs[f"train_drafter.{base}"]
        assert trained.data.metrics["gain_over_best_free"] == gains[trained.data.tags["timed_as"]]
        history = client_of(results.root).get_metric_history
        assert len(history(trained.info.run_id, "curve/batch_loss/value")) == 6
        assert len(history(trained.info.run_id, "curve/first_draft/value")) == 3


def test_a_study_that_takes_over_a_training_is_not_given_the_timings_that_gated_it(project):
    project.draftgate("run", "lookup_baseline", "timing.every_cap=[]")
    name = max(
        runs_of(project.results, "tags.job = 'study'"), key=lambda run: run.info.start_time
    ).data.tags["draftgate.study"]
    jobs = [
        run.data.tags["job"] for run in runs_of(project.results, f"tags.`study.{name}` = 'true'")
    ]
    assert jobs.count("train_drafter.head") == jobs.count("baseline_timing") == 1
    speedup = project.evidence("lookup_baseline")["summary"]["speedup"]
    assert re.search(rf"baseline, all strata .*{speedup:.2f}", project.draftgate("compare").stdout)


def test_two_studies_share_their_jobs_and_a_second_attempt_leaves_the_first_as_old(project):
    project.draftgate("run", "go_no_go", "--force", "decision.min_headroom=0.5")
    project.draftgate("run", "go_no_go", "--force", "decision.min_headroom=0.5")
    first, second = sorted(
        runs_of(project.results, "tags.job = 'study'"), key=lambda run: run.info.start_time
    )
    [workload] = runs_of(project.results, "tags.job = 'workload'")
    assert workload.data.tags[PARENT] == first.info.run_id
    assert workload.info.run_id in second.data.tags[NOTE]
    for study in (first, second):
        assert study.info.run_id in workload.data.tags[NOTE]
        assert workload.data.tags[f"study.{study.data.tags['draftgate.study']}"] == "true"
    own = runs_of(
        project.results, f"tags.job = 'go_no_go' and tags.`{PARENT}` = '{second.info.run_id}'"
    )
    assert {run.data.tags["attempt"]: run.info.run_name.startswith("old") for run in own} == {
        "1": True,
        "2": False,
    }

    found = json.loads(project.draftgate("compare", "--json").stdout)
    assert found["differing_settings"] == ["decision.min_headroom"]
    assert [one["settings"]["decision.min_headroom"] for one in found["studies"]] == [0, 0.5]
    assert found["studies"][1]["training"] == project.evidence("go_no_go")["summary"]["training"]
    table = project.draftgate("compare").stdout
    assert re.search(r"\ndecision.min_headroom +0.0 +0.5\n", table)
    assert "no study x" in project.draftgate("compare", "x", check=False).stderr
