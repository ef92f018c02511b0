"""From the standings to the settings that the gate tries, in order."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from draftgate.backends.servers.server import Server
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


def best_loaded(table: Sequence[Standing], chosen: Standing) -> Standing | None:
    """Of the settings that were raced, or share a method with one. `chosen` wins a tie.

    None if every setting loses under load.
    """
    checked = {row.method for row in table if row.prompts and row.replay_agrees is not False}
    known = [row for row in table if (row.prompts or row.method in checked) and drafts_enough(row)]
    best = max([chosen, *known], key=lambda row: row.loaded * (EVEN if row is chosen else 1))
    return best if best.loaded * EVEN >= 1 else None


def by_batch_size(
    table: Sequence[Standing], chosen: Standing, dialect: type[Server], clients: int
) -> Standing | None:
    """`chosen` with a table, if a shorter draft of its own, or none, does better at `clients`."""
    if not chosen.length or chosen.arm == YOURS or clients < 2:
        return None

    def with_length(row: Standing, length: int) -> str | None:
        return dialect.by_batch_size(row.flags, {1: length})

    alike = [
        row
        for row in table
        if row.length and row.arm != YOURS and with_length(row, 1) == with_length(chosen, 1)
    ]
    best = best_loaded(alike, chosen)
    length = best.length or 0 if best else 0
    # Halfway between the two loads at which the prices were measured.
    flags = dialect.by_batch_size(chosen.flags, {1: chosen.length, clients // 2 + 1: length})
    if not flags or length >= chosen.length:
        return None
    return replace(
        chosen,
        arm=f"{chosen.arm}_by_batch",
        flags=flags,
        loaded=best.loaded if best else 1.0,
        prompts=0,
        predicted_there=None,
        measured=None,
    )
