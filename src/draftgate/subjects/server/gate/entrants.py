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
    table, tried = job.rows(STANDINGS.name, Standing), list[str]()
    faulty = {*inherited_faults(job)}
    for row in sorted((row for row in table if row.place), key=lambda row: row.place or 0):
        spoiled = {part for one in table if one.arm in faulty for part in one.parts}
        if len(tried) == _MOST_FINALISTS or (row.arm not in faulty and spoiled & {*row.parts}):
            continue
        if row.arm != YOURS:
            fleet.add(row.arm, row.flags)
        tried.append(row.arm)
        yield row.arm
        checks, compared = (shards.so_far(one).to_pandas() for one in (records.CHECKS, COMPARED))
        outcomes = {one.arm: one.outcome for one in arm_rows(job, checks, compared)}
        if outcomes.get(row.arm) is ArmOutcome.FAULT:
            faulty.add(row.arm)
        elif row.arm in outcomes and outcomes[row.arm].passed:
            break
    if YOURS in fleet.endpoints and YOURS not in tried:  # It is in service, so it is always tried.
        yield YOURS
