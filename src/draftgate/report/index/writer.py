"""Log entries through MLflow's client. Import this only with `ENVIRONMENT` set."""

import time
from collections.abc import Iterable
from datetime import datetime

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from draftgate.errors import EvidenceError
from draftgate.evidence.hashing import replacing
from draftgate.report.index.artifacts import copy_artifacts
from draftgate.report.index.database import ATTEMPT_TAG, FINGERPRINT_TAG, Database, Run, uri
from draftgate.report.index.entries import Entry
from draftgate.report.index.values import metrics, params
from draftgate.report.text import clipped, one_line
from draftgate.settings.study import StudySettings

_STATUS = {"passed": "FINISHED", "skipped": "FINISHED", "unfinished": "KILLED", "gone": "KILLED"}
# Without it the UI opens an experiment on its tracing view, not on its runs.
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}


def write_runs(database: Database, work: Iterable[tuple[Entry, Run | None]]) -> None:
    try:
        if not database.path.exists():
            _create(database)
        client = MlflowClient(uri(database.path))
        for entry, run in work:
            _log(client, database, entry, _empty_run(client, database, entry, run))
    except MlflowException as error:
        raise EvidenceError(
            f"the MLflow index {database.path} cannot be written ({one_line(error.message)}); "
            "if that goes on, delete it, and the next run builds it again"
        ) from error


def _create(database: Database) -> None:
    """Under another name, because a kill while MLflow makes its tables ruins the file."""
    for litter in (*database.folder.glob(".*.partial*"), *database.folder.glob("mlflow.db-*")):
        litter.unlink()
    with replacing(database.path) as scratch:
        # The client would put the default experiment's artifacts in ./mlruns.
        SqlAlchemyStore(uri(scratch), database.artifacts.as_uri())


def _empty_run(client: MlflowClient, database: Database, entry: Entry, run: Run | None) -> str:
    if run and not entry.experiment:
        experiment_id = str(run.experiment_id)
    else:
        experiment_id = _experiment(client, database, entry.experiment or "unknown")
    if run:
        database.clear(run, int(experiment_id))
        return run.id
    job, key, attempt = entry.name.split("/")
    tags = {ATTEMPT_TAG: entry.name, "job": job, "key": key, "attempt": attempt}
    name = f"{job} {key[:6]}/{attempt}"
    return str(client.create_run(experiment_id, _ms(entry.started), tags, name).info.run_id)


def _experiment(client: MlflowClient, database: Database, name: str) -> str:
    name = clipped(one_line(name), 250)
    if not (found := client.get_experiment_by_name(name)):
        return str(client.create_experiment(name, database.artifacts.as_uri(), _EXPERIMENT_TAGS))
    if found.lifecycle_stage == "deleted":
        client.restore_experiment(found.experiment_id)
    return str(found.experiment_id)


def _log(client: MlflowClient, database: Database, entry: Entry, run_id: str) -> None:
    tags = {"state": entry.state, "reason": entry.reason, "mlflow.source.name": "draftgate"}
    ended_ms = _ms(entry.manifest.finished if entry.manifest else entry.started)
    points, settings = [], []
    if manifest := entry.manifest:
        tags |= {
            "stage": manifest.stage,
            "study": manifest.study_id,
            "smoke": str(manifest.config["study"]["smoke"]).lower(),
            "standing": StudySettings.model_validate(manifest.config["study"]).label,
            "machine": manifest.machine["label"],
            "mlflow.source.git.commit": manifest.commit or "",
            "policy": manifest.summary.get("policy", ""),
        }
        points = [Metric(p.name, p.value, ended_ms, p.step) for p in metrics(entry, manifest)]
        settings = [Param(*pair) for pair in params(manifest).items()]
    labels = [RunTag(name, clipped(value, 5000)) for name, value in tags.items() if value]
    client.log_batch(run_id, points, settings, labels, synchronous=True)
    copy_artifacts(entry, database.artifacts_of(run_id))
    client.set_terminated(run_id, _STATUS.get(entry.state, "FAILED"), ended_ms)
    client.set_tag(run_id, FINGERPRINT_TAG, entry.fingerprint, synchronous=True)


def _ms(moment: str | None) -> int:
    return int(1000 * (datetime.fromisoformat(moment).timestamp() if moment else time.time()))
