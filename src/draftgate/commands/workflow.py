"""The commands over the workflow and its results: run, compare, status, verify, ui and export."""

import argparse
import dataclasses
import json
import sys
from typing import Any

from draftgate.commands.settings import add_settings, names_in, overrides_in
from draftgate.errors import ConfigError, DraftgateError, EvidenceError


def register(commands: Any) -> None:
    def add(action: Any, summary: str, words: str = "KEY=VALUE") -> argparse.ArgumentParser:
        parser = commands.add_parser(action.__name__, help=summary, description=summary)
        if action is export:  # It comes before the settings.
            parser.add_argument(
                "destination", metavar="DESTINATION", help="a folder, .tar.gz/.xz or .zip"
            )
        add_settings(parser, words)
        parser.set_defaults(action=action)
        return parser

    parser = add(run, "run a target (default: all) and what it needs", "[TARGET] KEY=VALUE")
    parser.add_argument("--cores", type=int, help="for jobs that may run side by side")
    parser.add_argument("--force", action="store_true", help="measure the target again")
    parser.add_argument("--profile", help="run on a cluster: slurm, or a profile's folder")
    parser.add_argument("-n", "--dry-run", action="store_true", help="list the jobs and stop")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep, as in seed=0,1")
    parser = add(compare, "set the studies of a results folder side by side", "[STUDY] KEY=VALUE")
    parser.add_argument("--json", action="store_true")
    parser = add(status, "show the state of each stage")
    parser.add_argument("--json", action="store_true")
    add(verify, "hash all evidence again and derive its summaries again")
    parser = add(ui, "serve MLflow on loopback")
    parser.add_argument("--port", type=int, default=5000)
    parser = add(export, "write the evidence and its report as a bundle to publish, or one drafter")
    parser.add_argument(
        "--drafter", metavar="ARM", help="write this arm, for load_drafter or a server"
    )
    parser.add_argument(
        "--study", help="whose report or arm, by the name in its report, in place of settings"
    )
    parser.add_argument(
        "--include-private", action="store_true", help="add prompts, outputs and trained weights"
    )


def run(arguments: argparse.Namespace) -> int:
    from draftgate.evidence.notes import one_line
    from draftgate.pipeline.launch import Order, launch, rehearse
    from draftgate.pipeline.multirun import multirun
    from draftgate.pipeline.plan import Plan
    from draftgate.settings.study_file import with_files
    from draftgate.settings.sweeps import swept

    if len(targets := names_in(arguments)) > 1:
        raise ConfigError(f"give one target, and settings as KEY=VALUE; found {' '.join(targets)}")
    if arguments.cores is not None and arguments.cores < 1:
        raise ConfigError("--cores must be at least 1")
    options = {name: getattr(arguments, name) for name in ("cores", "force", "profile")}
    order = Order(targets[0] if targets else "all", **options)
    words = [word for word in arguments.words if word not in targets]
    studies = swept(words) if arguments.multirun else [words]
    plans = [Plan(with_files(arguments.configfile, one)) for one in studies]
    try:
        if arguments.multirun:
            return multirun(plans, order, dry_run=arguments.dry_run)
        return rehearse(plans[0], order) if arguments.dry_run else launch(plans[0], order)
    except OSError as error:
        raise DraftgateError(one_line(error)) from error


def compare(arguments: argparse.Namespace) -> int:
    from draftgate.evidence.attempts import Inspector
    from draftgate.evidence.bundle import unpacked
    from draftgate.evidence.hashing import remembered_hash
    from draftgate.report.comparison import compared, comparison_text
    from draftgate.report.studies import read_studies, select
    from draftgate.settings.load import load_config

    names = names_in(arguments)
    results = load_config(overrides_in(arguments, names)).results
    with unpacked(results) as root:
        inspector = Inspector(root, remembered_hash)
        studies, faults = read_studies(inspector), list(inspector.faults())
    for name, fault in faults:
        print(f"{results / name}: {fault}", file=sys.stderr)
    if not (studies or faults):
        raise EvidenceError(f"there are no results in {results}; make some with: draftgate run")
    if names:
        studies = [*{one.name: one for name in names for one in select(studies, name)}.values()]
    if studies:
        print(
            json.dumps(compared(studies), indent=1) if arguments.json else comparison_text(studies)
        )
    if faults:
        raise EvidenceError(f"{results} is damaged, and what stands on a damaged file is left out")
    return 0


def status(arguments: argparse.Namespace) -> int:
    from draftgate.pipeline.plan import Plan
    from draftgate.pipeline.status import job_status, report_spec, stage_statuses
    from draftgate.pipeline.terminal import status_table

    plan = Plan(overrides_in(arguments))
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
    from draftgate.evidence import verify as audit
    from draftgate.settings.load import load_config

    found = audit.verify(load_config(overrides_in(arguments)).results)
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
    from draftgate.settings.load import load_config
    from draftgate.tracking.ui import serve

    config = load_config(overrides_in(arguments))
    private = config.report.include_private
    return serve(config.results, arguments.port, include_private=private)


def export(arguments: argparse.Namespace) -> int:
    from draftgate.commands.export import export

    return export(arguments)
