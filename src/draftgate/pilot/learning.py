"""How a drafter's speed grows with its teacher data: one straight line, and its noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from draftgate.stats.interval import Ratio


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


def first_draft_at(
    scale: int, curve: Sequence[CurvePoint], positions: int, confidence: float
) -> Ratio:
    """On that same line, at `scale` times the most data. Its margin is made as a trend's is."""
    if (rise := first_draft_rise(curve)) is None:
        return Ratio(None)
    doublings = np.log2([point.teacher_tokens for point in curve])
    shares = np.array([point.first_draft for point in curve])
    doublings -= doublings.mean()
    at, spare = doublings.max() + math.log2(scale), len(curve) - 2
    weights = 1 / len(curve) + at * doublings / (doublings @ doublings)
    off = shares - shares.mean() - rise * doublings
    of_positions = math.sqrt(weights**2 @ (shares * (1 - shares)) / positions)
    of_training = math.sqrt(off @ off / spare * (weights @ weights))
    margin = math.hypot(ndtri(confidence) * of_positions, stdtrit(spare, confidence) * of_training)
    return Ratio(*np.clip(weights @ shares + np.array([0, -margin, margin]), 0, 1).tolist())
