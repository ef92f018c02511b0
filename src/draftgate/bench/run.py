"""One benchmark run, from its settings to its raw figures."""

import collections
import itertools
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from draftgate.analysis.regret import CEILING, Limits
from draftgate.backends.engine import EngineBackend
from draftgate.backends.protocol import Query
from draftgate.bench.requests import GENERATE, Run, Sample, methods, time_prompt
from draftgate.bench.steps import Steps, measure_steps
from draftgate.drafters.load import load_drafter
from draftgate.errors import ConfigError, InputError, UnsupportedError
from draftgate.experiment.audit import Audit
from draftgate.experiment.noise import listen
from draftgate.host.memory import process_peak_bytes
from draftgate.host.progress import say, track
from draftgate.targets.checkpoint import load_model
from draftgate.targets.load import load_target
from draftgate.targets.protocol import Target, TargetInfo
from draftgate.workloads.encode import LocalEncoder
from draftgate.workloads.records import Prompt, derived_document

_WARM_UP_TOKENS = 8
_BATCH = 12


@dataclass(frozen=True, slots=True)
class Settings:
    model: str
    revision: str | None
    engine: str
    device: str
    dtype: str
    threads: int | None
    per_category: int
    tokens: int
    max_draft: int
    contexts: list[int]
    drafters: list[str]
    assistant: str | None
    ngram_prompts: int
    seed: int


@dataclass(frozen=True, slots=True)
class Benchmark:
    settings: Settings
    target: TargetInfo
    threads: int
    steps: Steps
    runs: list[Run]
    not_run: dict[str, str]  # Methods, with the reason.
    overlong: int
    ngram_tokens: int
    peak_memory_bytes: int


def run_benchmark(settings: Settings, prompts: list[Prompt], others: list[Prompt]) -> Benchmark:
    """Time some of `prompts`. The n-grams come from `others`, less those that are timed."""
    if settings.threads:
        torch.set_num_threads(settings.threads)
    place = {"dtype": settings.dtype, "device": settings.device}
    target = load_target(settings.model, settings.engine, revision=settings.revision, **place)
    if target.tokenizer is None:
        raise InputError(f"{settings.model} has no tokenizer files, so prompts cannot be encoded")
    reference = load_model(settings.model, settings.revision, **place)
    cases, spare, overlong = _sample(target, prompts, others, settings)

    drafters = {Path(name).name: load_drafter(name, target) for name in settings.drafters}
    assistant, responses = None, []
    if settings.assistant:
        drafters["assistant"] = load_drafter("assistant", target, model=settings.assistant)
        assistant = load_model(settings.assistant, None, **place)
    if settings.ngram_prompts:
        say("bench", f"decoding {len(spare)} other prompts for the n-grams")
        queries = (Query(one.tokens, settings.tokens) for one in spare)
        responses = [one.tokens for one in EngineBackend(target).answer_all(queries, _BATCH)]
        drafters["auto with n-grams"] = load_drafter("auto", target, responses=responses)

    say("bench", "timing single passes")
    steps = measure_steps(target, reference, settings.contexts)
    everyone = methods(target, reference, drafters, assistant, settings.max_draft)
    noises = listen(reference, target.tokenizer, "", cases[0].tokens, settings.tokens, {}).noise
    if blind := (limits := Limits.of(noises, target.info.dtype)).blind(CEILING):
        raise UnsupportedError(f"the benchmark's check of tokens {blind}")
    audit = Audit(target, lambda: reference, limits.regret)
    runs, not_run = list[Run](), {}
    for name, backend in list(everyone.items()):
        try:
            backend.answer(Query(cases[0].tokens[:32], _WARM_UP_TOKENS))
        except (ValueError, RuntimeError) as error:  # Its assisted modes refuse some models.
            if not name.startswith(f"{GENERATE},"):
                raise
            not_run[name] = str(error).strip().partition("\n")[0]
            del everyone[name]
    for index, case in enumerate(track(cases, "bench")):
        runs += time_prompt(
            index, case.category, Query(case.tokens, settings.tokens), everyone, audit
        )
    return Benchmark(
        settings=settings,
        target=target.info,
        threads=torch.get_num_threads(),
        steps=steps,
        runs=runs,
        not_run=not_run,
        overlong=overlong,
        ngram_tokens=sum(map(len, responses)),
        peak_memory_bytes=process_peak_bytes(),
    )


def _sample(
    target: Target, prompts: list[Prompt], others: list[Prompt], settings: Settings
) -> tuple[list[Sample], list[Sample], int]:
    """The prompts to time, others for the n-grams, and how many did not fit the context."""
    limit, taken, overlong = target.info.context_limit, collections.Counter[str](), 0
    cases: list[Sample] = []
    timed: set[str] = set()

    def fitting(prompt: Prompt) -> Any:
        tokens = LocalEncoder(target.tokenizer).encode(prompt)
        return (
            Sample(prompt.stratum, tokens)
            if not limit or len(tokens) + settings.tokens <= limit
            else None
        )

    for prompt in random.Random(settings.seed).sample(prompts, len(prompts)):
        if taken[prompt.stratum] >= settings.per_category:
            continue
        if case := fitting(prompt):
            cases.append(case)
            timed |= _marks(prompt)
            taken[prompt.stratum] += 1
        else:
            overlong += 1
    if not cases:
        raise InputError(f"no prompt fits the context of {limit} with {settings.tokens} new tokens")
    shuffled = random.Random(settings.seed).sample(others, len(others))
    untimed = (prompt for prompt in shuffled if timed.isdisjoint(_marks(prompt)))
    spare = list(itertools.islice(filter(None, map(fitting, untimed)), settings.ngram_prompts))
    if settings.ngram_prompts and not spare:
        raise ConfigError("no prompts are left for the n-grams; lower --per-category")
    return sorted(cases, key=lambda case: case.category), spare, overlong


def _marks(prompt: Prompt) -> set[str]:
    """Another file may give the same text another document id."""
    return {prompt.document, derived_document(prompt.messages)}
