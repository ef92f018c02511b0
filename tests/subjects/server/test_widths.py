from types import SimpleNamespace

import pytest

from draftgate.backends.servers.llama_cpp import LlamaCpp
from draftgate.errors import ServerError
from draftgate.subjects.server.search import track
from draftgate.subjects.server.search.records import Lap
from draftgate.subjects.server.search.widths import timed_widths

ADDED = {1: 1.0, 3: 2.0, 7: 2.5}


class Fleet:
    """Its servers are their draft lengths. A step takes 10 ms."""

    dialect = LlamaCpp

    def __init__(self, broken=None):
        self.running, self.broken = {}, broken

    def add(self, name, flags):
        self.running[name] = int(flags.split()[-1])

    def server(self, name):
        if self.running[name] == self.broken:
            raise ServerError("no such flag")
        return self.running[name]

    def ordinary(self):
        return 0

    def release(self, name):
        del self.running[name]


@pytest.mark.parametrize(
    ("drafts", "broken", "lengths"), [(20, None, [1, 3, 7]), (20, 3, [1]), (3, None, [])]
)
def test_a_width_costs_what_its_passes_took_beyond_plain_steps(
    monkeypatch, drafts, broken, lengths
):
    def lap(length, _):
        accepted = 7 if length else 0
        decode_ms = 10 * (47 - accepted + drafts * ADDED.get(length, 0))
        return Lap("", "", 1, 100, 48, 1, 1.0, decode_ms, drafts * length, accepted)

    monkeypatch.setattr(track, "short_lap", lap)
    fleet, job = Fleet(broken), SimpleNamespace(say=lambda _: None)
    found = timed_widths(job, fleet, [SimpleNamespace(lap=lap(0, None))] * 3, until=0)
    assert {one.length: one.added_steps for one in found} == {one: ADDED[one] for one in lengths}
    assert fleet.running == {}
