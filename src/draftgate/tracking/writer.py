"""Bring a store's runs into step with those wanted. Import this only with `ENVIRONMENT` set."""

import functools
import os
from collections.abc import Iterator, Sequence

from mlflow import MlflowClient
from mlflow.entities import Run, ViewType
from mlflow.exceptions import MlflowException
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from draftgate.errors import EvidenceError
from draftgate.evidence.hashing import replacing
from draftgate.evidence.records import MANIFEST
from draftgate.report.text import clipped, one_line
from draftgate.tracking.artifacts import remove_artifacts
from draftgate.tracking.database import Database, uri
from draftgate.tracking.runs import TITLE, ms, update
from draftgate.tracking.views import studies_view, view_tags
from draftgate.tracking.wanted import ATTEMPT_TAG, STUDY_TAG, Wanted, gone

_NAME, _ORIGIN, _SOURCE = "draftgate.run", "draftgate.origin", "mlflow.source.name"
# Without it the UI opens an experiment on its tracing view, not on its runs.
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}


def write_local(database: Database, wanted: Sequence[Wanted]) -> str:
    """Gives the page of the studies."""
    try:
        if not database.path.exists():
            _create(database)
        client = MlflowClient(uri(database.path))
        experiments = client.search_experiments(ViewType.ALL)
        database.follow_move({one.artifact_location for one in experiments})
        found = list(_search(client, [one.experiment_id for one in experiments]))
        # A lost database leaves files behind, and some may be private.
        known = {run.info.run_id for run in found}
        for orphan in {path.name for path in database.artifacts.glob("*")} - known:
            folder = database.artifacts_of(orphan)
            if (folder / MANIFEST).exists() or (folder / "pages").exists():
                remove_artifacts(folder.as_uri())
        runs = {name: run for run in found if (name := _name(run))}
        wanted = [*wanted, *map(gone, runs.keys() - {one.name for one in wanted})]
        return _write(client, wanted, runs, database)
    except MlflowException as error:
        raise EvidenceError(
            f"the MLflow index {database.path} cannot be written ({one_line(error.message)}); "
            "if that goes on, delete it, and the next run builds it again"
        ) from error


def write_shared(address: str, wanted: Sequence[Wanted]) -> str:
    """To a store that other results folders may log to as well. Their runs are left alone."""
    client, origins = MlflowClient(address), {one.name: one.origin for one in wanted}
    names = {_experiment_name(one, address) for one in [*wanted, gone("")]}
    ids = [found.experiment_id for found in map(client.get_experiment_by_name, names) if found]
    found = _search(client, ids, f"tags.`{_SOURCE}` = 'draftgate'")
    own = (run for run in found if origins.get(_name(run)) == run.data.tags.get(_ORIGIN))
    return _write(client, wanted, {_name(run): run for run in own}, None)


def _write(
    client: MlflowClient, wanted: Sequence[Wanted], runs: dict[str, Run], local: Database | None
) -> str:
    """All runs are made before any is filled, so that they can link to each other."""

    @functools.cache
    def experiment(name: str) -> str:
        if not (found := client.get_experiment_by_name(name)):
            place = local.artifacts.as_uri() if local else None
            return str(client.create_experiment(name, place, _EXPERIMENT_TAGS))
        if found.lifecycle_stage == "deleted":
            client.restore_experiment(found.experiment_id)
        return str(found.experiment_id)

    for one in wanted:
        if one.name not in runs:
            title = clipped(one_line(one.title), 250)
            tags = {_NAME: one.name, _ORIGIN: one.origin, _SOURCE: "draftgate", TITLE: title}
            where = experiment(_experiment_name(one, None if local else client.tracking_uri))
            runs[one.name] = client.create_run(where, ms(one.started), tags, title)
    for one in wanted:
        folder = local and local.artifacts_of(runs[one.name].info.run_id)
        has_files = not folder or all((folder / name).is_file() for name in one.files)
        update(client, one, runs, has_files=has_files)
    with_studies = [runs[one.name].info.experiment_id for one in wanted if STUDY_TAG in one.tags]
    for found in map(client.get_experiment, set(with_studies)):
        for key, view in view_tags() if found.lifecycle_stage == "active" else ():
            if key not in found.tags:  # Its user may have changed it.
                client.set_experiment_tag(found.experiment_id, key, view)
    return studies_view(with_studies[-1]) if with_studies else ""


def _experiment_name(wanted: Wanted, shared: str | None) -> str:
    """`shared` is the address of a team's store."""
    name = clipped(one_line(wanted.experiment or "unknown"), 240)
    if not shared:
        return name
    if shared.startswith("databricks"):  # Its experiments are files of a workspace.
        return (
            os.environ.get("MLFLOW_EXPERIMENT_NAME")
            or f"/Shared/draftgate {name.replace('/', ' ')}"
        )
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or f"draftgate {name}"


def _create(database: Database) -> None:
    """Under another name, because a kill while MLflow makes its tables ruins the file."""
    for litter in (*database.folder.glob(".*.partial*"), *database.folder.glob("mlflow.db-*")):
        litter.unlink()
    with replacing(database.path) as scratch:
        # The client would put the default experiment's artifacts in ./mlruns.
        SqlAlchemyStore(uri(scratch), database.artifacts.as_uri())


def _search(client: MlflowClient, experiments: list[str], condition: str = "") -> Iterator[Run]:
    token = None
    while experiments:
        page = client.search_runs(experiments, condition, ViewType.ALL, page_token=token)
        yield from page
        if not (token := page.token):
            return


def _name(run: Run) -> str:
    """Empty for a run of the user's own. The first release set only the attempt's tag."""
    return str(run.data.tags.get(_NAME) or run.data.tags.get(ATTEMPT_TAG, ""))
