"""Which prompts the teacher answers: by default, each stratum's share of the workload's own."""

import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from draftgate.evidence.job import Job
from draftgate.pilot.records import ShardJob
from draftgate.settings.teacher import ShardSettings
from draftgate.study.frozen_rows import MODELS, LoggedModel, StratumShare
from draftgate.study.intake import shipped_log, stratified
from draftgate.study.prompts import texts_of
from draftgate.study.records import Workload, WorkloadJob
from draftgate.training.drafting import prompts as teaching
from draftgate.workloads.log import Log
from draftgate.workloads.read import read_log
from draftgate.workloads.records import Prompt
from draftgate.workloads.responses import logged_answers, repeats
from draftgate.workloads.split import split_prompts

_MOST_PROMPTS = 1_000_000  # Of a log. A quarter of them are for training.
_QUOTING_LETTERS = 400  # A stratum whose usual request is longer is taken to quote a text.


@dataclass(frozen=True, slots=True)
class Material:
    prompts: list[Prompt]
    rights: str
    answers: Mapping[str, str] = field(default_factory=dict)  # Logged ones, by the prompt's id.
    built: int = 0  # Of the prompts, those that draftgate made up.


def teacher_material(job: Job, shard: ShardJob) -> Material:
    """One shard's. It does not depend on how many shards there are."""
    settings, seed = shard.teacher, shard.seed
    first = shard.index * settings.prompts_per_shard
    indices, tasks = range(first, first + settings.prompts_per_shard), Path(job.input("tasks"))
    if not job.has_input("material"):
        return _like_the_workload(job, settings, indices, seed)
    path, rights = Path(job.input("material")), "not stated; set pilot.teacher.rights"
    if settings.holds == "documents":
        documents = teaching.read_documents(path)
        prompts = teaching.document_prompts(tasks, documents, indices, seed=seed)
        material = Material(prompts, rights, built=len(prompts))
    else:
        log = read_log(path, unreadable="refuse")
        prompts = teaching.listed_prompts(log.prompts, indices, seed=seed)
        material = Material(prompts, rights, _answers(path, log, settings, None, ()))
    teaching.refuse_held_out(prompts, texts_of(job, "tune", "test"))
    return material


def dealt(requests: Mapping[str, int]) -> Iterator[tuple[str, int]]:
    """For ever: the stratum that is furthest below its share, and how often it came before."""
    drawn = Counter[str]()
    while True:
        stratum = min(sorted(requests), key=lambda name: (drawn[name] + 0.5) / requests[name])
        yield stratum, drawn[stratum]
        drawn[stratum] += 1


def _like_the_workload(job: Job, settings: ShardSettings, indices: range, seed: int) -> Material:
    """A stratum's train prompts come first, and then built ones of the same kind."""
    workload = job.upstream(Workload.JOB)
    read_as = workload.settings(WorkloadJob).workload
    if job.has_input("prompts"):
        how = read_as.model_dump(include={"fields", "unreadable", "encoding"})
        stratified(log := read_log(job.input("prompts"), **how, sample=_MOST_PROMPTS), read_as)
    else:
        log = shipped_log(job, read_as)
    pool = split_prompts(log.prompts, seed=seed, train=len(log.prompts), tune=0, test=0)["train"]
    served = set[str]()
    if MODELS.file in workload.manifest.outputs:
        served = {one.name for one in workload.rows(MODELS.name, LoggedModel)}
        pool = [one for one in pool if one.model in served]
    held_out = texts_of(job, "tune", "test")
    pool = [one for one, barred in zip(pool, repeats(pool, held_out), strict=True) if not barred]
    own = defaultdict[str, list[Prompt]](list)
    for prompt in {json.dumps(one.messages): one for one in pool}.values():
        own[prompt.stratum].append(prompt)
    texts = {one.document: one.messages[-1]["content"] for one in pool}
    if job.has_input("shipped"):  # These have their text apart from any instruction.
        shipped = teaching.read_documents(Path(job.input("shipped")) / "documents.jsonl")
        texts = {name: shipped[name] for name in texts if name in shipped}
    else:
        texts = {name: text for name, text in texts.items() if len(text or "") > _QUOTING_LETTERS}

    requests = {one.stratum: one.requests for one in workload.rows("mix", StratumShare)}
    kinds = {name: name if job.has_input("shipped") else _kind(log, name) for name in requests}
    builder, prompts, built = teaching.Builder(Path(job.input("tasks")), texts, seed), [], set()
    for index, (stratum, turn) in zip(range(indices.stop), dealt(requests), strict=False):
        if index in indices and turn < len(own[stratum]):
            prompts.append(own[stratum][turn])
        elif index in indices:
            prompts.append(replace(builder.prompt(index, kinds[stratum]), category=stratum))
            built.add(id(prompts[-1]))
    # A passage of a train prompt may be from a template that held-out prompts share.
    made_up = [one for one in prompts if id(one) in built]
    twins = {id(one) for one, _ in teaching.held_out_twins(made_up, held_out)}
    answers: Mapping[str, str] = {}
    if job.has_input("prompts"):
        answers = _answers(
            Path(job.input("prompts")), log, settings, read_as.encoding, served - {""}
        )
        answers = {one.id: answers[one.id] for one in pool if one.id in answers}
    rights = f"train prompts: {workload.manifest.data_rights}; tasks: model-written, CC0-1.0"
    kept = [one for one in prompts if id(one) not in twins]
    return Material(kept, f"{rights}; Python's text: PSF-2.0", answers, len(built - twins))


def _kind(log: Log, stratum: str) -> str:
    own = [one for one in log.prompts if one.stratum == stratum] or log.prompts
    lengths = (len(one.messages[-1]["content"] or "") for one in own)
    return teaching.ANY_TEXT if statistics.median(lengths) > _QUOTING_LETTERS else teaching.OPEN


def _answers(
    path: Path, log: Log, settings: ShardSettings, encoding: str | None, served: Collection[str]
) -> dict[str, str]:
    """By default only those that a model of the study's server is logged to have given."""
    if settings.logged_field is None:
        return {
            one.id: one.answer
            for one in log.prompts
            if one.answer and (one.model in served if settings.logged is None else settings.logged)
        }
    found = logged_answers(path, settings.logged_field, encoding, "pilot.teacher.logged_field")
    return {one.id: found[one.number] for one in log.prompts if one.number in found}
