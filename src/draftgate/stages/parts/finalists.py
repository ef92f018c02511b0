"""The sweep's frozen choice, as later stages read it."""

import pandas as pd

from draftgate.evidence.names import POOLED
from draftgate.evidence.view import Evidence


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
