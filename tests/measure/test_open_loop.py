"""Arrivals that do not wait for a server, and the stretches of a log that give them."""

import numpy as np
import pytest
from support.queueing import Queue

from draftgate.backends.protocol import Sampling
from draftgate.measure.arrivals import Mix, closed_loop, timestamps
from draftgate.measure.load_replay import LoadReplay
from draftgate.measure.logged_load import LoggedLoad

MIX = Mix({name: [at] for at, name in enumerate("abcdef")}, [4])


def replayed(queue, schedule):
    return LoadReplay(queue, Sampling(), len(schedule), 0, queue).run(schedule)


def test_a_burst_is_sent_at_once_and_its_wait_counts():
    queue = Queue(lambda _: 1000.0)
    rows = replayed(queue, timestamps(MIX, [0, 0, 0, 10, 10, 10], 0)).requests
    assert [at_ms for at_ms, _ in queue.sent] == pytest.approx([0, 0, 0, 10, 10, 10], abs=0.01)
    assert [row.completion_ms for row in rows] == pytest.approx(
        [1000, 2000, 3000, 3990, 4990, 5990]
    )


def test_a_client_that_is_late_hides_nothing():
    queue = Queue(lambda _: 100.0, slots=6)
    submit = queue.submit
    queue.submit = lambda query: (queue.sleep_ms(500), submit(query))[1]
    rows = replayed(queue, timestamps(MIX, [0, 1, 2], 0)).requests
    assert rows[-1].completion_ms >= 1598


def test_a_pause_with_nothing_to_do_costs_no_time_and_changes_no_latency():
    queue = Queue(lambda _: 100.0)
    replay = replayed(queue, timestamps(MIX, [0, 3.6e6, 3.6e6 + 50], 0))
    assert queue.slept_ms < 100
    assert [row.completion_ms for row in replay.requests] == pytest.approx([100, 100, 150])
    assert replay.wall_ms == pytest.approx(3.6e6 + 200)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("room", [6, 1])
def test_a_later_turn_is_sent_only_when_the_one_before_it_has_ended(seed, room):
    mix = Mix(MIX.prompts, [4], turns={"a": ("x", 5), "b": ("x", 1), "c": ("x", 3), "d": ("y", 1)})
    schedule = timestamps(mix, range(6), seed)
    rows = replayed(Queue(lambda _: 100.0, slots=6, room=room), schedule).requests
    turns = [row for row in rows if row.prompt_id in "abc"]
    assert [row.prompt_id for row in turns] == ["b", "c", "a"]
    for earlier, later in zip(turns, turns[1:], strict=False):  # noqa: RUF007
        assert later.arrival_ms >= earlier.arrival_ms + (earlier.completion_ms or 0)
    assert not any(one.after for one in closed_loop(mix, 6, 6, seed))


def test_a_log_has_a_mean_a_busiest_minute_and_stretches_from_quiet_to_busy():
    times = np.sort(np.r_[np.arange(0, 600e3, 10e3), 300e3 + np.arange(30) * 500.5])
    log = LoggedLoad(times, replicas=1, seed=0)
    assert (log.mean_per_s, log.peak_per_s) == pytest.approx((89 / 590, 36 / 60))
    assert 300e3 <= log.peak(10)[0] < log.peak(10)[-1] < 315e3
    spans = sorted(one[-1] - one[0] for one in log.stretches(10, 3))
    assert (spans[0] < 5e3, spans[1:]) == (True, [90e3, 90e3])
    assert LoggedLoad(times, replicas=3, seed=0).mean_per_s == pytest.approx(0.05, rel=0.05)


def test_times_in_whole_minutes_make_no_bursts():
    log = LoggedLoad(np.repeat(np.arange(20) * 60e3, 30), replicas=1, seed=0)
    assert np.ptp(log.peak(10)) > 3e3
