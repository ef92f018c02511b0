"""One benchmark run, from its settings to its raw figures."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import torch

from draftgate.backends.engine import EngineBackend
from draftgate.backends.framework import GenerateBackend
from draftgate.backends.protocol import Backend, Query
from draftgate.bench.load import sweep
from draftgate.bench.openvino import check_exports
from draftgate.bench.peers import tuned_peers
from draftgate.bench.ratios import RESAMPLES
from draftgate.bench.records import (
    GENERATE,
    LOAD,
    NO_PROPOSAL,
    ORDINARY,
    PASSES,
    REQUESTS,
    TUNING,
    Benchmark,
    Settings,
)
from draftgate.bench.requests import Requests
from draftgate.bench.samples import Samples, draw
from draftgate.bench.steps import measure_steps
from draftgate.bench.tuning import Tuning, warm_up
from draftgate.decoding.options import default_cap
from draftgate.drafters.function import FunctionDrafter
from draftgate.drafters.load import load_drafter
from draftgate.errors import InputError, UnsupportedError
from draftgate.host.contention import watch_contention
from draftgate.host.memory import process_peak_bytes
from draftgate.host.progress import say, track
from draftgate.stats.regret import CEILING, Limits
from draftgate.subjects.engine.audit import Audit
from draftgate.subjects.engine.noise import measure_noise
from draftgate.targets.checkpoint import load_config, load_model
from draftgate.targets.load import load_target
from draftgate.targets.protocol import Target
from draftgate.workloads.records import Prompt

_BATCH = 12


def run_benchmark(
    settings: Settings,
    prompts: list[Prompt],
    others: list[Prompt],
    for_tuning: list[Prompt],
    save: Callable[[Benchmark], None],
) -> Benchmark:
    """Time some of `prompts`. The n-grams come from `others`. `save` sees every stage of it."""
    if settings.threads:
        torch.set_num_threads(settings.threads)
    if settings.openvino:
        check_exports(settings)
    place = {"dtype": settings.dtype, "device": settings.device}
    target = load_target(settings.model, settings.engine, revision=settings.revision, **place)
    if target.tokenizer is None:
        raise InputError(f"{settings.model} has no tokenizer files, so prompts cannot be encoded")
    samples = draw(target, settings, prompts, for_tuning, others)
    drafting, ngram_tokens = _drafting(target, settings, samples)

    say("bench", "timing single passes")
    config = load_config(settings.model, settings.revision)
    other_cores: dict[str, float] = {}
    with _watched(other_cores, PASSES):
        steps = measure_steps(target, config, settings.contexts, settings.prefills)
    benchmark = Benchmark(
        settings=settings,
        target=target.info,
        threads=torch.get_num_threads(),
        steps=steps,
        overlong=samples.overlong,
        ngram_tokens=ngram_tokens,
        tune_prompts=len(samples.tune),
        best=next(reversed(drafting), None),  # The one with the most parts, unless it is tuned.
        finished=False,
        resamples=RESAMPLES,
        other_cores=other_cores,
    )
    try:
        save(benchmark)
        _measure(benchmark, target, drafting, samples, lambda: save(benchmark))
        benchmark.finished = True
    finally:
        benchmark.peak_memory_bytes = process_peak_bytes()
        save(benchmark)
    return benchmark


def _measure(
    benchmark: Benchmark,
    target: Target,
    drafting: Mapping[str, EngineBackend],
    samples: Samples,
    save: Callable[[], None],
) -> None:
    settings, ours = benchmark.settings, {ORDINARY: EngineBackend(target), **drafting}
    for backend in ours.values():
        warm_up(backend, (samples.tune or samples.timed)[0])
    # The reference is loaded as late as it can be: the peers need the memory first.
    audit = functools.cache(lambda: _audit(target, settings, samples))
    cases, peers = range(len(samples.timed)), dict[str, Backend]()
    whole = cases[: settings.generate_prompts]
    with contextlib.ExitStack() as running:
        if samples.tune and (len(drafting) > 1 or settings.peer_bits):
            with _watched(benchmark.other_cores, TUNING):
                tuning = Tuning(samples.tune, settings, benchmark.trials)
                if len(drafting) > 1:
                    benchmark.best = tuning.best_drafter(drafting)
                if settings.peer_bits:
                    peers = running.enter_context(tuned_peers(benchmark, samples, tuning))
        elif settings.peer_bits:
            benchmark.not_run["A peer"] = "no prompt is left to tune it on; give a --tune-file"
        save()
        slow = _baselines(benchmark, target, audit(), samples) if whole else {}
        requests = Requests(benchmark, samples.timed, target.tokenizer)
        with _watched(benchmark.other_cores, REQUESTS):
            for case in track(cases, "bench"):
                requests.time(case, {**(slow if case in whole else {}), **ours, **peers})
                save()
    checker = audit()
    for case in track(cases, "check"):
        requests.check(case, checker)
    save()
    if settings.clients and benchmark.best:
        sides = {False: ours[ORDINARY], True: ours[benchmark.best]}
        alone = [requests.outputs[case][ORDINARY] for case in cases]
        with _watched(benchmark.other_cores, LOAD):
            for pair in sweep(sides, samples.timed, alone, checker, settings):
                benchmark.load += pair
                save()


def _drafting(
    target: Target, settings: Settings, samples: Samples
) -> tuple[dict[str, EngineBackend], int]:
    """Our speculative arms, and the tokens that the n-grams were built from."""
    drafters = {Path(name).name: load_drafter(name, target) for name in settings.drafters}
    responses = []
    if samples.ngrams:
        say("bench", f"decoding {len(samples.ngrams)} other prompts for the n-grams")
        queries = (Query(one.tokens, settings.tokens) for one in samples.ngrams)
        responses = [one.tokens for one in EngineBackend(target).answer_all(queries, _BATCH)]
        drafters["auto with n-grams"] = load_drafter("auto", target, responses=responses)
    if settings.assistant:
        assistant = load_drafter("assistant", target, model=settings.assistant)
        if settings.bare_assistant:
            drafters["assistant"] = assistant
        drafters["auto with assistant"] = load_drafter("auto", target, learned=assistant)
    backends = {
        name: EngineBackend(target, drafter, settings.max_draft or default_cap(drafter))
        for name, drafter in drafters.items()
    }
    return backends, sum(map(len, responses))


@contextlib.contextmanager
def _watched(other_cores: dict[str, float], phase: str) -> Iterator[None]:
    with watch_contention() as others:
        yield
    other_cores[phase] = others.other_cores + others.stolen_cores


def _audit(target: Target, settings: Settings, samples: Samples) -> Audit:
    reference = load_model(settings.model, settings.revision, settings.dtype, settings.device)
    prompt = samples.timed[0].tokens
    noises = measure_noise(reference, target.tokenizer, "", prompt, settings.tokens, {}).noise
    if blind := (limits := Limits.of(noises, target.info.dtype)).blind(CEILING):
        raise UnsupportedError(f"the benchmark's check of tokens {blind}")
    return Audit(target, lambda: reference, limits.regret)


def _baselines(
    benchmark: Benchmark, target: Target, audit: Audit, samples: Samples
) -> dict[str, Backend]:
    """The framework's modes, and our loop with a drafter that proposes nothing."""
    settings = benchmark.settings
    cap = settings.max_draft or default_cap()
    generate = functools.partial(GenerateBackend, audit.reference(), target.tokenizer)
    backends: dict[str, Backend] = {
        GENERATE: generate(),
        "generate, prompt lookup": generate(prompt_lookup_num_tokens=cap),
    }
    if settings.assistant:
        assistant = load_model(settings.assistant, None, settings.dtype, settings.device)
        backends["generate, assisted"] = generate(assistant_model=assistant)
    backends[NO_PROPOSAL] = EngineBackend(target, FunctionDrafter(lambda *_: []), cap)
    for name, backend in list(backends.items()):
        try:
            warm_up(backend, samples.timed[0])
        except (ValueError, RuntimeError) as error:  # Its assisted modes refuse some models.
            if not name.startswith(f"{GENERATE},"):
                raise
            benchmark.not_run[name] = str(error).strip().partition("\n")[0]
            del backends[name]
    return backends
