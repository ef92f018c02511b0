"""The search's requests to the servers: it records the ordinary one, and times laps beside it."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd

from draftgate.backends.protocol import Query
from draftgate.backends.servers.answers import Answer
from draftgate.backends.servers.server import RequestOptions, Server
from draftgate.backends.servers.settings import Setting
from draftgate.evidence.job import Job
from draftgate.measure.recorded import counts_on
from draftgate.measure.ruling import REFUSED
from draftgate.settings.server import ORDINARY
from draftgate.stats.mix import weights
from draftgate.study.prompts import prompts_of, spread, traffic_shares
from draftgate.study.records import Requests
from draftgate.subjects.server.search.prices import accepted_lengths
from draftgate.subjects.server.search.records import Lap
from draftgate.subjects.server.search.standings import Recording
from draftgate.workloads.text import loops

LEAST_RECORDED = 6
_MOST_TOKENS, _FEW_TOKENS = 256, 48  # Of an output; of one that only shows a step's time.


def record(job: Job, ordinary: Server, seconds: float) -> list[Recording]:
    """Tune requests, the largest strata first. One whose output loops would flatter a lookup."""
    asked, shares, until = job.settings(Requests), traffic_shares(job), time.monotonic() + seconds
    tune = sorted(prompts_of(job, "tune"), key=lambda one: -shares.get(one.stratum, 0))
    distinct = {tuple(one.tokens): one for one in spread(tune, None)}
    sound, looping = list[tuple[str, Recording]](), list[tuple[str, Recording]]()
    for prompt in distinct.values():
        if len(sound) + len(looping) >= LEAST_RECORDED and time.monotonic() > until:
            break
        query = capped(prompt.query(asked.decoding, asked.seed), _MOST_TOKENS)
        answer = _ask(ordinary, query)
        if len(answer.tokens) > 1:
            lap = _lap(ORDINARY, prompt.prompt_id, query, answer)
            recording = Recording(query, replace(lap, step_ms=lap.token_ms), answer.seen.ids)
            (looping if loops(answer.units) else sound).append((prompt.stratum, recording))
    kept = sound if len(sound) >= len(looping) else sound + looping
    own = weights(pd.Series([stratum for stratum, _ in kept]), shares)
    return [replace(one, weight=weight) for (_, one), weight in zip(kept, own, strict=True)]


def capped(query: Query, tokens: int) -> Query:
    assert query.request
    request = query.request.changed(n=None)
    return Query.of(
        request.with_budget(min(tokens, request.budget or tokens)), query.prompt, query.seed
    )


def step_ms(ordinary: Server, recording: Recording) -> float:
    """As it is now: a machine's speed drifts."""
    lap = short_lap(ordinary, recording)
    return lap.token_ms if lap.tokens > 1 else recording.lap.step_ms


def short_lap(server: Server, recording: Recording) -> Lap:
    query = capped(recording.query, _FEW_TOKENS)
    return _lap(server.connection.name, "", query, _ask(server, query))


def crowded_laps(server: Server, recordings: Sequence[Recording], clients: int) -> list[Lap]:
    """All at once, for as many tokens each, when their prompts are in its cache."""
    longest = sorted(recordings, key=lambda one: -one.lap.tokens)[:clients]
    chosen = [longest[at % len(longest)] for at in range(clients)]
    tokens = min(_FEW_TOKENS, max(_FEW_TOKENS // 2, chosen[-1].lap.tokens))

    def lap(recording: Recording, tokens: int) -> Lap:
        query = capped(recording.query, tokens)
        answer = server.exchange(query, _options(server))
        return replace(
            _lap(server.connection.name, recording.lap.prompt_id, query, answer), clients=clients
        )

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(lap, chosen, [1] * clients))
        before, _ = server.connection.persist(server.draft_totals)
        laps = [one for one in pool.map(lap, chosen, [tokens] * clients) if one.tokens > 1]
    if before and (after := server.connection.persist(server.draft_totals)[0]):
        drafted, accepted = ((b - a) // clients for a, b in zip(before, after, strict=True))
        laps = [replace(one, drafted=drafted, accepted=accepted) for one in laps]
    return laps


class Runner:
    """One setting on the track. Its replay keeps step with its server, which may remember."""

    def __init__(self, setting: Setting, server: Server) -> None:
        self.setting, self.server = setting, server
        self.done = 0  # Of the recordings.
        self.accepted: dict[str, np.ndarray] = {}  # A drafter's accepted lengths, by prompt.
        self._rule = setting.rule() if setting.rule else None

    def warm_up(self, query: Query) -> None:
        self._replayed(query, _ask(self.server, query))

    def lap(self, recording: Recording) -> Lap | None:
        """None for an output that shows nothing of its speed."""
        setting, query, before = self.setting, recording.query, self._survived()
        answer = _ask(self.server, query)
        if answer.stop_reason == REFUSED:
            raise self.server.connection.error("refused a request that the ordinary server took")
        self.done += 1
        lap = self.with_drafts(_lap(setting.name, recording.lap.prompt_id, query, answer))
        if replayed := self._replayed(query, answer):
            drafts, drafted, accepted = replayed
            lap = replace(lap, replayed_drafted=drafted, replayed_accepted=accepted)
            lap = replace(lap, drafts=drafts * (lap.drafted or 0) / drafted) if drafted else lap
        if lap.tokens < 2 or (loops(answer.units) and len(answer.tokens) != recording.lap.tokens):
            return None
        if setting.drafter and lap.accepted is not None:
            after = self._survived()
            survived = [b - a for a, b in zip([*before, *[0] * len(after)], after, strict=False)]
            self.accepted[lap.prompt_id] = accepted_lengths(lap, setting.length or 1, survived)
        return lap

    def with_drafts(self, lap: Lap) -> Lap:
        """No server counts them for one request, so each is taken to be of the full length."""
        return replace(lap, drafts=(lap.drafted or 0) / (self.setting.length or 1))

    def _replayed(self, query: Query, answer: Answer) -> tuple[int, int, int] | None:
        if not (self._rule and answer.seen.ids):
            return None
        counts = counts_on(self._rule, query.prompt, answer.seen.ids, query.max_new_tokens)
        return int(counts.drafts), int(counts.drafted), int(counts.accepted)

    def _survived(self) -> list[int]:
        server = self.server
        counters = server.connection.persist(server.counters)[0] if self.setting.drafter else None
        return counters.survived if counters else []


def _options(server: Server) -> RequestOptions:
    return RequestOptions(stream=server.STREAMS_IDS, cached=server.settings.reuse, ids=True)


def _ask(server: Server, query: Query) -> Answer:
    answer = server.counted(query, _options(server))
    if not (seen := answer.seen).ids:  # An older build. Its text lacks the markup of a call.
        seen.ids = server.connection.persist(lambda: server.ids_of(seen.text))[0]
    return answer


def _lap(arm: str, prompt_id: str, query: Query, answer: Answer) -> Lap:
    seen, prefill_ms = answer.seen, answer.prefill_ms
    decode_ms, prompt_tokens = answer.total_ms - prefill_ms, seen.prompt_tokens or len(query.prompt)
    if not answer.bursts:  # A whole reply has only the server's own clock.
        prefill_ms = seen.prompt_ms or 0.0
        decode_ms = (seen.server_ms or answer.total_ms) - prefill_ms
        prefill_ms = answer.total_ms - decode_ms
    return Lap(
        arm=arm,
        prompt_id=prompt_id,
        clients=1,
        context=prompt_tokens + len(answer.tokens) // 2,
        tokens=len(answer.tokens),
        fresh_tokens=max(1, prompt_tokens - (seen.reused_tokens or 0)),
        prefill_ms=prefill_ms,
        decode_ms=max(decode_ms, 1e-3),
        drafted=seen.drafted,
        accepted=seen.accepted,
    )
