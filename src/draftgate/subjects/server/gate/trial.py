"""One server's trial: it answers the gate's cases, and each answer is judged."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from draftgate.backends.servers.answers import Answer, Progress
from draftgate.evidence.faults import note_fault
from draftgate.evidence.job import Job
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence
from draftgate.measure.ruling import Ruling
from draftgate.settings.server import ORDINARY
from draftgate.study import client_checks
from draftgate.study.timed_rows import Tokens
from draftgate.subjects.server.audit.figures import is_scored
from draftgate.subjects.server.audit.promises import lost_in_stream
from draftgate.subjects.server.audit.referee import Referee, sides_of
from draftgate.subjects.server.fleet import Fleet
from draftgate.subjects.server.gate import cases, records, reference
from draftgate.subjects.server.gate.cases import BUILT_IN, DRAWN, Case
from draftgate.workloads.text import copied_share, loops, units_of

_LEAST_TOKENS = 16
CASE = TypeAdapter(Case)
TABLES = [
    *(records.CHECKS, records.SERVERS, records.OUTPUTS, records.MISMATCHES),
    *client_checks.TABLES,
]


def kept_cases(gate: Evidence) -> list[Case]:
    return [CASE.validate_json(one.case) for one in gate.rows("cases", records.Kept)]


def of_arm(
    job: Job, fleet: Fleet, name: str, asked: list[Case], referee: Referee, alternatives: int
) -> dict[Table, list[Any]]:
    server = fleet.server(name)
    if name == ORDINARY:  # It has just answered the others.
        asked = [one for one in asked if one.name != DRAWN]
        asked = [
            one for one in asked if one.loaded or one.prompt_id == BUILT_IN or not one.query.request
        ]
    elif alternatives and any(case.name == DRAWN for case in asked):
        alternatives = min(alternatives, reference.alternatives(server))
    job.say(f"sends {len(asked)} requests to {name}")
    rows: dict[Table, list[Any]] = {table: [] for table in TABLES}
    answers = cases.answers_to(asked, server, alternatives)
    rows[records.SERVERS].append(fleet.row(name))
    _drop_partial_scores([answer for case, answer in answers if case.name == DRAWN])
    for case, answer, ruling in _rulings(fleet, name, referee, answers):
        key = records.Asked(name, case.name, case.prompt_id)
        audited = records.Audited(
            identity=ruling.identity,
            tokens=len(answer.tokens),
            drafted=answer.seen.drafted,
            accepted=answer.seen.accepted,
            divergences=len(ruling.divergences),
            largest_regret=ruling.largest_regret,
            breach=ruling.breach,
            is_new_text=_is_new_text(case, answer),
        )
        if ruling.breach and name != ORDINARY:
            note_fault(job, name, f"on {case.prompt_id}, {ruling.breach}", failed=False)
        texts = records.Texts(case.expected.text if case.expected else "", answer.seen.text)
        rows[records.CHECKS].append((key, audited))
        rows[records.OUTPUTS].append((key, Tokens(answer.tokens)))
        rows[records.MISMATCHES] += [(key, one, texts) for one in ruling.divergences]
        draw = case.query.seed if case.query.sampling.temperature else 0
        client_checks.keep(
            rows, client_checks.PairKey(name, case.prompt_id, draw, case.loaded), ruling
        )
    if name != ORDINARY:
        fleet.release(name)
    return rows


def _is_new_text(case: Case, answer: Answer) -> bool:
    prompt, output = units_of(case.query.request.text if case.query.request else ""), answer.units
    return (
        len(answer.tokens) >= _LEAST_TOKENS
        and not loops(output)
        and copied_share(prompt, output) < 0.5
    )


def _rulings(
    fleet: Fleet, name: str, referee: Referee, answers: Sequence[tuple[Case, Answer]]
) -> Iterator[tuple[Case, Answer, Ruling]]:
    """A twin's whole reply follows its stream, and is held to that too."""
    streams: dict[str, tuple[Progress, Progress, Ruling]] = {}
    for case, answer in answers:
        seen, expected = answer.seen, case.expected or Progress()
        streamer = partial(fleet.server, name) if case.how == "streamed" else None
        ruling = referee.judge(case.query, seen, expected, streamer)
        if case.name.endswith(cases.WHOLE) and not ruling.breach:
            ruling = _held_to_its_stream(ruling, seen, expected, *streams[case.prompt_id])
        streams[case.prompt_id] = seen, expected, ruling
        yield case, answer, ruling


def _held_to_its_stream(
    ruling: Ruling,
    whole: Progress,
    expected: Progress,
    own: Progress,
    theirs: Progress,
    of_stream: Ruling,
) -> Ruling:
    tied = any(one.margin is not None for one in (*ruling.divergences, *of_stream.divergences))
    arm_loses, ordinary_loses = (
        bool(
            one.completion
            and other.completion
            and lost_in_stream(one.completion, other.completion, tied=tied)
        )
        for one, other in ((own, whole), (theirs, expected))
    )
    if ordinary_loses or not arm_loses:
        return ruling
    breach = "its stream lacks text that its whole reply has"
    return replace(ruling, identity="mismatch", breach=breach, sides=sides_of(own, theirs))


def _drop_partial_scores(drawn: Sequence[Answer]) -> None:
    """If some tokens lack them, the outputs that have them all are no fair sample."""
    replies = [one.seen.completion for one in drawn if one.seen.completion and one.seen.text]
    for reply in [] if all(map(is_scored, replies)) else replies:
        reply.first.pieces.clear()
