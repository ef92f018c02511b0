"""Studies side by side: what differs between them, and what each found. Nothing is pooled."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tabulate import tabulate

from draftgate.report.answers import Answers
from draftgate.report.studies import Study
from draftgate.report.text import clipped, flattened, one_line, times
from draftgate.report.wording import bracketed
from draftgate.settings.study import StudySettings

_ACROSS, _WIDTH, _MOST_SETTINGS = 3, 34, 40
_ABSENT = "-"


def compared(studies: Sequence[Study]) -> dict[str, Any]:
    """As JSON."""
    settings = _differing([_settings(study) for study in studies])
    measured = _differing([_measured_with(study) for study in studies], where_known=True)
    return {
        "differing_settings": list(settings),
        "studies": [
            {
                "name": study.name,
                "standing": StudySettings.model_validate(study.config["study"]).label,
                "finished": study.last.finished,
                "settings": {key: values[at] for key, values in settings.items()},
                "measured_with": {key: values[at] for key, values in measured.items()},
                "correct": answers.correct().verdict,
                "serve": answers.serve().verdict,
                "baseline_speedup": answers.baseline_speedup,
                "serving": _strata(answers.decision),
                "load": answers.decision.get("load"),
                "training": answers.training,
                "failed": study.failed,
            }
            for at, study in enumerate(studies)
            for answers in [Answers(study.manifests, study.failed)]
        ],
    }


def comparison_text(studies: Sequence[Study]) -> str:
    found = compared(studies)["studies"]
    columns = [dict(_cells(study)) for study in found]
    labels = sorted({label: None for column in columns for label in column}, key=lambda one: one[0])
    tables = []
    for start in range(0, len(found), _ACROSS):
        shown = columns[start : start + _ACROSS]
        rows = [[label[1], *(column.get(label, _ABSENT) for column in shown)] for label in labels]
        header = ["", *(study["name"] for study in found[start : start + _ACROSS])]
        tables.append(tabulate(rows, header, maxcolwidths=_WIDTH, disable_numparse=True))
    notes = ["Each column is one study, with its own intervals. Nothing is pooled."]
    if (more := len(found[0]["settings"]) - _MOST_SETTINGS) > 0:
        notes.append(f"{more} more settings differ; --json has them all.")
    if len(found) > 1:
        notes.append("Studies are timed at different moments, so a gap between them is no test.")
    return "\n\n".join([*tables, "\n".join(notes)])


def _cells(study: Mapping[str, Any]) -> Iterator[tuple[tuple[int, str], str]]:
    """Each with the group of rows that it belongs to."""
    for key, value in [*study["settings"].items()][:_MOST_SETTINGS]:
        yield (0, key), _shown(value)
    yield from (((1, key), _shown(value)) for key, value in study["measured_with"].items())
    yield (2, "standing"), study["standing"].partition(",")[0].lower()
    yield (2, "last run (UTC)"), study["finished"][:16].replace("T", " ")
    yield (3, "correct?"), study["correct"]
    yield (3, "serve?"), study["serve"]
    if study["baseline_speedup"] and not study["serving"]:
        yield (4, "baseline, all strata"), f"{times(study['baseline_speedup'])}, no verdict yet"
    for row in study["serving"]:
        arm = f"{row['drafter']}@{row['cap']}" if row["cap"] else row["drafter"]
        gain = bracketed(row["speedup"], row["low"], row["high"])
        yield (4, f"serve {one_line(row['stratum'])}"), f"{row['verdict']} {gain} {arm or ''}"
    if (load := study["load"]) and "clients" in load:
        gain = bracketed(load["gain"], load["low"], load["high"])
        yield (5, "under load"), f"{load['verdict']} {gain} at {load['clients']} clients"
    figures = (study["training"] or {}).get("figures")
    gain = bracketed(figures["gain"], figures["low"], figures["high"]) if figures else ""
    yield (6, "train?"), f"{study['training']['verdict']} {gain}" if study["training"] else _ABSENT
    if study["failed"]:
        yield (7, "failed"), ", ".join(study["failed"])


def _shown(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return clipped(one_line(text), 4 * _WIDTH) or _ABSENT


def _strata(decision: Mapping[str, Any]) -> list[Any]:
    overall = [decision["server"]["overall"]] if decision.get("server") else []
    return [*decision.get("serving", []), *overall]


def _settings(study: Study) -> dict[str, Any]:
    flat = {".".join(path): value for path, value in flattened(study.config)}
    aside = ("results_dir", "report.", "study.prespecified")
    return {key: value for key, value in flat.items() if not key.startswith(aside)}


def _measured_with(study: Study) -> dict[str, Any]:
    """What can differ though the settings do not."""
    jobs, found = study.manifests, dict[str, Any]()
    for manifest in jobs.values():
        if manifest.job != "workload":  # It reads only the target's tokenizer.
            found |= {f"hash of {name}": one.digest[:12] for name, one in manifest.inputs.items()}
    if workload := jobs.get("workload"):
        found["hash of the prompts used"] = workload.summary.get("ordered_prompts_sha256", "")[:12]
    for job in ("baseline_timing", "server_timing"):
        if timed := jobs.get(job):
            found["machine"] = f"{timed.machine['label']}, {timed.threads} threads"
            found[f"code of {job}"] = timed.source_digest[:12]
    return found


def _differing(each: list[dict[str, Any]], *, where_known: bool = False) -> dict[str, list[Any]]:
    keys = dict.fromkeys(key for one in each for key in one)
    return {
        key: [one.get(key) for one in each]
        for key in keys
        if len({json.dumps(one.get(key)) for one in each if key in one or not where_known}) > 1
    }
