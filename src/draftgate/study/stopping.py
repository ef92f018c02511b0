"""When to stop timing. It reads only retained rows, so a job that resumes stops where it would."""

import pandas as pd

from draftgate.study.looks import Looks
from draftgate.study.prompts import Encoded, document_ranks


class StoppingRule:
    def __init__(
        self, looks: Looks, first: pd.DataFrame, test: list[Encoded], max_minutes: float
    ) -> None:
        """`first` has the measured requests of the baseline, which the budget does not count."""
        self._looks, self._first, self._test = looks, first, test
        self._ranks, self._budget_ms = document_ranks(test), 60e3 * max_minutes
        self._settled: dict[tuple[str, int], bool] = {}

    def remaining(self) -> list[Encoded]:
        """The prompts that may be needed. Strata take turns, so that they share the budget."""
        timed, nothing = set(self._first["prompt_id"]), self._first.iloc[:0]
        opening = {one.stratum: one for one in reversed(self._test) if one.prompt_id not in timed}
        strata = {name for name, prompt in opening.items() if self.wants(prompt, nothing)}
        left = [one for one in self._test if one.stratum in strata and one.prompt_id not in timed]
        return sorted(left, key=lambda prompt: self._ranks[prompt.prompt_id])

    def wants(self, prompt: Encoded, so_far: pd.DataFrame) -> bool:
        measured = so_far[so_far["condition"] == "measured"]
        if measured["total_ms"].sum() >= self._budget_ms:
            return False
        stratum, rank = prompt.stratum, self._ranks[prompt.prompt_id]
        taken = max((look for look in self._looks.looks[stratum] if look <= rank), default=0)
        if taken and (stratum, taken) not in self._settled:  # The first prompt after that look.
            row = self._looks.verdict(stratum, pd.concat([self._first, measured]))
            self._settled[stratum, taken] = row.ended == "settled"
        return not self._settled.get((stratum, taken))
