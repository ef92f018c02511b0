"""The benchmark's figures as Markdown tables, which read well in a terminal too."""

from collections.abc import Iterator, Sequence

from tabulate import tabulate

from draftgate.bench.requests import GENERATE, ORDINARY, Pooled, pool
from draftgate.bench.run import Benchmark
from draftgate.bench.steps import WIDTHS, Steps


def render(benchmark: Benchmark) -> str:
    settings, info = benchmark.settings, benchmark.target
    parts = [
        f"{settings.model}: {info.engine} engine ({info.kernels}), {info.dtype} on {info.device}, "
        f"{benchmark.threads} threads",
        *_steps(benchmark.steps),
        *_requests(benchmark),
        f"Peak memory, with the reference model beside ours: "
        f"{benchmark.peak_memory_bytes / 1e9:.2f} GB.",
    ]
    parts += [f"{name} was not run: {reason}" for name, reason in benchmark.not_run.items()]
    parts += [
        f"{r.method}, prompt {r.case + 1}: {r.mismatch}" for r in benchmark.runs if r.mismatch
    ]
    if benchmark.ngram_tokens:
        parts.append(f"The n-grams come from {benchmark.ngram_tokens:,} tokens of other outputs.")
    if benchmark.overlong:
        parts.append(f"{benchmark.overlong} prompts did not fit the context and were passed over.")
    return "\n\n".join(parts)


def _steps(steps: Steps) -> Iterator[str]:
    header = ["context", *(f"{rows} rows, ms" for rows in WIDTHS), "5 rows / 1", "added MB"]
    yield _table(
        header,
        [
            [
                str(one.context),
                *(f"{one.verify_ms[rows]:.2f}" for rows in WIDTHS),
                _times(one.verify_ms[5] / one.verify_ms[1]),
                f"{one.added_memory_bytes / 1e6:.0f}",
            ]
            for one in steps.passes
        ],
    )
    step_ms = steps.passes[0].verify_ms[1]
    yield (
        f"Reading {steps.weight_bytes / 1e6:.0f} MB once takes {steps.floor_ms:.2f} ms: a step is "
        f"{_times(step_ms / steps.floor_ms)} that.\n{_peer(steps)}"
    )


def _peer(steps: Steps) -> str:
    build, ours_ms = steps.llama_cpp_build, steps.passes[0].mean_step_ms
    if steps.llama_cpp_ms is None:
        return f"llama.cpp was not run: {steps.llama_cpp_skipped}."
    if build is None:
        return "No ratio is given against llama.cpp: its build was not recorded."
    peer = f"llama.cpp {build.name} ({', '.join(build.instructions or ['unknown instructions'])})"
    if build.is_fair:
        return (
            f"A mean step takes {steps.llama_cpp_ms:.2f} ms in {peer} with F16 weights, and "
            f"{ours_ms:.2f} ms here: {_times(steps.llama_cpp_ms / ours_ms)} as fast. Both leave "
            "out the decoding loop."
        )
    if build.lacks:
        cause = f"it lacks this processor's {', '.join(build.lacks)}; build it with GGML_NATIVE=ON"
    else:
        cause = "no llama-server beside llama-bench said which instructions it uses"
    return f"No ratio is given against {peer}: {cause}."


def _requests(benchmark: Benchmark) -> Iterator[str]:
    runs = benchmark.runs
    names = list(dict.fromkeys(run.method for run in runs))
    header = ["method", "tokens/s", "over generate", "over ordinary", "decode only", "tokens/pass"]
    count = pool(runs, ORDINARY).prompts
    yield f"{count} whole requests of up to {benchmark.settings.tokens} tokens:"
    yield _table([*header, "tokens"], [[name, *_cells(pool(runs, name))] for name in names])
    if (plain := [run for run in runs if not run.loops]) and len(plain) < len(runs):
        yield f"The {pool(plain, ORDINARY).prompts} whose outputs do not loop:"
        yield _table([*header, "tokens"], [[name, *_cells(pool(plain, name))] for name in names])

    drafting = [
        n for n in names if not n.startswith(GENERATE) and n not in (ORDINARY, "no proposal")
    ]
    slices = {
        " ".join(category.split()): [run for run in runs if run.category == category]
        for category in dict.fromkeys(run.category for run in runs)
    }
    rows = [
        [
            label,
            str(pool(own, ORDINARY).prompts),
            str(sum(run.loops for run in own) // len(names)),
            *(_decoding(pool(own, n)) for n in drafting),
        ]
        for label, own in slices.items()
    ]
    yield "Decode-only gain over ordinary decoding (tokens per pass):"
    yield _table(["category", "prompts", "loop", *drafting], rows)


def _cells(pooled: Pooled) -> list[str]:
    faults = {"mismatches": pooled.mismatches, "near ties": pooled.near_ties}
    return [
        f"{pooled.tokens_per_s:.1f}",
        *map(_times, (pooled.over_generate, pooled.gain, pooled.decode_gain)),
        f"{pooled.tokens_per_pass:.2f}" if pooled.tokens_per_pass else "",
        ", ".join(f"{count} {kind}" for kind, count in faults.items() if count) or "identical",
    ]


def _decoding(pooled: Pooled) -> str:
    return (
        f"{_times(pooled.decode_gain)} ({pooled.tokens_per_pass:.2f})" if pooled.decode_gain else ""
    )


def _times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return tabulate(rows, header, tablefmt="github", disable_numparse=True)
