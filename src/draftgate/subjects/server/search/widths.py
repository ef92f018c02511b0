"""What a pass with a full draft costs. A trained drafter has one in every pass; lookups seldom."""

import time
from collections.abc import Iterator, Sequence

from draftgate.backends.servers.settings import Setting
from draftgate.errors import ServerError
from draftgate.evidence.job import Job
from draftgate.stats.needed import LENGTHS
from draftgate.subjects.server.fleet import Fleet
from draftgate.subjects.server.search import track
from draftgate.subjects.server.search.records import Width
from draftgate.subjects.server.search.standings import Recording

_LENGTHS = (1, 3, LENGTHS[-1])
_REQUESTS, _LEAST_DRAFTS = 3, 12


def timed_widths(
    job: Job, fleet: Fleet, recordings: Sequence[Recording], until: float
) -> Iterator[Width]:
    """These settings are never candidates. Each gets a few requests, if there is time."""
    longest = sorted(recordings, key=lambda one: -one.lap.tokens)[:_REQUESTS]
    for at, length in enumerate(_LENGTHS):
        if not (flags := fleet.dialect.always_drafting(length)):
            return
        name, now = f"drafts_of_{length}", time.monotonic()
        job.say(f"times passes with drafts of {length}")
        fleet.add(name, flags)
        try:
            own_until = now + (until - now) / (len(_LENGTHS) - at)
            yield from _timed(fleet, Setting(name, name, flags, length), longest, own_until)
        except ServerError as error:  # This build lacks that method.
            job.say(f"leaves out {name}: {error}")
            return
        finally:
            fleet.release(name)


def _timed(
    fleet: Fleet, setting: Setting, recordings: Sequence[Recording], until: float
) -> Iterator[Width]:
    server, drafts, added = fleet.server(setting.name), 0.0, 0.0
    assert setting.length
    for recording in recordings:
        lap = track.short_lap(server, recording)
        if lap.drafted and lap.accepted is not None:
            steps = lap.decode_ms / track.step_ms(fleet.ordinary(), recording)
            drafts += lap.drafted / setting.length
            added += steps - (lap.tokens - 1 - lap.accepted)
        if drafts >= _LEAST_DRAFTS and time.monotonic() > until:
            break
    if drafts >= _LEAST_DRAFTS:
        yield Width(setting.length, drafts, max(0.0, added / drafts))
