"""The short tables that the commands print."""

import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tabulate import tabulate

from draftgate.pipeline.plan import Plan
from draftgate.pipeline.status import Status, stage_statuses
from draftgate.report.text import one_line


def status_table(statuses: Mapping[str, Status]) -> str:
    rows = [(stage, status.state, one_line(status.reason)) for stage, status in statuses.items()]
    return tabulate(rows, ["stage", "state", "reason"], maxcolwidths=[None, None, 68])


def closing_text(plan: Plan, page: Path) -> str:
    store = plan.store()
    statuses = stage_statuses(plan, store)
    decision = store.standing("go_no_go", plan.specs["go_no_go"].key)
    parts = []
    if decision.usable and decision.manifest:
        parts = _decision(decision.manifest.summary)
        if plan.departures and not plan.config.study.smoke:
            changes = " ".join(plan.departures)
            parts.insert(1, one_line(f"This departs from the prespecified study: {changes}"))
        statuses = {name: status for name, status in statuses.items() if status.state == "failed"}
    if statuses:
        parts.append(status_table(statuses))
    return "\n" + "\n\n".join([*parts, f"Report: {page}"])


def _decision(summary: Mapping[str, Any]) -> list[str]:
    def speedup(row: Mapping[str, Any]) -> str:
        interval = "" if row["low"] is None else f" [{row['low']:.2f}, {row['high']:.2f}]"
        return "" if row["speedup"] is None else f"{row['speedup']:.2f}x{interval}"

    serving, training = summary["serving"], summary["training"]
    rows = [
        (one_line(row["stratum"]), row["verdict"], row["drafter"], row["cap"], speedup(row))
        for row in serving
    ]
    header = ["stratum", "serve", "drafter", "cap", f"speed-up [{summary['confidence']:.0%}]"]
    notes = [
        "Speed-up: whole requests, against ordinary decoding on the same engine.",
        f"Exactness: {summary['claim']}.",
        *(
            f"{one_line(row['stratum'])}: {row['reason']}."
            for row in serving
            if row["verdict"] != "on"
        ),
        f"Train a drafter? {training['verdict']}: {training['reason']}.",
        f"Next: {training['next_step']}.",
    ]
    return [
        summary["title"],
        tabulate(rows, header, disable_numparse=True),
        "\n".join(
            textwrap.fill(note, 100, subsequent_indent="  ", break_on_hyphens=False)
            for note in notes
        ),
    ]
