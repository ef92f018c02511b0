"""From the standings to the settings that the gate tries, in order."""

from collections.abc import Collection, Iterator, Sequence

from draftgate.settings.server import YOURS
from draftgate.subjects.server.search.records import Standing

EVEN = 1.02  # Settings that differ by less for one client are tied.
_PAYS = 1.05
_LEAST_DRAFTED = 0.01


def drafts_enough(row: Standing) -> bool:
    """One that hardly drafts is the ordinary server, and says nothing of speculation."""
    return row.drafted_share >= _LEAST_DRAFTED


def finalists(table: Sequence[Standing], running: Collection[str] = ()) -> Iterator[Standing]:
    """One of each method. A tie goes to the user's own setting, then to one that is `running`."""
    checked = {row.method for row in table if row.prompts and row.replay_agrees is not False}
    left = [*table]
    while left:
        known = [row for row in left if row.prompts or row.method in checked] or left
        field = [row for row in known if drafts_enough(row)] or known
        field = [row for row in field if min(row.estimate, row.loaded) >= _PAYS] or field
        fastest = max(row.estimate for row in field)
        tied = [row for row in field if row.estimate * EVEN >= fastest]
        best = max(
            tied, key=lambda row: (row.arm == YOURS, row.arm in running, row.estimate * row.loaded)
        )
        yield best
        left = [row for row in left if row.method != best.method]
