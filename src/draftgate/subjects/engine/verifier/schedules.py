"""Run a case's requests through the real loop: one by one, together, in turns or nested."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from draftgate.decoding.draft import Draft
from draftgate.decoding.loop import Batch, generate, stream
from draftgate.decoding.request import Request
from draftgate.decoding.trace import Result
from draftgate.subjects.engine.verifier.cases import Schedule, Scripted
from draftgate.subjects.engine.verifier.probe import ContractError, Probe


class Player:
    """A job's drafter. It ignores `limit`, because keeping to it is the loop's duty."""

    name = "script"

    def __init__(self, job: Scripted, output: Sequence[int], vocab_size: int) -> None:
        self.job = job
        self.shown: list[list[int]] = []  # The history at each call.
        self.interlude: Callable[[], None] | None = None  # Run once, inside the second call.
        self._output, self._vocab_size = output, vocab_size

    @property
    def options(self) -> dict[str, Any]:
        drafter = self if self.job.script else None
        return {"max_new_tokens": self.job.budget, "drafter": drafter, "max_draft": self.job.cap}

    def propose(self, history: list[int], limit: int) -> Draft:
        job, index = self.job, len(self.shown)
        self.shown.append(list(history))
        cue = job.cue(index, self._output, len(history) - len(job.prompt), self._vocab_size)
        if job.rewrites_history:
            history[:] = [cue.wrong(0)]
        if self.interlude and index == 1:
            self.interlude()
        return job.script(cue) if job.script else Draft()


def _one_by_one(probe: Probe, players: Sequence[Player]) -> list[Result]:
    return [generate(probe, player.job.prompt, **player.options) for player in players]


def _together(probe: Probe, players: Sequence[Player]) -> list[Result]:
    batch, waiting, step = Batch(probe), list(players), 0
    jobs: dict[Request, Scripted] = {}
    bursts = Counter[Request]()
    while waiting or batch:
        while waiting and waiting[0].job.joins_at <= step:
            player = waiting.pop(0)
            jobs[batch.add(player.job.prompt, **player.options)] = player.job
        for request, _ in batch.step():
            if bursts[request] == jobs[request].cancel_after:  # The first burst is the prefill's.
                request.cancel()
            bursts[request] += 1
        step += 1
    return [request.result() for request in jobs]


def _interleaved(probe: Probe, players: Sequence[Player]) -> list[Result]:
    streams = {p: stream(probe, p.job.prompt, **p.options) for p in players}
    streamed: dict[Player, list[int]] = {player: [] for player in players}
    results: dict[Player, Result] = {}
    while running := [player for player in players if player not in results]:
        for player in running:
            try:
                streamed[player] += next(streams[player])
            except StopIteration as end:
                results[player] = end.value
    if any(streamed[player] != results[player].tokens for player in players):
        raise ContractError("tokens: a stream's bursts do not add up to its result")
    return [results[player] for player in players]


def _nested(probe: Probe, players: Sequence[Player]) -> list[Result]:
    """The first job's drafter runs the others, on the same target."""
    inner: list[Result] = []
    players[0].interlude = lambda: inner.extend(_one_by_one(probe, players[1:]))
    outer = _one_by_one(probe, players[:1])
    if not inner:
        raise ContractError("rounds: the drafter was not asked for a second proposal")
    return outer + inner


def _after_closed_stream(probe: Probe, players: Sequence[Player]) -> list[Result]:
    job = players[0].job
    abandoned = stream(probe, job.prompt, max_new_tokens=job.budget)
    for _ in range(2):
        next(abandoned, None)
    abandoned.close()
    closed = probe.sessions.pop()
    results = _one_by_one(probe, players)
    if len(closed.passes) > 1:
        raise ContractError("state: a stream decoded further than it was read")
    return results


SCHEDULES: dict[Schedule, Callable[[Probe, Sequence[Player]], list[Result]]] = {
    "one_by_one": _one_by_one,
    "together": _together,
    "interleaved": _interleaved,
    "nested": _nested,
    "after_closed_stream": _after_closed_stream,
}
