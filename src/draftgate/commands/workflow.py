"""The commands over the workflow and its results: run, status, verify and ui."""

import argparse
import dataclasses
import json
import sys
from typing import Any

from draftgate.errors import ConfigError, DraftgateError


def register(commands: Any) -> None:
    def add(action: Any, summary: str, words: str = "KEY=VALUE") -> argparse.ArgumentParser:
        parser = commands.add_parser(action.__name__, help=summary, description=summary)
        parser.add_argument("words", nargs="*", metavar=words, help="see config/config.yaml")
        parser.set_defaults(action=action)
        return parser

    parser = add(run, "run a target (default: all) and what it needs", "[TARGET] KEY=VALUE")
    parser.add_argument("--cores", type=int, help="for jobs that may run side by side")
    parser.add_argument("--force", action="store_true", help="measure the target again")
    parser.add_argument("--profile", help="run on a cluster: slurm, or a profile's folder")
    parser.add_argument("-n", "--dry-run", action="store_true", help="list the jobs and stop")
    parser = add(status, "show the state of each stage")
    parser.add_argument("--json", action="store_true")
    add(verify, "hash all evidence again and derive its summaries again")
    parser = add(ui, "serve MLflow on loopback")
    parser.add_argument("--port", type=int, default=5000)


def run(arguments: argparse.Namespace) -> int:
    from draftgate.evidence.notes import one_line
    from draftgate.pipeline.launch import launch
    from draftgate.pipeline.plan import Plan

    targets = [word for word in arguments.words if "=" not in word and word[:1] != "~"]
    if len(targets) > 1:
        raise ConfigError(f"give one target, and settings as KEY=VALUE; found {' '.join(targets)}")
    if arguments.cores is not None and arguments.cores < 1:
        raise ConfigError("--cores must be at least 1")
    plan = Plan([word for word in arguments.words if word not in targets])
    options = {name: getattr(arguments, name) for name in ("cores", "force", "dry_run", "profile")}
    try:
        return launch(plan, targets[0] if targets else "all", **options)
    except OSError as error:
        raise DraftgateError(one_line(error)) from error


def status(arguments: argparse.Namespace) -> int:
    from draftgate.pipeline.plan import Plan
    from draftgate.pipeline.status import job_status, report_spec, stage_statuses
    from draftgate.pipeline.terminal import status_table

    plan = Plan(arguments.words)
    store = plan.store()
    statuses = stage_statuses(plan, store)
    statuses["report"] = job_status(report_spec(plan, store), store)
    if arguments.json:
        plain = {stage: dataclasses.asdict(status) for stage, status in statuses.items()}
        print(json.dumps(plain, indent=1))
    else:
        print(status_table(statuses))
    return 0


def verify(arguments: argparse.Namespace) -> int:
    from draftgate.pipeline import verify as audit
    from draftgate.pipeline.config import load_config

    found = audit.verify(load_config(arguments.words).results)
    for fault in found.faults:
        print(fault, file=sys.stderr)
    print(
        f"{found.attempts} attempts hashed, {found.rederived} of them derived again by the code "
        f"that wrote them; {len(found.faults)} mismatches."
    )
    for note in found.notes:
        print(note)
    return 1 if found.faults else 0


def ui(arguments: argparse.Namespace) -> int:
    from draftgate.pipeline.config import load_config
    from draftgate.report.server import serve

    config = load_config(arguments.words)
    private = config.report.include_private
    return serve(config.results, arguments.port, include_private=private)
