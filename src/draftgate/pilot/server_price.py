"""What an EAGLE-3 head should give on a server: its acceptance here, at that server's costs.

A server drafts a chain of one length in every pass. All that comes of this is a prediction.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from draftgate.evidence.names import POOLED
from draftgate.pilot.learning import Trend, trend
from draftgate.pilot.payback import Candidate
from draftgate.pilot.training_decision import Case, Sample
from draftgate.stats.bootstrap import Bootstrap, throughput_ratio
from draftgate.stats.interval import Ratio, leave_each_out
from draftgate.stats.mix import weights
from draftgate.stats.spent import mean_step_ms

LONGEST_CHAIN = 6


@dataclass(frozen=True, slots=True)
class Agreement:
    """How far a head's chain is right, from each position of one output."""

    trained_by: str
    teacher_tokens: int
    weight_share: float  # The weights that it reads for one token, over the target's.
    split: str
    prompt_id: str
    stratum: str
    document: str
    loops: bool
    right: list[int]


@dataclass(frozen=True, slots=True)
class ServerCosts:
    prefill_ms: dict[str, float]  # These two are a request's mean, in each stratum.
    decoded: dict[str, float]  # Its tokens after the first.
    step_ms: float
    row_ms: float  # What one draft token adds to a pass.

    @classmethod
    def of(cls, ordinary: pd.DataFrame, row_steps: float) -> "ServerCosts":
        """From the ordinary server's timed requests, and a row's cost in steps."""
        means = ordinary.groupby("stratum")[["prefill_ms", "output_tokens"]].mean()
        step_ms, decoded = mean_step_ms(ordinary), means["output_tokens"] - 1
        return cls(means["prefill_ms"].to_dict(), decoded.to_dict(), step_ms, row_steps * step_ms)


@dataclass(frozen=True, slots=True)
class ChainRounds:
    passes: int
    drafted: int
    accepted: int


def chain_rounds(right: Sequence[int], chain: int) -> ChainRounds:
    """`right[i]` drafts come true once i + 1 tokens are out. The last token is never drafted."""
    at = passes = drafted = accepted = 0
    while at < len(right):
        length = min(chain, len(right) - at - 1)
        passes, drafted, accepted = passes + 1, drafted + length, accepted + min(right[at], length)
        at += 1 + min(right[at], length)
    return ChainRounds(passes, drafted, accepted)


class ServerPrice:
    def __init__(self, agreements: pd.DataFrame, costs: ServerCosts, bootstrap: Bootstrap) -> None:
        """The chain's length is chosen on the tune split."""
        self.costs, self._bootstrap = costs, bootstrap
        agreements = agreements[agreements["stratum"].isin(costs.decoded)]
        self._tune = agreements[agreements["split"] == "tune"]
        whole = self._tune[self._tune["teacher_tokens"] == self._tune["teacher_tokens"].max()]
        lengths = range(1, LONGEST_CHAIN + 1)
        self.chain = max(lengths, key=lambda one: self._speeds(self._priced(whole, one))[0])
        self._test = self._priced(agreements[agreements["split"] == "test"], self.chain)

    @property
    def hit_rate(self) -> float | None:
        drafted = self._test["drafted"].sum()
        return float(self._test["accepted"].sum() / drafted) if drafted else None

    def cases(self, free: dict[str, Ratio], cost_s: float, other_cores: float) -> Iterator[Case]:
        """Each stratum's, then the mix's. `free` has what the server's best arm gave in each."""
        strata = [name for name in self._test["stratum"].unique() if name in free]
        for stratum in [*strata, POOLED]:
            own, together = _within(self._test, stratum), self._bootstrap
            together = together if stratum == POOLED else together.shared_by(len(strata))
            gain = _over(self._speedup(own, together), free[stratum])
            plain = _over(self._speedup(own[~own["loops"]], together), free[stratum])
            candidate = Candidate(
                arm=f"eagle, in chains of {self.chain}",
                base="eagle",
                gain=gain.value or 0.0,
                low=gain.low,
                high=gain.high,
                decode_gain=None,
                tokens_per_pass=float((own["tokens"] - 1).sum() / max(own["passes"].sum(), 1)),
                prefill_share=float(own["prefill_ms"].sum() / own["ms"].sum()),
                tokens_per_s=float(1e3 * own["tokens"].sum() / own["ms"].sum()),
                cost_s=cost_s,
                other_cores=other_cores,
            )
            sample = Sample(stratum, own["document"].nunique(), plain.value)
            yield Case(sample, candidate, self._trend(stratum))

    def _priced(self, outputs: pd.DataFrame, chain: int) -> pd.DataFrame:
        """Each stratum's outputs are scaled to the length that its requests had on the server."""
        costs, strata = self.costs, outputs["stratum"]
        decoded = outputs["right"].map(len)
        scale = strata.map(costs.decoded) / decoded.groupby(strata).transform("mean").clip(lower=1)
        rounds = [chain_rounds(right, chain) for right in outputs["right"]]
        counts = pd.DataFrame(rounds, outputs.index).mul(scale, axis=0)
        tokens, prefill_ms = 1 + scale * decoded, strata.map(costs.prefill_ms)
        share = outputs["weight_share"]
        ms = (1 + share) * (
            prefill_ms + counts["passes"] * costs.step_ms
        )  # The head reads them too.
        ms += counts["drafted"] * (costs.row_ms + share * costs.step_ms)
        plain_ms = prefill_ms + (tokens - 1) * costs.step_ms
        return outputs.join(counts).assign(
            tokens=tokens, prefill_ms=prefill_ms, ms=ms, plain_ms=plain_ms
        )

    def _speedup(self, priced: pd.DataFrame, bootstrap: Bootstrap) -> Ratio:
        if priced.empty:
            return Ratio(None)
        return throughput_ratio(priced, priced.assign(ms=priced["plain_ms"]), bootstrap)

    def _speeds(self, priced: pd.DataFrame) -> np.ndarray:
        """Over ordinary decoding: on all documents, and then without each."""
        ms = priced[["plain_ms", "ms"]].mul(
            weights(priced["stratum"], self._bootstrap.shares), axis=0
        )
        totals = leave_each_out(ms.groupby(priced["document"]).sum().to_numpy(float))
        with np.errstate(invalid="ignore"):  # A stratum may have one document.
            return totals[:, 0] / totals[:, 1]

    def _trend(self, stratum: str) -> Trend:
        if (own := _within(self._tune, stratum)).empty:
            return Trend()
        sizes = dict(iter(own.groupby("teacher_tokens")))
        speeds = np.array([self._speeds(self._priced(one, self.chain)) for one in sizes.values()])
        return trend([*sizes], speeds, own["document"].nunique(), self._bootstrap.confidence)


def _within(frame: pd.DataFrame, stratum: str) -> pd.DataFrame:
    return frame if stratum == POOLED else frame[frame["stratum"] == stratum]


def _over(head: Ratio, free: Ratio) -> Ratio:
    """Over the better of the free arm and ordinary decoding. The two were measured apart."""
    if head.value is None or free.value is None:
        return head
    best = max(free.value, 1.0)
    value = head.value / best
    if head.low is None or head.high is None or free.low is None or free.high is None:
        return Ratio(value)
    below = math.hypot(math.log(head.value / head.low), math.log(max(free.high, 1.0) / best))
    above = math.hypot(math.log(head.high / head.value), math.log(best / max(free.low, 1.0)))
    return Ratio(value, value / math.exp(below), value * math.exp(above))
