"""Whole requests: every method on every prompt, in rotating order, checked against `generate`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from draftgate.backends.engine import EngineBackend
from draftgate.backends.framework import GenerateBackend
from draftgate.backends.protocol import Backend, Query
from draftgate.decoding.draft import AnyDrafter
from draftgate.drafters.function import FunctionDrafter
from draftgate.experiment.audit import Audit
from draftgate.experiment.findings import Mismatch
from draftgate.experiment.timer import time_turn
from draftgate.targets.protocol import Target
from draftgate.workloads.text import loops

GENERATE, ORDINARY = "generate", "ordinary"


@dataclass(frozen=True, slots=True)
class Sample:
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
    target: Target, reference: Any, drafters: Mapping[str, AnyDrafter], assistant: Any, cap: int
) -> dict[str, Backend]:
    modes: dict[str, dict[str, Any]] = {
        GENERATE: {},
        "generate, prompt lookup": {"prompt_lookup_num_tokens": cap},
    }
    if assistant is not None:
        modes["generate, assisted"] = {"assistant_model": assistant}
    ours = {ORDINARY: None, "no proposal": FunctionDrafter(lambda *_: []), **drafters}
    return {
        **{
            name: GenerateBackend(reference, target.tokenizer, **one) for name, one in modes.items()
        },
        **{name: EngineBackend(target, drafter, cap) for name, drafter in ours.items()},
    }


def time_prompt(
    index: int, category: str, query: Query, backends: Mapping[str, Backend], audit: Audit
) -> Iterator[Run]:
    calls = time_turn(backends, query, index)
    expected = calls[GENERATE].result.tokens
    for name in backends:
        result = calls[name].result
        found = audit.check(query, result.tokens, expected)
        yield Run(
            case=index,
            category=category,
            method=name,
            tokens=len(result.tokens),
            passes=len(result.rounds),
            prefill_ms=result.prefill_ms,
            total_ms=result.total_ms,
            loops=loops(expected),
            identity=found.identity,
            mismatch=found.mismatch,
        )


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
