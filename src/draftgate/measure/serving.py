"""Replay a schedule through the batched loop, in process and in real time.

Times are milliseconds since the replay began. Latency counts from the scheduled arrival, so the
time that a request spends unnoticed behind a busy server is part of it.
"""

import random
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Protocol

from draftgate.decoding.loop import Batch
from draftgate.decoding.options import Options
from draftgate.decoding.request import Request
from draftgate.decoding.trace import Result
from draftgate.errors import ConfigError, DraftgateError
from draftgate.measure.arrivals import Job, check_count
from draftgate.measure.served import Burst, Served, Status
from draftgate.targets.protocol import Target


class Clock(Protocol):
    def now_ms(self) -> float: ...

    def sleep_ms(self, duration_ms: float) -> None: ...


class WallClock:
    def now_ms(self) -> float:
        return time.perf_counter() * 1e3

    def sleep_ms(self, duration_ms: float) -> None:
        time.sleep(duration_ms / 1e3)


@dataclass(frozen=True, slots=True)
class Replay:
    requests: list[Served]  # In the order of the schedule.
    bursts: list[Burst]  # In the order of time.
    wall_ms: float
    busy_ms: float  # The part of it spent in prefills and rounds.
    results: dict[int, Result]  # By request, for those that were completed or cancelled.

    def delivered(self, request: int) -> list[int]:
        return self.results[request].tokens[: self.requests[request].tokens]


def serve(
    target: Target,
    schedule: Sequence[Job],
    options: Options,
    *,
    max_batch: int,
    max_queue: int,
    clock: Clock | None = None,
) -> Replay:
    """First come, first served. An arrival that finds the batch and the queue full is dropped.

    Each job sets its own `max_new_tokens`, and gets its own seed from `options.seed`. Nothing is
    warmed up here.
    """
    check_count("max_batch", max_batch, 1)
    check_count("max_queue", max_queue, 0)
    clients = sum(job.arrival_ms is not None for job in schedule)
    if not clients:
        raise ConfigError("the schedule has no request with an arrival time")
    if max_batch + max_queue < clients < len(schedule):
        raise ConfigError(
            f"a closed loop of {clients} clients needs max_batch + max_queue of at least {clients}"
        )
    return _Server(target, schedule, options, max_batch, max_queue, clock or WallClock()).run()


class _Server:
    def __init__(
        self,
        target: Target,
        jobs: Sequence[Job],
        options: Options,
        max_batch: int,
        max_queue: int,
        clock: Clock,
    ) -> None:
        self._batch, self._jobs, self._options = Batch(target), jobs, options
        self._max_batch, self._room = max_batch, max_batch + max_queue
        timed = [(job.arrival_ms, at) for at, job in enumerate(jobs) if job.arrival_ms is not None]
        self._timed = deque(sorted(timed))
        self._following = deque(at for at, job in enumerate(jobs) if job.arrival_ms is None)
        self._queue: deque[Served] = deque()
        self._running: dict[Request, Served] = {}
        self._rows: dict[int, Served] = {}
        self._bursts: list[Burst] = []
        self._results: dict[int, Result] = {}
        self._clock, self._began_ms, self._busy_ms = clock, clock.now_ms(), 0.0

    def run(self) -> Replay:
        while self._timed or self._queue or self._running:
            if not self._queue and not self._running:
                due_ms = self._timed[0][0]
                self._clock.sleep_ms(max(due_ms - self._now_ms(), 0.0))
                self._notice(max(due_ms, self._now_ms()))
            # One at a time, so that waiting behind another's prefill counts as queueing.
            if self._queue and len(self._running) < self._max_batch:
                self._admit(self._queue.popleft())
            if self._running:
                self._step()
        rows = [self._rows[index] for index in range(len(self._jobs))]
        return Replay(rows, self._bursts, self._now_ms(), self._busy_ms, self._results)

    def _notice(self, now_ms: float) -> None:
        while self._timed and self._timed[0][0] <= now_ms:
            self._arrive(*self._timed.popleft())

    def _arrive(self, at_ms: float, index: int) -> None:
        job, lenient = self._jobs[index], self._options.lenience > 0
        row = Served(index, job.prompt_id, len(job.prompt), job.max_new_tokens, at_ms, lenient)
        self._rows[index] = row
        if len(self._queue) + len(self._running) < self._room:
            self._queue.append(row)

    def _admit(self, row: Served) -> None:
        options = {field.name: getattr(self._options, field.name) for field in fields(Options)}
        options["max_new_tokens"] = row.max_new_tokens
        if self._options.seed is not None:
            options["seed"] = random.Random(f"{self._options.seed} {row.request}").getrandbits(63)
        row.queue_ms = self._now_ms() - row.arrival_ms
        try:
            self._running[self._batch.add(self._jobs[row.request].prompt, **options)] = row
        except DraftgateError as error:
            self._end(row, "failed", f"{type(error).__name__}: {error}", self._now_ms())

    def _step(self) -> None:
        began_ms = self._now_ms()
        try:
            emitted = self._batch.step()
        except Exception as error:  # A shared pass failed, and with it everyone who was in it.
            emitted = []
            for request in self._running:
                request.fail(error)
        now_ms = self._now_ms()
        self._busy_ms += now_ms - began_ms
        self._notice(now_ms)  # These arrived while the requests that now end still held a place.
        for request, tokens in emitted:
            row = self._running[request]
            if not row.tokens:
                row.prefill_ms, row.first_token_ms = now_ms - began_ms, now_ms - row.arrival_ms
            wanted = self._jobs[row.request].cancel_after or row.max_new_tokens
            self._bursts.append(Burst(row.request, now_ms, min(len(tokens), wanted - row.tokens)))
            row.tokens += self._bursts[-1].tokens
            if row.tokens == wanted:
                request.cancel()
        for request in [request for request in self._running if request.stop_reason]:
            self._retire(request, self._running.pop(request), now_ms)

    def _retire(self, request: Request, row: Served, now_ms: float) -> None:
        try:
            result = self._results[row.request] = request.result()
        except Exception as error:
            self._end(row, "failed", f"{type(error).__name__}: {error}", now_ms)
            return
        row.drafted = sum(one.drafted for one in result.rounds)
        row.accepted = sum(one.accepted for one in result.rounds)
        if result.stop_reason == "cancelled" or len(result.tokens) > row.tokens:
            self._end(row, "cancelled", "cancelled", now_ms)
        else:
            self._end(row, "completed", result.stop_reason, now_ms)

    def _end(self, row: Served, status: Status, reason: str, now_ms: float) -> None:
        row.status, row.reason, row.completion_ms = status, reason, now_ms - row.arrival_ms
        if self._following:
            self._arrive(now_ms, self._following.popleft())

    def _now_ms(self) -> float:
        return self._clock.now_ms() - self._began_ms
