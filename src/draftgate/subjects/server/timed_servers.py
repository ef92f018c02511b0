"""The paired timer on servers: prompt by prompt if they run together, and else in blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import pandas as pd

from draftgate.backends.servers.server import Answer
from draftgate.evidence.job import Job, Rows
from draftgate.evidence.tables import Table
from draftgate.host.contention import watch_contention
from draftgate.measure.ruling import Ruling
from draftgate.measure.timer import time_block
from draftgate.settings.decoding import DecodingSettings
from draftgate.settings.server import ORDINARY
from draftgate.study.prompts import Encoded
from draftgate.study.timed_rows import (
    MISMATCHES,
    OUTPUTS,
    Condition,
    RequestKey,
    RequestRow,
    Tokens,
)
from draftgate.subjects.server.gated_servers import gated_fleet
from draftgate.workloads.text import copied_share, in_thought, loops


@dataclass(frozen=True, slots=True)
class Served:
    drafted: int | None  # These three are the server's own figures.
    accepted: int | None
    server_ms: float | None
    tries: int
    sent_before: bool  # By an earlier run, to a URL that may remember it.
    divergences: int
    largest_regret: float | None
    breach: str


@dataclass(frozen=True, slots=True)
class Arrived:
    at_ms: float
    tokens: int


REQUESTS = Table("requests", (RequestRow, Served))
BURSTS = Table("bursts", (RequestKey, Arrived))
TABLES = [REQUESTS, BURSTS, OUTPUTS, MISMATCHES]


class ServerTimer:
    def __init__(self, job: Job, arms: Sequence[str]) -> None:
        self._job, self._names = job, [ORDINARY, *arms]
        self._fleet, self._referee = gated_fleet(job)
        self._decoding = job.setting("decoding", DecodingSettings)

    def run(
        self,
        parts: Sequence[Sequence[Encoded]],
        wanted: Callable[[Encoded, pd.DataFrame], bool] | None = None,
    ) -> None:
        """No block crosses from one part to the next. `wanted` is asked of its first prompt."""
        size = 1 if self._fleet.together else self._job.setting("block", int)
        kept = self._fleet.unrepeated(self._names, [prompt for part in parts for prompt in part])
        parts = [[prompt for prompt in part if prompt in kept] for part in parts]
        blocks = [part[at : at + size] for part in parts for at in range(0, len(part), size)]

        def timed(index: int) -> Rows:
            # Single prompts change the order within their own stratum.
            strata = [block[0].stratum if size == 1 else "" for block in blocks[: index + 1]]
            turn = strata[:-1].count(strata[-1]) + [*dict.fromkeys(strata)].index(strata[-1])
            return self._block(index, blocks[index], turn)

        def is_wanted(index: int, so_far: pd.DataFrame) -> bool:
            return wanted is None or wanted(blocks[index][0], so_far)

        with self._fleet:
            for name in self._names if self._fleet.together else ():
                self._fleet.server(name)
            self._job.in_shards(TABLES, range(len(blocks)), timed, is_wanted)

    def _block(self, index: int, prompts: Sequence[Encoded], turn: int) -> Rows:
        fleet, names, seed = self._fleet, self._names, self._job.setting("seed", int)
        queries = [prompt.query(self._decoding, seed, 0) for prompt in prompts]
        senders, resident = [fleet.senders(names, one.tokens) for one in prompts], dict[str, int]()

        def backend_of(name: str) -> Any:
            server = fleet.server(name, (prompt.tokens for prompt in prompts))
            resident[name] = fleet.resident_bytes(name) or 0
            return server

        with watch_contention() as others:
            calls = time_block(names, backend_of, queries, turn)
        other_cores = (others.other_cores + others.stolen_cores) * fleet.all_ours(names)
        rows: dict[Table, list[Any]] = {table: [] for table in TABLES}
        for at, (prompt, query) in enumerate(zip(prompts, queries, strict=True)):
            answers = {name: cast(Answer, own[at].result) for name, own in calls.items()}
            retried = "this" in senders[at] or any(answer.tries > 1 for answer in answers.values())
            condition: Condition = "retried" if retried else "measured"
            for name, answer in answers.items():
                ruling = self._referee.judge_stream(
                    query, answer.seen, answers[ORDINARY].seen, partial(fleet.server, name)
                )
                key = RequestKey(f"{index}/{at}/{name}", prompt.prompt_id, name, condition)
                rows[MISMATCHES] += [(key, one) for one in ruling.divergences]
                rows[OUTPUTS].append((key, Tokens(answer.tokens)))
                rows[BURSTS] += [(key, Arrived(*burst)) for burst in answer.bursts]
                request = RequestRow(
                    request=key.request,
                    prompt_id=prompt.prompt_id,
                    stratum=prompt.stratum,
                    document=prompt.document,
                    arm=name,
                    drafter=name,
                    cap=0,
                    condition=condition,
                    repeat=0,
                    place=calls[name][at].place,
                    prompt_tokens=answer.seen.prompt_tokens or len(prompt.tokens),
                    output_tokens=len(answer.tokens),
                    stop_reason=answer.stop_reason,
                    prefill_ms=answer.prefill_ms,
                    total_ms=answer.total_ms,
                    peak_memory_bytes=resident[name],
                    other_cores=other_cores,
                    identity=ruling.identity,
                    loops=loops(answer.tokens),
                    copied_share=copied_share(prompt.tokens, answer.tokens),
                    check=ruling.finding().check,
                    subsample=False,
                    reused_tokens=answer.reused_tokens,
                    in_thought=_in_thought(answer, prompt),
                )
                rows[REQUESTS].append((request, _served(answer, ruling, "earlier" in senders[at])))
        return rows


def _in_thought(answer: Answer, prompt: Encoded) -> bool:
    if answer.seen.thinking is not None:
        return answer.seen.thinking
    return in_thought(answer.seen.text, at_first=prompt.opens_thought)


def _served(answer: Answer, ruling: Ruling, sent_before: bool) -> Served:
    return Served(
        drafted=answer.seen.drafted,
        accepted=answer.seen.accepted,
        server_ms=answer.seen.server_ms,
        tries=answer.tries,
        sent_before=sent_before,
        divergences=len(ruling.divergences),
        largest_regret=ruling.largest_regret,
        breach=ruling.breach,
    )
