"""Find a running server whose drafter has learnt the log's answers, and so would replay them."""

import random
import re
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from draftgate.backends.protocol import Query
from draftgate.backends.servers.answers import Answer
from draftgate.backends.servers.server import RequestOptions, Server
from draftgate.evidence.tables import Table
from draftgate.measure.ruling import REFUSED
from draftgate.subjects.server.gate.cases import LONG, WHOLE
from draftgate.workloads.bodies import completed
from draftgate.workloads.records import Prompt


@dataclass(frozen=True, slots=True)
class Repeated:
    """The share of an output that came from drafts, for a request that no server has had."""

    arm: str
    first: float
    second: float
    is_counted: bool = True  # Or else `second` is the share of its time that a second try saved.

    @property
    def learns(self) -> bool:
        return self.second - self.first > _LEARNT


REPEATED = Table("repeated", Repeated)
_WORDS, _BUDGET, _TIMED_REQUESTS = 8, 128, 4
_STREAMED = RequestOptions(stream=True)
_HELD = 0.9  # Of a reply's time. If its first token comes later, its stream was held back.
_AS_WELL = 0.75  # Of the share that it reaches for an answer that it has seen.
_LEARNT = 0.2  # A drafter that gains so much from having seen the answer is one that learns.


def repeated(name: str, server: Server) -> Repeated:
    """Times are noisy, so without counts several requests must all show a saving."""
    least = 1.0
    for _ in range(_TIMED_REQUESTS):
        query, first = _new_request(server)
        again = partial(server.counted, query, _STREAMED)
        if first.seen.accepted is not None:
            return Repeated(name, _drafted_share(first), _drafted_share(again()))
        token_ms = partial(_token_ms, is_held=first.prefill_ms > _HELD * first.total_ms)
        fastest = min(token_ms(again()) for _ in range(2))  # Other work only ever adds time.
        if (least := min(least, 1 - fastest / max(token_ms(first), 1e-9))) <= _LEARNT:
            break
    return Repeated(name, 0.0, least, is_counted=False)


def _new_request(server: Server) -> tuple[Query, Answer]:
    """No seed chooses the words, since another run must not have sent them."""
    words = random.sample(sorted({*re.findall(r"[a-z]{4,}", LONG.text)}), _WORDS)
    ask = {"role": "user", "content": f"Write a long story that begins with: {' '.join(words)}"}
    for is_rendered in (False, True):  # A base model's server may have no chat template.
        prompt = replace(Prompt.of([ask]), rendered=is_rendered)
        query = Query.of(completed(prompt).twin().with_budget(_BUDGET))
        if (answer := server.counted(query, _STREAMED)).seen.reason != REFUSED:
            break
    return query, answer


def _drafted_share(answer: Answer) -> float:
    return (answer.seen.accepted or 0) / max(1, len(answer.tokens))


def _token_ms(answer: Answer, *, is_held: bool) -> float:
    """A prompt cache shortens the prefill, so that is left out if the stream shows its end."""
    return (answer.total_ms - (0 if is_held else answer.prefill_ms)) / max(1, len(answer.tokens))


def knows_the_log(fresh: Repeated, checks: pd.DataFrame) -> bool:
    """It learns, yet drafted some new text of the log's at once, and no better the second time."""
    if not (fresh.learns and fresh.is_counted):
        return fresh.learns  # Without counts, nothing shows what it has learnt.
    own = checks[checks["arm"] == fresh.arm]
    share = own["accepted"].astype(float) / own["tokens"].clip(lower=1)
    again = own["case"].str.endswith(WHOLE) & own["is_new_text"]
    first, second, learnt = share.shift()[again], share[again], fresh.second - fresh.first
    known = (first > _AS_WELL * fresh.second) & (second - first < learnt / 4)
    return bool(known.sum() >= max(1, len(known) / 4))
