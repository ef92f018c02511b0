"""The cost model: the speed-up that a trace of rounds should give.

The cost table gives the shape, by width and context. Its level, width by width, is fitted to live
rounds of the job that needs the prediction, because the machine's speed moves between jobs.
"""

import functools
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from draftgate.decoding.costs import Cost, CostTable
from draftgate.evidence.view import Evidence
from draftgate.stats.interval import Ratio, jackknife, leave_each_out
from draftgate.stats.mix import Shares, weights
from draftgate.stats.runs import Runs
from draftgate.subjects.engine.records import Prediction

CONFIDENCE = 0.95  # Fixed: a prediction is frozen with its interval, and timed jobs read it.
_PRIOR_STEPS = 10  # A width that took less live time than this leans on the other widths.


@dataclass(frozen=True, slots=True)
class Repriced:
    """Not a prediction: it knows the test split's acceptance, so only its costs can be wrong."""

    repriced_speedup: float | None = None
    repriced_decode_speedup: float | None = None


class CostModel:
    def __init__(self, passes: pd.DataFrame) -> None:
        """From the raw samples of the `cost_table` job. A pass's cost includes its commit."""
        cells = zip(passes["batch"], passes["context"], passes["rows"], strict=True)
        costs = passes["verify_ms"] + passes["state_ms"]
        self.table = CostTable(Cost(*cell, ms) for cell, ms in zip(cells, costs, strict=True))
        self.pass_ms = functools.cache(self.table.verify_ms)
        self.widest = int(passes["rows"].max())

    @classmethod
    def frozen(cls, evidence: Evidence) -> "CostModel":
        return cls(evidence.upstream("cost_table").frame("passes"))

    def break_even(self, rows: int, context: int, batch: int = 1) -> float:
        """Drafts that a pass of `rows` must accept to match ordinary steps, if drafting is free."""
        return self.pass_ms(rows, context, batch) / self.pass_ms(1, context, batch) - 1


class FittedCosts:
    """Each figure is an array: first from all documents, then without each of them in turn."""

    def __init__(
        self,
        model: CostModel,
        live: pd.DataFrame,
        prefills: pd.DataFrame,
        shares: Shares | None = None,
    ) -> None:
        """`live` has timed rounds, ordinary steps among them, with their `prompt_id`.

        `prefills` has at least one `prefill_ms` for each prompt, and the prompt's `document`.
        """
        self._model, self._shares = model, shares or {}
        self._strata = prefills.groupby("prompt_id")["stratum" if shares else "document"].first()
        self.prompts = prefills.groupby("prompt_id").agg(
            {"document": "first", "prefill_ms": "mean"}
        )
        self._count = self.prompts["document"].nunique()
        self.prompts["group"] = pd.factorize(self.prompts["document"])[0]
        tabled = self._by_width(live, self._table_ms(live)[0])
        spent = self._by_width(live, live["verify_ms"] + live["state_ms"])
        prior_ms = _PRIOR_STEPS * model.pass_ms(1, 1)
        level = (spent.sum(axis=1) + 1e-9) / (tabled.sum(axis=1) + 1e-9)
        self._scale = (spent + prior_ms * level[:, None]) / (tabled + prior_ms)

    @classmethod
    def of_runs(cls, model: CostModel, runs: Runs, shares: Shares | None = None) -> "FittedCosts":
        ours = runs.where(runs.requests["arm"] != "generate")
        return cls(model, ours.rounds, ours.requests, shares)

    def speedups(self, rounds: pd.DataFrame, prompts: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Of whole requests and of decoding alone, if the `prompts` took these `rounds`."""
        pass_ms, steps_ms, propose_ms, prefill_ms = self._weighted_ms(rounds, prompts)
        ordinary = self._by_width(rounds, steps_ms).sum(axis=1) * self._scale[:, 0]
        speculative = (self._by_width(rounds, pass_ms) * self._scale).sum(axis=1)
        speculative += self._by_width(rounds, propose_ms).sum(axis=1)
        groups = self.prompts.loc[prompts, "group"]
        prefill = leave_each_out(np.bincount(groups, prefill_ms, self._count))
        with np.errstate(invalid="ignore", divide="ignore"):  # A stratum may have one document.
            decode = ordinary / speculative if len(rounds) else np.ones_like(prefill)
            return (prefill + ordinary) / (prefill + speculative), decode

    def interval(self, ratios: np.ndarray, prompts: pd.Series) -> Ratio:
        return jackknife(ratios, self.prompts.loc[prompts, "group"].nunique(), CONFIDENCE)

    def predict(self, rounds: pd.DataFrame, prompts: pd.Series) -> Prediction:
        whole, decode = (self.interval(one, prompts) for one in self.speedups(rounds, prompts))
        return Prediction(whole.value, decode.value, whole.low, whole.high, decode.low, decode.high)

    def reprice(self, runs: Runs) -> Repriced:
        """Each document's passes are priced by the costs that were fitted without it."""
        if not (rounds := (once := runs.once()).rounds)["drafted"].any():
            return Repriced()
        prompts = once.requests["prompt_id"]
        pass_ms, steps_ms, propose_ms, prefill_ms = self._weighted_ms(rounds, prompts)
        without = 1 + self._groups(rounds)
        ordinary = self._scale[without, 0] @ steps_ms
        speculative = self._scale[without, rounds["drafted"]] @ pass_ms + propose_ms.sum()
        whole = (prefill_ms.sum() + ordinary) / (prefill_ms.sum() + speculative)
        return Repriced(float(whole), float(ordinary / speculative))

    def ceiling(self, streams: pd.DataFrame) -> tuple[int, pd.DataFrame]:
        """The best cap for a drafter that is always right and takes no time, and its rounds."""

        def perfect(cap: int) -> pd.DataFrame:
            rounds = [
                (one.prompt_id, end - start - 1, end - start, one.prompt_tokens + end, 0.0)
                for one in streams.itertuples()
                for start in range(1, one.output_tokens, cap + 1)
                for end in [min(start + cap + 1, one.output_tokens)]
            ]
            columns = ["prompt_id", "drafted", "committed", "committed_length", "propose_ms"]
            return pd.DataFrame(rounds, columns=columns)

        options = [(cap, perfect(cap)) for cap in range(1, self._model.widest)]
        return max(options, key=lambda one: self.speedups(one[1], streams["prompt_id"])[0][0])

    def _weighted_ms(self, rounds: pd.DataFrame, prompts: pd.Series) -> list[np.ndarray]:
        """Each round's pass, ordinary steps and drafting, and each prompt's prefill."""
        weight = weights(self._strata.loc[prompts], self._shares)
        each = rounds["prompt_id"].map(weight).to_numpy(float)
        of_rounds = (*self._table_ms(rounds), rounds["propose_ms"])
        prefills = self.prompts.loc[prompts, "prefill_ms"] * weight
        return [*(each * np.asarray(ms, float) for ms in of_rounds), prefills.to_numpy()]

    def _table_ms(self, rounds: pd.DataFrame) -> tuple[list[float], list[float]]:
        """The table's price of each round's pass, and of its tokens in ordinary steps."""
        price, passes, steps = self._model.pass_ms, [], []
        columns = rounds[["drafted", "committed", "committed_length"]]
        for drafted, committed, length in columns.itertuples(index=False):
            context = length - committed - 1
            passes.append(price(drafted + 1, context))
            steps.append(committed * price(1, context + committed // 2))
        return passes, steps

    def _by_width(self, rounds: pd.DataFrame, ms: ArrayLike) -> np.ndarray:
        totals = np.zeros((self._count, self._model.widest))
        cells = self._groups(rounds), rounds["drafted"].to_numpy(int)
        np.add.at(totals, cells, np.asarray(ms, float))
        return leave_each_out(totals)

    def _groups(self, rounds: pd.DataFrame) -> np.ndarray:
        return rounds["prompt_id"].map(self.prompts["group"]).to_numpy(int)
