"""A queue with known service times on a clock of its own, to stand behind a load replay."""

import heapq
import itertools
from collections import deque

from draftgate.decoding.trace import Result
from draftgate.errors import TurnedAwayError
from draftgate.measure.ruling import REFUSED

TOKENS = 4


class Reply:
    stop_reason, error = None, None

    def result(self):
        if self.error:
            raise self.error
        return Result([1] * TOKENS, "eos", [], 0.0, 0.0)


class Queue:
    """First come, first served. `service_ms` takes the number of requests in the server."""

    def __init__(self, service_ms, slots=1, room=10**9, refuses_from=10**9):
        self.refuses_from = refuses_from
        self.service_ms, self.free, self.room = service_ms, slots, room
        self.at_ms, self.slept_ms, self.inside = 0.0, 0.0, 0
        self.waiting, self.events, self.order, self.sent = deque(), [], itertools.count(), []

    def now_ms(self):
        return self.at_ms

    def sleep_ms(self, duration_ms):
        self.at_ms += duration_ms
        self.slept_ms += duration_ms

    def answer(self, query):
        raise NotImplementedError

    def submit(self, query):
        if self.inside >= self.room:
            raise TurnedAwayError("it is full")
        self.sent.append((self.at_ms, query))
        reply = Reply()
        if self.inside >= self.refuses_from:
            reply.result = lambda: Result([], REFUSED, [], 0.0, 0.0)
            heapq.heappush(self.events, (self.at_ms + 1, next(self.order), reply, None))
            return reply
        self.inside += 1
        self.waiting.append(reply)
        self._begin()
        return reply

    def _begin(self):
        while self.free and self.waiting:
            self.free -= 1
            reply, step_ms = self.waiting.popleft(), self.service_ms(self.inside) / TOKENS
            for token in range(1, TOKENS + 1):
                event = (self.at_ms + token * step_ms, next(self.order), reply, token == TOKENS)
                heapq.heappush(self.events, event)

    def poll(self):
        return self.poll_within(0.02)

    def poll_within(self, seconds):
        if self.events[0][0] > (until_ms := self.at_ms + 1e3 * seconds + 1e-6):
            self.at_ms = until_ms
            return []
        at_ms, _, reply, is_last = heapq.heappop(self.events)
        self.at_ms = max(self.at_ms, at_ms)
        if is_last is None:
            reply.stop_reason = REFUSED
            return []
        if is_last:
            reply.stop_reason, self.free, self.inside = "eos", self.free + 1, self.inside - 1
            self._begin()
        return [(reply, [1])]
