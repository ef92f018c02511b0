"""The runs that MLflow should hold: a study, its jobs beneath it, and their arms beneath them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from draftgate.evidence.hashing import digest
from draftgate.evidence.names import DECISIONS, NOT_IN_STUDY, STAGES
from draftgate.evidence.records import Manifest
from draftgate.report.answers import Answers
from draftgate.report.basis import Basis
from draftgate.report.drafter_names import drafter_meanings
from draftgate.report.studies import Study
from draftgate.settings.study import StudySettings
from draftgate.tracking.arms import timed_arms, trained_as
from draftgate.tracking.descriptions import describe_arm, describe_job, describe_study
from draftgate.tracking.entries import Entry, File
from draftgate.tracking.values import Point, decision_metrics, flat_params, metrics, params

ATTEMPT_TAG, STUDY_TAG = "draftgate.attempt", "draftgate.study"
_STATUS = {"passed": "FINISHED", "skipped": "FINISHED", "unfinished": "KILLED", "gone": "KILLED"}
_HEADLINES = ("speedup", "serve/", "load/", "training/")


@dataclass(frozen=True, slots=True, kw_only=True)
class Wanted:
    name: str  # It stays the same for good. Links in `description` are written as (run:NAME).
    origin: str  # When its work began, which tells it from the like run of another results folder.
    experiment: str | None
    title: str
    status: str
    started: str | None = None
    ended: str | None = None
    description: str = ""
    tags: dict[str, str] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)  # Tags that hold other runs' ids, by name.
    params: dict[str, str] = field(default_factory=dict)
    metrics: list[Point] = field(default_factory=list)
    withdrawn: tuple[str, ...] = ()  # Other metrics whose names start so no longer hold.
    files: dict[str, File] = field(default_factory=dict)


def wanted_runs(entries: Mapping[str, Entry], studies: Sequence[Study]) -> list[Wanted]:
    """Each comes after its parent."""
    runs = [_study(study, entries) for study in studies]
    trained = trained_as(entries.values())
    for entry in sorted(entries.values(), key=lambda entry: entry.started or ""):
        job = _job(entry, studies, entries)
        if found := trained.get(entry.name):
            job = replace(job, tags=job.tags | found.tags, metrics=job.metrics + found.metrics)
        runs += [job, *_arms(entry, job, entries)]
    return runs


def gone(name: str) -> Wanted:
    """For a run whose evidence has been removed."""
    tags = {"state": "gone", "reason": "its evidence is no longer intact in the results"}
    return Wanted(
        name=name,
        origin="",
        experiment=None,
        title="",
        status=_STATUS["gone"],
        description=f"**Gone**: {tags['reason']}, so its figures are withdrawn.",
        tags=tags,
        withdrawn=("",),
    )


def _study(study: Study, entries: Mapping[str, Entry]) -> Wanted:
    answers = study.answers
    verdicts = {
        "correct": answers.correct.verdict,
        "serve": answers.serve.verdict,
        "train": answers.train.verdict,
    }
    first = min(entry.origin for entry in entries.values() if entry.study == study.name)
    jobs = sorted(study.manifests.values(), key=lambda one: (_place(one, entries), one.job))
    report = entries.get(_name_of(study.last))
    pages = (
        {name: file for name, file in report.files.items() if name[:6] == "pages/"}
        if report
        else {}
    )
    unshown = ("results_dir", "report")
    return Wanted(
        name=f"study/{study.name}",
        origin=first,
        experiment=study.last.experiment,
        title=f"{study.name}: serve {verdicts['serve']}; train {verdicts['train']}",
        status="FAILED" if study.failed else "FINISHED",
        started=first,
        ended=study.last.finished,
        description=describe_study(study, answers, [(one, _name_of(one)) for one in jobs]),
        tags={STUDY_TAG: study.name, "job": "study", **verdicts, **_standing(study.last)}
        | {"state": "failed" if study.failed else "decided" if answers.verdict.decided else "open"},
        params=flat_params({key: one for key, one in study.config.items() if key not in unshown}),
        metrics=[*decision_metrics(answers), *_pooled(study, entries)],
        withdrawn=_HEADLINES,
        files={name: file for name, file in pages.items() if name.endswith(".html")},
    )


def _pooled(study: Study, entries: Mapping[str, Entry]) -> list[Point]:
    """Our engine's verdicts are by stratum, so its speed-up over all of them is the baseline's."""
    entry = (
        entries[study.current["lookup_baseline"].name]
        if "lookup_baseline" in study.current
        else None
    )
    if not (entry and entry.manifest) or study.config.get("server", {}).get("dialect"):
        return []
    return [point for point in metrics(entry, entry.manifest) if point.name.startswith("speedup")]


def _job(entry: Entry, studies: Sequence[Study], entries: Mapping[str, Entry]) -> Wanted:
    job, key, attempt = entry.name.split("/")
    using = [one for one in studies if entry.name in {each.name for each in one.attempts}]
    current = any(entry.name == _name_of(one.last) or _stands_on(one, entry) for one in using)
    tags = {ATTEMPT_TAG: entry.name, "job": job, "key": key, "attempt": attempt}
    tags |= {"state": entry.state, "reason": entry.reason, "current": str(current).lower()}
    tags |= {f"study.{one.name}": "true" for one in using}
    links = {"mlflow.parentRunId": f"study/{entry.study}"} if entry.study else {}
    run = Wanted(
        name=entry.name,
        origin=entry.origin,
        experiment=entry.experiment,
        title=f"{job} {key[:6]}/{attempt}: {entry.state}",
        status=_STATUS.get(entry.state, "FAILED"),
        started=entry.started,
        description=describe_job(entry, using, current=current),
        tags=tags,
        links=links,
        withdrawn=("",),
    )
    if not (manifest := entry.manifest):
        return run
    outcome = "" if entry.state == "passed" else f": {entry.state}"
    if job in DECISIONS and entry.state == "passed":  # It passes whatever it decides.
        answers = Answers.of(Basis({job: manifest}))
        verdicts = {"serve": answers.serve.verdict}
        verdicts |= {"train": answers.train.verdict} if answers.verdict.train else {}
        tags |= verdicts | {"state": "decided"}
        outcome = ": " + "; ".join(" ".join(pair) for pair in verdicts.items())
    stage, step = _place(manifest, entries)
    is_old = not (current or manifest.module.endswith(NOT_IN_STUDY))
    relied_on = manifest.upstream | manifest.gates
    return replace(
        run,
        title=f"{stage:02}.{step:02} {job} {key[:6]}/{attempt}{outcome}" + " (old)" * is_old,
        ended=manifest.finished,
        tags=tags | _provenance(manifest),
        links=links
        | {f"relies_on.{j}": f"{j}/{to.key}/{to.attempt}" for j, to in relied_on.items()},
        params=params(manifest),
        metrics=metrics(entry, manifest),
        withdrawn=("speedup",) if job.startswith("train_drafter") else (),
        files=entry.files,
    )


def _arms(entry: Entry, job: Wanted, entries: Mapping[str, Entry]) -> Iterator[Wanted]:
    shared = (
        "state",
        "current",
        "standing",
        "smoke",
        "study",
        "machine",
        "policy",
        "source_digest",
    )
    tags = {name: one for name, one in job.tags.items() if name in shared or name[:6] == "study."}
    read = (entries[name].manifest for name in job.links.values() if name in entries)
    meanings = drafter_meanings({one.job: one for one in read if one})
    for arm in timed_arms(entry):
        yield Wanted(
            name=f"{entry.name}/{arm.name}",
            origin=entry.origin,
            experiment=entry.experiment,
            title=f"{job.title.partition(' ')[0]} arm {arm.name}"
            + " (old)" * (tags["current"] == "false"),
            status=job.status,
            started=job.started,
            ended=job.ended,
            description=describe_arm(entry, arm, meanings.get(arm.params["drafter"])),
            tags=tags | {"job": "arm", "arm": arm.name},
            links={"mlflow.parentRunId": entry.name},
            params=arm.params,
            metrics=arm.metrics,
        )


def _provenance(manifest: Manifest) -> dict[str, str]:
    return {
        "stage": manifest.stage,
        "source_digest": manifest.source_digest,
        "config_hash": digest(manifest.ingredients.settings),
        "mlflow.source.git.commit": manifest.commit or "",
        "policy": manifest.summary.get("policy", ""),
        **flat_params({"input_hash": manifest.ingredients.inputs}),
        **_standing(manifest),
    }


def _standing(manifest: Manifest) -> dict[str, str]:
    study = StudySettings.model_validate(manifest.config["study"])
    return {
        "study": manifest.study_id,
        "smoke": str(study.smoke).lower(),
        "standing": study.label,
        "machine": manifest.machine["label"],
    }


def _place(manifest: Manifest, entries: Mapping[str, Entry]) -> tuple[int, int]:
    """Its stage's number, and how many of that stage's jobs had to run before it, one by one."""
    stage = STAGES.index(manifest.stage) + 1 if manifest.stage in STAGES else len(STAGES) + 1
    step, layer = 0, [manifest]
    while layer:
        names = {
            f"{job}/{to.key}/{to.attempt}"
            for one in layer
            for job, to in (one.upstream | one.gates).items()
        }
        found = (entries[name].manifest for name in names if name in entries)
        step, layer = step + 1, [one for one in found if one and one.stage == manifest.stage]
    return stage, step


def _stands_on(study: Study, entry: Entry) -> bool:
    return entry.name in {one.name for one in study.current.values()}


def _name_of(manifest: Manifest) -> str:
    return f"{manifest.job}/{manifest.key}/{manifest.attempt}"
