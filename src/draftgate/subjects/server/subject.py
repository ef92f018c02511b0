"""The servers that passed their gate, as a study's subject."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Self, cast

from draftgate.backends.protocol import Query, Sampling
from draftgate.backends.servers.answers import Answer
from draftgate.backends.servers.replies import Completion
from draftgate.backends.servers.server import Server
from draftgate.decoding.trace import Result
from draftgate.evidence.job import Job, Skip
from draftgate.host.contention import Contention
from draftgate.measure.arrivals import Arrival
from draftgate.measure.load_replay import Replay
from draftgate.measure.ruling import Ruling
from draftgate.measure.timer import Call
from draftgate.settings.server import ORDINARY
from draftgate.study.prompts import Encoded, prompts_of, spread
from draftgate.study.records import Requests
from draftgate.study.subject import Details, Memory, Prompts, Subject
from draftgate.study.timed_rows import WARM_UP_TOKENS
from draftgate.subjects.server.audit.referee import Referee
from draftgate.subjects.server.fleet import Fleet
from draftgate.subjects.server.gate.cases import ECHOED
from draftgate.subjects.server.outsiders import other_requests
from draftgate.subjects.server.records import Gate, InBlocks
from draftgate.subjects.server.showing import show_differences
from draftgate.subjects.server.workload import SPARES
from draftgate.workloads.requests import LoggedRequest
from draftgate.workloads.text import in_thought, units_of


class ServerSubject(Subject):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._gate = gate = job.summary_of(Gate)
        self._warm = spread(prompts_of(job, "train"), job.settings(InBlocks).warm_requests)
        self.fleet = Fleet(job, together=gate.together, warm_up=self._warm_up)
        assert gate.reference  # Only stored results lack these.
        assert gate.allowance
        self._referee = Referee(self.fleet.ordinary, gate.reference, gate.allowance)
        self._resident_bytes: dict[str, int] = {}

    def __enter__(self) -> Self:
        self.fleet.__enter__()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.fleet.__exit__(kind)
        if kind is None:
            show_differences(self.job, self.fleet.endpoints)

    def _warm_up(self, server: Server) -> None:
        """Every server's cache gets the same train requests. A drafter also needs their answers."""
        endpoint, asked = self.fleet.endpoints[server.connection.name], self.job.settings(Requests)
        learns = server.connection.name != ORDINARY and not server.forgets(endpoint.line)
        server.answer(Query.of(ECHOED.with_budget(WARM_UP_TOKENS)))

        def send(prompt: Encoded) -> Answer:
            query = prompt.query(asked.decoding, asked.seed)
            short = query.request and Query.of(query.request.with_budget(WARM_UP_TOKENS))
            return server.answer(query if learns or not short else short)

        with ThreadPoolExecutor(self.warming_clients) as clients:
            list(clients.map(send, self._warm))

    def arms(self) -> list[str]:
        return self._gate.contenders

    def backend(self, arm: str, prompts: Prompts = ()) -> Server:
        server = self.fleet.server(arm, prompts)
        self._resident_bytes[arm] = self.fleet.resident_bytes(arm) or 0
        return server

    def judge(self, arm: str, query: Query, actual: Result, expected: Result) -> Ruling:
        own, ordinary = (cast(Answer, side).seen for side in (actual, expected))
        return self._referee.judge(query, own, ordinary)

    def screen(self, arm: str, query: Query, actual: Result, expected: Result) -> Ruling:
        own, ordinary = (cast(Answer, side).seen for side in (actual, expected))
        if self._referee.needs_no_server(query, own, ordinary):
            return self.judge(arm, query, actual, expected)
        return super().screen(arm, query, actual, expected)

    @property
    def spares_starts(self) -> bool:
        ours = sum(not one.url for one in self.fleet.endpoints.values())
        return not (self.fleet.together or self.job.settings(InBlocks).block or ours < 2)

    def can_retime(self, arms: Sequence[str]) -> bool:
        return not self.spares_starts and super().can_retime(arms)

    def expected_s(self, pairs: int, *, loaded: bool = False) -> float:
        starts = 4 if self.spares_starts and not loaded else 2
        pace = self._gate.pace
        return (
            pace.paired_s(pairs, starts, len(self._warm), loaded=loaded) if pace and pairs else 0.0
        )

    def blocks(self, prompts: Sequence[Encoded]) -> Iterable[Sequence[Encoded]]:
        """At least two, since an interval needs their spread."""
        if self.spares_starts:
            return [prompts] if prompts else []
        most = 1 if self.fleet.together else self.job.settings(InBlocks).block or 1
        size = max(1, min(most, math.ceil(len(prompts) / 2)))
        return (prompts[at : at + size] for at in range(0, len(prompts), size))

    @contextlib.contextmanager
    def turn(self, arms: Sequence[str], *, load: bool) -> Iterator[None]:
        for arm in arms if self.fleet.together else ():
            self.fleet.server(arm)
        yield

    def evened(self, calls: dict[str, list[Call]]) -> dict[str, list[Call]]:
        """An arm is charged the prefill that a cache saved it alone.

        On one server, the later side finds its prompt there. On two, a hit can be luck.
        """
        first: dict[object, list[Call]] = {}
        for arm, own in calls.items():
            earlier = first.setdefault(self._cache_of(arm), own)
            calls[arm] = [
                with_prefill(call, other) for call, other in zip(own, earlier, strict=True)
            ]
        for arm in calls.keys() - {ORDINARY} if ORDINARY in calls else ():
            calls[arm] = [
                with_prefill(call, other) if _had_more_cached(call, other) else call
                for call, other in zip(calls[arm], calls[ORDINARY], strict=True)
            ]
        return calls

    def _cache_of(self, arm: str) -> object:
        endpoint = self.fleet.endpoints[arm]
        return (endpoint.url, endpoint.model) if endpoint.url and endpoint.remembers else arm

    def details(self, arm: str, prompt: Encoded, result: Result) -> Details:
        answer = cast(Answer, result)
        said = (answer.seen.completion or Completion()).first
        thinking = (
            said.text == said.reasoning
            if said.reasoning
            else in_thought(said.text, at_first=prompt.opens_thought)
        )
        return Details(
            in_thought=thinking,
            prompt_units=units_of(LoggedRequest.loads(prompt.request).text)
            if prompt.request
            else (),
            prompt_tokens=answer.seen.prompt_tokens,
            memory_bytes=self._resident_bytes[arm],
            server_ms=answer.seen.server_ms,
            tries=answer.tries,
            bursts=answer.bursts,
        )

    def outside_cpu_s(self) -> float:
        return self.fleet.outsiders.cpu_s()

    def spoiling_cores(self, arms: Sequence[str], others: Contention) -> float:
        """Another client's request counts as a core, unless both sides suffer it alike."""
        here = super().spoiling_cores(arms, others) if self.fleet.outsiders.shows(arms) else 0.0
        by_url = {url: arm for arm in arms if (url := self.fleet.endpoints[arm].url)}
        if len({self.fleet.endpoints[arm].url for arm in arms}) == 1:
            return here
        return here + sum(other_requests(self.fleet.server(arm)) for arm in by_url.values())

    def memory(self, arms: Sequence[str]) -> Memory:
        endpoints = [self.fleet.endpoints[arm] for arm in arms]
        if not (remembering := [endpoint for endpoint in endpoints if endpoint.remembers]):
            return Memory.NONE
        return Memory.LASTING if any(one.url for one in remembering) else Memory.UNTIL_ASKED_AGAIN

    def senders(self, arms: Sequence[str], prompt: Sequence[int]) -> set[str]:
        others = {"earlier"} if {*arms} & {*self._gate.know_the_log} else set()
        return self.fleet.senders(arms, prompt) | others

    def known_prompts(self, arms: Sequence[str]) -> Prompts:
        """Servers of our own start anew for each job, and so know only their warm-up."""
        known = [*self._warm]
        if self.memory(arms) is Memory.LASTING:
            gated = {*self.job.upstream(Gate.JOB).frame("checks")["prompt_id"]}
            frozen = prompts_of(self.job, "train", "tune", "test") + self.spare_prompts()
            known += [prompt for prompt in frozen if prompt.prompt_id in gated]
        return [prompt.tokens for prompt in known]

    def load_prompts(self, arms: Sequence[str]) -> list[Encoded]:
        """For a server that cannot be made to forget, those that no job has sent to it."""
        if len({*map(self._cache_of, arms)}) < len(arms):
            raise Skip("both sides are one server, whose cache would serve the second")
        if self.memory(arms) is not Memory.LASTING:
            return super().load_prompts(arms)
        everything = prompts_of(self.job, "test", "train")
        timed = {*self.job.upstream("server_timing").frame("requests")["prompt_id"]}
        known = [prompt.tokens for prompt in everything if prompt.prompt_id in timed]
        return [prompt for prompt in everything if prompt.tokens not in known]

    def spare_prompts(self) -> list[Encoded]:
        return self.job.upstream("workload").rows(SPARES.name, Encoded)

    def replay(
        self, arm: str, schedule: Sequence[Arrival], sampling: Sampling, batch: int, queue: int
    ) -> Replay:
        """An error under load is a result, unless the server is gone."""
        replay = super().replay(arm, schedule, sampling, batch, queue)
        if any(row.status == "failed" for row in replay.requests):
            server = self.fleet.server(arm)
            server.connection.persist(lambda: server.connection.page(server.HEALTH))
        return replay


def _had_more_cached(call: Call, other: Call) -> bool:
    own, theirs = call.result.reused_tokens, other.result.reused_tokens
    return own is not None and theirs is not None and own > theirs


def with_prefill(call: Call, first: Call) -> Call:
    own = call.result
    spared = max(0.0, first.result.prefill_ms - own.prefill_ms)
    charged = replace(own, prefill_ms=own.prefill_ms + spared, total_ms=own.total_ms + spared)
    return replace(call, result=charged) if spared else call
