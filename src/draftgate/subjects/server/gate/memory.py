"""Find a running server whose drafter has learnt the log's answers, and so would replay them."""

import random
import re
from dataclasses import dataclass

import pandas as pd

from draftgate.backends.protocol import Query
from draftgate.backends.servers.answers import Answer
from draftgate.backends.servers.server import RequestOptions, Server
from draftgate.evidence.tables import Table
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
_WORDS, _BUDGET, _TIMED_TRIES = 8, 128, 4
_AS_WELL = 0.75  # Of the share that it reaches for an answer that it has seen.
_LEARNT = 0.2  # A drafter that gains so much from having seen the answer is one that learns.


def repeated(name: str, server: Server) -> Repeated:
    """Times are noisy, so without counts several requests must all show a saving."""
    least = 1.0
    for _ in range(_TIMED_TRIES):
        answers = _asked_twice(server)
        if answers[0].seen.accepted is not None:
            first, second = ((one.seen.accepted or 0) / max(1, len(one.tokens)) for one in answers)
            return Repeated(name, first, second)
        first, second = (one.total_ms / max(1, len(one.tokens)) for one in answers)
        if (least := min(least, 1 - second / first)) <= _LEARNT:
            break
    return Repeated(name, 0.0, least, is_counted=False)


def _asked_twice(server: Server) -> list[Answer]:
    """No seed chooses the words, since another run must not have sent them."""
    words = random.sample(sorted({*re.findall(r"[a-z]{4,}", LONG.text)}), _WORDS)
    ask = {"role": "user", "content": f"Write a long story that begins with: {' '.join(words)}"}
    query = Query.of(completed(Prompt.of([ask])).twin().with_budget(_BUDGET))
    return [server.counted(query, RequestOptions()) for _ in range(2)]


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
