"""The runs that MLflow should hold: a study, its jobs beneath it, and their arms beneath them.

A title starts with the word that tells its run from the next, as the UI shows only its start.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from draftgate.evidence.hashing import digest
from draftgate.evidence.names import DECISIONS, NOT_IN_STUDY
from draftgate.evidence.records import Manifest, Summary
from draftgate.report.answers import Answers
from draftgate.report.basis import Basis
from draftgate.report.drafter_names import drafter_meanings
from draftgate.report.studies import Study
from draftgate.settings.study import StudySettings
from draftgate.subjects.engine.records import Baseline
from draftgate.subjects.server.records import Gate, endpoints_in
from draftgate.tracking.arms import PAIRED_GAIN, timed_arms, trained_as
from draftgate.tracking.descriptions import describe_arm, describe_job, describe_study
from draftgate.tracking.entries import REPORT, Entry, File, linked, name_of
from draftgate.tracking.values import (
    Point,
    decision_metrics,
    flat_params,
    metrics,
    params,
    pooled_speedup,
    study_params,
)

ATTEMPT_TAG, STUDY_TAG, _PARENT = "draftgate.attempt", "draftgate.study", "mlflow.parentRunId"
_STATUS = dict.fromkeys(("passed", "skipped", "decided", "open"), "FINISHED")
_STATUS |= dict.fromkeys(("unfinished", "gone"), "KILLED")
_SETBACKS = ("damaged", "crashed", "unfinished", "stale")  # A cause comes before its effects.
_SHORT_RULE = 12  # Letters. After a longer name, the UI would cut off the part.
_NO_VERDICTS = dict.fromkeys(("correct", "serve", "train"), "")
_ARM_TAGS = {"state", "current", "standing", "smoke", "study", "machine", "policy", "source_digest"}


class _Policy(Summary):
    policy: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Wanted:
    name: str  # It stays the same for good.
    origin: str = ""  # When its work began. It tells it from the like run of another folder.
    experiment: str | None = None
    title: str
    started: str | None = None
    ended: str | None = None
    description: str
    tags: dict[str, str]  # An empty one is taken off the run.
    links: dict[str, str] = field(default_factory=dict)  # Tags that hold other runs' ids, by name.
    params: dict[str, str] = field(default_factory=dict)
    metrics: list[Point] = field(default_factory=list)
    withdrawn: tuple[str, ...] = ()  # Other metrics whose names start so no longer hold.
    files: dict[str, File] = field(default_factory=dict)

    @property
    def status(self) -> str:
        return _STATUS.get(self.tags["state"], "FAILED")


def wanted_runs(entries: Mapping[str, Entry], studies: Sequence[Study]) -> list[Wanted]:
    """Each comes after its parent."""
    runs = [_study(study, entries) for study in studies]
    trained = trained_as(entries.values())
    for entry in entries.values():
        job = _job(entry, studies)
        if entry.manifest and (arm := trained.get(entry.name)):
            tags = job.tags | {"timed_as": arm.name}
            job = replace(job, tags=tags, metrics=job.metrics + arm.metrics)
        runs += [job, *_arms(entry, job, entries)]
    return runs


def gone(name: str) -> Wanted:
    """For a run whose evidence has been removed."""
    reason = "its evidence is no longer intact in the results"
    return Wanted(
        name=name,
        title=f"gone: {name}",
        description=f"**Gone**: {reason}, so its figures are withdrawn.",
        tags={"state": "gone", "reason": reason, "current": "false"} | _NO_VERDICTS,
        withdrawn=("",),
    )


def _study(study: Study, entries: Mapping[str, Entry]) -> Wanted:
    setback, basis = _setback(study, entries), study.answers.basis
    if setback and not basis.failed:
        basis = replace(basis, failed={setback.job: setback.reason})
    answers, decision = Answers.of(basis), basis.decision
    if setback and (setback.state == "damaged" or not study.failed):
        state: str = setback.state
    elif study.failed:
        state = "failed"
    else:  # Every run that comes to its end writes a report.
        state = "decided" if decision else "open" if study.last.job == REPORT else "unfinished"
    lead, *more = ([] if state == "decided" else [state]) + _said(answers)
    first = min(entry.origin for entry in entries.values() if entry.study == study.name)
    points = decision_metrics(decision, basis.training) if decision else []
    baseline = study.current.get(Baseline.JOB)
    if baseline and not (Gate.JOB in study.current or (decision and decision.overall)):
        points += pooled_speedup(entries[baseline.name])
    return Wanted(
        name=f"study/{study.name}",
        origin=first,
        experiment=study.last.experiment,
        title="; ".join([f"{lead}: {study.name}", *more]),
        started=first,
        ended=study.last.finished,
        description=describe_study(study, answers, setback),
        # A parameter can never change, and a later attempt may choose another arm.
        tags={STUDY_TAG: study.name, "job": "study", "state": state}
        | _verdicts(answers)
        | _choice(answers)
        | _standing(study.last),
        params=study_params(study),
        metrics=points,
        withdrawn=("speedup", "serve/", "load/", "training/"),
        files=_report_page(study, entries),
    )


def _setback(study: Study, entries: Mapping[str, Entry]) -> Entry | None:
    """The attempt that keeps it from being whole, if one does."""
    used = {one.name for one in study.attempts}
    own = (entry for entry in entries.values() if entry.study == study.name or entry.name in used)
    newest = {entry.job: entry for entry in own if entry.job not in study.current}
    if study.last.job == REPORT:
        newest[REPORT] = entries[name_of(study.last)]
    found = (entry for state in _SETBACKS for entry in newest.values() if entry.state == state)
    return next(found, None)


def _report_page(study: Study, entries: Mapping[str, Entry]) -> dict[str, File]:
    """Only while the study stands on every attempt that the page shows."""
    standing = {one.name for one in study.current.values()}
    standing |= {  # A stage that the study lacks is shown, and is never current.
        one.name
        for one in study.attempts
        if one.manifest and one.manifest.module.endswith(NOT_IN_STUDY)
    }
    if not standing.issuperset(linked(study.last.upstream).values()):
        return {}
    files = entries[name_of(study.last)].files
    return {name: file for name, file in files.items() if name.endswith(".html")}


def _job(entry: Entry, studies: Sequence[Study]) -> Wanted:
    job, key, attempt = entry.name.split("/")
    manifest, state = entry.manifest, str(entry.state)
    using = [one for one in studies if entry.name in {each.name for each in one.attempts}]
    current = any(_stands_on(study, entry) for study in using)
    tags = {ATTEMPT_TAG: entry.name, "job": job, "key": key, "attempt": attempt}
    tags |= {"reason": entry.reason, "current": str(current).lower()}
    tags |= {f"study.{one.name}": "true" for one in using}
    answers, words = None, [] if state == "passed" else [state]
    if job in DECISIONS and manifest and state == "passed":  # It passes whatever it decides.
        faults = [fault for study in using for fault in study.faults]
        answers = Answers.of(Basis({job: manifest}, faults=faults))
        state, words = "decided", _said(answers)
    if job in DECISIONS:
        tags |= _verdicts(answers) if answers else _NO_VERDICTS
    if manifest and not (current or state == "stale" or manifest.module.endswith(NOT_IN_STUDY)):
        words.insert(0, "old")
    rule, _, part = job.partition(".")
    label = f"{part} ({rule})" if part and len(rule) > _SHORT_RULE else job
    run = Wanted(
        name=entry.name,
        origin=entry.origin,
        experiment=entry.experiment,
        title=": ".join(filter(None, ["; ".join(words), f"{label} {key[:6]}/{attempt}"])),
        started=entry.started,
        description=describe_job(entry, answers, using, current=current),
        tags=tags | {"state": state},
        links={_PARENT: f"study/{entry.study}"} if entry.study else {},
        withdrawn=("",),
    )
    if not manifest:
        return run
    relied_on = linked(manifest.upstream | manifest.gates)
    return replace(
        run,
        ended=manifest.finished,
        tags=run.tags | _provenance(manifest),
        links=run.links | {f"relies_on.{other}": name for other, name in relied_on.items()},
        params=params(manifest) | (_given(_choice(answers)) if answers else {}),
        metrics=metrics(entry, manifest),
        withdrawn=("speedup", PAIRED_GAIN) if rule == "train_drafter" else (),
        files=entry.files,
    )


def _arms(entry: Entry, job: Wanted, entries: Mapping[str, Entry]) -> Iterator[Wanted]:
    if not (arms := list(timed_arms(entry))):
        return
    tags = {name: one for name, one in job.tags.items() if name.partition(".")[0] in _ARM_TAGS}
    read = (entries[name].manifest for name in job.links.values() if name in entries)
    jobs = {manifest.job: manifest for manifest in read if manifest and not manifest.ruled_out}
    servers = endpoints_in(jobs[Gate.JOB]) if Gate.JOB in jobs else {}
    meanings = {} if servers else drafter_meanings(jobs)
    old = "" if tags["current"] == "true" else "old: "
    for arm in arms:
        own = {"drafter": arm.drafter, "cap": arm.name.partition("@")[2], "measured_in": entry.job}
        own["strata"] = ", ".join(arm.strata)
        if server := servers.get(arm.name):
            own |= server.model_dump(include={"flags", "command", "url"})
        yield Wanted(
            name=f"{entry.name}/{arm.name}",
            origin=entry.origin,
            experiment=entry.experiment,
            title=f"{old}{arm.name} in {entry.job}",
            started=job.started,
            ended=job.ended,
            description=describe_arm(entry, arm, meanings.get(arm.drafter), server),
            tags=tags | {"job": "arm", "arm": arm.name},
            links={_PARENT: entry.name},
            params=_given(own),
            metrics=arm.metrics,
        )


def _verdicts(answers: Answers) -> dict[str, str]:
    return {
        "correct": answers.correct.verdict,
        "serve": answers.serve.verdict,
        "train": answers.train.verdict,
    }


def _said(answers: Answers) -> list[str]:
    """The verdicts that there are, for a title."""
    serve = [f"serve {answers.serve.verdict}"] if answers.verdict.decided else []
    return serve + ([f"train {answers.train.verdict}"] if answers.verdict.train else [])


def _choice(answers: Answers) -> dict[str, str]:
    subject = answers.basis.decision.subject if answers.basis.decision else ""
    verdict = answers.verdict
    return {"subject": subject, "arm": verdict.arm or "", "flags": verdict.flags or ""}


def _given(values: Mapping[str, str | None]) -> dict[str, str]:
    return flat_params({name: value for name, value in values.items() if value})


def _provenance(manifest: Manifest) -> dict[str, str]:
    return {
        "stage": manifest.stage,
        "source_digest": manifest.source_digest,
        "config_hash": digest(manifest.ingredients.settings),
        "mlflow.source.git.commit": manifest.commit or "",
        "policy": manifest.summary_as(_Policy).policy,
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


def _stands_on(study: Study, entry: Entry) -> bool:
    return entry.name in {name_of(study.last), *(one.name for one in study.current.values())}
