"""How far lenient acceptance is from the target's law, read off the real rule without sampling."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from draftgate.decoding.sampling import choose_token
from draftgate.decoding.streams import Law, Streams
from draftgate.subjects.engine.stochastic.records import LenientDistance
from draftgate.subjects.engine.stochastic.reference import warped
from draftgate.subjects.engine.stochastic.replayed import Replayed
from draftgate.subjects.engine.stochastic.tables import TableDrafter


class _Probe:
    """A stream that gives a set answer, and keeps what it was asked."""

    def __init__(self, answer: bool) -> None:
        self._answer, self.chance = answer, 1.0
        self.weights: Law | None = None

    def happens(self, chance: float) -> bool:
        self.chance = min(chance, 1.0)
        return self._answer

    def pick(self, weights: Law) -> int:
        self.weights = weights
        return 0


def emitted_law(p: Law, q: Law, lenience: float) -> tuple[Law, float]:
    """The law of the token emitted when one is drafted from q, and the acceptance rate."""
    law, yes, no = np.zeros_like(p), _Probe(True), _Probe(False)
    accepting = Streams(yes, yes, yes)
    for token in np.flatnonzero(q).tolist():
        choose_token(p, [(token, q)], accepting, lenience)
        law[token] = q[token] * yes.chance
    rate = float(law.sum())
    if (rejected := q - law).any():  # The correction does not depend on which token it was.
        choose_token(p, [(int(rejected.argmax()), q)], Streams(no, no, no), lenience)
    if no.weights is not None:
        law += (1 - rate) * no.weights
    return law, rate


def lenient_distances(replayed: Replayed, lenience: float) -> Iterator[LenientDistance]:
    """At each position of the likeliest path, for the first token that the drafter offers."""
    case, drafter = replayed.case, cast(TableDrafter, replayed.case.options.drafter)
    for position in range(len(replayed.path)):
        before = replayed.path[:position]
        p = case.law(before)
        q = warped(case.target.generation_config, case.options, drafter.tables[0](before))
        if drafter.proposal_law == "point_mass":
            q = (np.arange(len(q)) == q.argmax()).astype(q.dtype)
        law, rate = emitted_law(p, q, lenience)
        distance = float(abs(law - p).sum()) / 2
        yield LenientDistance(case.name, position, distance, emitted_law(p, q, 0)[1], rate)
