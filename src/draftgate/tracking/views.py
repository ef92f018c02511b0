"""Addresses in MLflow's UI, and our saved views. Its own view cuts names, and shows no figure."""

import json
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote, urlencode

# The UI shows a run's parent in its place while runs are sorted by their start, and only then.
BY_END = "tags.`ended`"
_WIDE = 300  # Pixels.


class _View(NamedTuple):
    name: str
    search: str
    order: str
    columns: str


_VIEWS = {
    "studies": _View(
        "Studies",
        "tags.job = 'study'",
        BY_END,
        "metrics.speedup metrics.speedup_low metrics.speedup_high tags.correct tags.smoke "
        "tags.arm tags.flags",
    ),
    "arms": _View(
        "Arms",
        "tags.job = 'arm' and tags.current = 'true'",
        BY_END,
        "metrics.speedup metrics.speedup_low metrics.speedup_high metrics.tune_speedup "
        "metrics.documents params.flags tags.study",
    ),
    "trained": _View(
        "Trained drafters",
        "tags.job LIKE 'train_drafter.%' and metrics.gain_over_best_free > 0",
        "metrics.`gain_over_best_free`",
        "metrics.gain_over_best_free metrics.gain_over_best_free_low "
        "metrics.gain_over_best_free_high tags.timed_as tags.study",
    ),
}


def view_tags() -> Iterator[tuple[str, str]]:
    """A saved view is a tag of its experiment."""
    for key, view in _VIEWS.items():
        columns = ["{}.`{}`".format(*column.split(".")) for column in view.columns.split()]
        widths = {"attributes.`Run Name`": _WIDE}
        widths |= {one: _WIDE if "flags" in one else max(90, 7 * len(one) - 30) for one in columns}
        state = {
            "searchFilter": view.search,
            "orderByKey": view.order,
            "selectedColumns": columns,
            "columnOrder": list(widths),
            "columnWidths": widths,
        }
        saved = {"name": view.name, "createdAt": 0, "state": json.dumps(state)}
        yield f"mlflow.sharedViewState.draftgate-{key}", json.dumps(saved)


def studies_view(experiment: str) -> str:
    return page_of(experiment, viewStateShareKey="draftgate-studies")


def page_of(experiment: str, run: str = "", **query: str) -> str:
    """Unless it is told otherwise, the UI shows its pages for tracing."""
    words = urlencode(query | {"workflowType": "machine_learning"}, quote_via=quote)
    return f"#/experiments/{experiment}/runs{run and '/'}{run}?{words}"
