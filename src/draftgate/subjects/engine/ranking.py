"""The sweeps' frozen choices, all made on the tune split."""

from dataclasses import fields

import pandas as pd

from draftgate.evidence.names import POOLED
from draftgate.evidence.view import Evidence
from draftgate.subjects.engine.records import Prediction


class Ranking:
    def __init__(self, evidence: Evidence, sweep: str = "draft_sweep") -> None:
        self._predictions = evidence.upstream(sweep).frame("predictions")
        self._rows = evidence.upstream(sweep).records("predictions")

    def of(self, stratum: str) -> pd.DataFrame:
        """Its arms, best first. A stratum without tune prompts takes the pooled ranking."""
        strata = self._predictions["stratum"]
        own = strata == stratum
        return self._predictions[own if own.any() else strata == POOLED].sort_values("rank")

    def best(self, stratum: str) -> str:
        return str(self.of(stratum)["arm"].iloc[0])

    def predicted(self, stratum: str, arm: str) -> Prediction:
        """Empty if that arm was not swept on that stratum."""
        own = (one for one in self._rows if (one.stratum, one.arm) == (stratum, arm))
        names = [field.name for field in fields(Prediction)]
        return next((Prediction(*(getattr(one, n) for n in names)) for one in own), Prediction())
