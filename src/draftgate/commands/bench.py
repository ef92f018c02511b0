"""`draftgate bench`. It needs torch, numpy and transformers, and no workflow package."""

import argparse
import dataclasses
import json
from pathlib import Path
from typing import Any

from draftgate.errors import ConfigError
from draftgate.host.progress import say
from draftgate.targets.choices import DTYPES, ENGINES


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def register(commands: Any) -> None:
    summary = "time our engine beside generate, its assisted modes and llama.cpp"
    parser = commands.add_parser("bench", help=summary, description=summary)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub id or a folder")
    add("--revision")
    add("--engine", default="auto", choices=ENGINES)
    add("--device", default="cpu")
    add("--dtype", default="float32", choices=DTYPES)
    add("--threads", type=_count, help="default: torch's own choice")
    add("--prompts", type=Path, help="a prompt file; default: the shipped workload")
    add("--per-category", type=_count, default=2, help="prompts to time (default: 2)")
    add("--tokens", type=_count, default=128, help="new tokens a request (default: 128)")
    add("--max-draft", type=_count, default=8)
    add("--contexts", type=_count, nargs="+", default=[200, 1000, 4000], help="for single passes")
    add("--drafters", nargs="+", default=["lookup", "auto"], help="names, or trained drafters")
    add("--assistant", help="a smaller model, for our assistant and for assisted generation")
    add("--ngram-prompts", type=_count, default=0, help="other prompts to build n-grams from")
    add("--ngram-file", type=Path, metavar="FILE", help="take those from here, not --prompts")
    add("--seed", type=int, default=0, help="picks the prompts")
    add("--json", type=Path, metavar="FILE", help="also write the raw figures there")
    parser.set_defaults(action=bench)


def bench(arguments: argparse.Namespace) -> int:
    from draftgate.bench.run import Settings, run_benchmark
    from draftgate.bench.text import render
    from draftgate.evidence.locks import machine_lock
    from draftgate.pipeline.project import PROJECT
    from draftgate.workloads.read import read_prompts
    from draftgate.workloads.shipped import shipped_prompts

    path = arguments.prompts
    prompts = read_prompts(path) if path else shipped_prompts(PROJECT / "data")
    if arguments.ngram_file and not arguments.ngram_prompts:
        raise ConfigError("--ngram-file needs --ngram-prompts, the number to take from it")
    others = read_prompts(arguments.ngram_file) if arguments.ngram_file else prompts
    settings = Settings(*(getattr(arguments, field.name) for field in dataclasses.fields(Settings)))
    with machine_lock(
        lambda: say("bench", "waits for other draftgate work on this machine"), alone=True
    ):
        benchmark = run_benchmark(settings, prompts, others)
    print(render(benchmark))
    if arguments.json:
        arguments.json.write_text(json.dumps(dataclasses.asdict(benchmark)))
    ours = [run for run in benchmark.runs if not run.method.startswith("generate")]
    return int(any(run.identity == "mismatch" for run in ours))
