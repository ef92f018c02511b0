"""A log's times of arrival as a load: its rates, and the stretches of it that are replayed."""

from collections.abc import Iterator

import numpy as np

_MINUTE_MS = 60e3
LEAST_ARRIVALS = 12


class LoggedLoad:
    def __init__(self, times_ms: np.ndarray, replicas: int, seed: int) -> None:
        """Of sorted times. Each of so many `replicas` gets every nth request."""
        # A log that gives whole seconds or minutes has bursts that never happened.
        grain_ms = next((one for one in (_MINUTE_MS, 1e3) if not (times_ms % one).any()), 0.0)
        spread = times_ms + grain_ms * np.random.default_rng(seed).random(len(times_ms))
        self._times_ms = np.sort(spread)[::replicas]

    def __len__(self) -> int:
        return len(self._times_ms)

    @property
    def mean_per_s(self) -> float:
        return float(1e3 * (len(self) - 1) / np.ptp(self._times_ms))

    @property
    def peak_per_s(self) -> float:
        """Of its busiest minute."""
        ends = np.searchsorted(self._times_ms, self._times_ms + _MINUTE_MS)
        return max(self.mean_per_s, float((ends - np.arange(len(self))).max() / 60))

    def peak(self, count: int) -> list[float]:
        """So many requests, where they follow each other most closely."""
        spans = self._times_ms[count - 1 :] - self._times_ms[: len(self) - count + 1]
        return list(self._times_ms[spans.argmin() :][:count].tolist())

    def stretches(self, count: int, wanted: int) -> Iterator[list[float]]:
        """Each of `count` requests. Together they range from quiet to busy as the requests do."""
        every = self._times_ms[: len(self) // count * count].reshape(-1, count)
        by_span, wanted = every[np.argsort(np.ptp(every, axis=1))], min(wanted, len(every))
        places = (2 * np.arange(wanted) + 1) * len(every) // (2 * wanted)
        # From the middle outwards, so that a replay that ends early is still balanced.
        order = sorted(range(wanted), key=lambda at: abs(2 * at + 1 - wanted))
        return (by_span[places[at]].tolist() for at in order)
