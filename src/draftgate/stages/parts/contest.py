"""Who is timed against whom in the pilot. All of it is chosen on the tune split."""

import pandas as pd

from draftgate.evidence.names import POOLED
from draftgate.evidence.view import Evidence
from draftgate.stages.parts.finalists import Ranking

TEACHER_NGRAMS = "teacher_ngrams"


class Contest:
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
