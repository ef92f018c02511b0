"""The verdicts of a server study. A server has one command, so the pooled one is the answer."""

from dataclasses import replace

import pandas as pd

from draftgate.evidence.names import POOLED
from draftgate.evidence.view import Evidence
from draftgate.settings.decision import Thresholds
from draftgate.stats.bootstrap import Bootstrap
from draftgate.study.looks import Looks, ServingRow, looks_of

_MOST_RETRIED = 0.2


class ServerLooks:
    """All strata are timed in step, so that the pooled figure always has the same mix."""

    def __init__(self, evidence: Evidence, arm: str) -> None:
        prompts = (
            evidence.upstream("workload").frame("prompts").query("split == 'test' and not overlong")
        )
        documents = prompts.drop_duplicates(["stratum", "document"])
        ranks = documents.groupby("stratum").cumcount()
        most = int(ranks.max()) + 1
        first = evidence.setting("documents", int | None) or most  # type: ignore[arg-type]
        self.ranks = looks_of(first, most)  # Documents of each stratum, at each look.
        parts = {str(name): own for name, own in documents.groupby("stratum")}
        if len(parts) > 1:  # Strata may share documents.
            parts[POOLED] = documents
        looks = {
            name: sorted({own.loc[ranks < rank, "document"].nunique() for rank in self.ranks})
            for name, own in parts.items()
        }
        bars = evidence.setting("thresholds", Thresholds)
        self._looks = Looks(looks, dict.fromkeys(looks, arm), Bootstrap.of(evidence), bars)

    def verdicts(self, requests: pd.DataFrame) -> list[ServingRow]:
        """Of each stratum; the last is that of all the traffic."""
        return [
            self._verdict(name, requests[(requests["stratum"] == name) | (name == POOLED)])
            for name in self._looks.looks
        ]

    def _verdict(self, stratum: str, requests: pd.DataFrame) -> ServingRow:
        measured = requests[requests["condition"] == "measured"]
        if measured.empty:
            return ServingRow(
                stratum, "inconclusive", "none of its prompts was timed at a first try"
            )
        row = self._looks.verdict(stratum, measured)
        if (retried := 1 - len(measured) / len(requests)) > _MOST_RETRIED:
            reason = f"{retried:.0%} of the prompts had to be sent again, which is too many"
        elif row.verdict == "on" and measured["sent_before"].any():
            reason = (
                "an earlier run sent these prompts to a URL that may remember them; restart that "
                "server and use a new results_dir, or set its `remembers` to false"
            )
        else:
            return row
        return replace(row, verdict="inconclusive", reason=reason)
