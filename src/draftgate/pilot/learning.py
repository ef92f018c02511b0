"""How a drafter's speed grows with its teacher data: one straight line, and its noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit


@dataclass(frozen=True, slots=True)
class CurvePoint:
    teacher_tokens: int
    first_draft: float
    accepted_length: float


@dataclass(frozen=True, slots=True)
class Trend:
    """In the logarithm of the speed, for each doubling of the data. None without a curve."""

    slope: float | None = None
    slope_margin: float | None = None  # The true slope is at most this much higher.


def trend(tokens: Sequence[int], speeds: np.ndarray, documents: int, confidence: float) -> Trend:
    """`speeds` is [sizes, 1 + groups]: on all tune documents, and then without each in turn.

    The margin is one-sided. It has the noise of the documents, and that of training, which shows
    in how far the points are from their line.
    """
    if len(set(tokens)) < 3 or documents < 2 or not (np.isfinite(speeds) & (speeds > 0)).all():
        return Trend()
    doublings, logs = np.log2(tokens) - np.log2(tokens).mean(), np.log(speeds)
    slopes, spare = doublings @ logs / (doublings @ doublings), len(tokens) - 2
    off = logs[:, 0] - logs[:, 0].mean() - slopes[0] * doublings
    of_documents = math.sqrt((len(slopes) - 2) * slopes[1:].var())
    of_training = math.sqrt(off @ off / spare / (doublings @ doublings))
    margin = math.hypot(
        stdtrit(documents - 1, confidence) * of_documents, stdtrit(spare, confidence) * of_training
    )
    return Trend(float(slopes[0]), margin)


def first_draft_rise(curve: Sequence[CurvePoint]) -> float | None:
    """For each doubling of the data, by least squares."""
    if len({point.teacher_tokens for point in curve}) < 3:
        return None
    doublings = np.log2([point.teacher_tokens for point in curve])
    return float(np.polyfit(doublings, [point.first_draft for point in curve], 1)[0])
