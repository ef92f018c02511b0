"""The pilot's arms, as the two sweeps ranked them on the tune split."""

import re

from draftgate.evidence.names import CURVE_MARK, POOLED
from draftgate.evidence.view import Evidence
from draftgate.pilot.records import PilotSweep
from draftgate.subjects.engine.ranking import Ranking
from draftgate.subjects.engine.records import Prediction

TEACHER_NGRAMS = "teacher_ngrams"


def curve_point(drafter: str, trained_by: str) -> str:
    """The name under which `drafter` is swept with that job's weights."""
    return drafter + "".join(trained_by.partition(CURVE_MARK)[1:])


class Contest:
    """Who is timed against whom in the pilot."""

    def __init__(self, evidence: Evidence) -> None:
        self._free, self._pilot = Ranking(evidence), Ranking(evidence, PilotSweep.JOB)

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
