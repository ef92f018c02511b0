"""What the commands print: the answers in a few lines, or how far the study has come."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from tabulate import tabulate

from draftgate.evidence.view import Finished
from draftgate.pipeline.plan import Plan
from draftgate.pipeline.preview import preview
from draftgate.pipeline.status import Status, current_basis, stage_statuses
from draftgate.report.answers import UNKNOWN, Answers, study_notice
from draftgate.report.blocks import Answer
from draftgate.report.text import one_line
from draftgate.report.traffic import traffic_account, traffic_caveats
from draftgate.study.records import Workload


def status_table(statuses: Mapping[str, Status]) -> str:
    rows = [(stage, status.state, one_line(status.reason)) for stage, status in statuses.items()]
    return tabulate(rows, ["stage", "state", "reason"], maxcolwidths=[None, None, 68])


def closing_text(plan: Plan, page: Path, next_run: str = "", of_the_log: bool = False) -> str:
    answers = Answers.of(basis := current_basis(plan))
    statuses = {
        stage: status
        for stage, status in stage_statuses(plan, plan.store()).items()
        if not plan.specs[stage].left_out and (stage in basis.failed or not basis.decision)
    }
    traffic = [*traffic_caveats(basis), *traffic_account(basis, plan.config.decoding)]
    parts = [
        _answered(plan, answers),
        next_run and f"That run starts with:\n  {next_run}",
        status_table(statuses) if statuses else "",
        _wrapped(traffic) if of_the_log or not basis.decision else "",
        _preview(plan)
        if of_the_log and plan.config.workload.path and basis.passed(Workload.JOB)
        else "",
        f"Report: {page}",
    ]
    return "\n" + "\n\n".join(filter(None, parts))


def _preview(plan: Plan) -> str:
    key, store = plan.specs[Workload.JOB].key, plan.store()
    folder = store.folder(Workload.JOB, key, store.newest(Workload.JOB, key))
    return preview(Finished(folder), plan.config.decoding)


def decision_text(plan: Plan, *, pilot_follows: bool = False) -> str:
    answers = Answers.of(current_basis(plan))
    if pilot_follows:  # The advice would be to start what is about to run.
        answers = replace(answers, train=Answer(answers.train.question, UNKNOWN, ""))
    return _answered(plan, answers)


def _answered(plan: Plan, answers: Answers) -> str:
    """Empty while the study is still on its way to an answer."""
    if not (answers.verdict.decided or answers.verdict.failed or answers.verdict.faults):
        return ""
    notes = [study_notice(plan.config.study), *(note for each in answers for note in each.caveats)]
    parts = ["\n".join(_lines(answers)), _wrapped(f"- {note}" for note in notes if note)]
    return "\n\n".join(filter(None, parts))


def _lines(answers: Answers) -> Iterator[str]:
    for answer in answers:
        if answer.verdict != UNKNOWN:
            question = "" if answer is answers.settings else f"{answer.question} "
            yield _wrapped([question + answer.text])
            if answer.code:  # It stays on one line, to be copied.
                yield f"  {one_line(answer.code)}"


def _wrapped(notes: Iterable[str]) -> str:
    return "\n".join(
        textwrap.fill(one_line(note), 100, subsequent_indent="  ", break_on_hyphens=False)
        for note in notes
    )
