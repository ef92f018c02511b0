"""Fit a drafter's confidences to how often the target agrees, on tune streams."""

import itertools
from collections.abc import Sequence

import numpy as np

from draftgate.drafters.learned.base import Calibration, LearnedDrafter
from draftgate.drafters.source import Candidates
from draftgate.training.drafting.frozen import FrozenParts
from draftgate.training.drafting.offline import histories, spread_positions
from draftgate.training.drafting.shards import Stream

_DEEPEST = 3
_POWERS = (0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1.0, 1.15, 1.3, 1.5, 1.8)
_REST_WEIGHTS = (0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 5.0, 10.0)
_CEILINGS = (0.3, 0.5, 0.7, 0.85, 0.92, 0.96, 0.98, 0.995)


def calibrate(
    drafter: LearnedDrafter, streams: Sequence[Stream], parts: FrozenParts, positions: int
) -> tuple[Calibration, Calibration]:
    """For first tokens, and for deeper ones whose ancestors were all the drafter's best."""
    first, deeper = list[tuple[Candidates, int]](), list[tuple[Candidates, int]]()
    for stream, wanted in zip(streams, spread_positions(streams, positions), strict=True):
        source = drafter.raw_source(stream.prompt)
        for position, history in histories(drafter, source, stream, parts, wanted):
            source.advance(history)
            truth = stream.outputs[position : position + _DEEPEST].tolist()
            for depth, token in enumerate(truth):
                if not (found := source.expand([tuple(truth[:depth])])[0]):
                    break
                (deeper if depth else first).append((found, token))
                if token != max(found, key=found.__getitem__):
                    break
    return fit_calibration(first), fit_calibration(deeper)


def fit_calibration(cases: Sequence[tuple[Candidates, int]]) -> Calibration:
    """The likeliest on a grid, given each case's candidates and the token that came."""
    if not cases:
        return Calibration()
    chances = np.zeros((len(cases), max(len(found) for found, _ in cases)))
    for row, (found, _) in zip(chances, cases, strict=True):
        row[: len(found)] = list(found.values())
    offered = np.array([token in found for found, token in cases])
    right = np.array([found.get(token, 0.0) for found, token in cases])
    rest, likelihoods = np.maximum(1 - chances.sum(1), 1e-9), {}
    for power in _POWERS:
        weights, hit, others = (chances**power).sum(1), right**power, rest**power
        for rest_weight, ceiling in itertools.product(_REST_WEIGHTS, _CEILINGS):
            scale = ceiling / (weights + rest_weight * others)
            outcome = np.where(offered, hit * scale, 1 - weights * scale)
            likelihoods[Calibration(power, rest_weight, ceiling)] = np.log(outcome + 1e-9).sum()
    return max(likelihoods, key=likelihoods.__getitem__)
