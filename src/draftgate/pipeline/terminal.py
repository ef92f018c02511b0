"""The short tables that the commands print."""

import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tabulate import tabulate

from draftgate.evidence.names import NOT_IN_STUDY
from draftgate.pipeline.plan import Plan
from draftgate.pipeline.status import Status, stage_statuses
from draftgate.report.text import one_line
from draftgate.report.traffic import TIMINGS, Traffic
from draftgate.report.wording import (
    bracketed,
    departure_note,
    lines_to_copy,
    load_note,
    method_note,
    overall_note,
    server_answer,
    training_sentence,
    training_strata,
)


def status_table(statuses: Mapping[str, Status]) -> str:
    rows = [(stage, status.state, one_line(status.reason)) for stage, status in statuses.items()]
    return tabulate(rows, ["stage", "state", "reason"], maxcolwidths=[None, None, 68])


def closing_text(plan: Plan, page: Path, next_run: str = "") -> str:
    statuses = stage_statuses(plan, plan.store())
    statuses = {
        k: one for k, one in statuses.items() if not plan.specs[k].module.endswith(NOT_IN_STUDY)
    }
    if decision := decision_text(plan):
        statuses = {name: status for name, status in statuses.items() if status.state == "failed"}
    parts = [
        decision,
        next_run and f"That run starts with:\n  {next_run}",
        status_table(statuses) if statuses else "",
        _traffic(plan),
        f"Report: {page}",
    ]
    return "\n" + "\n\n".join(filter(None, parts))


def decision_text(plan: Plan) -> str:
    """Both verdicts, or the serving one alone. Empty if neither is current."""
    store = plan.store()
    standings = [
        store.standing(job, plan.specs[job].key) for job in ("go_no_go", "serving_decision")
    ]
    if not (
        found := [
            one.manifest.summary for one in standings if one.state == "passed" and one.manifest
        ]
    ):
        return ""
    summary = found[0]
    departure = departure_note(plan.config.study, plan.departures)
    notes = [overall_note(summary)] if summary.get("overall") else []
    notes += [f"Under load: {load_note(summary)}", *_notes(summary)]
    parts = [one_line(summary["title"]), one_line(departure), _answer(summary), _strata(summary)]
    return "\n\n".join(filter(None, [*parts, _wrapped(notes)]))


def _traffic(plan: Plan) -> str:
    store, jobs = (
        plan.store(),
        plan.specs.keys() & {"workload", "server_load", "load_check", *TIMINGS},
    )
    standings = {job: store.standing(job, plan.specs[job].key) for job in jobs}
    current = {job: one.manifest for job, one in standings.items() if one.current and one.manifest}
    traffic = Traffic(current, plan.config.decoding.model_dump())
    return _wrapped([*traffic.caveats(), *traffic.account()])


def _wrapped(notes: list[str]) -> str:
    return "\n".join(
        textwrap.fill(one_line(note), 100, subsequent_indent="  ", break_on_hyphens=False)
        for note in notes
    )


def _answer(summary: Mapping[str, Any]) -> str:
    """For a server. Its command stays on one line, to be copied."""
    if not (server := summary.get("server")):
        return ""
    lines = [textwrap.fill(one_line(server_answer(summary)), 100, break_on_hyphens=False)]
    lines += [f"{label}\n  {one_line(line)}" for label, line in lines_to_copy(server).items()]
    return "\n".join(lines)


def _strata(summary: Mapping[str, Any]) -> str:
    drafting = [] if summary.get("server") else ["drafter", "cap"]
    rows = [
        (
            one_line(row["stratum"]),
            row["verdict"],
            *(row[name] for name in drafting),
            bracketed(row["speedup"], row["low"], row["high"]),
            f"{row['documents']}, {row['ended']}",
        )
        for row in summary["serving"]
    ]
    speedup = f"speed-up [{summary['confidence']:.0%}]"
    header = ["stratum", "serve", *drafting, speedup, "documents timed"]
    return tabulate(rows, header, disable_numparse=True)


def _notes(summary: Mapping[str, Any]) -> Iterator[str]:
    yield f"Speed-up: {method_note(summary)}"
    yield f"Exactness: {summary['claim']}."
    if server := summary.get("server"):
        yield f"Arms in the gate: {', '.join(' '.join(pair) for pair in server['arms'].items())}."
        yield from (f"{caveat}." for caveat in server["caveats"])
    for row in summary["serving"]:
        if row["verdict"] != "on":
            yield f"{row['stratum']}: {row['reason']}."
    if training := summary.get("training"):
        yield f"Train a drafter? ({training['verdict']}) {training_sentence(training)}"
        yield from filter(None, [training_strata(training)])
        yield f"Next: {training['next_step']}."
