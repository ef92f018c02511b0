"""The budget and the optimiser's settings for one training run."""

import math
from dataclasses import dataclass

from draftgate.errors import ConfigError

_FINAL_RATE = 0.02  # As a part of the peak.


@dataclass(frozen=True, slots=True)
class Schedule:
    steps: int
    learning_rate: float
    warmup_steps: int
    evaluate_every: int  # In steps. Each evaluation also saves a state to resume from.
    time_limit_s: float  # Over all resumes together. It aborts; it never shortens the schedule.
    weight_decay: float = 0.01
    precision: str = "float32"  # Or "bfloat16": autocast over float32 weights.

    def __post_init__(self) -> None:
        for name in ("steps", "learning_rate", "evaluate_every", "time_limit_s"):
            if not getattr(self, name) > 0:
                raise ConfigError(f"{name} must be above 0, not {getattr(self, name)}.")
        for name in ("warmup_steps", "weight_decay"):
            if not getattr(self, name) >= 0:
                raise ConfigError(f"{name} must be 0 or more, not {getattr(self, name)}.")
        if self.precision not in ("float32", "bfloat16"):
            raise ConfigError(f"precision must be float32 or bfloat16, not {self.precision!r}.")

    def rate_at(self, step: int) -> float:
        """A linear warm-up, then a cosine decay. Steps count from 1."""
        if step <= self.warmup_steps:
            return self.learning_rate * step / self.warmup_steps
        done = (step - self.warmup_steps) / (self.steps - self.warmup_steps)
        cosine = (1 + math.cos(math.pi * done)) / 2
        return self.learning_rate * (_FINAL_RATE + (1 - _FINAL_RATE) * cosine)
