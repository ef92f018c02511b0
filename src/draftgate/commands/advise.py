"""`draftgate advise`: our cost model on another engine's measurements."""

import argparse
import dataclasses
import json
from pathlib import Path
from typing import Any

from draftgate.errors import ConfigError


def register(commands: Any) -> None:
    summary = "predict the speed-up from any engine's rounds and costs"
    parser = commands.add_parser("advise", help=summary, description=summary)
    parser.add_argument("--rounds", type=Path, required=True, help="columns: drafted, accepted")
    parser.add_argument("--costs", type=Path, required=True, help="rows, verify_ms, [draft_ms]")
    parser.add_argument("--arm", help="if the rounds have an arm column; default: the best")
    parser.add_argument("--json", action="store_true")
    parser.set_defaults(action=advise)


def advise(arguments: argparse.Namespace) -> int:
    from draftgate.analysis import advice
    from draftgate.workloads.measurements import notes_on_rounds, read_costs, read_rounds

    rounds = read_rounds(arguments.rounds)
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


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return "  ".join(f"{cap}: {_text(speedup)}" for cap, speedup in value.items())
    if isinstance(value, list):
        return "  ".join(f"{share:.2%}" for share in value)
    return f"{value:.2f}" if isinstance(value, float) else "none" if value is None else str(value)
