"""What the ordinary server can show of an output, and how far it rounds. No arm is asked."""

import math
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from draftgate.backends.protocol import Query
from draftgate.backends.servers.answers import Progress
from draftgate.backends.servers.replies import Choice
from draftgate.backends.servers.server import TOP, Server
from draftgate.stats.regret import noise
from draftgate.subjects.server.audit.figures import is_scored
from draftgate.subjects.server.audit.promises import BUDGET, json_valid, promises_of
from draftgate.subjects.server.gate.cases import ECHOED
from draftgate.subjects.server.gate.records import Noise
from draftgate.workloads.requests import FORCED_CALL, SCHEMA, LoggedRequest

T = TypeVar("T")
_FEWER = (TOP, 10, 5)
_ECHO_TOKENS, _FEW, _ENOUGH = 24, 3, 192
_UNPROMPTED = "Say good morning in one plain sentence, and use no tool."
_SAME_BITS = 1e-4  # Nats.
_CLOSE = 6.0  # Nats. A token further behind has several times the noise, and could never win.
_CONTINUING: list[dict[str, Any]] = [
    {},
    {"continue_final_message": True, "add_generation_prompt": False},
]
_UNLIKELY = {
    "type": "object",
    "properties": {"zq": {"enum": ["vx"]}},
    "required": ["zq"],
    "additionalProperties": False,
}


def alternatives(server: Server) -> int:
    """The most log-probabilities that it is seen to give, at every token. It may refuse them."""
    for count in _FEWER:
        if not (reply := server.complete(ECHOED.with_budget(_ECHO_TOKENS), count)).refusal:
            return count if is_scored(reply) else 0
    return 0


def continuing_fields(server: Server, count: int) -> dict[str, Any] | None:
    """Those with which, given half of its own answer, it writes the other half."""
    pieces = server.complete(ECHOED.with_budget(_ECHO_TOKENS), count).first.pieces
    texts, half = [piece.text for piece in pieces], len(pieces) // 2
    half = next((at for at in range(half, len(texts)) if texts[at - 1][-1:].isalnum()), 0)
    for fields in _CONTINUING if half else ():
        begun = ECHOED.continued("".join(texts[:half]), fields)
        rest = begun and server.complete(begun.with_budget(_ECHO_TOKENS), count).first.pieces
        if rest and [piece.text for piece in rest[:4]] == texts[half : half + 4]:
            return fields
    return None


def kept_promises(server: Server, requests: Sequence[LoggedRequest]) -> Iterator[str]:
    """Each way of asking is tried where no model would oblige by itself."""
    ways = {way: (promise, one) for one in requests for promise, way in promises_of(one).items()}
    for way, (promise, request) in ways.items():
        probe = request.twin().with_stops(None).asking(_UNPROMPTED).with_schema(_UNLIKELY)
        reply = server.complete(probe.with_budget(_FEW if promise == BUDGET else _ENOUGH))
        kept = {
            BUDGET: not reply.refusal and (reply.output_tokens or 0) <= _FEW,
            SCHEMA: json_valid(probe, reply),
            FORCED_CALL: reply.first.calls,
        }
        if kept[promise]:
            yield way


def scored_twice(
    server: Server, requests: Sequence[LoggedRequest], count: int
) -> list[tuple[Choice, Choice]]:
    """Alone and for the first time; then together, with every other one from its cache."""
    alone = [server.complete(request, count).first for request in requests]

    def again(at: int) -> Choice:
        return server.complete(requests[at], count, cached=at % 2 == (len(requests) - 1) % 2).first

    with ThreadPoolExecutor(max(1, len(requests))) as clients:
        return list(zip(alone, clients.map(again, range(len(requests))), strict=True))


def noise_between(
    prompt_ids: Sequence[str], pairs: Sequence[tuple[Choice, Choice]], samples: int
) -> Iterator[Noise]:
    """Where anything moved: many positions may be computed to the same bits both times."""
    places = []
    for prompt_id, (one, other) in zip(prompt_ids, pairs, strict=True):
        for at, (first, second) in enumerate(zip(one.pieces, other.pieces, strict=False)):
            if (nats := noise(first.rivals, second.rivals, within=_CLOSE)) is not None:
                places.append((_lead(first.rivals.values()), Noise(prompt_id, at, nats)))
            if first.text != second.text:
                break
    return _evenly([place for place in places if place[1].nats > _SAME_BITS] or places, samples)


def noise_of_prefill(
    server: Server, outputs: Sequence[tuple[str, Query, Progress]], samples: int
) -> Iterator[Noise]:
    """Its scores for one prefix of ids, as it reached them step by step and in one prefill."""
    places = [
        (_lead(scores.values()), (prompt_id, [*query.prompt, *seen.tokens[:at]], at, scores))
        for prompt_id, query, seen in outputs
        for at, scores in enumerate(seen.scores)
        if at and scores
    ]
    for prompt_id, prefix, at, scores in _evenly(places, samples):
        if (nats := noise(scores, server.scores(prefix, cached=False), within=_CLOSE)) is not None:
            yield Noise(prompt_id, at, nats)


def expected_rate(
    scores: Sequence[Sequence[float]], noises: Sequence[float], floor: float
) -> float:
    """The share of greedy tokens that such noise would change by more than `floor`.

    It overturns a lead that is smaller than itself when it goes the wrong way: half of the time.
    """
    leads = np.array([_lead(row) for row in scores])
    if not (len(leads) and noises):
        return 0.0
    return float(((leads[:, None] > floor) & (leads[:, None] < np.array(noises))).mean() / 2)


def _lead(logprobs: Collection[float]) -> float:
    return float(np.diff(sorted(logprobs)[-2:])[0]) if len(logprobs) > 1 else math.inf


def _evenly(by_lead: Sequence[tuple[float, T]], samples: int) -> Iterator[T]:
    """Of the places that have a close rival, if there are enough."""
    most = max([_CLOSE, *sorted(lead for lead, _ in by_lead)[:samples]])
    places = [place for lead, place in by_lead if lead <= most]
    count = min(samples, len(places))
    return (places[(2 * n + 1) * len(places) // (2 * count)] for n in range(count))
