"""Each setting's speed-up on the recorded requests: predicted, and corrected by its race."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from draftgate.backends.protocol import Query
from draftgate.backends.servers.flags import methods_in
from draftgate.backends.servers.settings import Setting
from draftgate.measure.recorded import Counts, counts_on
from draftgate.subjects.server.search.prices import NOISE, Prices, assumed_prices, passes_a_token
from draftgate.subjects.server.search.records import Lap, PassCost, Standing

# How far a prediction may be off: for a whole method; for one of its settings; for a setting whose
# replay is wrong; and for one that only resembles another.
_OF_METHOD, _OF_SETTING, _OF_WRONG_REPLAY, _OF_UNPRICED = 0.03, 0.015, 0.06, 0.12
_OF_A_GUESS = 10.0  # With nothing to predict it from, its race alone counts.
_MOST_MISCOUNTED, _SPARE_TOKENS = 0.15, 2  # Of a method's counters; and for each request.
_WIDTHS = (2, 3, 5, 9, 17)


@dataclass(frozen=True, slots=True)
class Recording:
    """The ordinary server's answer to one request."""

    query: Query
    lap: Lap
    ids: list[int]  # Empty if the server does not show them.
    weight: float = 1.0


class Standings:
    def __init__(self, recordings: Sequence[Recording], clients: int) -> None:
        self.recordings, self.clients = recordings, clients
        self.settings: dict[str, Setting] = {}
        self.laps: list[Lap] = []
        self.counts: dict[str, Counts] = {}  # For each token of each recording.
        self.crowding = 1.0  # An ordinary step under load, over one alone.
        laps = [one.lap for one in recordings]
        weights = np.array([one.weight for one in recordings])
        self._place = {lap.prompt_id: at for at, lap in enumerate(laps)}
        self._prefill = weights * [lap.prefill_ms for lap in laps]
        self._decode = weights * [lap.decode_ms for lap in laps]
        self._contexts = np.array([lap.context for lap in laps], float)
        self._step_ms = sum(lap.decode_ms for lap in laps) / sum(lap.tokens - 1 for lap in laps)
        self._row_ms = _row_ms(laps)

    def add(self, setting: Setting) -> None:
        """With its replay, if it has a rule and the server showed its tokens."""
        self.settings[setting.name] = setting
        if setting.rule and any(one.ids for one in self.recordings):
            rule = setting.rule()
            counts = [
                np.array(counts_on(rule, one.query.prompt, one.ids, one.query.max_new_tokens))
                / (len(one.ids) - 1)
                if len(one.ids) > 1
                else np.array(Counts(1, 0, 0, 0))
                for one in self.recordings
            ]
            self.counts[setting.name] = Counts(*np.array(counts).T)

    def add_length(self, setting: Setting, accepted: dict[str, np.ndarray]) -> None:
        """Of a model drafter. `accepted` has the lengths at its longest draft, by prompt."""
        length, usual = setting.length or 1, sum(accepted.values(), np.zeros(1))
        passes = np.array(
            [passes_a_token(accepted.get(name, usual), length) for name in self._place]
        )
        self.settings[setting.name] = setting
        self.counts[setting.name] = Counts(*np.array([passes, passes, length * passes, 1 - passes]))

    def drop(self, method: str) -> None:
        def uses(setting: Setting) -> bool:
            return setting.method == method or any(map(uses, setting.builds_on))

        self.settings = {name: one for name, one in self.settings.items() if not uses(one)}

    def table(self) -> list[Standing]:
        """The fastest first."""
        prices = {one.drafter: self._prices(one.drafter) for one in self._one_of_each_drafter()}
        by_method = defaultdict[str, list[Setting]](list)
        for setting in self.settings.values():
            by_method[setting.method].append(setting)
        rows = [row for own in by_method.values() for row in self._of_method(own, prices)]
        return sorted(rows, key=lambda row: -row.estimate)

    def costs(self) -> Iterator[PassCost]:
        """Where live passes were timed. A step's time grows in a line with its context."""
        low, high = self._contexts.min(), self._contexts.max()
        contexts, line = [self._contexts.mean()], np.array([self._step_ms])
        if high > 1.2 * low and len(self._contexts) > 3:
            times = [one.lap.token_ms for one in self.recordings]
            contexts, line = [low, *contexts, high], np.polyfit(self._contexts, times, 1)
        for drafter in (one.drafter for one in self._one_of_each_drafter()):
            for clients, prices in zip((1, self.clients), self._prices(drafter), strict=True):
                timed = [lap for lap in self._priced_laps(drafter, clients) if lap.drafted]
                for context in contexts if timed else ():
                    step_ms = np.polyval(line, context) * (self.crowding if clients > 1 else 1)
                    for width in _WIDTHS:
                        steps = float(prices.of(Counts(1, 1, width - 1, 0), context))
                        ms = float(steps * step_ms)
                        yield PassCost(drafter, clients, round(context), width, ms, steps)
                if self.clients == 1:
                    break

    def _one_of_each_drafter(self) -> list[Setting]:
        return [*{one.drafter: one for one in self.settings.values()}.values()]

    def _priced_laps(self, drafter: str, clients: int) -> list[Lap]:
        priced = {one.name for one in self.settings.values() if one.drafter == drafter}
        priced &= self.counts.keys()
        return [lap for lap in self.laps if lap.arm in priced and lap.clients == clients]

    def _prices(self, drafter: str) -> tuple[Prices, Prices]:
        """Alone, and under load, where a request also waits for the drafts of the others."""
        row_steps, context = self._row_ms / self._step_ms, float(self._contexts.mean())
        alone = assumed_prices(row_steps, context, model=bool(drafter))
        alone = alone.fitted(self._priced_laps(drafter, 1))
        if self.clients == 1:
            return alone, alone
        shared = np.array([1, 1 / self.crowding, *[self.clients / self.crowding] * 2])
        loaded = replace(alone, steps=alone.steps * shared)
        return alone, loaded.fitted(self._priced_laps(drafter, self.clients))

    def _of_method(
        self, settings: list[Setting], prices: dict[str, tuple[Prices, Prices]]
    ) -> Iterator[Standing]:
        laps = {one.name: self._alone(one.name) for one in settings}
        raced = [lap for own in laps.values() for lap in own]
        agrees = _agrees(raced)
        steps = {one.name: self._steps(one, prices) for one in settings}
        prefill = self._prefill_ratio(settings[0].drafter)
        found = {
            name: self._raced(own, steps[name][0], prefill) for name, own in laps.items() if own
        }
        trusted = agrees is not False and settings[0].name in self.counts
        bias, doubt = 0.0, _OF_METHOD if trusted else 0.0
        for predicted, measured, error in found.values() if trusted else ():
            apart = math.hypot(error, _OF_SETTING)
            bias, doubt = _updated(bias, doubt, math.log(measured / predicted), apart)
        for setting in settings:
            name, (alone, loaded) = setting.name, steps[setting.name]
            counts = self.counts.get(name)
            spread = _OF_SETTING if trusted else _OF_WRONG_REPLAY if counts else _OF_UNPRICED
            shift, error = bias, math.hypot(spread, doubt)
            there, live, noise = found.get(name, (None, None, 0.0))
            if there and live:
                spread = spread if counts or setting.builds_on else _OF_A_GUESS
                shift, error = _updated(bias, spread, math.log(live / there), noise)
                error = math.hypot(error, doubt)
            drafted = [lap.drafted / lap.tokens for lap in laps[name] if lap.drafted is not None]
            if not drafted:
                drafted = [float(np.mean(counts.drafted))] if counts else [1.0]
            predicted = self._speedup(alone, prefill)
            yield Standing(
                arm=name,
                method=setting.method,
                parts=sorted(methods_in(setting.flags) or [setting.method]),
                flags=setting.flags,
                length=setting.length,
                predicted=predicted if counts else None,
                estimate=predicted * math.exp(shift),
                error=error,
                loaded=self._speedup(loaded, prefill, loaded=True) * math.exp(shift),
                drafted_share=float(np.mean(drafted)),
                prompts=len(laps[name]),
                predicted_there=there if counts else None,
                measured=live,
                replay_agrees=agrees,
            )

    def _alone(self, name: str) -> list[Lap]:
        return [lap for lap in self.laps if lap.arm == name and lap.clients == 1]

    def _steps(self, setting: Setting, prices: dict[str, tuple[Prices, Prices]]) -> np.ndarray:
        """[(alone, loaded), recordings], for each token. Without counts it is a guess."""
        if counts := self.counts.get(setting.name):
            return np.array([one.of(counts, self._contexts) for one in prices[setting.drafter]])
        if not (parts := [self._steps(one, prices) for one in setting.builds_on]):
            return np.ones((2, len(self._contexts)))
        if len(parts) == 1:  # One that drafts only when it is sure may lose nothing, alone.
            return np.array([np.minimum(1, parts[0][0]), parts[0][1]])
        # A drafter that loses takes from what a lookup beside it gains.
        return np.asarray(np.min(parts, axis=0) * np.maximum(1, parts[0]))

    def _prefill_ratio(self, drafter: str) -> float:
        """A model that drafts reads the prompt too."""
        names = {one.name for one in self.settings.values() if drafter and one.drafter == drafter}
        if not (laps := [lap for name in names for lap in self._alone(name)]):
            return 1.0
        same = [self.recordings[self._place[lap.prompt_id]].lap for lap in laps]
        return max(1.0, _row_ms(laps) / _row_ms(same))

    def _speedup(self, steps: np.ndarray, prefill: float, *, loaded: bool = False) -> float:
        """Under load a request waits for the prefills of the others too."""
        waiting = self._prefill.sum() * (self.clients / self.crowding if loaded else 1)
        return float((waiting + self._decode.sum()) / (waiting * prefill + self._decode @ steps))

    def _raced(
        self, laps: list[Lap], steps: np.ndarray, prefill: float
    ) -> tuple[float, float, float]:
        """On those requests: the predicted speed-up, the measured one, and its log's error."""
        places = [self._place[lap.prompt_id] for lap in laps]
        decode, before = self._decode[places], self._prefill[places].sum()
        expected, taken = (
            decode * steps[places],
            decode * [lap.token_ms / lap.step_ms for lap in laps],
        )
        scatter = taken - expected * taken.sum() / expected.sum()
        error = math.sqrt(max(((NOISE * taken) ** 2).sum(), 1.5 * (scatter**2).sum()))
        base, predicted, measured = (before + decode.sum(), expected.sum(), taken.sum())
        predicted, measured = predicted + before * prefill, measured + before * prefill
        return float(base / predicted), float(base / measured), float(error / measured)


def _row_ms(laps: Sequence[Lap]) -> float:
    return max(1e-6, sum(lap.prefill_ms for lap in laps)) / sum(lap.fresh_tokens for lap in laps)


def _agrees(laps: Sequence[Lap]) -> bool | None:
    """Our replay of each output gave the counts that the server did."""
    counts = [
        (one.drafted, one.accepted, one.replayed_drafted, one.replayed_accepted) for one in laps
    ]
    if not (known := [row for row in counts if None not in row]):
        return None
    theirs, ours = np.split(np.array(known), 2, axis=1)
    miscounted = np.clip(abs(theirs - ours) - _SPARE_TOKENS, 0, None).sum(axis=0)
    return bool((miscounted <= _MOST_MISCOUNTED * theirs.sum(axis=0)).all())


def _updated(mean: float, spread: float, seen: float, error: float) -> tuple[float, float]:
    """A normal belief, after one observation."""
    gain = spread**2 / (spread**2 + error**2)
    return mean + gain * (seen - mean), spread * math.sqrt(1 - gain)
