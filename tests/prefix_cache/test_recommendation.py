from dataclasses import replace

import pytest

from draftgate.prefix_cache.recommendation import Observed, recommend

GOOD = Observed(
    {16: 2.0, 1: 1.2}, warmups=3, repetitions=30, other_cores=0.25, boards=90, solved=1, differing=0
)


@pytest.mark.parametrize(
    ("change", "batches", "cause"),
    [
        ({}, (1, 16), "above_bar"),
        ({"lows": {1: 1.05}}, (1,), "above_bar"),
        ({"lows": {1: 0.8, 16: 2.0}}, (16,), "above_bar"),
        ({"lows": {1: 0.8, 16: 1.049}}, (), "not_above_bar"),
        ({"lows": {1: None}}, (), "not_above_bar"),
        ({"lows": {}}, (), "nothing_timed"),
        ({"differing": 1}, (), "outputs_differ"),
        ({"solved": 0}, (), "nothing_solved"),
        ({"warmups": 2}, (), "too_few"),
        ({"repetitions": 29}, (), "too_few"),
        ({"other_cores": 0.26}, (), "contention"),
    ],
)
def test_the_cache_is_enabled_only_where_the_evidence_holds(change, batches, cause):
    advice = recommend(replace(GOOD, **change), min_speedup=1.05, max_contention=0.25)
    assert advice.verdict == ("enable" if batches else "keep experimental")
    assert advice.batches == batches
    assert advice.cause == cause
