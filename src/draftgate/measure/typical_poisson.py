"""A short Poisson schedule whose bursts are those of a long one.

A p95 follows a schedule's worst few bursts, and a short schedule starts with no queue. Taken as it
comes, it would say more about its own luck than about a server.
"""

from collections.abc import Sequence

import numpy as np

_CANDIDATES, _LONG_RUN = 1000, 200_000
_QUANTILES = (0.5, 0.8, 0.9, 0.93, 0.95, 0.97)
_OVERLOADED = 0.97  # From this share of its capacity on, a queue has no long run worth matching.


def typical_times_ms(
    count: int, per_s: float, capacities: Sequence[float], seed: Sequence[int]
) -> list[float]:
    """Of many, the one that best keeps the rate and the long run's waits at these `capacities`."""
    draws = np.random.default_rng(seed)
    long_run = draws.exponential(1 / per_s, _LONG_RUN).cumsum()
    times = draws.exponential(1 / per_s, (_CANDIDATES, count)).cumsum(axis=1)
    misfit = len(_QUANTILES) * np.log(np.ptp(times, axis=1) * per_s / (count - 1)) ** 2
    for capacity in (one for one in capacities if per_s < _OVERLOADED * one):
        own, wanted = (
            np.quantile(_stays(one, capacity), _QUANTILES, axis=-1) for one in (times, long_run)
        )
        misfit += (np.log(own.T / wanted) ** 2).sum(axis=1)
    return list((1e3 * times[misfit.argmin()]).tolist())


def _stays(times: np.ndarray, capacity: float) -> np.ndarray:
    """In a queue that serves one request at a time, each in the same time."""
    behind = np.arange(times.shape[-1]) / capacity - times
    return np.asarray(behind - np.minimum.accumulate(behind, axis=-1) + 1 / capacity)
