"""A pooled figure weighs each stratum by its share of the traffic, whatever was timed of it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

Shares = Mapping[str, float]


@dataclass(frozen=True, slots=True)
class Draws:
    """A stratified sample. Each array has a row for each draw."""

    totals: np.ndarray  # [draws, (tokens, ms, base tokens, base ms)], of its mean request.
    weights: np.ndarray  # The traffic that it stands for.
    strata: np.ndarray
    documents: np.ndarray  # Draws that share one are not independent.
    common: np.ndarray  # Its stratum is one text, so nothing in it is unseen.

    def where(self, chosen: np.ndarray) -> "Draws":
        return Draws(*(getattr(self, column.name)[chosen] for column in fields(self)))


def weights(strata: pd.Series, shares: Shares) -> pd.Series:
    """`strata` has each prompt's stratum."""
    if not set(strata) <= shares.keys():
        return pd.Series(1.0, strata.index)
    return strata.map(shares) * len(strata) / strata.map(strata.value_counts())
