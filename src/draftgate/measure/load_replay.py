"""The one load replay: a schedule of requests against a backend, in real time.

Times are milliseconds since the replay began. Latency counts from the scheduled arrival, so the
time that a request spends unnoticed behind a busy server is part of it.
"""

import logging
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from draftgate.backends.protocol import ConcurrentBackend, RemoteBackend, Reply, Sampling
from draftgate.decoding.trace import Result
from draftgate.errors import DraftgateError, TurnedAwayError
from draftgate.evidence.public import public_line
from draftgate.measure.arrivals import Arrival
from draftgate.stats.load_rows import Burst, Outcome, Status

# A server with nothing to do waits no longer than this. The rest of the pause is skipped.
_LONGEST_IDLE_MS = 50.0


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
    requests: list[Outcome]  # In the order of the schedule.
    bursts: list[Burst]  # In the order of time.
    wall_ms: float
    busy_ms: float  # The part of it spent in prefills and rounds.
    results: dict[int, Result]  # By request, for those that were completed or cancelled.

    def delivered(self, request: int) -> Result:
        """As its client had it, who may have hung up inside a burst."""
        result, row = self.results[request], self.requests[request]
        return replace(result, tokens=result.tokens[: row.tokens], stop_reason=row.reason)


class LoadReplay:
    """First come, first served.

    An arrival is dropped if it finds the batch and the queue full, or a server turns it away.
    """

    def __init__(
        self,
        backend: ConcurrentBackend,
        sampling: Sampling,
        max_batch: int,
        max_queue: int,
        clock: Clock | None = None,
    ) -> None:
        self._backend, self._sampling, self._clock = backend, sampling, clock or WallClock()
        self._max_batch, self._room = max_batch, max_batch + max_queue
        self._remote = backend if isinstance(backend, RemoteBackend) else None

    def run(self, schedule: Sequence[Arrival]) -> Replay:
        self._schedule = schedule
        timed = [
            (one.arrival_ms, at) for at, one in enumerate(schedule) if one.arrival_ms is not None
        ]
        self._timed = deque(sorted(timed))
        self._following = deque(at for at, one in enumerate(schedule) if one.arrival_ms is None)
        self._queue: deque[Outcome] = deque()
        self._running: dict[Reply, Outcome] = {}
        self._rows: dict[int, Outcome] = {}
        self._ended: set[int] = set()
        self._held: dict[int, list[int]] = {}  # Later turns, by the one that they wait for.
        self._bursts: list[Burst] = []
        self._results: dict[int, Result] = {}
        self._began_ms, self._busy_ms = self._clock.now_ms(), 0.0
        while self._timed or self._queue or self._running:
            if not self._queue and not self._running:
                due_ms = self._timed[0][0]
                if self._remote:
                    self._began_ms -= max(due_ms - self._now_ms() - _LONGEST_IDLE_MS, 0.0)
                self._clock.sleep_ms(max(due_ms - self._now_ms(), 0.0))
                self._notice(max(due_ms, self._now_ms()))
            while self._queue and len(self._running) < self._max_batch:
                self._admit(self._queue.popleft())
                if not self._remote:  # Waiting behind another's prefill is to count as queueing.
                    break
            if self._running:
                self._step()
        rows = [self._rows[index] for index in range(len(self._schedule))]
        return Replay(rows, self._bursts, self._now_ms(), self._busy_ms, self._results)

    def _notice(self, now_ms: float) -> None:
        while self._timed and self._timed[0][0] <= now_ms:
            self._arrive(*self._timed.popleft())

    def _arrive(self, at_ms: float, index: int) -> None:
        one, lenient = self._schedule[index], self._sampling.lenience > 0
        if one.after is not None and one.after not in self._ended:
            self._held.setdefault(one.after, []).append(index)
            return
        row = Outcome(index, one.prompt_id, len(one.prompt), one.max_new_tokens, at_ms, lenient)
        self._rows[index] = row
        if len(self._queue) + len(self._running) < self._room:
            self._queue.append(row)
        else:
            self._release(index, at_ms)

    def _release(self, index: int, now_ms: float) -> None:
        self._ended.add(index)
        for later in self._held.pop(index, []):
            self._arrive(now_ms, later)

    def _admit(self, row: Outcome) -> None:
        one, row.queue_ms = self._schedule[row.request], self._now_ms() - row.arrival_ms
        try:
            self._running[self._backend.submit(one.query(self._sampling))] = row
        except DraftgateError as error:
            self._fail(row, error, self._now_ms())

    def _step(self) -> None:
        began_ms = self._now_ms()
        due_s = max(self._timed[0][0] - began_ms, 0.0) / 1e3 if self._timed else 1.0
        emitted = (
            self._remote.poll_within(min(due_s, 1.0)) if self._remote else self._backend.poll()
        )
        now_ms = self._now_ms()
        self._busy_ms += now_ms - began_ms
        self._notice(now_ms)  # These arrived while the requests that now end still held a place.
        for request, tokens in emitted:
            row = self._running[request]
            if not row.tokens:
                row.first_token_ms = now_ms - row.arrival_ms
                row.prefill_ms = row.first_token_ms - (row.queue_ms or 0.0)
            leaves_at = self._schedule[row.request].cancel_after
            wanted = leaves_at or row.max_new_tokens
            self._bursts.append(Burst(row.request, now_ms, min(len(tokens), wanted - row.tokens)))
            row.tokens += self._bursts[-1].tokens
            if row.tokens == leaves_at:
                request.cancel()
        for request in [request for request in self._running if request.stop_reason]:
            self._retire(request, self._running.pop(request), now_ms)

    def _retire(self, request: Reply, row: Outcome, now_ms: float) -> None:
        try:
            result = self._results[row.request] = request.result()
        except Exception as error:
            self._fail(row, error, now_ms)
            return
        row.drafted, row.accepted = result.counts
        row.reused_tokens = result.reused_tokens
        if result.stop_reason == "cancelled" or len(result.tokens) > row.tokens:
            self._end(row, "cancelled", "cancelled", now_ms)
        else:
            self._end(row, "completed", result.stop_reason, now_ms)

    def _fail(self, row: Outcome, error: Exception, now_ms: float) -> None:
        status: Status = "dropped" if isinstance(error, TurnedAwayError) else "failed"
        self._end(row, status, _for_the_table(error), now_ms)

    def _end(self, row: Outcome, status: Status, reason: str, now_ms: float) -> None:
        row.status, row.reason = status, reason
        if status == "dropped":  # It was never served, so it has no latency.
            row.queue_ms = None
        else:
            row.completion_ms = now_ms - row.arrival_ms
        self._release(row.request, now_ms)
        if self._following:
            self._arrive(now_ms, self._following.popleft())

    def _now_ms(self) -> float:
        return self._clock.now_ms() - self._began_ms


def _for_the_table(error: Exception) -> str:
    """Outcomes are published, so whatever else the error says goes to the log."""
    kind, line = type(error).__name__, public_line(error)
    if line != str(error):
        logging.getLogger(__name__).warning("a request failed: %s: %s", kind, error)
    return line if line.startswith(kind) else f"{kind}: {line}"
