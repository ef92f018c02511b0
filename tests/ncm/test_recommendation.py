from dataclasses import replace

import pytest

from draftgate.ncm.recommendation import Observed, recommend

GOOD = Observed(
    {16: 2.0, 1: 1.2}, warmups=3, repetitions=30, other_cores=0.25, boards=90, solved=1, differing=0
)


@pytest.mark.parametrize(
    ("change", "batches", "words"),
    [
        ({}, (1, 16), "faster at batch 1, 16"),
        ({"lows": {1: 1.05}}, (1,), "1.05x faster"),
        ({"lows": {1: 0.8, 16: 2.0}}, (16,), "not at batch 1"),
        ({"lows": {1: 0.8, 16: 1.049}}, (), "at no batch size"),
        ({"lows": {1: None}}, (), "at no batch size"),
        ({"lows": {}}, (), "skipped"),
        ({"differing": 1}, (), "differ on 1 of 90"),
        ({"solved": 0}, (), "solves no test board"),
        ({"warmups": 2}, (), "3 warm-ups"),
        ({"repetitions": 29}, (), "30 repetitions"),
        ({"other_cores": 0.26}, (), "0.26 cores"),
    ],
)
def test_the_cache_is_enabled_only_where_the_evidence_holds(change, batches, words):
    advice = recommend(replace(GOOD, **change), min_speedup=1.05, max_contention=0.25)
    assert advice.verdict == ("enable" if batches else "keep experimental")
    assert advice.batches == batches
    assert words in advice.reason
