"""The exact, equal-tailed binomial test, and what it can detect."""

from scipy.stats import beta, binom

POWER = 0.9


def p_value(count: int, draws: int, probability: float) -> float:
    tail = min(binom.cdf(count, draws, probability), binom.sf(count - 1, draws, probability))
    return min(1.0, 2 * float(tail))


def detectable_error(draws: int, probability: float, level: float) -> float:
    """A true probability this far from the stated one, either way, is caught with `POWER`."""
    # The test rejects at these counts and beyond. A binomial tail is a beta law's distribution
    # function, so its quantile is the probability at which that happens often enough.
    low = binom.ppf(level / 2, draws, probability) - 1 if probability < 1 else draws - 1
    high = binom.isf(level / 2, draws, probability) + 1 if probability > 0 else 1
    below = beta.ppf(1 - POWER, low + 1, draws - low) if low >= 0 else 0.0
    above = beta.ppf(POWER, high, draws - high + 1) if high <= draws else 1.0
    return float(max(probability - below, above - probability))
