"""The benchmark's figures as Markdown tables, which read well in a terminal too."""

import collections
from collections.abc import Collection, Iterator, Mapping, Sequence
from statistics import median

from tabulate import tabulate

from draftgate.bench.ratios import (
    CONFIDENCE,
    MIN_LOAD_GROUPS,
    MOST_OTHER_CORES,
    decode_only,
    load_ratio,
    ratio,
    tokens_per_s,
)
from draftgate.bench.records import (
    GENERATE,
    NO_PROPOSAL,
    ORDINARY,
    REQUESTS,
    TUNING,
    Benchmark,
    Run,
)
from draftgate.bench.steps import WIDTHS, Arithmetic, Steps
from draftgate.errors import InputError
from draftgate.stats.bootstrap import MIN_DOCUMENTS
from draftgate.stats.interval import Ratio

_MOST_IDLE_CORES = 0.1
_CHECKS = {
    "generate": "checked against `generate`'s tokens",
    "forward": "checked against one forward of the reference",
    "none": "not checked",
}
_FAULTS = {"mismatch": "mismatches", "near_tie": "near ties", "unchecked": "unchecked"}


def render(benchmark: Benchmark, only: Collection[str] = ()) -> str:
    """The whole benchmark, or the named parts. The heading and the notes come with any part."""
    settings, info = benchmark.settings, benchmark.target
    parts = {
        "steps": _steps(benchmark.steps),
        "arithmetic": _arithmetic(benchmark.steps.arithmetic),
        "requests": _requests(benchmark) if benchmark.runs else (),
        "categories": _categories(benchmark) if benchmark.runs else (),
        "peers": _peers(benchmark) if benchmark.runs and benchmark.peers else (),
        "flags": _flags(benchmark) if benchmark.runs and benchmark.peers else (),
        "leads": _leads(benchmark) if benchmark.runs and benchmark.peers else (),
        "load": _load(benchmark),
    }
    if unknown := set(only) - parts.keys():
        raise InputError(f"a benchmark has no part {min(unknown)}, but {', '.join(parts)}")
    paragraphs = [
        f"{settings.model}: {info.engine} engine ({info.kernels}), {info.dtype} on {info.device}, "
        f"{benchmark.threads} threads",
        *([] if benchmark.finished else ["This run did not finish."]),
        *_contention(benchmark.other_cores),
        *(text for name, part in parts.items() if name in (only or parts) for text in part),
        *_notes(benchmark),
    ]
    return "\n\n".join(paragraphs)


def _contention(other_cores: Mapping[str, float]) -> Iterator[str]:
    if not other_cores:
        return
    if max(other_cores.values()) > MOST_OTHER_CORES:
        yield "Inconclusive: the machine was busy with other work. Run it again on a quiet one."
    shown = ", ".join(f"{phase} {cores:.2f}" for phase, cores in other_cores.items())
    yield f"Cores that other processes kept busy: {shown}. The limit is {MOST_OTHER_CORES:g}."


def _notes(benchmark: Benchmark) -> Iterator[str]:
    if benchmark.peak_memory_bytes:
        size = f"{benchmark.peak_memory_bytes / 1e9:.2f} GB"
        yield f"Peak memory, with the reference model beside ours: {size}."
    for name, reason in benchmark.not_run.items():
        yield f"{name} was not run: {reason}"
    for run in benchmark.runs:
        if run.mismatch and not run.mismatch.near_tie:  # The table counts those.
            yield f"{run.method}, prompt {run.case + 1}: {run.mismatch}"
    if benchmark.ngram_tokens:
        yield f"The n-grams come from {benchmark.ngram_tokens:,} tokens of other outputs."
    if benchmark.overlong:
        yield f"{benchmark.overlong} prompts did not fit the context and were passed over."


def _steps(steps: Steps) -> Iterator[str]:
    header = ["context", *(f"{rows} rows, ms" for rows in WIDTHS), "5 rows / 1", "added MB"]
    yield _table(
        header,
        [
            [
                str(one.context),
                *(f"{one.verify_ms[rows]:.2f}" for rows in WIDTHS),
                f"{one.verify_ms[5] / one.verify_ms[1]:.2f}x",
                f"{one.added_memory_bytes / 1e6:.0f}",
            ]
            for one in steps.passes
        ],
    )
    yield (
        f"Reading {steps.weight_bytes / 1e6:.0f} MB once takes {steps.floor_ms:.2f} ms, at "
        f"{steps.weight_bytes / steps.floor_ms / 1e6:.1f} GB/s: a step is "
        f"{steps.passes[0].verify_ms[1] / steps.floor_ms:.2f}x that."
    )


def _arithmetic(timings: Sequence[Arithmetic]) -> Iterator[str]:
    if not timings:
        return
    peaks = [one.peak_gflops for one in timings]
    yield (
        f"The multiply-add peak is {median(peaks):.0f} GFLOPS ({min(peaks):.0f} to "
        f"{max(peaks):.0f}). The work counts the layers' matrices, causal attention, and the "
        "output matrix for each row of a pass and the last row of a prefill:"
    )
    alike = collections.defaultdict(list)
    for one in timings:
        alike[f"{one.kind} of {one.rows} rows"].append(one)
    rows = [
        [
            name,
            f"{median(one.flops for one in own) / 1e9:.1f}",
            f"{median(one.ms for one in own):.1f}",
            f"{median(one.gflops for one in own):.0f}",
            f"{median(one.peak_gflops for one in own):.0f}",
            f"{median(one.gflops / one.peak_gflops for one in own):.0%}",
        ]
        for name, own in alike.items()
    ]
    yield _table(["work", "GFLOP", "ms", "GFLOPS", "peak meanwhile", "of the peak"], rows)


def _requests(benchmark: Benchmark) -> Iterator[str]:
    peers = {arm.method for arm in benchmark.peers}
    runs = [run for run in benchmark.runs if run.method not in peers]
    yield (
        f"{_prompts(runs)} whole requests of up to {benchmark.settings.tokens} tokens. In brackets "
        f"are {CONFIDENCE:.0%} intervals; a ratio over fewer than {MIN_DOCUMENTS} documents has "
        "too few for one."
    )
    yield _methods(benchmark, runs)
    ours = collections.Counter(run.check for run in runs if not run.method.startswith(GENERATE))
    checks = [f"{count} {_CHECKS[check]}" for check, count in ours.items()]
    yield f"Our outputs: {', and '.join(checks)}."
    if changed := [f"{count} with {name}" for name, count in benchmark.changed_by_ours.items()]:
        yield f"Outputs that differ from our own without speculation: {', '.join(changed)}."
    if (plain := [run for run in runs if not run.loops]) and len(plain) < len(runs):
        yield f"The {_prompts(plain)} whose outputs do not loop:"
        yield _methods(benchmark, plain)


def _methods(benchmark: Benchmark, runs: Sequence[Run]) -> str:
    names = _names(runs)
    bases = [name for name in (GENERATE, ORDINARY) if name in names]
    rows = []
    for name in names:
        own = [run for run in runs if run.method == name]
        # The framework's assisted modes draft during prefill, so they have no decode phase apart.
        has_phases = not name.startswith(f"{GENERATE},")
        rows.append(
            [
                name,
                str(len(own)),
                _rate(tokens_per_s(own, name)),
                *(
                    _times(ratio(benchmark, runs, name, base)) if base != name else ""
                    for base in bases
                ),
                _times(ratio(benchmark, runs, name, ORDINARY, decode_only))
                if has_phases and name != ORDINARY
                else "",
                _tokens_per_pass(own),
                _faults(collections.Counter(run.identity for run in own)),
            ]
        )
    overs = [f"over {base}" for base in bases]
    header = ["method", "prompts", "tokens/s", *overs, "decode only", "tokens/pass", "tokens"]
    return _table(header, rows)


def _categories(benchmark: Benchmark) -> Iterator[str]:
    runs, rows = benchmark.runs, []
    slices = {
        " ".join(category.split()): [run for run in runs if run.category == category]
        for category in sorted({run.category for run in runs})
    }
    if not (drafting := _drafting(benchmark)):
        return
    for label, own in slices.items():
        looping = _prompts([run for run in own if run.loops])
        rows += [
            [
                label,
                str(_prompts(own)),
                str(looping),
                name,
                _times(ratio(benchmark, own, name, ORDINARY)),
                _times(ratio(benchmark, own, name, ORDINARY, decode_only)),
                _tokens_per_pass([run for run in own if run.method == name]),
            ]
            for name in drafting
        ]
    yield "Speculation on over off, by category:"
    header = ["category", "prompts", "loop", "method", "whole request", "decode only"]
    yield _table([*header, "tokens/pass"], rows)
    if best := benchmark.best:
        gains = {label: ratio(benchmark, own, best, ORDINARY) for label, own in slices.items()}
        worst = min(gains, key=lambda label: gains[label].value or 0.0)
        yield f"The worst category of {best} is {worst}: {_times(gains[worst])} on whole requests."


def _peers(benchmark: Benchmark) -> Iterator[str]:
    runs, peers, best = benchmark.runs, benchmark.peers, benchmark.best or ORDINARY
    rows = []
    for name in dict.fromkeys([ORDINARY, best, *(arm.method for arm in peers)]):
        own = [run for run in runs if run.method == name]
        arm = next((arm for arm in peers if arm.method == name), None)
        base = arm.without_speculation if arm else None
        rows.append(
            [
                name,
                _rate(tokens_per_s(runs, name)),
                f"{sum(run.prefill_ms for run in own) / len(own):.0f}",
                _rate(tokens_per_s(own, name, decode_only)),
                _times(ratio(benchmark, runs, name, base)) if base else "",
                str(sum(run.identity == "differs" for run in own)) if arm else "",
                str(sum(run.changed for run in own)) if base else "",
            ]
        )
    yield f"The peers on the same prompts, with flags chosen on {benchmark.tune_prompts} others:"
    header = ["method", "tokens/s", "prefill, ms", "decode, tokens/s", "its speculation"]
    yield _table([*header, "outputs unlike ours", "changed by speculation"], rows)


def _flags(benchmark: Benchmark) -> Iterator[str]:
    yield "\n".join(f"- {arm.method}: `{arm.command}`" for arm in benchmark.peers)


def _leads(benchmark: Benchmark) -> Iterator[str]:
    runs, peers, best = benchmark.runs, benchmark.peers, benchmark.best or ORDINARY
    rates = {name: tokens_per_s(runs, name) or 0.0 for name in _names(runs)}
    yield " ".join(f"{build}." for build in dict.fromkeys(arm.build for arm in peers))
    if (idle := benchmark.idle_cores or 0.0) > _MOST_IDLE_CORES:
        yield f"No ratio is given: with no request, the arms kept {idle:.2f} cores busy."
        return
    if (
        max(benchmark.other_cores.get(phase, 0.0) for phase in (TUNING, REQUESTS))
        > MOST_OTHER_CORES
    ):
        yield "No ratio is given: the machine was busy, and engines suffer unequally from that."
        return
    pairs = collections.defaultdict(list)
    for arm in sorted(peers, key=lambda arm: -arm.bits):
        pairs[arm.without_speculation or arm.method].append(arm)
    if lacking := [name for name, pair in pairs.items() if len(pair) < 2]:
        yield f"No ratio is given: {lacking[0]} did not run with its speculation."
        return
    rivals = [max(pair, key=lambda arm: rates[arm.method]) for pair in pairs.values()]
    yield "Whole requests, over each peer at its best:"
    yield _table(
        ["method", *(arm.method for arm in rivals)],
        [
            [name, *(_times(ratio(benchmark, runs, name, arm.method)) for arm in rivals)]
            for name in [ORDINARY, *_drafting(benchmark)]
        ],
    )
    tuned = any(trial.search == "ours" for trial in benchmark.trials)
    lines = [f"Our best is {best}, {'by the tune prompts' if tuned else 'declared beforehand'}."]
    if benchmark.ngram_tokens:
        lines.append("The peers were not given the text that our n-grams come from.")
    for bits in dict.fromkeys(arm.bits for arm in rivals):
        peer = max((arm.method for arm in rivals if arm.bits == bits), key=rates.__getitem__)
        lead = _times(ratio(benchmark, runs, best, peer))
        lines.append(f"Over the fastest peer in {bits} bits ({peer}): {lead}.")
    yield "\n".join(lines)


def _load(benchmark: Benchmark) -> Iterator[str]:
    if not benchmark.load:
        return
    rows, gains = [], {}
    for clients in sorted({one.clients for one in benchmark.load}):
        own = [one for one in benchmark.load if one.clients == clients]
        sides = [[one for one in own if one.speculation == on] for on in (False, True)]
        gains[clients] = load_ratio(own, lambda one: one.waited_ms)
        faults = {
            "mismatch": sum(one.mismatches for one in own),
            "near_tie": sum(one.near_ties for one in own),
        }
        rows.append(
            [
                str(clients),
                str(sum(one.requests for one in sides[0])),
                *(
                    _rate(1e3 * sum(one.tokens for one in side) / sum(one.wall_ms for one in side))
                    for side in sides
                ),
                _times(load_ratio(own, lambda one: one.wall_ms)),
                _times(gains[clients]),
                _faults(faults),
            ]
        )
    groups = len({one.group for one in benchmark.load})
    few = f" Fewer than {MIN_LOAD_GROUPS} give no interval." if groups < MIN_LOAD_GROUPS else ""
    yield (
        f"A closed loop with {benchmark.best} on over off, in {groups} groups of prompts. A "
        f"client's speed is its tokens over the time that it waited.{few}"
    )
    header = ["clients", "requests", "off, tokens/s", "on, tokens/s", "throughput"]
    yield _table([*header, "a client's speed", "tokens"], rows)
    worst = min(gains, key=lambda clients: gains[clients].value or 0.0)
    yield f"The worst load for a client's speed is {worst}: {_times(gains[worst])}."


def _names(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(run.method for run in runs))


def _drafting(benchmark: Benchmark) -> list[str]:
    others = {ORDINARY, NO_PROPOSAL, *(arm.method for arm in benchmark.peers)}
    return [n for n in _names(benchmark.runs) if n not in others and not n.startswith(GENERATE)]


def _prompts(runs: Sequence[Run]) -> int:
    return len({run.case for run in runs})


def _tokens_per_pass(own: Sequence[Run]) -> str:
    passes = sum(run.passes for run in own)
    return f"{sum(run.tokens - 1 for run in own) / passes:.2f}" if passes else ""


def _faults(counts: Mapping[str, int]) -> str:
    found = [f"{counts[kind]} {words}" for kind, words in _FAULTS.items() if counts.get(kind)]
    return ", ".join(found) or "identical"


def _rate(value: float | None) -> str:
    return f"{value:.1f}" if value else ""


def _times(found: Ratio) -> str:
    interval = "" if found.low is None else f" ({found.low:.2f}-{found.high:.2f})"
    return "" if found.value is None else f"{found.value:.2f}x{interval}"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return tabulate(rows, header, tablefmt="github", disable_numparse=True)
