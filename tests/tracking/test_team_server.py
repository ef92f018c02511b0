"""MLFLOW_TRACKING_URI, against a real `mlflow server` on loopback."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time

from support.tracked import ATTEMPT, NOTE, by_attempt, client_of, runs_of

from draftgate.evidence.attempts import attempt_folders, attempt_name
from draftgate.evidence.starts import read_starts
from draftgate.host.child import free_port
from draftgate.tracking import artifacts, writer
from draftgate.tracking.refresh import refresh_index
from draftgate.tracking.ui import answers
from draftgate.tracking.wanted import gone


@contextlib.contextmanager
def team_server(folder, port):
    folder.mkdir(exist_ok=True)
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", f"--port={port}"]
    command += ["--workers=1", f"--backend-store-uri=sqlite:///{folder}/team.db"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    server = subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True, **quiet)
    try:
        deadline = time.monotonic() + 180
        while not answers(port):
            assert server.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.2)
        yield
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def test_a_server_that_was_down_catches_up_once_and_is_sent_nothing_private(
    project, tmp_path, monkeypatch
):
    port = free_port()
    address = f"http://ann:hunter2@127.0.0.1:{port}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
    for job in {path.name for path in project.results.iterdir()} - {"workload", "verifier_gate"}:
        shutil.rmtree(project.results / job)
    down = project.draftgate("run", "verifier_gate", "report.include_private=true")
    assert "could not be brought up to date" in down.stderr
    assert "hunter2" not in down.stdout + down.stderr
    ours = sorted(map(attempt_name, attempt_folders(project.results)))
    assert sorted(by_attempt(project.results)) == ours

    with team_server(tmp_path / "team", port):

        def interrupt(*_, **__):
            raise ConnectionError

        with monkeypatch.context() as patch:
            patch.setattr(type(client_of(address)), "set_terminated", interrupt)
            assert "could not be" in refresh_index(project.results, include_private=True)
        said = project.draftgate("run", "report", "report.include_private=true").stderr
        assert f"MLflow: http://***@127.0.0.1:{port}/#/experiments/" in said
        [study] = runs_of(address, "tags.job = 'study'")
        assert "Is it correct?" in study.data.tags[NOTE]
        logged = [run for run in runs_of(address) if ATTEMPT in run.data.tags]
        assert sorted(run.data.tags[ATTEMPT] for run in logged) == ours
        assert {run.info.status for run in logged} == {"FINISHED"}
        sent = {path.name for path in (tmp_path / "team").rglob("*")}
        assert "prompts.parquet" in sent
        assert not sent & {"prompt_text.parquet", "report.html"}

        shutil.rmtree(project.results / "mlflow")
        moved = project.results.rename(tmp_path / "moved")
        refresh_index(moved, include_private=False)
        assert len(runs_of(address)) == len(ours) + 1

        for folder in attempt_folders(moved):  # As if a colleague had run the same jobs.
            start = read_starts(folder)[0]
            start.model_copy(update={"at": "2020-01-01T00:00:00+00:00"}).write(folder, 1)
        refresh_index(moved, include_private=False)
        assert len(runs_of(address)) == 2 * (len(ours) + 1)


def test_databricks_gets_an_absolute_experiment_name_and_no_request_to_delete(monkeypatch):
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME", raising=False)
    monkeypatch.setattr(artifacts, "get_artifact_repository", None)
    assert writer._experiment_name(gone("run"), "databricks://team").startswith(
        "/Shared/draftgate "
    )
    artifacts.remove_artifacts("dbfs:/databricks/mlflow-tracking/1/2/artifacts", "databricks")
