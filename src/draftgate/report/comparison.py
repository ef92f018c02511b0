"""Studies side by side: what differs between them, and what each found. Nothing is pooled."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_core import to_jsonable_python
from tabulate import tabulate

from draftgate.report.basis import TIMINGS, arm_of
from draftgate.report.studies import Study
from draftgate.report.text import clipped, flattened, one_line, speedup, times
from draftgate.settings.study import StudySettings
from draftgate.study.records import Workload
from draftgate.study.verdicts import Decision, ServingRow
from draftgate.subjects.engine.records import Baseline

_ACROSS, _WIDTH, _MOST_SETTINGS = 3, 34, 40
_ABSENT = "-"


def compared(studies: Sequence[Study]) -> dict[str, Any]:
    """As JSON."""
    settings, measured = _differences(studies)
    return {
        "differing_settings": list(settings),
        "studies": [
            {
                "name": study.name,
                "standing": _standing(study),
                "finished": study.last.finished,
                "settings": {key: values[at] for key, values in settings.items()},
                "measured_with": {key: values[at] for key, values in measured.items()},
                **to_jsonable_python(_found(study)),
            }
            for at, study in enumerate(studies)
        ],
    }


def _found(study: Study) -> dict[str, Any]:
    answers = study.answers
    decision, baseline = answers.basis.decision, answers.basis.summary(Baseline)
    return {
        "verdict": answers.verdict,
        "correct": answers.correct.verdict,
        "serve": answers.serve.verdict,
        "baseline_speedup": baseline.speedup if baseline else None,
        "serving": _strata(decision) if decision else [],
        "load": decision.load if decision else None,
        "training": answers.basis.training,
        "failed": study.failed,
    }


def comparison_text(studies: Sequence[Study]) -> str:
    settings, measured = _differences(studies)
    differing = dict([*settings.items()][:_MOST_SETTINGS]) | measured
    columns = [
        {(0, key): _shown(values[at]) for key, values in differing.items()} | dict(_cells(study))
        for at, study in enumerate(studies)
    ]
    labels = sorted({label: None for column in columns for label in column}, key=lambda one: one[0])
    tables = []
    for start in range(0, len(studies), _ACROSS):
        shown = columns[start : start + _ACROSS]
        rows = [[label[1], *(column.get(label, _ABSENT) for column in shown)] for label in labels]
        header = ["", *(study.name for study in studies[start : start + _ACROSS])]
        tables.append(tabulate(rows, header, maxcolwidths=_WIDTH, disable_numparse=True))
    notes = ["Each column is one study, with its own intervals. Nothing is pooled."]
    if (more := len(settings) - _MOST_SETTINGS) > 0:
        notes.append(f"{more} more settings differ; --json has them all.")
    if len(studies) > 1:
        notes.append("Studies are timed at different moments, so a gap between them is no test.")
    return "\n\n".join([*tables, "\n".join(notes)])


def _cells(study: Study) -> Iterator[tuple[tuple[int, str], str]]:
    """Each with the group of rows that it belongs to."""
    answers = study.answers
    yield (1, "standing"), _standing(study).partition(",")[0].lower()
    yield (1, "last run (UTC)"), study.last.finished[:16].replace("T", " ")
    yield (1, "correct?"), answers.correct.verdict
    yield (1, "serve?"), answers.serve.verdict
    if decision := answers.basis.decision:
        for row in _strata(decision):
            gain = speedup(row.speedup, row.low, row.high, decision.min_speedup)
            yield (2, f"serve {one_line(row.stratum)}"), f"{row.verdict} {gain} {arm_of(row)}"
        if (load := decision.load).clients:
            gain = speedup(load.gain, load.low, load.high, decision.min_speedup)
            yield (3, "under load"), f"{load.verdict} {gain} at {load.clients} clients"
    elif (baseline := answers.basis.summary(Baseline)) and baseline.speedup:
        yield (2, "baseline, all strata"), f"{times(baseline.speedup)}, no verdict yet"
    train = answers.verdict.train or _ABSENT
    if answers.basis.training and (figures := answers.basis.training.figures):
        train += f" {speedup(figures.gain, figures.low, figures.high)}"
    yield (4, "train?"), train
    if study.failed:
        yield (5, "failed"), ", ".join(study.failed)


def _standing(study: Study) -> str:
    return StudySettings.model_validate(study.config["study"]).label


def _differences(studies: Sequence[Study]) -> tuple[dict[str, list[Any]], dict[str, list[Any]]]:
    """In their settings, and in what they were measured with."""
    return (
        _differing([_settings(study) for study in studies]),
        _differing([_measured_with(study) for study in studies], where_known=True),
    )


def _shown(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return clipped(one_line(text), 4 * _WIDTH) or _ABSENT


def _strata(decision: Decision) -> list[ServingRow]:
    return [*decision.serving, decision.overall] if decision.overall else decision.serving


def _settings(study: Study) -> dict[str, Any]:
    flat = {".".join(path): value for path, value in flattened(study.config)}
    aside = ("results_dir", "report.", "study.prespecified")
    return {key: value for key, value in flat.items() if not key.startswith(aside)}


def _measured_with(study: Study) -> dict[str, Any]:
    """What can differ though the settings do not."""
    jobs, found = study.manifests, dict[str, Any]()
    for manifest in jobs.values():
        if manifest.job != Workload.JOB:  # It reads only the target's tokenizer.
            found |= {f"hash of {name}": one.digest[:12] for name, one in manifest.inputs.items()}
    if workload := study.answers.basis.summary(Workload):
        found["hash of the prompts used"] = workload.ordered_prompts_sha256[:12]
    for job in TIMINGS:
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
