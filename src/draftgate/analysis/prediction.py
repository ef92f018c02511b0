"""The cost model: the speed-up that a trace of rounds should give, at a table's costs."""

import functools
from dataclasses import dataclass

import pandas as pd

from draftgate.analysis.costs import Cost, CostTable
from draftgate.analysis.runs import Runs
from draftgate.evidence.view import Evidence


@dataclass(frozen=True, slots=True)
class Prediction:
    predicted_speedup: float  # Whole requests.
    predicted_decode_speedup: float


@dataclass(frozen=True, slots=True)
class Repriced:
    """Not a prediction: it knows the test split's acceptance, so only its costs can be wrong."""

    repriced_speedup: float | None = None
    repriced_decode_speedup: float | None = None


class CostModel:
    def __init__(self, passes: pd.DataFrame, prefills: pd.DataFrame) -> None:
        """From the raw samples of the `cost_table` job. A pass's cost includes its commit."""
        cells = zip(passes["batch"], passes["context"], passes["rows"], strict=True)
        costs = passes["verify_ms"] + passes["state_ms"]
        self.table = CostTable(Cost(*cell, ms) for cell, ms in zip(cells, costs, strict=True))
        self._pass_ms = functools.cache(self.table.verify_ms)
        # Prefill is a line over the context too, from one step at its shortest.
        shortest = Cost(1, 1, 1, self._pass_ms(1, 1))
        timed = zip(prefills["context"], prefills["prefill_ms"], strict=True)
        self._prefill = CostTable([shortest, *(Cost(1, context, 1, ms) for context, ms in timed)])
        self.widest = int(passes["rows"].max())

    @classmethod
    def frozen(cls, evidence: Evidence) -> "CostModel":
        costs = evidence.upstream("cost_table")
        return cls(costs.frame("passes"), costs.frame("prefills"))

    def break_even(self, rows: int, context: int, batch: int = 1) -> float:
        """Drafts that a pass of `rows` must accept to match ordinary steps, if drafting is free."""
        return self._pass_ms(rows, context, batch) / self._pass_ms(1, context, batch) - 1

    def predict(self, rounds: pd.DataFrame, prompt_lengths: list[int]) -> Prediction:
        """`rounds` has `drafted`, `committed`, `committed_length` and `propose_ms`."""
        ordinary_ms = speculative_ms = 0.0
        columns = rounds[["drafted", "committed", "committed_length", "propose_ms"]]
        for drafted, committed, length, propose_ms in columns.itertuples(index=False):
            context = length - committed - 1
            ordinary_ms += committed * self._pass_ms(1, context + committed // 2)
            speculative_ms += self._pass_ms(drafted + 1, context) + propose_ms
        if not speculative_ms:
            return Prediction(1.0, 1.0)
        prefill_ms = sum(self._prefill.verify_ms(1, length) for length in prompt_lengths)
        whole = (prefill_ms + ordinary_ms) / (prefill_ms + speculative_ms)
        return Prediction(float(whole), float(ordinary_ms / speculative_ms))

    def reprice(self, runs: Runs) -> Repriced:
        if not (once := runs.once()).rounds["drafted"].any():
            return Repriced()
        found = self.predict(once.rounds, once.requests["prompt_tokens"].tolist())
        return Repriced(found.predicted_speedup, found.predicted_decode_speedup)

    def ceiling(
        self, prompt_lengths: list[int], output_lengths: list[int]
    ) -> tuple[int, Prediction]:
        """The best cap for a drafter that is always right and takes no time, and its speed-up."""

        def perfect(cap: int) -> Prediction:
            rounds = [
                (end - start - 1, end - start, prompt + end, 0.0)
                for prompt, output in zip(prompt_lengths, output_lengths, strict=True)
                for start in range(1, output, cap + 1)
                for end in [min(start + cap + 1, output)]
            ]
            columns = ["drafted", "committed", "committed_length", "propose_ms"]
            return self.predict(pd.DataFrame(rounds, columns=columns), prompt_lengths)

        options = [(cap, perfect(cap)) for cap in range(1, self.widest)]
        return max(options, key=lambda option: option[1].predicted_speedup)
