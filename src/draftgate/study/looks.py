"""The serving verdict of each stratum, taken at declared looks until one of them settles it.

The first look is the baseline's documents. Each later one doubles them, up to the whole test
split. Every look of every stratum gets its share of the error rate, whether or not it is taken.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from draftgate.evidence.names import POOLED
from draftgate.evidence.view import Evidence
from draftgate.settings.decision import Thresholds
from draftgate.stats.bootstrap import MIN_DOCUMENTS, Bootstrap
from draftgate.stats.comparison import whole_ratio
from draftgate.stats.decision import NOTHING_TO_SPECULATE_ON, Decision, serving_decision
from draftgate.stats.interval import Ratio
from draftgate.subjects.engine.ranking import Ranking

Ended = Literal["settled", "out of time", "out of documents"]
_TO_GO_ON = {
    "out of time": "decision.max_minutes ended the timing",
    "out of documents": "every test document has been timed",
}


@dataclass(frozen=True, slots=True)
class ServingRow:
    stratum: str
    verdict: str
    reason: str
    drafter: str = ""
    cap: int = 0
    speedup: float | None = None
    low: float | None = None
    high: float | None = None
    speedup_without_loops: float | None = None
    documents: int = 0
    ended: Ended = "out of documents"
    looks: int = 0  # Declared for this stratum.
    confidence: float | None = None  # Of this interval alone.


def untimed_strata(evidence: Evidence, timed: list[ServingRow]) -> list[ServingRow]:
    """A row for each stratum of the workload that `timed` lacks."""
    strata = set(evidence.upstream("workload").frame("prompts")["stratum"])
    untimed = sorted(strata - {row.stratum for row in timed})
    return [ServingRow(name, "inconclusive", "it has no test prompts") for name in untimed]


def looks_of(first: int, available: int) -> list[int]:
    """The numbers of documents at which a verdict may be taken. Too few give no interval."""
    looks = [min(max(first, MIN_DOCUMENTS), available)]
    while looks[-1] < available:
        looks.append(min(2 * looks[-1], available))
    return looks


class Looks:
    def __init__(
        self,
        looks: Mapping[str, list[int]],
        arms: Mapping[str, str],
        bootstrap: Bootstrap,
        bars: Thresholds,
    ) -> None:
        """`looks` and `arms` give each stratum's looks, and the arm that was chosen for it."""
        self.looks, self.arms, self._bootstrap, self._bars = looks, arms, bootstrap, bars
        self._strata = max(1, sum(own[-1] >= MIN_DOCUMENTS for own in looks.values()))

    @classmethod
    def declared(cls, evidence: Evidence, baseline: pd.DataFrame) -> "Looks":
        first, ranking = baseline.groupby("stratum")["document"].nunique(), Ranking(evidence)
        available = evidence.upstream("workload").manifest.summary["test_documents"]
        looks = {name: looks_of(int(first[name]), count) for name, count in available.items()}
        arms = {name: ranking.best(name) for name in looks}
        return cls(looks, arms, Bootstrap.of(evidence), evidence.setting("thresholds", Thresholds))

    def verdict(self, stratum: str, requests: pd.DataFrame) -> ServingRow:
        """From measured requests in the order of their timing.

        If the time ran out between two looks, what there is stands in for the later one.
        """
        paired = requests["arm"].isin(["ordinary", self.arms[stratum]])
        within = (requests["stratum"] == stratum) | (stratum == POOLED)
        own, looks = requests[paired & within], self.looks[stratum]
        documents = own["document"].unique()
        bootstrap = self._bootstrap.shared_by(self._strata * len(looks))
        for look in looks:
            ended: Ended = "out of documents" if len(documents) >= looks[-1] else "out of time"
            row = self._judge(
                stratum, own[own["document"].isin(documents[:look])], ended, bootstrap
            )
            if row.ended == "settled" or len(documents) <= look:
                break
        return row

    def overall(self, baseline: pd.DataFrame) -> ServingRow:
        """All the traffic, each stratum with its own arm, at the one look that all of them had."""
        chosen = baseline["arm"] == baseline["stratum"].map(self.arms)
        own = baseline[chosen | (baseline["arm"] == "ordinary")]
        row = self._judge(POOLED, own, "out of documents", self._bootstrap)
        return replace(row, drafter="", cap=0, reason=row.reason.partition("; ")[0])

    def _judge(
        self, stratum: str, requests: pd.DataFrame, ended: Ended, bootstrap: Bootstrap
    ) -> ServingRow:
        chosen = requests["arm"] != "ordinary"
        arm, ordinary = requests[chosen], requests[~chosen]
        looping = requests.groupby("prompt_id")["loops"].any()
        speedup, plain = whole_ratio(arm, ordinary, bootstrap), ~arm["prompt_id"].map(looping)
        without_loops = speedup if plain.all() else Ratio(None)
        if plain.any() and not plain.all():
            without_loops = whole_ratio(arm[plain], ordinary, bootstrap)
        decision = serving_decision(
            speedup,
            without_loops=without_loops,
            looping_share=float(looping.mean()),
            documents=arm["document"].nunique(),
            other_cores=float(np.average(arm["other_cores"], weights=arm["total_ms"])),
            min_speedup=self._bars.min_speedup,
            max_contention=self._bars.max_contention,
        )
        if (requests["output_tokens"] <= 1).all():  # No drafter was asked: any gain is noise.
            decision = Decision("off", NOTHING_TO_SPECULATE_ON)
        settled = decision.verdict != "inconclusive"
        return ServingRow(
            stratum=stratum,
            verdict=decision.verdict,
            reason=decision.reason if settled else f"{decision.reason}; {_TO_GO_ON[ended]}",
            drafter=arm["drafter"].iloc[0],
            cap=int(arm["cap"].iloc[0]),
            speedup=speedup.value,
            low=speedup.low,
            high=speedup.high,
            speedup_without_loops=without_loops.value,
            documents=arm["document"].nunique(),
            ended="settled" if settled else ended,
            looks=len(self.looks.get(stratum, [0])),
            confidence=bootstrap.confidence,
        )
