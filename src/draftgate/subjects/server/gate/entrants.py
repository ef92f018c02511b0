"""The arms that the gate tries: all that the user named, or the finalists of the search in turn."""

from collections.abc import Iterator

from draftgate.evidence.faults import inherited_faults
from draftgate.evidence.job import Job, Shards
from draftgate.settings.server import ORDINARY, YOURS
from draftgate.stats.outcomes import ArmOutcome
from draftgate.study.client_checks import COMPARED
from draftgate.subjects.server.fleet import Fleet
from draftgate.subjects.server.gate import records
from draftgate.subjects.server.gate.verdict import arm_rows
from draftgate.subjects.server.records import SearchSettings
from draftgate.subjects.server.search.discovery import NAMED_LENGTH, Discovery
from draftgate.subjects.server.search.records import STANDINGS, Standing

_MOST_FINALISTS = 3


def named_arms(job: Job, fleet: Fleet, shards: Shards) -> list[str]:
    found = Discovery(fleet, job.settings(SearchSettings).draft_models)
    for drafter in found.drafters():
        if drafter.name not in fleet.endpoints:
            fleet.add(drafter.name, found.setting(drafter, NAMED_LENGTH).flags)
    for what, why in found.missing.items():
        job.say(f"leaves out {what}: {why}")
    left_out = [records.LeftOut(*pair) for pair in found.missing.items()]
    shards.add(lambda: {records.LEFT_OUT: left_out})
    return [name for name in fleet.endpoints if name != ORDINARY]


def next_finalists(job: Job, fleet: Fleet, shards: Shards) -> Iterator[str]:
    """Until one passes. A method with a fault gets no second try under another setting."""

    def outcomes() -> dict[str, ArmOutcome]:
        checks, compared = (shards.so_far(one).to_pandas() for one in (records.CHECKS, COMPARED))
        return {one.arm: one.outcome for one in arm_rows(job, checks, compared)}

    if YOURS in fleet.endpoints:  # It is in service, so it is always tried.
        yield YOURS
    if not (table := job.rows(STANDINGS.name, Standing)):  # Any method will show why.
        name, flags = next(iter(fleet.dialect.PRESETS.items()))
        fleet.add(name, flags)
        yield name
    tries = 0
    for row in sorted((row for row in table if row.place), key=lambda row: row.place or 0):
        wrong = {arm for arm, outcome in outcomes().items() if outcome is ArmOutcome.FAULT}
        wrong |= inherited_faults(job).keys() - {row.arm}
        spoiled = {part for one in table if one.arm in wrong for part in one.parts}
        if row.arm != YOURS and tries < _MOST_FINALISTS and spoiled.isdisjoint(row.parts):
            tries += 1
            fleet.add(row.arm, row.flags)
            yield row.arm
        if (outcome := outcomes().get(row.arm)) and outcome.passed:
            return
