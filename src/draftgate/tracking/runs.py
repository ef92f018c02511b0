"""Make one run what it should be, through MLflow's client. Doing so twice changes nothing."""

import math
import re
import time
from collections.abc import Iterator, Mapping
from datetime import datetime

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from draftgate.evidence.hashing import digest
from draftgate.report.text import clipped, one_line
from draftgate.tracking.artifacts import datasets, log_artifacts, remove_artifacts
from draftgate.tracking.notes import with_ours
from draftgate.tracking.views import BY_END, page_of
from draftgate.tracking.wanted import STUDY_TAG, Wanted

_FINGERPRINT = "draftgate.fingerprint"  # Set last: a run without it is not whole.
_FILES, TITLE = "draftgate.files", "draftgate.title"
_NOTE, _NAME = "mlflow.note.content", "mlflow.runName"
_LINK = re.compile(r"\]\((run|jobs):([^)\s]+)\)")
_FIRST_TITLE = re.compile(r"\S+ [0-9a-f]{6}/\d+")  # The first release did not tag its titles.


def update(
    client: MlflowClient, wanted: Wanted, runs: Mapping[str, Run], *, has_files: bool
) -> None:
    """`runs` are by name. Without `has_files`, its artifacts are logged again."""
    run = runs[wanted.name]
    run_id, held, place = run.info.run_id, run.data.tags, run.info.artifact_uri
    files = digest({name: file.sha256 for name, file in wanted.files.items()})[:16]
    files_hold = has_files and held.get(_FILES) == files
    if run.info.lifecycle_stage == "deleted":  # It is logged again if its user restores it.
        if not files_hold:
            remove_artifacts(place, client.tracking_uri)
        return
    description = _LINK.sub(lambda link: f"]({_address(link, run, runs)})", wanted.description)
    tags = {name: clipped(value, 5000) for name, value in wanted.tags.items() if value}
    tags |= {tag: runs[name].info.run_id for tag, name in wanted.links.items() if name in runs}
    if ended := wanted.ended or wanted.started:
        tags["ended"] = ended
    points = [(point.name, point.value, point.step) for point in wanted.metrics]
    content = [wanted.title, wanted.status, description, tags, [*wanted.params], points, files]
    fingerprint, ended_ms = digest(content)[:16], ms(ended)
    if files_hold and held.get(_FINGERPRINT) == fingerprint:
        return
    if _FINGERPRINT in held:
        tags[_FINGERPRINT] = "none"
    tags[_NOTE] = with_ours(
        held.get(_NOTE, ""), description, insists=STUDY_TAG in held | wanted.tags
    )
    if _has_our_title(run):
        tags[_NAME] = tags[TITLE] = clipped(one_line(wanted.title), 250)
    client.log_batch(
        run_id,
        list(_metrics(client, run, wanted, ended_ms)),
        [Param(*pair) for pair in wanted.params.items() if pair[0] not in run.data.params],
        [RunTag(*pair) for pair in tags.items() if pair[1] != held.get(pair[0])],
        synchronous=True,
    )
    for name in (wanted.tags.keys() - tags.keys()) & held.keys():
        client.delete_tag(run_id, name)
    if not files_hold and held.keys() & {_FINGERPRINT, _NOTE}:
        remove_artifacts(place, client.tracking_uri)
    if not files_hold and wanted.files:
        log_artifacts(wanted.files, place, client.tracking_uri)
        if tables := list(datasets(wanted.tags["job"], wanted.files, place)):
            client.log_inputs(run_id, tables)
    client.set_terminated(run_id, wanted.status, ended_ms)
    last = [RunTag(_FILES, files), RunTag(_FINGERPRINT, fingerprint)]
    client.log_batch(run_id, tags=last, synchronous=True)


def ms(moment: str | None) -> int:
    return int(1000 * (datetime.fromisoformat(moment).timestamp() if moment else time.time()))


def _address(link: re.Match[str], run: Run, runs: Mapping[str, Run]) -> str:
    kind, name = link.groups()
    if kind == "jobs":
        search = f"tags.`study.{name}` = 'true' and tags.job != 'arm'"
        order = {"orderByKey": BY_END, "orderByAsc": "true"}
        return page_of(run.info.experiment_id, searchFilter=search, **order)
    return page_of(runs[name].info.experiment_id, runs[name].info.run_id) if name in runs else "#/"


def _has_our_title(run: Run) -> bool:
    name, ours = run.info.run_name or "", run.data.tags.get(TITLE)
    return name == ours if ours else bool(_FIRST_TITLE.fullmatch(name))


def _metrics(client: MlflowClient, run: Run, wanted: Wanted, ended_ms: int) -> Iterator[Metric]:
    """A metric cannot be changed or deleted. It is overtaken, by NaN if it no longer holds."""
    last = {point.name: point for point in sorted(wanted.metrics, key=lambda point: point.step)}
    held, now_ms = run.data.metrics, ms(None)
    for point in wanted.metrics:
        value = held.get(point.name)
        if value is None or (value != last[point.name].value and point.step):
            yield Metric(point.name, point.value, ended_ms, point.step)  # A repeat is ignored.
    for name, value in held.items():
        if name in last and value != last[name].value:
            yield Metric(name, last[name].value, now_ms, last[name].step)
        elif name not in last and name.startswith(wanted.withdrawn) and not math.isnan(value):
            step = max(one.step for one in client.get_metric_history(run.info.run_id, name))
            yield Metric(name, math.nan, now_ms, step)
