import pytest

from draftgate.pilot.plan import has_room
from draftgate.stats.interval import Ratio


@pytest.mark.parametrize(
    ("headroom", "room"),
    [
        (Ratio(1.0), True),
        (Ratio(1.2, 1.15, 1.25), True),
        (Ratio(1.2, 1.1, 1.3), True),
        (Ratio(1.2, 1.16, 1.24), False),
    ],
)
def test_a_pilot_is_ruled_out_only_if_the_whole_interval_of_its_headroom_is_short(headroom, room):
    assert has_room({"all": headroom}, 1.25)[0] is room


def test_room_in_any_one_stratum_lets_a_pilot_run():
    room, reason = has_room({"copy": Ratio(1.0, 1.0, 1.05), "open": Ratio(1.2, 1.1, 1.3)}, 1.25)
    assert room
    assert "in open" in reason
