"""From the search's tables to what the verdict says of it."""

import math
from collections import Counter
from collections.abc import Sequence

from draftgate.evidence.view import Evidence
from draftgate.study.verdicts import Searched
from draftgate.subjects.server.records import SearchSettings
from draftgate.subjects.server.search import records
from draftgate.subjects.server.search.finalists import best_loaded
from draftgate.subjects.server.search.records import NotSearched, PassCost, Standing, Width


def searched(gate: Evidence, passed: Sequence[str]) -> Searched:
    table = {row.arm: row for row in gate.rows(records.STANDINGS.name, Standing)}
    places = {arm: row.place for arm, row in table.items() if row.place}
    arm = min(passed, key=lambda name: places.get(name, math.inf), default=None)
    chosen = table.get(arm or "")
    costs = gate.rows(records.COSTS.name, PassCost)
    rows = [
        (one.steps - 1) / 4 for one in costs if (one.drafter, one.clients, one.width) == ("", 1, 5)
    ]
    clients = gate.settings(SearchSettings).clients
    loaded = best_loaded([*table.values()], chosen) if chosen and clients > 1 else chosen
    return Searched(
        clients=clients,
        best_loaded=None if loaded is chosen else loaded.flags if loaded else "",
        arm=arm,
        methods=Counter(
            row.method for row in table.values() if row.prompts or row.replay_agrees is not False
        ),
        not_searched={
            one.what: one.why for one in gate.rows(records.NOT_SEARCHED.name, NotSearched)
        },
        raced=sum(row.prompts > 0 for row in table.values()),
        predicted=chosen.predicted if chosen else None,
        row_steps=max(0.0, rows[len(rows) // 2]) if rows else None,
        added_steps={one.length: one.added_steps for one in gate.rows(records.WIDTHS.name, Width)},
    )
