"""What a replay books when a server refuses a request."""

import itertools
import os
import sys

import pytest
from support import standin

from draftgate.backends.protocol import Sampling
from draftgate.backends.servers.connection import Connection
from draftgate.backends.servers.vllm import Vllm
from draftgate.host.child import Child
from draftgate.host.keeper import Orders
from draftgate.measure.arrivals import Arrival
from draftgate.measure.load_replay import LoadReplay
from draftgate.settings.server import ClientSettings, ConnectionSettings


@pytest.fixture
def replay():
    """One client sends three requests to a server of ours, and the second gets that status."""
    sleeper = [sys.executable, "-S", "-c", "import time; time.sleep(60)"]
    child = Child(Orders(sleeper, dict(os.environ)))

    def run(status):
        with standin.running(standin.Standin(standin.options([]))) as behind:
            count = itertools.count()
            behind.trouble = lambda body: status if next(count) == 1 else None
            connection = Connection("arm", behind.url, ConnectionSettings(), child=child)
            schedule = [
                Arrival(f"p{at}", [65, 66, at], 4, None, None if at else 0.0) for at in range(3)
            ]
            return LoadReplay(Vllm(connection, ClientSettings()), Sampling(), 1, 0).run(schedule)

    yield run
    child.stop()


@pytest.mark.parametrize("status", [429, 503])
def test_a_request_that_is_turned_away_is_dropped_at_once_and_has_no_times(replay, status):
    first, second, third = replay(status).requests
    assert (first.status, second.status, third.status) == ("completed", "dropped", "completed")
    assert (second.queue_ms, second.first_token_ms, second.completion_ms) == (None, None, None)
    assert third.arrival_ms - second.arrival_ms < 900  # A dying server would be given 1,000.


@pytest.mark.parametrize("status", [400, 500, 502])
def test_any_other_refusal_is_a_failure(replay, status):
    assert [row.status for row in replay(status).requests] == ["completed", "failed", "completed"]
