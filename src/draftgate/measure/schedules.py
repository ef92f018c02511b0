"""The loads to replay, and a schedule for each."""

from pathlib import Path
from statistics import fmean

import pandas as pd

from draftgate.measure.arrivals import Job, Mix, closed_loop, poisson, timestamps
from draftgate.measure.costs import CostTable
from draftgate.measure.served import Load


def capacity_per_s(mix: Mix, passes: CostTable, prefills: pd.DataFrame, max_batch: int) -> float:
    """Requests a second that ordinary decoding should finish with a full batch.

    It reads the frozen costs alone, and takes every request to run to its budget.
    """
    prompt, output = fmean(map(len, mix.prompts.values())), fmean(mix.output_tokens)
    prefill_ms = prompt * prefills["prefill_ms"].sum() / prefills["context"].sum()
    step_ms = passes.verify_ms(1, round(prompt + output / 2), max_batch) / max_batch
    return float(1e3 / (prefill_ms + (output - 1) * step_ms))


class Schedules:
    def __init__(self, mix: Mix, requests: int, capacity: float, times: Path | None) -> None:
        self._mix, self._requests, self._capacity, self._times = mix, requests, capacity, times

    def loads(self, clients: list[int], shares: list[float]) -> list[Load]:
        """Each kind from its lightest to its heaviest."""
        return [
            *(Load("closed_loop", count) for count in sorted(set(clients))),
            *(Load("poisson", share) for share in sorted(set(shares))),
            *([Load("timestamps", 1)] if self._times else []),
        ]

    def of(self, load: Load, seed: int) -> list[Job]:
        if self._times and load.arrivals == "timestamps":
            return timestamps(self._mix, self._times, seed)
        if load.arrivals == "poisson":
            return poisson(self._mix, self._requests, load.level * self._capacity, seed)
        return closed_loop(self._mix, self._requests, int(load.level), seed)
