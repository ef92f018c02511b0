"""One benchmark run, from its settings to its raw figures."""

import collections
import functools
import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from draftgate.bench.requests import GENERATE, Case, Run, methods, run_case
from draftgate.bench.steps import Steps, measure_steps
from draftgate.decoding.loop import Batch
from draftgate.drafters.load import load_drafter
from draftgate.errors import ConfigError, InputError
from draftgate.measure.memory import process_peak_bytes
from draftgate.targets.checkpoint import load_model
from draftgate.targets.load import load_target
from draftgate.targets.protocol import Target, TargetInfo
from draftgate.workloads.encode import encode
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


def run_benchmark(
    settings: Settings, prompts: list[Prompt], others: list[Prompt], say: Callable[[str], None]
) -> Benchmark:
    """Time some of `prompts`. The n-grams come from `others`, less those that are timed."""
    if settings.threads:
        torch.set_num_threads(settings.threads)
    place = {"dtype": settings.dtype, "device": settings.device}
    target = load_target(settings.model, settings.engine, revision=settings.revision, **place)
    if target.tokenizer is None:
        raise InputError(f"{settings.model} has no tokenizer files, so prompts cannot be encoded")
    reference = load_model(settings.model, settings.revision, **place)
    cases, spare, overlong = _sample(target, prompts, others, settings)

    drafters = {_label(name): load_drafter(name, target) for name in settings.drafters}
    assistant, responses = None, []
    if settings.assistant:
        drafters["assistant"] = load_drafter("assistant", target, model=settings.assistant)
        assistant = load_model(settings.assistant, None, **place)
    if settings.ngram_prompts:
        say(f"decoding {len(spare)} other prompts for the n-grams")
        responses = _outputs(target, spare, settings.tokens)
        drafters["auto with n-grams"] = load_drafter("auto", target, responses=responses)

    say("timing single passes")
    steps = measure_steps(target, reference, settings.contexts)
    build = functools.partial(methods, target, reference, drafters, assistant)
    everyone, runs, not_run = build(settings.tokens, settings.max_draft), [], {}
    for name, method in build(_WARM_UP_TOKENS, settings.max_draft).items():
        try:
            method(cases[0].tokens[:32])
        except (ValueError, RuntimeError) as error:  # Its assisted modes refuse some models.
            if not name.startswith(f"{GENERATE},"):
                raise
            not_run[name] = str(error).strip().partition("\n")[0]
            del everyone[name]
    for index, case in enumerate(cases):
        say(f"prompt {index + 1} of {len(cases)}")
        runs += run_case(index, case, everyone, reference, target.tokenizer, settings.tokens)
    threads, ngram_tokens = torch.get_num_threads(), sum(map(len, responses))
    return Benchmark(
        settings,
        target.info,
        threads,
        steps,
        runs,
        not_run,
        overlong,
        ngram_tokens,
        process_peak_bytes(),
    )


def _label(drafter: str) -> str:
    return Path(drafter).name


def _sample(
    target: Target, prompts: list[Prompt], others: list[Prompt], settings: Settings
) -> tuple[list[Case], list[Case], int]:
    """The prompts to time, others for the n-grams, and how many did not fit the context."""
    limit, taken, overlong = target.info.context_limit, collections.Counter[str](), 0
    cases: list[Case] = []
    timed: set[str] = set()

    def fitting(prompt: Prompt) -> Any:
        tokens = encode(target.tokenizer, prompt.messages)
        return (
            Case(prompt.stratum, tokens)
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


def _outputs(target: Target, cases: list[Case], budget: int) -> list[list[int]]:
    batch, requests = Batch(target), []
    for case in cases:
        requests.append(batch.add(case.tokens, max_new_tokens=budget))
        while len(batch) >= _BATCH:
            batch.step()
    while batch:
        batch.step()
    return [request.result().tokens for request in requests]
