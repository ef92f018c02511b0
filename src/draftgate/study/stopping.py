"""The one stopping rule: which prompts to time next, and the verdict on those that were timed.

The answer for all the traffic comes first, and has the whole error rate. It is looked at after
numbers of documents that are declared beforehand, and each look pays in proportion to its size.
Strata explain it. They share an error rate of their own, over two looks each: when the answer
has settled, and after the time that is left for them.
"""

import bisect
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from draftgate.evidence.names import POOLED
from draftgate.stats.credit import credited_tokens
from draftgate.stats.decision import serving_verdict
from draftgate.stats.guarded import guarded_ratio, with_drift
from draftgate.stats.interval import MIN_DOCUMENTS, Ratio
from draftgate.stats.outcomes import Cause, Ended, Serve
from draftgate.study.pairs import Pairs
from draftgate.study.records import TimingJob
from draftgate.study.sample import Sample
from draftgate.study.verdicts import ServingRow

_STRATA_IN_FIRST_LOOK = 4
_ENOUGH_FOR_ON = 60  # Draws. So many miss one request in twenty only one time in twenty.
MOST_RESENT = 0.2


class Timer(Protocol):
    def __call__(self, places: Sequence[int], most_ms: float, *, again: bool = False) -> Pairs:
        """Time these prompts of the sample until so much time is spent. Gives all pairs so far."""


def looks_of(first: int, available: int) -> list[int]:
    """Each doubles the one before. One that would leave only a few takes them too."""
    looks = [first]
    while looks[-1] * 1.25 < available:
        looks.append(2 * looks[-1])
    return [*looks[:-1], available]


class StoppingRule:
    """It sees only retained rows, so a job that resumes stops where it would have."""

    def __init__(
        self, sample: Sample, settings: TimingJob, first_look: int = 0, stops: Sequence[int] = ()
    ) -> None:
        """`first_look` is the least that it may be. The clock ended a timing at each of `stops`."""
        self._sample, self._settings = sample, settings
        available = len(sample.stratum_of)
        asked = (settings.documents or available) * min(len(sample.strata), _STRATA_IN_FIRST_LOOK)
        self.looks = looks_of(max(sample.first_look, asked, first_look), available)
        self._error = 1 - settings.statistics.confidence
        self._stops = sorted({*stops})
        self._judged = np.flatnonzero(np.bincount(sample.stratum_of) >= MIN_DOCUMENTS)
        self._overall_ms = 60e3 * settings.max_minutes
        self._strata_ms = min(self._overall_ms, 60e3 * settings.strata_minutes)

    def run(self, time: Timer, pairs: Pairs) -> Pairs:
        """`pairs` are those that were timed before."""
        sample, asked = self._sample, np.zeros(len(self._sample.stratum_of), bool)
        asked[sample.draw_of[pairs.places]] = True

        def time_draws(draws: np.ndarray, most_ms: float) -> Pairs:
            asked[draws] = True
            places = [
                int(place) for draw in draws for place in np.flatnonzero(sample.draw_of == draw)
            ]
            found = time(places, most_ms)
            if not len(found.places):
                return found
            return time([*found.outlying(self._strata_of(found))], math.inf, again=True)

        explained = len(sample.strata) == 1
        for look in self.looks:
            left_ms = (
                math.inf if look == self.looks[0] else self._overall_ms - self._spent_ms(pairs)
            )
            pairs = time_draws(np.flatnonzero(~asked)[: max(0, look - asked.sum())], left_ms)
            if not explained and self.overall(pairs).ended is Ended.SETTLED:
                explained, rows = True, self.strata(pairs)
                still_open = [at for at in self._judged if rows[at].ended is not Ended.SETTLED]
                more = np.flatnonzero(~asked & np.isin(sample.stratum_of, still_open))
                in_turn = more[np.argsort(sample.rank_of[more], kind="stable")]
                pairs = time_draws(in_turn, self._strata_ms - self._spent_ms(pairs))
                asked[more] = np.isin(more, sample.draw_of[pairs.places])
            row = self.overall(pairs)
            # A rare stall may be still to come, and one that came once may come again.
            may_stall = asked.sum() < _ENOUGH_FOR_ON or pairs.stalled[:, 0].sum() == 1
            if row.ended is Ended.SETTLED and not (row.verdict is Serve.ON and may_stall):
                break
        return pairs

    def overall(self, pairs: Pairs) -> ServingRow:
        """On all that was timed. Between two looks, that stands in for the later one."""
        counted, numbers = replace(pairs, ms=pairs.counted_ms), self._numbers(pairs)
        errors = self._errors()
        taken = [*errors][: 1 + bisect.bisect_left([*errors], numbers.max(initial=0))]
        *earlier, row = (
            self._judge(POOLED, counted.where(numbers <= look), 1 - errors[look]) for look in taken
        )
        settled = next((look for look in earlier if look.ended is Ended.SETTLED), row)
        if row.verdict is not settled.verdict:
            reason = Cause.CONTRADICTED.sentence(first=settled.documents, earlier=settled.verdict)
            row = replace(row, verdict=Serve.INCONCLUSIVE, cause=Cause.CONTRADICTED, reason=reason)
        return self._with_end(replace(row, looks=len(self.looks)), pairs, self._overall_ms)

    def _errors(self) -> dict[int, float]:
        """By look. A stop takes half of what the next look has left, since more time may follow."""
        errors = {}
        for before, look in itertools.pairwise([0, *self.looks]):
            left = self._error * look / sum(self.looks)
            for stop in (stop for stop in self._stops if before < stop < look):
                errors[stop] = left = left / 2
            errors[look] = left
        return errors

    def strata(self, pairs: Pairs) -> list[ServingRow]:
        if len(names := self._sample.strata) == 1:
            return [replace(self.overall(pairs), stratum=names[0])]
        counted, strata = replace(pairs, ms=pairs.counted_ms), self._strata_of(pairs)
        confidence = 1 - self._error / (2 * max(1, len(self._judged)))
        rows = []
        for at, name in enumerate(names):
            row = replace(self._judge(name, counted.where(strata == at), confidence), looks=2)
            timed = np.unique(self._sample.draw_of[pairs.places[strata == at]])
            whole = len(timed) == (self._sample.stratum_of == at).sum()
            rows.append(self._with_end(row, pairs, math.inf if whole else self._strata_ms))
        return rows

    def _judge(self, name: str, sent: Pairs, confidence: float) -> ServingRow:
        pairs, bars = sent.where(~sent.resent), self._settings.thresholds
        if not len(pairs.places):
            cause = Cause.RESENT if len(sent.places) else Cause.NOT_TIMED
            return ServingRow(name, Serve.INCONCLUSIVE, cause.sentence(resent=1), cause)
        looping = pairs.loops[:, 0] | pairs.loops[:, 1]
        draws = np.unique(self._sample.draw_of[pairs.places])
        speedup = plain = self._speedup(pairs, ~pairs.endless | pairs.endless.all(), confidence)
        if looping.any():
            plain = self._speedup(pairs, ~looping, confidence)
        documents = self._sample.documents_among(draws)
        if documents < MIN_DOCUMENTS and not self._sample.common[draws].all():
            speedup = Ratio(speedup.value)
        other_cores = float(np.average(pairs.other_cores, weights=pairs.ms[:, 0]))
        verdict, cause = serving_verdict(
            speedup,
            bars,
            without_loops=plain,
            looping_share=looping.mean(),
            other_cores=other_cores,
        )
        if cause is Cause.TOO_FEW and documents >= MIN_DOCUMENTS:
            cause = Cause.ONE_GROUP
        if sent.resent.mean() > MOST_RESENT:
            verdict, cause = Serve.INCONCLUSIVE, Cause.RESENT
        elif (pairs.tokens <= 1).all():  # No drafter was asked, so any gain is noise.
            verdict, cause = Serve.OFF, Cause.NOTHING_TO_SPECULATE_ON
        elif verdict is Serve.ON and pairs.sent_before.any():
            verdict, cause = Serve.INCONCLUSIVE, Cause.REMEMBERED
        reason = cause.sentence(
            bar=bars.min_speedup,
            documents=documents,
            least=MIN_DOCUMENTS,
            other_cores=other_cores,
            plain=plain.value,
            resent=sent.resent.mean(),
        )
        return ServingRow(
            stratum=name,
            verdict=verdict,
            reason=reason,
            cause=cause,
            speedup=speedup.value,
            low=speedup.low,
            high=speedup.high,
            speedup_without_loops=plain.value,
            documents=documents,
            ended=Ended.OUT_OF_DOCUMENTS if verdict is Serve.INCONCLUSIVE else Ended.SETTLED,
            confidence=confidence,
        )

    def _speedup(self, pairs: Pairs, counted: np.ndarray, confidence: float) -> Ratio:
        tokens, base_tokens = pairs.tokens.T
        credited = credited_tokens(tokens, base_tokens, pairs.loops[:, 0], pairs.sampled)
        draws, draw_of = np.unique(self._sample.draw_of[pairs.places], return_inverse=True)
        columns = (credited, pairs.ms[:, 0], base_tokens, pairs.ms[:, 1])
        totals = np.array([np.bincount(draw_of, column * counted) for column in columns])
        weighed = self._sample.weighed(draws, (totals / np.bincount(draw_of)).T)
        kept = np.bincount(draw_of, counted) > 0
        speedup = guarded_ratio(weighed.where(kept), confidence)
        if np.isnan(pairs.blocks).all():
            return speedup
        blocks = np.where(np.isnan(pairs.blocks), -1 - pairs.places, pairs.blocks)
        first_pairs = np.unique(draw_of, return_index=True)[1]
        totals = (weighed.totals * weighed.weights[:, None])[kept]
        return with_drift(speedup, totals, blocks[first_pairs][kept], confidence)

    def _with_end(self, row: ServingRow, pairs: Pairs, most_ms: float) -> ServingRow:
        """An open verdict says what ended its timing."""
        if row.verdict is not Serve.INCONCLUSIVE:
            return row
        is_whole = math.isinf(most_ms) or len(pairs.places) == len(self._sample.prompts)
        if not is_whole and self._numbers(pairs).max(initial=0) in self._stops:
            reason = f"{row.reason}; study.minutes ended the timing"
            return replace(row, ended=Ended.OUT_OF_TIME, reason=reason)
        if is_whole or self._spent_ms(pairs) < most_ms:
            return replace(
                row,
                ended=Ended.OUT_OF_DOCUMENTS,
                reason=f"{row.reason}; no test document is left to time",
            )
        limit = "max_minutes" if self._spent_ms(pairs) >= self._overall_ms else "strata_minutes"
        return replace(
            row, ended=Ended.OUT_OF_TIME, reason=f"{row.reason}; decision.{limit} ended the timing"
        )

    def _strata_of(self, pairs: Pairs) -> np.ndarray:
        return np.asarray(self._sample.stratum_of[self._sample.draw_of[pairs.places]])

    def _numbers(self, pairs: Pairs) -> np.ndarray:
        """For each pair, how many draws had been begun when it was timed."""
        begins = np.zeros(len(pairs.places), int)
        begins[np.unique(self._sample.draw_of[pairs.places], return_index=True)[1]] = 1
        return begins.cumsum()

    def _spent_ms(self, pairs: Pairs) -> float:
        """The budgets are for what follows the first look."""
        return float(pairs.ms[self._numbers(pairs) > self.looks[0]].sum())
