"""From the search's tables to what the verdict says of it."""

from collections import Counter
from collections.abc import Sequence

from draftgate.evidence.view import Evidence
from draftgate.settings.server import YOURS
from draftgate.study.verdicts import Searched
from draftgate.subjects.server.search import records
from draftgate.subjects.server.search.records import NotSearched, PassCost, Standing


def searched(gate: Evidence, passed: Sequence[str]) -> Searched:
    """`passed` has the arms in the order of their trials."""
    table = {row.arm: row for row in gate.rows(records.STANDINGS.name, Standing)}
    chosen = table.get(passed[0]) if passed else None
    costs = gate.rows(records.COSTS.name, PassCost)
    rows = [
        (one.steps - 1) / 4 for one in costs if (one.drafter, one.clients, one.width) == ("", 1, 5)
    ]
    return Searched(
        arm=passed[0] if passed else None,
        methods=Counter(row.method for row in table.values()),
        not_searched={
            one.what: one.why for one in gate.rows(records.NOT_SEARCHED.name, NotSearched)
        },
        raced=sum(row.prompts > 0 for row in table.values()),
        predicted=chosen.predicted if chosen else None,
        yours=table[YOURS].estimate if YOURS in table else None,
        row_steps=max(0.0, rows[len(rows) // 2]) if rows else None,
    )
