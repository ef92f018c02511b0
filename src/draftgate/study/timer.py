"""The paired timer on any subject: its warm-up, its audit, and the rows that it leaves."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import pandas as pd

from draftgate.backends.protocol import Backend, Query
from draftgate.evidence.faults import note_fault
from draftgate.evidence.job import Rows, Shards
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Finished
from draftgate.host.contention import watch_contention
from draftgate.host.progress import track
from draftgate.measure.ruling import REFUSED, Ruling
from draftgate.measure.timer import Call, time_block
from draftgate.settings.server import ORDINARY
from draftgate.study import client_checks, timed_rows
from draftgate.study.prompts import Encoded, prompts_of
from draftgate.study.records import Requests
from draftgate.study.subject import Details, Memory, Prompts, Subject
from draftgate.study.timed_rows import WARM_UP_TOKENS, Condition, RequestKey, RequestRow
from draftgate.workloads.text import copied_share, loops

_TABLES = [*timed_rows.TABLES, *client_checks.TABLES]
_PARTS = 3  # Of a visit that spares starts. With fewer, the machine's drift could not be judged.


@dataclass(frozen=True, slots=True)
class Visit:
    """All that is timed on one block of prompts. Most subjects' blocks hold one."""

    prompts: Sequence[Encoded]
    turns: Sequence[Sequence[str]]  # The arms of each repeat.
    condition: Condition = "measured"
    subsample: bool = False  # It is audited closely.
    # Arms that could not be loaded beside the others, with their calls for the first turns.
    timed_apart: Mapping[str, Sequence[Call]] = field(default_factory=dict)


class PairedTimer:
    def __init__(
        self, subject: Subject, shards: Shards, arms: Sequence[str], warmups: int | None
    ) -> None:
        self.faults_fail = True  # Otherwise a fault only rules its arm out.
        self._subject, self._shards, self._arms = subject, shards, [*dict.fromkeys(arms)]
        self._asked, self._warmups = subject.job.settings(Requests), warmups
        self._turns = Counter[str]()

    @property
    def requests(self) -> pd.DataFrame:
        return self._shards.so_far(timed_rows.REQUESTS).to_pandas()

    def go_on_from(self, earlier: Finished) -> None:
        """Its rows count as this job's own."""

        def rows() -> Rows:
            kept = {table: earlier.records(table.name) for table in _TABLES}
            return {
                table: [(one,) * len(table.row) for one in own]
                if isinstance(table.row, tuple)
                else own
                for table, own in kept.items()
            }

        self._shards.add(rows)
        numbers = self.requests["request"].str.partition(".")[0]
        self._shards.count += max(map(int, numbers), default=0)

    def time(self, visit: Visit) -> None:
        # The order changes within each stratum, so that no stratum always has one arm first.
        stratum = visit.prompts[0].stratum if len(visit.prompts) == 1 else ""
        turn = self._turns.setdefault(stratum, len(self._turns))
        self._turns[stratum] += len(visit.turns)
        self._shards.add(partial(self._shard, visit, turn))

    def _shard(self, visit: Visit, turn: int) -> Rows:
        rows: dict[Table, list[Any]] = {table: [] for table in _TABLES}
        if self._warmups is not None:  # On a tune prompt, and again if the job resumes.
            tune = prompts_of(self._subject.job, "tune")[:1]
            self._visit(rows, Visit(tune, [self._arms], "cold"), 0)
            if self._warmups:
                self._visit(rows, Visit(tune, [self._arms] * self._warmups, "warmup"), 1)
            self._warmups = None
        self._visit(rows, visit, turn)
        return rows

    def _visit(self, rows: dict[Table, list[Any]], visit: Visit, first_turn: int) -> None:
        subject, arms = self._subject, [*dict.fromkeys(arm for turn in visit.turns for arm in turn)]
        tokens = [prompt.tokens for prompt in visit.prompts]
        senders = [subject.senders(arms, own) for own in tokens]
        timed: list[list[tuple[int, Query, str, Call]]] = [[] for _ in visit.prompts]
        count = min(_PARTS, len(tokens)) if subject.spares_starts else 1
        part_of = [at * count // len(tokens) for at in range(len(tokens))]
        with subject.turn(arms, load=False), watch_contention(subject.outside_cpu_s) as others:
            for (repeat, turn), part in itertools.product(enumerate(visit.turns), range(count)):
                places = [at for at, own in enumerate(part_of) if own == part]
                queries = [self._query(visit.prompts[at], visit, repeat) for at in places]
                calls = time_block(
                    [*dict.fromkeys(turn)],
                    partial(_ready, subject, [tokens[at] for at in places]),
                    queries,
                    # The ordinary side comes last, and so is up for the audit.
                    (count - part) % 2 if count > 1 else first_turn + repeat,
                )
                calls = subject.evened(calls)
                for arm, apart in visit.timed_apart.items():
                    calls[arm] = [replace(one, place=len(calls)) for one in apart[repeat:][:1]]
                for arm, own in calls.items():
                    for at, query, call in zip(places, queries, own, strict=False):
                        timed[at].append((repeat, query, arm, call))
        other_cores = subject.spoiling_cores(arms, others)

        for at, prompt in enumerate(visit.prompts):
            firsts = {arm: call.result for *_, arm, call in reversed(timed[at])}
            details = [subject.details(arm, prompt, call.result) for *_, arm, call in timed[at]]
            condition = visit.condition
            block = _PARTS * self._shards.count + part_of[at] if len(tokens) > 1 else None
            resent = "this" in senders[at] or any(detail.tries > 1 for detail in details)
            if resent and condition == "measured":
                condition = "retried"
            if ORDINARY in firsts and firsts[ORDINARY].stop_reason == REFUSED:
                condition = "refused"
            for (repeat, query, arm, call), detail in zip(timed[at], details, strict=True):
                name = f"{self._shards.count}.{at}/{visit.condition}/{repeat}/{arm}"
                key = RequestKey(name, prompt.prompt_id, arm, condition)
                ruling = subject.audit(arm, query, call.result, firsts, closely=visit.subsample)
                if ruling.breach:
                    how = f"on {prompt.prompt_id}, {ruling.breach}"
                    note_fault(subject.job, arm, how, failed=self.faults_fail)
                circumstances = _Circumstances(
                    repeat, block, visit.subsample, other_cores, "earlier" in senders[at]
                )
                rows[timed_rows.REQUESTS].append(
                    _row(key, prompt, call, ruling, detail, circumstances)
                )
                if arm != ORDINARY and (condition != "retimed" or ruling.breach):
                    client_checks.keep(rows, client_checks.PairKey(arm, prompt.prompt_id), ruling)
                rows[timed_rows.MISMATCHES] += [(key, one) for one in ruling.divergences]
                rows[timed_rows.OUTPUTS].append((key, timed_rows.Tokens(call.result.tokens)))
                rows[timed_rows.BURSTS] += [
                    (key, timed_rows.Arrived(*one)) for one in detail.bursts
                ]
                rows[timed_rows.ROUNDS] += [
                    (key, timed_rows.to_microseconds(one)) for one in call.result.rounds
                ]

    def _query(self, prompt: Encoded, visit: Visit, repeat: int) -> Query:
        query = prompt.query(self._asked.decoding, self._asked.seed, repeat)
        return shortened(query) if visit.condition in ("cold", "warmup") else query


@contextlib.contextmanager
def paired_timer(
    subject: Subject, arms: Sequence[str], warmups: int | None
) -> Iterator[PairedTimer]:
    """At its end, the job's tables are written."""
    with subject.job.shards(_TABLES) as shards:
        yield PairedTimer(subject, shards, arms, warmups)


def time_visits(
    subject: Subject, visits: Sequence[Visit], warmups: int | None, *, faults_fail: bool = True
) -> None:
    arms = [arm for visit in visits for turn in visit.turns for arm in turn]
    with paired_timer(subject, arms, warmups) as timer:
        timer.faults_fail = faults_fail
        for visit in track(visits, subject.job.ingredients.job):
            timer.time(visit)


def _ready(subject: Subject, prompts: Prompts, arm: str) -> Backend:
    return subject.backend(arm, prompts)


def shortened(query: Query) -> Query:
    """For a warm-up."""
    return replace(query, max_new_tokens=min(query.max_new_tokens, WARM_UP_TOKENS))


def unrepeated(subject: Subject, arms: Sequence[str], prompts: list[Encoded]) -> list[Encoded]:
    """If these arms may remember, only the first of equal prompts, and none that they know."""
    if subject.memory(arms) is Memory.NONE:
        return prompts
    first = {tuple(prompt.tokens): prompt for prompt in reversed(prompts)}
    for known in subject.known_prompts(arms):
        first.pop(tuple(known), None)
    return [prompt for prompt in prompts if first.get(tuple(prompt.tokens)) is prompt]


@dataclass(frozen=True, slots=True)
class _Circumstances:
    repeat: int
    block: int | None
    subsample: bool
    other_cores: float
    sent_before: bool


def _row(
    key: RequestKey,
    prompt: Encoded,
    call: Call,
    ruling: Ruling,
    details: Details,
    around: _Circumstances,
) -> RequestRow:
    result, (drafter, cap) = call.result, timed_rows.drafter_and_cap(key.arm)
    return RequestRow(
        **asdict(key),
        **asdict(around),
        stratum=prompt.stratum,
        document=prompt.document,
        drafter=drafter,
        cap=cap,
        place=call.place,
        prompt_tokens=details.prompt_tokens or len(prompt.tokens),
        output_tokens=len(result.tokens),
        stop_reason=result.stop_reason,
        prefill_ms=result.prefill_ms,
        total_ms=result.total_ms,
        peak_memory_bytes=call.peak_memory_bytes
        if details.memory_bytes is None
        else details.memory_bytes,
        identity=ruling.identity,
        loops=loops(result.units),
        copied_share=copied_share(details.prompt_units or prompt.tokens, result.units),
        check=ruling.check,
        reused_tokens=result.reused_tokens,
        in_thought=details.in_thought,
        drafted=result.counts[0],
        accepted=result.counts[1],
        server_ms=details.server_ms,
        tries=details.tries,
        divergences=len(ruling.divergences),
        largest_regret=ruling.largest_regret,
        breach=ruling.breach,
    )
