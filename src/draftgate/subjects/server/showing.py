"""Two private files for a reader: the outputs that differ, and a script for each fault."""

import json
import pprint
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from draftgate.evidence.hashing import write_text
from draftgate.evidence.job import Job
from draftgate.measure.ruling import shared_length
from draftgate.settings.server import ORDINARY, Endpoint
from draftgate.stats.leanings import leaning_faults
from draftgate.study.client_checks import COMPARED, DIFFERENCES
from draftgate.subjects.server.records import PAGE, script_name

_HERE = Path(__file__).parent
_MOST_SHOWN = 200
_KINDS = {"mismatch": "fault", "unpaired": "not explained", "near_tie": "rounding"}


def show_differences(job: Job, servers: Mapping[str, Endpoint]) -> None:
    if DIFFERENCES.file not in job.outputs:
        return
    compared = job.frame(COMPARED.name)
    leaning = leaning_faults(compared[compared["arm"] != ORDINARY])
    # Two samples differ as a rule, so they are shown only where they are wrong.
    rows = [
        row for row in job.records(DIFFERENCES.name) if row.identity in _KINDS or row.arm in leaning
    ]
    rows.sort(key=lambda row: [*_KINDS, "sampled"].index(row.identity))
    if rows:
        _keep(job, PAGE, _page(job.ingredients.job, rows))
    for arm in {row.arm for row in rows if row.breach or row.arm in leaning}:
        row = next(row for row in rows if row.arm == arm)
        _keep(job, script_name(arm), _script(servers, row, row.breach or leaning[arm]))


def _page(job: str, rows: list[Any]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE), autoescape=True, undefined=jinja2.StrictUndefined
    )
    pairs = [
        {
            "row": row,
            "kind": _KINDS.get(row.identity, "sampled"),
            "parts": _parts(json.loads(row.expected), json.loads(row.actual)),
            "body": json.dumps(json.loads(row.body), indent=1, ensure_ascii=False),
        }
        for row in rows[:_MOST_SHOWN]
    ]
    return templates.get_template("differences.html.j2").render(
        job=job, pairs=pairs, count=len(rows)
    )


def _parts(expected: dict[str, Any], actual: dict[str, Any]) -> list[tuple[str, str, str, str]]:
    """Each one's name, the start that both sides share, and the rest of each."""
    parts = []
    for name in expected | actual:
        theirs, own = (str(side.get(name, "")) for side in (expected, actual))
        shared = shared_length(theirs, own)
        parts.append((name, theirs[:shared], theirs[shared:], own[shared:]))
    return parts


def _script(servers: Mapping[str, Endpoint], row: Any, how: str) -> str:
    case = {
        "fault": how,
        "servers": {
            side: servers[name].model_dump(include={"url", "fields"})
            | {"command": servers[name].line, "model": servers[name].model}
            for side, name in (("without speculation", ORDINARY), ("with speculation", row.arm))
        },
        "path": row.path,
        "body": json.loads(row.body),
    }
    script = (_HERE / "reproduce.py.txt").read_text()
    return script.replace(
        "CASE = {}", f"CASE = {pprint.pformat(case, width=100, sort_dicts=False)}", 1
    )


def _keep(job: Job, name: str, text: str) -> None:
    write_text(job.folder / name, text.encode(errors="replace").decode())
    job.keep(job.folder / name, private=True)
