"""SD-2: one shard of teacher data, or the tune split's streams, from the frozen target."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import date

from draftgate.decoding.draft import AnyDrafter
from draftgate.drafters.learned.eagle_model import default_layers
from draftgate.errors import ConfigError, InputError, UnsupportedError
from draftgate.evidence.hashing import digest
from draftgate.evidence.job import Job
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.pilot.limits import within_limits
from draftgate.pilot.records import TUNE_SHARD, Shard, ShardJob, TuneShardJob
from draftgate.pilot.teacher_mix import teacher_material
from draftgate.study.intake import styled
from draftgate.study.prompts import prompts_of
from draftgate.study.records import Workload, WorkloadJob
from draftgate.subjects.engine.target import certified_modes, open_certified
from draftgate.targets.protocol import Target, anatomy_of
from draftgate.training.drafting.teacher import ShardCost, could_have_written, teach_shard
from draftgate.workloads.chats import NoRequestError
from draftgate.workloads.encode import LocalEncoder
from draftgate.workloads.records import Prompt
from draftgate.workloads.rendered import TurnMarks


@dataclass(frozen=True, slots=True)
class Asked:
    prompts_sha256: str
    built_prompts: int = 0
    logged_responses: int = 0
    foreign_responses: int = 0  # Logged, but unlike the target's own, and so written anew.


@dataclass(frozen=True, slots=True)
class Taught:
    stratum: str
    prompts: int


COST = Table("cost", (ShardCost, Asked))
STRATA = Table("strata", Taught)
_BATCH = 24


def measure(job: Job) -> None:
    teach(job, lambda target: None)


def teach(job: Job, rollout_for: Callable[[Target], AnyDrafter | None]) -> None:
    with within_limits(job):
        target = open_certified(job)
        rollout, logged = rollout_for(target), list[tuple[list[int], list[int]]]()
        built = foreign = 0
        if job.ingredients.job != TUNE_SHARD:
            settings = job.settings(ShardJob)
            material, budget = teacher_material(job, settings), settings.teacher.max_new_tokens
            layers, rights = settings.layers, settings.teacher.rights or material.rights
            job.data_rights = f"{rights}; outputs: under the target's own licence"
            prompts, strata, built = [], [], material.built
            for prompt, tokens in _encoded(job, target, material.prompts, budget):
                text = "" if rollout else material.answers.get(prompt.id, "")
                if len(answer := target.tokenizer.encode(text, add_special_tokens=False)) > 1:
                    logged.append((tokens, answer[:budget]))
                else:
                    prompts.append(tokens)
                strata.append(prompt.stratum)
            is_vouched_for = settings.teacher.logged or settings.teacher.logged_field
            if not (is_vouched_for or could_have_written(target, logged)):
                prompts += [tokens for tokens, _ in logged]
                foreign, logged = len(logged), []
            if not strata:
                raise InputError(
                    "no teacher prompt of this shard fits the template and the context"
                )
        else:
            given, tune = job.settings(TuneShardJob), prompts_of(job, "tune")
            budget, layers = given.tokens, given.layers
            prompts, strata = [one.tokens for one in tune], [one.stratum for one in tune]
        cost = teach_shard(
            target,
            prompts,
            path := job.folder / "shard.safetensors",
            max_new_tokens=budget,
            batch=_BATCH if "batch" in certified_modes(job) else 1,
            rollout=rollout,
            layers=() if rollout else _layers(layers, target),
            logged=logged,
        )
    job.keep(path, private=True)
    asked = [*(tokens for tokens, _ in logged), *prompts]
    job.write(COST, [(cost, Asked(digest(asked), built, len(logged), foreign))])
    job.write(STRATA, [Taught(name, strata.count(name)) for name in dict.fromkeys(strata)])


def _encoded(
    job: Job, target: Target, prompts: Sequence[Prompt], budget: int
) -> Iterator[tuple[Prompt, list[int]]]:
    """A prompt of `pilot.teacher.path` must be usable. Any other that is not is left out."""
    style = job.upstream(Workload.JOB).settings(WorkloadJob).workload
    encoder = LocalEncoder(target.tokenizer, date.fromisoformat(style.date))
    marks, limit = TurnMarks.of(encoder), target.info.context_limit
    is_given = job.has_input("material")
    longest = min(style.max_prompt_tokens or math.inf, limit - budget if limit else math.inf)
    for prompt in prompts:
        with contextlib.suppress(*([] if is_given else [NoRequestError])):
            own = replace(prompt, rendered=True) if marks and marks.are_in(prompt) else prompt
            tokens = encoder.encode(styled(own, style))
            if is_given and limit and len(tokens) >= limit:
                raise InputError(f"a teacher prompt is longer than the context of {limit} tokens")
            if is_given or len(tokens) <= longest:
                yield prompt, tokens


def _layers(asked: list[int] | None, target: Target) -> Sequence[int]:
    """None, by default, for a target that does not show its layers."""
    try:
        if asked:
            anatomy_of(target).require(asked)
        return default_layers(anatomy_of(target).layers) if asked is None else asked
    except UnsupportedError as error:
        if asked:
            raise ConfigError(f"pilot.teacher.layers: {error}") from error
        return ()


def derive(evidence: Evidence) -> Findings:
    (cost,), (asked,) = evidence.rows("cost", ShardCost), evidence.rows("cost", Asked)
    rate = cost.output_tokens / cost.seconds
    reason = f"{cost.output_tokens} tokens from {cost.prompts} prompts, at {rate:.0f} a second"
    if asked.built_prompts:
        reason += f"; {asked.built_prompts} prompts were built"
    if asked.logged_responses:
        reason += f"; {asked.logged_responses} responses are the log's"
    if asked.foreign_responses:
        reason += f"; {asked.foreign_responses} logged responses are unlike the model's own"
    return Findings("passed", reason, Shard(**asdict(cost)))
