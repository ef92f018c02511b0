"""`draftgate advise`: our cost model on another engine's measurements."""

import argparse
import dataclasses
import json
from pathlib import Path
from typing import Any

from draftgate.errors import ConfigError, InputError


def register(commands: Any) -> None:
    summary = "predict the speed-up from any engine's rounds and costs"
    parser = commands.add_parser("advise", help=summary, description=summary)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--rounds", type=Path, help="columns: drafted, accepted")
    source.add_argument("--metrics", type=Path, help="a saved /metrics of vLLM or llama-server")
    parser.add_argument("--costs", type=Path, required=True, help="rows, verify_ms, [draft_ms]")
    parser.add_argument("--arm", help="if the rounds have an arm column; default: the best")
    parser.add_argument("--json", action="store_true")
    parser.set_defaults(action=advise)


def advise(arguments: argparse.Namespace) -> int:
    from draftgate.stats import advice
    from draftgate.workloads.measurements import notes_on_rounds, read_costs, read_rounds

    rounds = read_rounds(arguments.rounds) if arguments.rounds else _counted(arguments.metrics)
    context = rounds["committed_length"].mean() if "committed_length" in rounds else None
    costs, notes = read_costs(arguments.costs, context)
    arms = {str(arm): own for arm, own in rounds.groupby(rounds["arm"].fillna(""))}
    if arguments.arm is not None:
        if arguments.arm not in arms:
            raise ConfigError(f"the rounds have no arm {arguments.arm}; found {', '.join(arms)}")
        arms = {arguments.arm: arms[arguments.arm]}
    # Arms are different windows, so they are never pooled.
    drafting = {arm: own for arm, own in arms.items() if own["drafted"].any()} or arms
    found = {arm: advice.advise(own, costs) for arm, own in drafting.items()}
    arm = max(found, key=lambda name: found[name].predicted_speedup)
    notes += notes_on_rounds(rounds)
    if arguments.metrics:
        notes.append("the rounds are rebuilt from totals, with drafts as even in length as can be")
    if len(found) > 1:
        notes.append(f"arm {arm}, the best of {', '.join(found)}; choose with --arm")
    if "draft_ms" not in costs and "propose_ms" not in rounds:
        notes.append("the costs have no draft_ms, so drafting is taken to be free")

    figures = dataclasses.asdict(found[arm])
    if arguments.json:
        print(json.dumps(figures | {"notes": notes}, indent=1))
        return 0
    print(f"A {figures.pop('label')} of decode-only speed from a cost model, not a measurement.")
    for name, value in figures.items():
        print(f"{name:<22}{f'{value:.2%}' if name == 'hit_rate' and value else _text(value)}")
    for note in notes:
        print(f"Note: {note}.")
    return 0


def _counted(path: Path) -> Any:
    from draftgate.backends.servers.counters import read_counters
    from draftgate.stats.advice import rounds_from_totals
    from draftgate.workloads import source

    try:
        found = read_counters(source.read_text(path))
    except (ValueError, KeyError, OverflowError):
        raise InputError(f"{path} is not the text of a server's /metrics") from None
    if not (found.drafts and found.generated and (found.survived or not found.accepted)):
        raise InputError(
            f"{path} counts no drafts by position; it needs vLLM, or a recent llama-server with "
            "--metrics, after some requests with speculation on"
        )
    # A request's first token comes from its prefill, and each other one from a pass.
    passes = found.generated - (found.requests or 0) - found.accepted
    return rounds_from_totals(passes, found.drafts, found.drafted, found.survived)


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return "  ".join(f"{cap}: {_text(speedup)}" for cap, speedup in value.items())
    if isinstance(value, list):
        return "  ".join(f"{share:.2%}" for share in value)
    return f"{value:.2f}" if isinstance(value, float) else "none" if value is None else str(value)
