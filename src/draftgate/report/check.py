"""What `draftgate check` found, for a CI system: Markdown and JUnit. Neither has private text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

from draftgate.evidence.faults import StandingFault
from draftgate.evidence.view import Finished
from draftgate.report.blocks import Heading, Table, Verdict
from draftgate.report.markdown import to_markdown
from draftgate.report.text import one_line, several, speedup
from draftgate.settings.server import ORDINARY
from draftgate.stats.outcomes import ArmOutcome
from draftgate.stats.slowdown import Outcome
from draftgate.subjects.server.fleet import ServerRow
from draftgate.subjects.server.gate.verdict import ArmRow
from draftgate.subjects.server.records import ArmCheck, Check, CheckJob, Gate

_OF_THE_GATE = {
    ArmOutcome.IDENTICAL: Outcome.PASSED,
    ArmOutcome.ROUNDING: Outcome.PASSED,
    ArmOutcome.FAULT: Outcome.FAILED,
}
_JUNIT = {Outcome.FAILED: "failure", Outcome.CANNOT_TELL: "error"}


@dataclass(frozen=True, slots=True)
class Item:
    arm: str
    test: str
    outcome: Outcome
    found: str


def items(
    gate: Finished | None, timed: Finished | None, faults: Sequence[StandingFault]
) -> Iterator[Item]:
    wrong = {
        one.arm: f"{one.how} (it stands until it is mended, or set_aside=[{one.attempt}])"
        for one in faults
    }
    yield from (Item(arm, "outputs", Outcome.FAILED, how) for arm, how in wrong.items())
    if not gate:
        return
    builds = {row.arm: row.build for row in gate.rows("servers", ServerRow)}
    for row in gate.rows("arms", ArmRow) if gate.manifest.verdict == "passed" else ():
        if row.arm != ORDINARY and row.arm not in wrong:
            found = f"{row.outcome} on build {builds[row.arm] or 'unknown'}: {row.reason}"
            yield Item(
                row.arm, "outputs", _OF_THE_GATE.get(row.outcome, Outcome.CANNOT_TELL), found
            )
    for arm, why in gate.manifest.summary_as(Gate).left_out.items():
        yield Item(arm, "start", Outcome.CANNOT_TELL, why)
    if timed:
        for arm, one in timed.manifest.summary_as(Check).arms.items():
            yield from _of_timing(
                arm, one, is_upgrade=timed.settings(CheckJob).bases[arm] != ORDINARY
            )


def _of_timing(arm: str, one: ArmCheck, *, is_upgrade: bool) -> Iterator[Item]:
    base = "the old build" if is_upgrade else "the ordinary server"
    figure = speedup(one.speed.value, one.speed.low, one.speed.high)
    found = f"{figure} the speed of {base}, on {several(one.documents, 'document')}: {one.reason}"
    yield Item(arm, "speed", one.outcome, found)
    if is_upgrade:
        found = "; ".join([f"{one.changed} of {one.compared} outputs changed", *one.regressions])
        yield Item(
            arm,
            "against the old build",
            Outcome.FAILED if one.regressions else Outcome.PASSED,
            found,
        )


def outcome_of(found: Sequence[Item]) -> Outcome:
    return Outcome.worst(*(item.outcome for item in found))


def summary(found: Sequence[Item]) -> str:
    rows = [[item.arm, item.test, Verdict(item.outcome), item.found] for item in found]
    title = Heading(f"draftgate check: {outcome_of(found)}")
    return to_markdown([title, Table(["Arm", "Test", "Outcome", "Found"], rows)])


def junit(found: Sequence[Item], seconds: float) -> str:
    counts = {
        f"{tag}s": str(sum(item.outcome is kind for item in found)) for kind, tag in _JUNIT.items()
    }
    totals = {
        "name": "draftgate check",
        "tests": str(len(found)),
        "time": f"{seconds:.1f}",
        **counts,
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals)
    for item in found:
        case = ElementTree.SubElement(
            suite, "testcase", classname=one_line(item.arm), name=item.test
        )
        if tag := _JUNIT.get(item.outcome):
            ElementTree.SubElement(case, tag, message=one_line(item.found))
        ElementTree.SubElement(case, "system-out").text = one_line(item.found)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"
