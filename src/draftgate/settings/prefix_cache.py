"""The bench of the prefix cache: its model, and what is measured."""

from itertools import pairwise
from typing import Literal, Self

from pydantic import model_validator

from draftgate.settings.base import Count, Natural, Positive, Section, Text
from draftgate.settings.baseline import Counts
from draftgate.settings.target import Device


class PartSettings(Section):
    width: Count
    heads: Count
    layers: Count
    batch: Count
    steps: Count
    learning_rate: Positive
    evaluate_every: Count

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice the heads")
        return self


class RecipeSettings(Section):
    size: Literal[4, 6, 9]
    levels: Counts
    pool_boards: Count
    validation_boards: Count
    precision: Literal["float32", "bfloat16"]
    time_limit_s: Positive
    codec: PartSettings
    generator: PartSettings

    @model_validator(mode="after")
    def _levels_fit(self) -> Self:
        if self.levels[-1] != self.size**2 or any(a >= b for a, b in pairwise(self.levels)):
            raise ValueError(f"levels must rise strictly to the board's {self.size**2} cells")
        return self


class CheckpointSettings(Section):
    path: Text | None


class RequestSettings(Section):
    batches: Counts
    warmups: Natural
    repetitions: Count


class PrefixCacheSettings(Section):
    checkpoint: CheckpointSettings
    device: Device
    recipe: RecipeSettings
    timing: RequestSettings
    test_boards: Count
