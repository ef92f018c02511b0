"""The sweeps' frozen choices, all made on the tune split."""

import pandas as pd

from draftgate.evidence.names import POOLED
from draftgate.evidence.view import Evidence

TEACHER_NGRAMS = "teacher_ngrams"


class Ranking:
    def __init__(self, evidence: Evidence, sweep: str = "draft_sweep") -> None:
        self._predictions = evidence.upstream(sweep).frame("predictions")

    def of(self, stratum: str) -> pd.DataFrame:
        """Its arms, best first. A stratum without tune prompts takes the pooled ranking."""
        strata = self._predictions["stratum"]
        own = strata == stratum
        return self._predictions[own if own.any() else strata == POOLED].sort_values("rank")

    def best(self, stratum: str) -> str:
        return str(self.of(stratum)["arm"].iloc[0])


class Contest:
    """Who is timed against whom in the pilot."""

    def __init__(self, evidence: Evidence) -> None:
        self._free, self._pilot = Ranking(evidence), Ranking(evidence, "pilot_sweep")

    def ranked(self, stratum: str) -> pd.DataFrame:
        both = pd.concat([self._free.of(stratum), self._pilot.of(stratum)])
        return both.sort_values("predicted_speedup", ascending=False, kind="stable")

    def candidates(self) -> list[str]:
        """Each trained drafter at its best cap, the best first."""
        arms = self._pilot.of(POOLED).drop_duplicates("drafter")
        return list(arms.loc[arms["drafter"] != TEACHER_NGRAMS, "arm"])

    def free(self, stratum: str) -> list[str]:
        """What this stratum could be served with, if nothing were trained."""
        arms = self._pilot.of(POOLED)
        control = arms.loc[arms["drafter"] == TEACHER_NGRAMS, "arm"]
        return ["ordinary", self._free.best(stratum), *control]

    def conventional(self) -> list[str]:
        """Prompt lookup and a pretrained assistant, where they are configured."""
        arms = self._free.of(POOLED).drop_duplicates("drafter")
        return list(arms.loc[arms["drafter"].isin(["lookup", "assistant"]), "arm"])
