"""The budget and the optimiser's settings for one training run."""

import math
from dataclasses import dataclass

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

    def rate_at(self, step: int) -> float:
        """A linear warm-up, then a cosine decay. Steps count from 1."""
        if step <= self.warmup_steps:
            return self.learning_rate * step / self.warmup_steps
        done = (step - self.warmup_steps) / (self.steps - self.warmup_steps)
        cosine = (1 + math.cos(math.pi * done)) / 2
        return self.learning_rate * (_FINAL_RATE + (1 - _FINAL_RATE) * cosine)
