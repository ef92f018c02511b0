"""The sweeps' frozen choices, all made on the tune split."""

import re
from dataclasses import fields

import pandas as pd

from draftgate.evidence.names import CURVE_MARK, POOLED
from draftgate.evidence.view import Evidence
from draftgate.subjects.engine.prediction import Prediction

TEACHER_NGRAMS = "teacher_ngrams"


def curve_point(drafter: str, trained_by: str) -> str:
    """The name under which `drafter` is swept with that job's weights."""
    return drafter + "".join(trained_by.partition(CURVE_MARK)[1:])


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


class Contest:
    """Who is timed against whom in the pilot."""

    def __init__(self, evidence: Evidence) -> None:
        self._free, self._pilot = Ranking(evidence), Ranking(evidence, "pilot_sweep")

    def predicted(self, stratum: str, arm: str) -> Prediction:
        found = self._pilot.predicted(stratum, arm)
        return found if found.predicted_speedup else self._free.predicted(stratum, arm)

    def candidates(self) -> list[str]:
        """Each trained drafter at its best cap, the best first."""
        arms = self._pilot.of(POOLED).drop_duplicates("drafter")
        own = arms.loc[arms["drafter"] != TEACHER_NGRAMS, "arm"]
        return [arm for arm in own if CURVE_MARK not in arm]

    def best_of_each_base(self) -> list[str]:
        """An arm is named pilot_BASE, then perhaps _VARIANT, then @CAP."""
        return list({re.split("[_@]", arm)[1]: arm for arm in self.candidates()[::-1]}.values())

    def free(self, stratum: str) -> list[str]:
        """What this stratum could be served with, if nothing were trained."""
        arms = self._pilot.of(POOLED)
        control = arms.loc[arms["drafter"] == TEACHER_NGRAMS, "arm"]
        return ["ordinary", self._free.best(stratum), *control]

    def conventional(self) -> list[str]:
        """Prompt lookup, a pretrained assistant and a published head, where they are configured."""
        arms = self._free.of(POOLED).drop_duplicates("drafter")
        return list(arms.loc[arms["drafter"].isin(["lookup", "assistant", "eagle3"]), "arm"])
