"""One opinion from several sources' candidates, and how far each source is believed."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from draftgate.drafters.source import Candidates, from_odds
from draftgate.errors import ConfigError

Scale = tuple[float, float]  # A weight and a power: odds become weight * odds ** power.
Calibration = dict[str, Scale]  # For each source, and for the sum of their odds.

AS_GIVEN: Scale = (1.0, 1.0)
# The tokens that one call of the learned source adds, as a function of the free ones' doubt.
ADDED, _HOPED = "added", (0.55, 1.0)
_NAMES = ("suffix", "recycling", "ngram", "learned", "pooled", ADDED)
_LEAST_DOUBT = 1e-3  # No source is taken as surer than this, so that the others are still heard.
_MOST_WEIGHT, MOST_POWER = 1e6, 4.0  # Within these, no odds overflow.


def checked(calibration: Any) -> Calibration:
    """What it does not name is left as the sources give it."""
    given = {} if calibration is None else calibration
    try:
        scales = {name: (float(weight), float(power)) for name, (weight, power) in given.items()}
    except (AttributeError, TypeError, ValueError):
        scales = {"": (math.nan, math.nan)}
    if not all(
        name in _NAMES and 0 < weight <= _MOST_WEIGHT and 0 < power <= MOST_POWER
        for name, (weight, power) in scales.items()
    ):
        raise ConfigError(
            f"calibration must map some of {', '.join(_NAMES)} to a weight and a power, both "
            f"above 0 and at most {_MOST_WEIGHT:g} and {MOST_POWER:g}, not {calibration!r}"
        )
    return dict.fromkeys(_NAMES, AS_GIVEN) | {ADDED: _HOPED} | scales


def odds_scale(candidates: Mapping[int, float]) -> float:
    """Turns a candidate's chance into its odds against "none of these"."""
    return 1 / max(1 - sum(candidates.values()), _LEAST_DOUBT)


def pool(opinions: Sequence[Candidates], scales: Sequence[Scale], pooled: Scale) -> Candidates:
    """Add up each token's odds: a surer source weighs more."""
    odds: dict[int, float] = {}
    for candidates, (weight, power) in zip(opinions, scales, strict=True):
        scale = weight * odds_scale(candidates) ** power
        for token, chance in candidates.items():
            odds[token] = odds.get(token, 0.0) + chance**power * scale
    if pooled != AS_GIVEN:
        weight, power = pooled
        odds = {token: weight * value**power for token, value in odds.items()}
    return from_odds(odds)
