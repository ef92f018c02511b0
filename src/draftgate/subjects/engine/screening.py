"""What a sweep predicts for each arm, and the order in which each stratum prefers them."""

from dataclasses import dataclass

import pandas as pd

from draftgate.evidence.names import POOLED
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence
from draftgate.stats.acceptance import Acceptance, acceptance
from draftgate.stats.mix import Shares
from draftgate.study.prompts import traffic_shares
from draftgate.subjects.engine.prediction import CostModel, FittedCosts
from draftgate.subjects.engine.records import Prediction

# With fewer tune documents, the best of a dozen arms is chosen mostly by chance.
OWN_CHOICE_DOCUMENTS = 12


@dataclass(frozen=True, slots=True)
class Ranked:
    stratum: str
    arm: str
    drafter: str
    cap: int
    method: str
    rank: int  # Within its stratum, from 1, by predicted speed-up.
    borrowed: bool  # The stratum has too few documents, so its ranks are the pooled ones.


PREDICTIONS = Table("predictions", (Ranked, Acceptance, Prediction))
Row = tuple[Ranked, Acceptance, Prediction]


class Screening:
    def __init__(
        self,
        model: CostModel,
        rounds: pd.DataFrame,
        paired: pd.DataFrame,
        prefills: pd.DataFrame,
        shares: Shares | None = None,
    ) -> None:
        self.costs, self._prefills = FittedCosts(model, paired, prefills, shares), prefills
        self.rounds = _with_live_drafting(rounds, paired)

    @classmethod
    def of(cls, sweep: Evidence) -> "Screening":
        rounds, paired, prefills = map(sweep.frame, ("rounds", "paired_rounds", "prefills"))
        return cls(CostModel.frozen(sweep), rounds, paired, prefills, traffic_shares(sweep))

    def prompts(self, stratum: str) -> pd.Series:
        return _within(self._prefills, stratum)["prompt_id"].drop_duplicates()

    def of_arm(self, stratum: str, arm: str) -> pd.DataFrame:
        return _within(self.rounds[self.rounds["arm"] == arm], stratum)

    def ranking(self) -> list[Row]:
        """Each stratum's arms, the best first; then the same for all strata pooled."""
        pooled, rows = self._rank(POOLED, order=None), []
        for stratum in self.rounds["stratum"].unique():
            few = _within(self._prefills, stratum)["document"].nunique() < OWN_CHOICE_DOCUMENTS
            rows += self._rank(stratum, [row[0].arm for row in pooled] if few else None)
        return rows + pooled

    def unranked(self, arms: pd.DataFrame) -> list[Row]:
        """With no round to tell them apart, `arms` keep their order, and none gains anything."""
        nothing = acceptance(self.rounds), Prediction(predicted_speedup=1.0)
        return [
            (Ranked(POOLED, one.arm, one.drafter, int(one.cap), "live", rank, False), *nothing)
            for rank, one in enumerate(arms.itertuples(), 1)
        ]

    def _rank(self, stratum: str, order: list[str] | None) -> list[Row]:
        arms = _within(self.rounds, stratum).groupby(
            ["arm", "drafter", "cap", "method"], sort=False
        )
        tried = [
            (names, acceptance(own), self.costs.predict(own, self.prompts(stratum)))
            for names, own in arms
        ]
        tried.sort(
            key=lambda one: order.index(one[0][0]) if order else -(one[2].predicted_speedup or 0)
        )
        return [
            (Ranked(stratum, arm, drafter, int(cap), method, rank, bool(order)), counted, predicted)
            for rank, ((arm, drafter, cap, method), counted, predicted) in enumerate(tried, 1)
        ]


def _within(frame: pd.DataFrame, stratum: str) -> pd.DataFrame:
    return frame if stratum == POOLED else frame[frame["stratum"] == stratum]


def _with_live_drafting(rounds: pd.DataFrame, paired: pd.DataFrame) -> pd.DataFrame:
    """Scale each replayed drafter's time by how much slower it was on the prompt it ran live."""
    keys, replayed = ["drafter", "arm", "prompt_id"], rounds["method"] == "replay"
    means = [one.groupby(keys)["propose_ms"].mean() for one in (paired, rounds[replayed])]
    slower = (means[0] / means[1]).dropna().groupby("drafter").mean()
    factors = rounds["drafter"].map(slower).where(replayed).astype(float).fillna(1.0)
    return rounds.assign(propose_ms=rounds["propose_ms"] * factors)
