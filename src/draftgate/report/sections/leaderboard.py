"""Every retained timed run, by target and window. Each row is one arm of one run."""

from collections.abc import Iterator

from draftgate.evidence.view import Finished
from draftgate.report.blocks import Block, Heading, Paragraph, Table, Verdict
from draftgate.report.sources import Sources, target_name
from draftgate.report.standings import Standing, standings
from draftgate.report.text import count, number, several, share, speedup
from draftgate.study.records import Requests, Workload

_OPEN_ROWS = 16


def blocks(sources: Sources) -> Iterator[Block]:
    current = {evidence.folder for evidence in sources.jobs.values()}
    windows: dict[tuple[str, str], list[Standing]] = {}
    for run in sorted(sources.retained, key=lambda run: run.folder not in current):
        if rows := list(standings(run, sources.bootstrap)):
            windows.setdefault(_window(run), []).extend(rows)
    if not windows:
        return
    yield Heading("Leaderboard")
    yield Paragraph(
        "Every intact timed run of our engine in the results folder, from its raw rounds. Rows "
        "are never pooled, and compare only within one table and on the same prompts. The order "
        "is that of the test split, so the top row is not a recommendation. A row has only the "
        "prompts of its own run, so one arm may have several figures. A star marks the runs that "
        "this report shows.",
        "note",
    )
    columns = {
        "Prompts": lambda row: row.prompts,
        "Timed": lambda row: count(row.timed),
        "Drafter": lambda row: row.drafter,
        "Cap": lambda row: count(row.cap),
        "Tau": lambda row: number(row.tau, "g"),
        "Speed-up": lambda row: speedup(row.speedup.value, row.speedup.low, row.speedup.high),
        "Tokens per pass": lambda row: number(row.acceptance.tokens_per_pass),
        "Hit rate": lambda row: share(row.acceptance.hit_rate),
        "Other cores": lambda row: number(row.other_cores),
        "Outputs": lambda row: Verdict("failed") if row.failed else row.outputs,
        "Run": lambda row: row.run + (" *" if row.folder in current else ""),
    }
    for (target, conditions), rows in windows.items():
        rows.sort(key=lambda row: (row.failed, row.prompts, -(row.speedup.value or 0)))
        yield Heading(target, level=3)
        yield Paragraph(conditions, "note")
        folded = "" if len(rows) <= _OPEN_ROWS else several(len(rows), "row")
        yield Table.of(rows, columns, folded)


def _window(run: Finished) -> tuple[str, str]:
    """What two runs must share before their rows may stand in one table: a target, and the rest."""
    manifest, decoding = run.manifest, run.settings(Requests).decoding
    target, prompts = manifest.inputs["target"], run.summary_of(Workload).ordered_prompts_sha256
    engine = "{engine}, {dtype} on {device}".format(**manifest.engine or {})
    return (
        target_name(manifest) + ("" if target.revision else f" ({target.digest[:8]})"),
        f"Prompt set {prompts[:8]} · up to {decoding.max_new_tokens} new tokens · "
        f"{decoding.policy} · {engine} · {manifest.machine['label']}, "
        f"{several(manifest.threads, 'thread')}",
    )
