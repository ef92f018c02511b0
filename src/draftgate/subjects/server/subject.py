"""The servers that passed their gate, as a study's subject."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Self, cast

from draftgate.backends.protocol import Query, Sampling
from draftgate.backends.servers.server import Answer, RequestOptions, Server
from draftgate.decoding.trace import Result
from draftgate.errors import ServerError
from draftgate.evidence.job import Job
from draftgate.measure.arrivals import Arrival
from draftgate.measure.load_replay import Replay
from draftgate.measure.ruling import Ruling
from draftgate.study.prompts import Encoded, prompts_of
from draftgate.study.records import Workload
from draftgate.study.subject import Details, Memory, Prompts, Subject
from draftgate.study.timed_rows import WARM_UP_TOKENS, Tokens
from draftgate.subjects.server.fleet import Fleet
from draftgate.subjects.server.records import Gate, InBlocks
from draftgate.subjects.server.referee import Referee
from draftgate.workloads.text import in_thought


class ServerSubject(Subject):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._gate = gate = job.summary_of(Gate)
        warm = Query(job.upstream(Workload.JOB).rows("built_in", Tokens)[0].tokens, WARM_UP_TOKENS)
        self._fleet = fleet = Fleet(
            job,
            together=gate.together,
            warm_up=lambda server: server.exchange(warm, RequestOptions(stream=True)),
        )
        self._referee = Referee(fleet.ordinary, gate.limit, shows_ids=fleet.dialect.SHOWS_IDS)
        self._resident_bytes: dict[str, int] = {}

    def __enter__(self) -> Self:
        self._fleet.__enter__()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._fleet.__exit__(kind)

    def arms(self) -> list[str]:
        return self._gate.passed

    def backend(self, arm: str, prompts: Prompts = ()) -> Server:
        server = self._fleet.server(arm, prompts)
        self._resident_bytes[arm] = self._fleet.resident_bytes(arm) or 0
        return server

    def judge(self, arm: str, query: Query, actual: Result, expected: Result) -> Ruling:
        own, ordinary = (cast(Answer, side).seen for side in (actual, expected))
        return self._referee.judge_stream(query, own, ordinary, lambda: self._fleet.server(arm))

    def blocks(self, prompts: Sequence[Encoded]) -> Iterable[Sequence[Encoded]]:
        """At least two, since an interval needs their spread."""
        most = 1 if self._fleet.together else self.job.settings(InBlocks).block
        size = max(1, min(most, math.ceil(len(prompts) / 2)))
        return (prompts[at : at + size] for at in range(0, len(prompts), size))

    @contextlib.contextmanager
    def turn(self, arms: Sequence[str], *, load: bool) -> Iterator[None]:
        for arm in arms if self._fleet.together else ():
            self._fleet.server(arm)
        yield

    def details(self, arm: str, prompt: Encoded, result: Result) -> Details:
        answer = cast(Answer, result)
        if (thinking := answer.seen.thinking) is None:
            thinking = in_thought(answer.seen.text, at_first=prompt.opens_thought)
        return Details(
            in_thought=thinking,
            prompt_tokens=answer.seen.prompt_tokens,
            memory_bytes=self._resident_bytes[arm],
            server_ms=answer.seen.server_ms,
            tries=answer.tries,
            bursts=answer.bursts,
        )

    def is_local(self, arms: Sequence[str]) -> bool:
        return not any(self._fleet.endpoints[arm].url for arm in arms)

    def memory(self, arms: Sequence[str]) -> Memory:
        endpoints = [self._fleet.endpoints[arm] for arm in arms]
        if not (remembering := [endpoint for endpoint in endpoints if endpoint.remembers]):
            return Memory.NONE
        return Memory.LASTING if any(one.url for one in remembering) else Memory.UNTIL_ASKED_AGAIN

    def senders(self, arms: Sequence[str], prompt: Sequence[int]) -> set[str]:
        return self._fleet.senders(arms, prompt)

    def load_prompts(self, arms: Sequence[str]) -> list[Encoded]:
        """For a server that cannot be made to forget, those that no job has sent to it."""
        if self.memory(arms) is not Memory.LASTING:
            return super().load_prompts(arms)
        job, everything = self.job, prompts_of(self.job, "test", "train")
        sent = {
            *job.upstream(Gate.JOB).frame("checks")["prompt_id"],
            *job.upstream("server_timing").frame("requests")["prompt_id"],
        }
        known = [prompt.tokens for prompt in everything if prompt.prompt_id in sent]
        return [prompt for prompt in everything if prompt.tokens not in known]

    def replay(
        self, arm: str, schedule: Sequence[Arrival], sampling: Sampling, batch: int, queue: int
    ) -> Replay:
        """To be turned away is a result. Any other failure ends the job."""
        replay = super().replay(arm, schedule, sampling, batch, queue)
        if failed := next((row for row in replay.requests if row.status == "failed"), None):
            child = self._fleet.server(arm).connection.child
            raise ServerError(failed.reason.partition(": ")[2], child.tail() if child else "")
        return replay
