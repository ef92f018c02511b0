"""The fixtures of the verifier gate."""

from collections.abc import Iterator
from typing import Any

from draftgate.report.blocks import Block, Heading, Paragraph, Table, Verdict
from draftgate.report.sources import Sources
from draftgate.report.text import count, number
from draftgate.subjects.engine.records import VerifierGate

CHECK_COLUMNS = {
    "Fixture": lambda check: check.fixture,
    "Case": lambda check: check.case,
    "Prompt": lambda check: check.prompt_id,
    "Status": lambda check: _badge(check.status),
    "Detail": lambda check: check.detail,
}
_WORST_FIRST = ("failed", "near_tie", "passed", "not_applicable")


def blocks(sources: Sources) -> Iterator[Block]:
    if not (manifest := sources.manifest(VerifierGate.JOB)):
        return
    summary, checks = manifest.summary_as(VerifierGate), sources.rows(VerifierGate.JOB, "checks")
    fixtures: dict[str, list[Any]] = {}
    for check in checks:
        fixtures.setdefault(check.fixture, []).append(check)
    yield Heading("Verifier gate")
    yield Paragraph(f"In this job, {manifest.reason}.", verdict=manifest.verdict)
    error = summary.max_logit_error
    yield Paragraph(
        f"Tokens were compared with the framework's generate, the state was checked after "
        f"{count(summary.rounds)} rounds, and {count(summary.logit_rows)} rows of logits "
        "were compared with an uncached forward"
        + ("." if error is None else f": the largest error is {error:.1e}."),
        "note",
    )
    if summary.limit:
        yield Paragraph(
            f"The reference's own noise was at most {summary.noise:.2g} nats, at "
            f"{count(summary.noise_samples)} positions. Before any check, that set the limits: "
            f"{summary.limit:.2g} on how far a token may lie below the best, and "
            f"{summary.row_limit:.2g} on a logit's error.",
            "note",
        )
    yield Table.of(
        fixtures.values(),
        {
            "Fixture": lambda own: own[0].fixture,
            "Mode": lambda own: own[0].mode,
            "Status": lambda own: _badge(min((one.status for one in own), key=_WORST_FIRST.index)),
            "Checks": lambda own: count(len(own)),
            "Rounds": lambda own: count(sum(one.rounds for one in own)),
            "Largest logit error": lambda own: number(_largest_error(own), ".1e"),
        },
        f"The {len(fixtures)} fixtures",
    )
    unusual = [check for check in checks if check.status in ("near_tie", "not_applicable")]
    yield Table.of(unusual, CHECK_COLUMNS, "Checks with a near tie, or that do not apply")


def _badge(status: str) -> Verdict:
    return Verdict(status.replace("_", " "))


def _largest_error(checks: list[Any]) -> float | None:
    errors = (check.max_logit_error for check in checks if check.max_logit_error is not None)
    return max(errors, default=None)
