import csv
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pytest

from draftgate.errors import ConfigError
from draftgate.evidence.hashing import file_hash
from draftgate.evidence.records import Output
from draftgate.evidence.starts import Start
from draftgate.report.attempts import attempt_folders, attempt_name
from draftgate.report.index.database import ATTEMPT_TAG, ENVIRONMENT, Database, uri
from draftgate.report.tracking import refresh_index


@pytest.fixture(autouse=True)
def _environment(monkeypatch):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


def client(results):
    from mlflow import MlflowClient

    return MlflowClient(uri(Database(results.root).path))


def refreshed(results, include_private=False):
    """The runs by job, once it is checked that there is one for each attempt."""
    refresh_index(results.root, include_private=include_private)
    mlflow = client(results)
    runs = mlflow.search_runs([one.experiment_id for one in mlflow.search_experiments()])
    names = [run.data.tags[ATTEMPT_TAG] for run in runs if run.data.tags["state"] != "gone"]
    assert sorted(names) == sorted(map(attempt_name, attempt_folders(results.root)))
    return {run.data.tags["job"]: run for run in runs}


def artifacts(run):
    folder = Path(unquote(run.info.artifact_uri.removeprefix("file://")))
    return {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}


def private_copies(results):
    return list((results.root / "mlflow").rglob("prompt_text.*"))


def keep_only(results, *jobs):
    for folder in results.root.iterdir():
        if folder.name not in (*jobs, "mlflow", ".jobs"):
            shutil.rmtree(folder)


def test_each_attempt_has_a_run_with_its_figures_and_public_files(results):
    runs = refreshed(results)
    baseline, summary = runs["lookup_baseline"], results.manifest("lookup_baseline").summary
    assert client(results).get_experiment(baseline.info.experiment_id).name == "tiny"
    assert baseline.info.status == "FINISHED"
    assert baseline.data.params["statistics.resamples"] == "200"
    assert baseline.data.metrics["speedup"] == summary["speedup"]
    for row in results.manifest("go_no_go").summary["serving"]:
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
        "import pathlib, sys; from draftgate.report.tracking import refresh_index;"
        "refresh_index(pathlib.Path(sys.argv[1]), include_private=False);"
        "sys.exit(bool({'mlflow', 'pandas'} & sys.modules.keys()))"
    )
    subprocess.run([sys.executable, "-c", code, finished.results], check=True)
    assert file_hash(Database(finished.results).path) == before


def test_a_move_and_private_files_on_and_off_keep_the_users_notes(results, tmp_path):
    run = refreshed(results)["workload"]
    client(results).set_tag(run.info.run_id, "mlflow.note.content", "mine")
    artifacts(run)["evidence.json"].with_name("mine.txt").touch()
    results = results.moved(tmp_path / "my results 100%")
    assert "previews/prompt_text.csv" in artifacts(refreshed(results, True)["workload"])
    after = refreshed(results)["workload"]
    assert not private_copies(results)
    assert (after.info.run_id, after.data.tags["mlflow.note.content"]) == (run.info.run_id, "mine")
    assert artifacts(after)["mine.txt"].is_relative_to(results.root)


def test_a_run_that_its_user_deleted_stays_deleted_and_loses_private_files(results):
    run_id = refreshed(results, include_private=True)["workload"].info.run_id
    client(results).delete_run(run_id)
    refresh_index(results.root, include_private=False)
    assert client(results).get_run(run_id).info.lifecycle_stage == "deleted"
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


@pytest.mark.parametrize("step", ["log_batch", "set_terminated", "set_tag"])
def test_a_run_that_was_cut_off_is_finished_and_not_doubled(results, monkeypatch, step):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    refresh_index(results.root, include_private=False)
    first = results.folder("go_no_go")
    results.manifest("go_no_go").model_copy(update={"attempt": 2}).write(
        shutil.copytree(first, first.with_name("2"))
    )
    with monkeypatch.context() as patch:
        patch.setattr(type(client(results)), step, interrupt)
        with pytest.raises(KeyboardInterrupt):
            refresh_index(results.root, include_private=False)
    refreshed(results)
    run = Database(results.root).runs()[attempt_name(first.with_name("2"))]
    assert client(results).get_run(run.id).info.status == "FINISHED"
    assert len(client(results).get_metric_history(run.id, "confidence")) == 1


def test_damaged_evidence_loses_its_figures_and_what_read_it_is_stale(results):
    results.spoil("lookup_baseline", "arms.parquet")
    runs = refreshed(results)
    damaged = runs["lookup_baseline"]
    assert (damaged.info.status, damaged.data.tags["state"]) == ("FAILED", "damaged")
    assert not damaged.data.metrics
    assert not artifacts(damaged)
    assert (runs["go_no_go"].info.status, runs["go_no_go"].data.tags["state"]) == (
        "FAILED",
        "stale",
    )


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
    outputs = {}
    for name, frame in tables.items():
        frame.to_parquet(path := results.folder("go_no_go") / f"{name}.parquet")
        outputs[path.name] = Output(sha256=file_hash(path), rows=2, private=False, derived=True)
    results.reseal("go_no_go", outputs=outputs)
    run = refreshed(results)["go_no_go"]
    history = client(results).get_metric_history(run.info.run_id, "curve/loss")
    assert sorted((point.step, point.value) for point in history) == [(10, 2.0), (20, 1.5)]
    assert len([name for name in run.data.metrics if name.endswith("/speedup")]) == len(strata)
    rows = list(csv.reader(artifacts(run)["previews/serving.csv"].read_text().splitlines()))
    assert rows[1:3] == [["'=1+1", "-1.0"], ["'@1 1", "2.0"]]


def test_a_path_that_sqlite_would_cut_short_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="rename"):
        refresh_index(tmp_path / "why?", include_private=False)
    assert not any(tmp_path.iterdir())
