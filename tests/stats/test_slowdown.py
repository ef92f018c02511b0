"""The error rates of `draftgate check`, over seeded runs."""

from collections import Counter

import numpy as np
import pytest

from draftgate.stats.slowdown import LOOKS, Outcome, slowdown


def outcomes(slower, noise, stalls=0.0, runs=1000):
    """Requests differ widely in length, and two starts of one server by about 1%."""
    draws, found = np.random.default_rng(0), Counter()
    for _ in range(runs):
        tokens = np.ceil(draws.lognormal(4, 0.8, LOOKS[-1]))
        ms = (200 + 20 * tokens) * draws.lognormal(0, noise / 2**0.5, (2, LOOKS[-1]))
        ms *= draws.lognormal(0, 0.007, (2, 1)) * np.where(draws.random(ms.shape) < stalls, 2, 1)
        totals = np.column_stack([tokens, ms[0] * slower, tokens, ms[1]])
        looks = (slowdown(totals[:look], 0.03)[0] for look in LOOKS)
        found[
            next((one for one in looks if one is not Outcome.CANNOT_TELL), Outcome.CANNOT_TELL)
        ] += 1 / runs
    return found


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "stalls"), [(0.03, 0), (0.12, 0), (0.05, 0.02)])
def test_equal_servers_pass_and_one_that_is_15_percent_slower_fails(noise, stalls):
    same = outcomes(1.0, noise, stalls)
    assert same[Outcome.FAILED] <= 0.005
    assert same[Outcome.PASSED] >= 0.99
    assert outcomes(1.15, noise, stalls)[Outcome.FAILED] >= 0.9


def test_a_few_documents_tell_nothing():
    assert slowdown(np.tile([10, 900, 10, 100.0], (7, 1)), 0.03)[0] is Outcome.CANNOT_TELL
