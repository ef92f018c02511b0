import pandas as pd
import pytest
from support.families import tiny

from draftgate.analysis.costs import Cost, CostTable
from draftgate.analysis.prediction import CostModel
from draftgate.experiment.passes import time_passes
from draftgate.targets.fused.engine import FusedTarget


def model_of(verify_ms, prefill_ms=100.0):
    passes = pd.DataFrame({"rows": list(verify_ms), "verify_ms": list(verify_ms.values())})
    prefills = pd.DataFrame({"context": [50], "prefill_ms": [prefill_ms]})
    return CostModel(passes.assign(batch=1, context=50, state_ms=0.0), prefills)


def test_the_table_takes_medians_and_keeps_a_cliff():
    samples = [(1, 10), (1, 11), (1, 90), (2, 30), (3, 20)]
    table = CostTable(Cost(1, 100, rows, ms) for rows, ms in samples)
    assert [table.verify_ms(rows, 100) for rows in (1, 2, 3, 4)] == [11, 30, 20, 20]


def test_the_table_is_linear_between_and_beyond_contexts_and_batches():
    table = CostTable([Cost(1, 100, 1, 10), Cost(1, 200, 1, 20), Cost(3, 100, 1, 30)])
    assert [table.verify_ms(1, context) for context in (50, 150, 400)] == [10, 15, 40]
    assert table.verify_ms(1, 100, batch=2) == 20


def test_a_prediction_pays_for_rejected_rows_drafting_and_prefill():
    rounds = pd.DataFrame({"drafted": [2, 2], "committed": [3, 1], "committed_length": [54, 55]})
    found = model_of({1: 10, 2: 11, 3: 13}).predict(rounds.assign(propose_ms=2.0), [50])
    assert found.predicted_decode_speedup == pytest.approx(40 / 30)
    assert found.predicted_speedup == pytest.approx(140 / 130)


def test_the_ceiling_takes_the_cap_with_the_cheapest_rows():
    cap, perfect = model_of({1: 10, 2: 10, 3: 10, 4: 80}).ceiling([50], [13])
    assert (cap, perfect.predicted_decode_speedup) == (2, pytest.approx(3))


def test_passes_are_timed_inside_a_context_too_small_for_all_of_them():
    target = FusedTarget(tiny("llama", max_position_embeddings=24))
    samples = time_passes(target, 2, 19, [1, 3, 5], repeats=10, seed=0)
    assert sorted(sample.rows for sample in samples) == [1] * 10 + [3] * 10 + [5] * 10
    assert max(sample.cached + sample.rows for sample in samples) <= 24
