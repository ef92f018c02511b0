"""The test split in the order of its timing, and the traffic that each timed part stands for.

Strata take turns in proportion to their shares, so any start of the order is a fair sample. The
first look also has one draw of every stratum: a rare kind of request may take most of the time.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np
import pandas as pd

from draftgate.evidence.view import Evidence
from draftgate.stats.interval import MIN_DOCUMENTS
from draftgate.stats.mix import Draws, Shares
from draftgate.study.frozen_rows import PromptRow
from draftgate.study.prompts import Encoded, spread
from draftgate.study.records import Seeded, Workload
from draftgate.workloads.split import is_common

LEAST_COVERED = 0.9  # Of the requests. A verdict on fewer is never "on", go or no-go.
FIRST_LOOK = 32  # Fewer draws would too often miss a minority of requests that lose.
_MOST_STRATA = 128  # With more, the smallest are left to their turns.


class Sample:
    """A draw is one document's prompts in one stratum. Draws and prompts are numbered in order."""

    def __init__(self, prompts: Sequence[PromptRow], shares: Shares, seed: int) -> None:
        """Without `shares`, the strata count alike."""
        left = defaultdict[str, dict[str, list[PromptRow]]](lambda: defaultdict(list))
        for prompt in prompts:
            left[prompt.stratum][prompt.document].append(prompt)
        self.strata = [*left]
        self._shares = np.array([shares.get(name, 1.0) for name in left])
        starts = np.random.default_rng(seed).random(len(left))
        turns = sorted(
            ((rank + starts[stratum]) / self._shares[stratum], stratum, rank)
            for stratum, name in enumerate(left)
            for rank in range(len(left[name]))
        )
        largest = set(np.argsort(-self._shares, kind="stable")[:_MOST_STRATA])
        first = {*turns[:FIRST_LOOK], *(one for one in turns if one[1] in largest and not one[2])}
        self.first_look = len(first)
        turns.sort(key=lambda turn: turn not in first)
        draws, uses = [], Counter[str]()
        for _, stratum, _ in turns:  # Where strata share documents, those not yet drawn go first.
            own = left[self.strata[stratum]]
            document = next((one for one in own if not uses[one]), "") or min(
                own, key=uses.__getitem__
            )
            uses[document] += 1
            draws.append(own.pop(document))
        self.prompts = [prompt for draw in draws for prompt in draw]
        self.draw_of = np.repeat(np.arange(len(draws)), [len(draw) for draw in draws])
        self.stratum_of = np.array([stratum for _, stratum, _ in turns])  # These are by draw.
        self.rank_of = np.array([rank for *_, rank in turns])  # Within its stratum.
        self.common = np.array([is_common(name) for name in self.strata])[self.stratum_of]
        self._documents = pd.factorize(np.array([draw[0].document for draw in draws]))[0]
        self._requests = np.array([draw[0].requests for draw in draws])
        self._priorities = np.array([draw[0].priority for draw in draws])

    @classmethod
    def of(cls, evidence: Evidence) -> "Sample":
        listed = evidence.upstream(Workload.JOB).rows("prompts", PromptRow)
        test = [prompt for prompt in listed if prompt.split == "test" and not prompt.overlong]
        return cls(test, evidence.summary_of(Workload).shares, evidence.settings(Seeded).seed)

    def documents_among(self, draws: np.ndarray) -> int:
        """A common text is one, however often it was timed."""
        common = self.common[draws]
        return len({*self._documents[draws[~common]]}) + len({*self.stratum_of[draws[common]]})

    def weighed(self, draws: np.ndarray, totals: np.ndarray) -> Draws:
        """`totals` has the mean request of each of these `draws`."""
        strata, weights = self.stratum_of[draws], np.empty(len(draws))
        timed = np.unique(strata)
        for stratum, share in zip(timed, self._standing_for(timed), strict=True):
            # A document with more requests than the last priority drawn was sure to be drawn.
            own = strata == stratum
            last = np.sort(self._priorities[self.stratum_of == stratum])[-own.sum()]
            requests = np.maximum(self._requests[draws[own]], last)
            weights[own] = share * requests / requests.sum()
        return Draws(totals, weights, strata, self._documents[draws], self.common[draws])

    def _standing_for(self, timed: np.ndarray) -> np.ndarray:
        """The smallest strata that were timed stand in for those whose turn has not come."""
        shares, total = self._shares[timed], self._shares.sum()
        floors = np.append(np.sort(shares), total + 1)
        sums = np.maximum(shares, floors[:, None]).sum(axis=1)
        return np.asarray(np.maximum(shares, np.interp(total, sums, floors)))


def fair_part(evidence: Evidence, test: list[Encoded], count: int | None) -> list[Encoded]:
    """Of a user's log, whole draws in their order: `count` prompts or more, so that there is an
    interval, and their strata have most of the traffic. Our own prompts count alike.
    """
    if count is None or not (shares := evidence.summary_of(Workload).shares):
        return spread(test, count)
    sample, given = Sample.of(evidence), {prompt.prompt_id: prompt for prompt in test}
    chosen = list[Encoded]()
    for _, draw in groupby(zip(sample.draw_of, sample.prompts, strict=True), itemgetter(0)):
        chosen += [given[row.prompt_id] for _, row in draw if row.prompt_id in given]
        documents = len({prompt.document for prompt in chosen})
        share = sum(shares[name] for name in {prompt.stratum for prompt in chosen})
        is_fair = share >= LEAST_COVERED * sum(shares.values())
        if len(chosen) >= count and documents >= min(count, MIN_DOCUMENTS) and is_fair:
            break
    return chosen
