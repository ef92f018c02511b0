"""What failed, before anything that could be mistaken for a result."""

from collections.abc import Iterator

from draftgate.report.blocks import Block, Heading, Paragraph, Table
from draftgate.report.sections.gate import CHECK_COLUMNS
from draftgate.report.sources import Sources
from draftgate.report.text import count

_SHOWN = 12


def blocks(sources: Sources) -> Iterator[Block]:
    failed = {name: stage for name, stage in sources.stages.items() if stage.state == "failed"}
    if not failed:
        return
    yield Heading("Failed")
    for name, stage in failed.items():
        yield Paragraph(f"{name} failed: {stage.reason}", "alarm")
    if "verifier_gate" in failed:
        checks = sources.rows("verifier_gate", "checks")
        wrong = [check for check in checks if check.status not in ("passed", "not_applicable")]
        yield from _first_open(Table.of(wrong, CHECK_COLUMNS), "checks")
    for job, evidence in sources.jobs.items():
        if evidence.manifest.verdict == "failed":
            requests = sources.rows(job, "requests")
            wrong = [one for one in requests if getattr(one, "identity", "") == "mismatch"]
            columns = {
                "Prompt whose output differs": lambda one: one.prompt_id,
                "Stratum": lambda one: one.stratum,
                "Arm": lambda one: one.arm,
                "Call": lambda one: one.condition,
                "Repeat": lambda one: count(one.repeat),
            }
            yield from _first_open(Table.of(wrong, columns), "outputs")


def _first_open(table: Table, what: str) -> Iterator[Table]:
    rest = table.rows[_SHOWN:]
    yield Table(table.header, table.rows[:_SHOWN])
    yield Table(table.header, rest, f"The other {what} ({len(rest)})")
