import pandas as pd
import pytest

from draftgate.stats.bootstrap import Bootstrap, throughput_ratio


def requests(slow_ms, fast_ms):
    rows = [("slow", f"s{at}", slow_ms) for at in range(8)]
    rows += [("fast", f"f{at}", fast_ms) for at in range(24)]
    frame = pd.DataFrame(rows, columns=["stratum", "prompt_id", "ms"])
    return frame.assign(document=frame["prompt_id"], tokens=10)


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        ({}, 100 / (0.25 * 125 + 0.75 * 50)),
        ({"slow": 0.9, "fast": 0.1}, 100 / (0.9 * 125 + 0.1 * 50)),
    ],
)
def test_a_pooled_speed_up_is_that_of_the_traffic_and_not_of_the_sample(shares, expected):
    bootstrap = Bootstrap(0.95, 200, 0, shares=shares)
    found = throughput_ratio(requests(125, 50), requests(100, 100), bootstrap)
    assert found.value == pytest.approx(expected)
    assert found.low < expected < found.high
