"""What failed, and the faults that stand, before anything that could pass for a result."""

from collections.abc import Iterator

from draftgate.report.blocks import Block, Heading, Paragraph, Table
from draftgate.report.sections.gate import CHECK_COLUMNS
from draftgate.report.sources import Sources
from draftgate.report.text import count

_SHOWN = 12


def blocks(sources: Sources) -> Iterator[Block]:
    failed, faults = sources.basis.failed, sources.basis.disqualifying
    if not (failed or faults):
        return
    yield Heading("Failed")
    for name, reason in failed.items():
        yield Paragraph(f"{name} failed: {reason}", "alarm")
    rows = [[fault.arm, fault.how, fault.attempt] for fault in faults]
    yield from _first_open(Table(["Arm with a fault", "What was wrong", "Seen in"], rows), "faults")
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
