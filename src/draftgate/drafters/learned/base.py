"""What the learned drafters share: candidates from logits, and calibrated confidences."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from draftgate.drafters.shapes import ShapedDrafter
from draftgate.drafters.source import Candidates, Path, Source, pass_hooks

CANDIDATES = 6  # After each node.


@dataclass(frozen=True, slots=True)
class Calibration:
    """From a model's probabilities to the chances that the target's greedy token is each one."""

    power: float = 1.0
    rest_weight: float = 1.0  # Of the probability that the model leaves to all other tokens.
    ceiling: float = 1.0

    def apply(self, candidates: Candidates) -> Candidates:
        weights = [chance**self.power for chance in candidates.values()]
        rest = self.rest_weight * max(1 - sum(candidates.values()), 1e-9) ** self.power
        scale = self.ceiling / (sum(weights) + rest)
        return {token: weight * scale for token, weight in zip(candidates, weights, strict=True)}


class LearnedDrafter(ShapedDrafter):
    """`calibrations` are for the first draft token and for deeper ones. They change no ranking."""

    identity = "unsaved"  # `load_learned` puts the kind and the file's digest here.

    def __init__(self, model: Any, shape: str, calibrations: Sequence[Calibration]) -> None:
        super().__init__(shape)
        self.model, self.calibrations = model, tuple(calibrations)

    @abstractmethod
    def raw_source(self, prompt: Sequence[int]) -> Source:
        """A source of the model's own probabilities."""

    def source(self, prompt: Sequence[int]) -> Source:
        source = self.raw_source(prompt)
        return _Calibrated(source, self.calibrations) if self.calibrations else source


class _Calibrated:
    def __init__(self, source: Source, calibrations: Sequence[Calibration]) -> None:
        self._source, self._calibrations, self.wave = source, calibrations, source.wave
        pass_hooks(self, [source])

    def advance(self, history: Sequence[int]) -> None:
        self._source.advance(history)

    def expand(self, paths: Sequence[Path]) -> list[Candidates]:
        answers = zip(paths, self._source.expand(paths), strict=True)
        return [self._calibrations[bool(path)].apply(found) for path, found in answers]


def likeliest(logits: Tensor, tokens: Sequence[int]) -> list[Candidates]:
    """`logits` is [rows, slots], and `tokens` names each slot. A negative one is never offered."""
    chances, slots = logits.softmax(1).topk(min(CANDIDATES, logits.shape[1]))
    return [
        {tokens[slot]: chance for slot, chance in zip(*row, strict=True) if tokens[slot] >= 0}
        for row in zip(slots.tolist(), chances.tolist(), strict=True)
    ]
