"""`draftgate bench`: its flags, and the prompt files that they name."""

import argparse
import dataclasses
import json
import shutil
from pathlib import Path
from typing import Any

from draftgate.errors import ConfigError
from draftgate.host.progress import say
from draftgate.targets.choices import DTYPES, ENGINES


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _natural(text: str) -> int:
    return 0 if text == "0" else _count(text)


def _program(text: str) -> str:
    if not shutil.which(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a program that can be run")
    return text


def register(commands: Any) -> None:
    summary = "time our engine beside generate, its assisted modes and other engines"
    parser = commands.add_parser("bench", help=summary, description=summary)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub id or a folder")
    add("--revision")
    add("--engine", default="auto", choices=ENGINES)
    add("--device", default="cpu")
    add("--dtype", default="float32", choices=DTYPES)
    add("--threads", type=_count, help="default: torch's own choice")
    add("--prompts", type=Path, help="a prompt file; default: the shipped workload")
    sizes = parser.add_mutually_exclusive_group().add_argument
    sizes("--per-category", type=_count, default=2, help="prompts to time (default: 2)")
    sizes("--count", type=_count, help="prompts to time in all, balanced over the categories")
    add("--spec-bench-tasks", action="store_true", help="MT-Bench's categories count as one")
    add("--tokens", type=_count, default=128, help="new tokens a request (default: 128)")
    add("--max-draft", type=_count, help="default: each drafter's own cap, or else 8")
    add("--contexts", type=_count, nargs="+", default=[200, 1000, 4000], help="for single passes")
    add("--prefills", type=_count, nargs="*", default=[128, 512], help="to set against the peak")
    add("--drafters", nargs="*", default=["lookup", "auto"], help="names, or trained drafters")
    add("--assistant", help="a smaller model that drafts: for us, for generate and for the peers")
    add(
        "--no-bare-assistant",
        dest="bare_assistant",
        action="store_false",
        help="time it only as a part of auto",
    )
    add(
        "--generate-prompts",
        type=_natural,
        metavar="N",
        help="time generate, its assisted modes and 'no proposal' on only N prompts",
    )
    add(
        "--peer-bits",
        type=int,
        nargs="*",
        choices=[16, 8],
        default=[16, 8],
        help="the precisions of the peers' weights (default: both)",
    )
    add(
        "--ik-llama",
        type=_program,
        metavar="PROGRAM",
        help="another peer: ik_llama.cpp's llama-server",
    )
    add("--openvino", metavar="FOLDER", help="another peer: exports in fp16/, int8/ and draft/")
    add("--tune-file", type=Path, metavar="FILE", help="tune on these, not on other --prompts")
    add("--tune-prompts", type=_count, default=6, help="choose the flags and our best (default: 6)")
    add("--tune-tokens", type=_count, default=64, help="new tokens of each (default: 64)")
    add("--clients", type=_count, nargs="+", default=[], help="also sweep these closed loops")
    add("--load-groups", type=_count, default=6, help="pairs of replays at each (default: 6)")
    add("--ngram-prompts", type=_count, default=0, help="other prompts to build n-grams from")
    add("--ngram-file", type=Path, metavar="FILE", help="take those from here, not --prompts")
    add("--seed", type=int, default=0, help="picks the prompts")
    add("--json", type=Path, metavar="FILE", help="write the raw figures there, as they come")
    parser.set_defaults(action=bench)


def bench(arguments: argparse.Namespace) -> int:
    from draftgate.bench.records import Benchmark, Settings
    from draftgate.bench.run import run_benchmark
    from draftgate.bench.text import render
    from draftgate.evidence.hashing import write_text
    from draftgate.evidence.locks import machine_lock
    from draftgate.settings.project import PROJECT
    from draftgate.workloads.read import read_prompts
    from draftgate.workloads.shipped import shipped_prompts

    path = arguments.prompts
    prompts = read_prompts(path) if path else shipped_prompts(PROJECT / "data")
    if arguments.ngram_file and not arguments.ngram_prompts:
        raise ConfigError("--ngram-file needs --ngram-prompts, the number to take from it")
    others = read_prompts(arguments.ngram_file) if arguments.ngram_file else prompts
    for_tuning = read_prompts(arguments.tune_file) if arguments.tune_file else prompts
    if arguments.clients and not (
        arguments.drafters or arguments.assistant or arguments.ngram_prompts
    ):
        raise ConfigError("--clients sets speculation on against off, so it needs a drafter")
    settings = Settings(*(getattr(arguments, field.name) for field in dataclasses.fields(Settings)))

    def save(benchmark: Benchmark) -> None:
        if arguments.json:
            write_text(arguments.json, json.dumps(dataclasses.asdict(benchmark)))

    with machine_lock(
        lambda: say("bench", "waits for other draftgate work on this machine"), alone=True
    ):
        benchmark = run_benchmark(settings, prompts, others, for_tuning, save)
    print(render(benchmark))
    return int(benchmark.has_mismatch)
