"""Whole requests: every method on every prompt, in rotating order, checked against `generate`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from draftgate.decoding.trace import Result
from draftgate.drafters.function import FunctionDrafter
from draftgate.measure.identity import Mismatch, compare
from draftgate.measure.timing import counterbalanced, time_generate, time_request
from draftgate.targets.protocol import Target
from draftgate.workloads.text import loops

Method = Callable[[list[int]], Result]
GENERATE, ORDINARY = "generate", "ordinary"


@dataclass(frozen=True, slots=True)
class Case:
    category: str
    tokens: list[int]


@dataclass(frozen=True, slots=True)
class Run:
    case: int
    category: str
    method: str
    tokens: int
    passes: int
    prefill_ms: float
    total_ms: float
    loops: bool  # The output of `generate` does.
    identity: str  # identical, near_tie or mismatch
    mismatch: Mismatch | None = None


@dataclass(frozen=True, slots=True)
class Pooled:
    """All tokens over all time. Gains are over our ordinary decoding, on the same prompts."""

    prompts: int
    tokens_per_s: float
    over_generate: float
    gain: float
    decode_gain: float | None
    tokens_per_pass: float | None
    near_ties: int
    mismatches: int


def methods(
    target: Target,
    reference: Any,
    drafters: Mapping[str, Any],
    assistant: Any,
    budget: int,
    cap: int,
) -> dict[str, Method]:
    theirs = functools.partial(time_generate, reference, target.tokenizer, max_new_tokens=budget)
    ours = functools.partial(time_request, target, max_new_tokens=budget, max_draft=cap)
    found: dict[str, Method] = {
        GENERATE: theirs,
        "generate, prompt lookup": functools.partial(theirs, prompt_lookup_num_tokens=cap),
    }
    if assistant is not None:
        found["generate, assisted"] = functools.partial(theirs, assistant_model=assistant)
    everyone = {ORDINARY: None, "no proposal": FunctionDrafter(lambda *_: []), **drafters}
    return found | {name: functools.partial(ours, drafter=one) for name, one in everyone.items()}


def run_case(
    index: int,
    case: Case,
    everyone: Mapping[str, Method],
    reference: Any,
    tokenizer: Any,
    budget: int,
) -> list[Run]:
    results = {name: everyone[name](case.tokens) for name in counterbalanced([*everyone], index)}
    expected, runs = results[GENERATE].tokens, []
    for name in everyone:
        result = results[name]
        mismatch = compare(reference, tokenizer, case.tokens, expected, result.tokens, budget)
        identity = "identical" if not mismatch else "near_tie" if mismatch.near_tie else "mismatch"
        counts = len(result.tokens), len(result.rounds)
        times = result.prefill_ms, result.total_ms
        runs.append(
            Run(index, case.category, name, *counts, *times, loops(expected), identity, mismatch)
        )
    return runs


def pool(runs: Sequence[Run], method: str) -> Pooled:
    def rates(name: str) -> tuple[float, float]:
        own = [run for run in runs if run.method == name]
        tokens, total_ms = sum(run.tokens for run in own), sum(run.total_ms for run in own)
        decode_ms = total_ms - sum(run.prefill_ms for run in own)
        return tokens / total_ms, (tokens - len(own)) / decode_ms if tokens > len(own) else 0.0

    own = [run for run in runs if run.method == method]
    (rate, decode_rate), (base, decode_base) = rates(method), rates(ORDINARY)
    passes = sum(run.passes for run in own)
    # The framework's assisted modes draft during prefill, so they have no decode phase apart.
    comparable = passes and decode_base and not method.startswith(f"{GENERATE},")
    return Pooled(
        prompts=len(own),
        tokens_per_s=1e3 * rate,
        over_generate=rate / rates(GENERATE)[0],
        gain=rate / base,
        decode_gain=decode_rate / decode_base if comparable else None,
        tokens_per_pass=sum(run.tokens - 1 for run in own) / passes if passes else None,
        near_ties=sum(run.identity == "near_tie" for run in own),
        mismatches=sum(run.identity == "mismatch" for run in own),
    )
