"""The verdicts of a server study. A server has one command, so the pooled one is the answer."""

import pandas as pd

from draftgate.analysis.bootstrap import Bootstrap
from draftgate.analysis.looks import Looks, ServingRow, looks_of
from draftgate.evidence.names import POOLED
from draftgate.evidence.view import Evidence
from draftgate.settings.decision import Thresholds


class ServerLooks:
    """All strata are timed in step, so that the pooled figure always has the same mix."""

    def __init__(self, evidence: Evidence, arm: str) -> None:
        available = evidence.upstream("workload").manifest.summary["test_documents"]
        most = max(available.values())
        first = evidence.settings("documents", int | None) or most  # type: ignore[arg-type]
        self.ranks = looks_of(first, most)  # Documents of each stratum, at each look.
        looks = {
            name: sorted({min(n, count) for n in self.ranks}) for name, count in available.items()
        }
        if len(looks) > 1:
            looks[POOLED] = [sum(min(n, count) for count in available.values()) for n in self.ranks]
        bars = evidence.settings("thresholds", Thresholds)
        self._looks = Looks(looks, dict.fromkeys(looks, arm), Bootstrap.of(evidence), bars)

    def verdicts(self, requests: pd.DataFrame) -> list[ServingRow]:
        """Of each stratum; the last is that of all the traffic."""
        measured = requests[requests["condition"] == "measured"]
        measured = pd.concat([measured, measured.assign(stratum=POOLED)], ignore_index=True)
        lost = "each of its requests had to be sent again, so none counts"
        return [
            self._looks.verdict(stratum, measured)
            if (measured["stratum"] == stratum).any()
            else ServingRow(stratum, "inconclusive", lost)
            for stratum in self._looks.looks
        ]
