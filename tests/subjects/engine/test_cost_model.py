import numpy as np
import pandas as pd
import pytest
from support.families import tiny

from draftgate.decoding.costs import Cost, CostTable
from draftgate.evidence.names import POOLED
from draftgate.subjects.engine.passes import time_passes
from draftgate.subjects.engine.prediction import CostModel, FittedCosts
from draftgate.subjects.engine.screening import Screening
from draftgate.targets.fused.engine import FusedTarget


def model_of(verify_ms):
    passes = pd.DataFrame({"rows": list(verify_ms), "verify_ms": list(verify_ms.values())})
    return CostModel(passes.assign(batch=1, context=50, state_ms=0.0))


def rounds_of(*counts, prompt="p", **times):
    """From pairs of drafted and committed tokens."""
    frame = pd.DataFrame(counts, columns=["drafted", "committed"])
    times = {"verify_ms": 0.0, "state_ms": 0.0, "propose_ms": 0.0} | times
    return frame.assign(prompt_id=prompt, committed_length=55, **times)


def fitted(table, live=None, prompts=("p",)):
    live = rounds_of((0, 1), verify_ms=table[1]) if live is None else live
    prefills = pd.DataFrame({"prompt_id": prompts, "document": prompts, "prefill_ms": 100.0})
    return FittedCosts(model_of(table), live, prefills)


def test_the_table_takes_medians_and_keeps_a_cliff():
    samples = [(1, 10), (1, 11), (1, 90), (2, 30), (3, 20)]
    table = CostTable(Cost(1, 100, rows, ms) for rows, ms in samples)
    assert [table.verify_ms(rows, 100) for rows in (1, 2, 3, 4)] == [11, 30, 20, 20]


def test_the_table_is_linear_between_and_beyond_contexts_and_batches():
    table = CostTable([Cost(1, 100, 1, 10), Cost(1, 200, 1, 20), Cost(3, 100, 1, 30)])
    assert [table.verify_ms(1, context) for context in (50, 150, 400)] == [10, 15, 40]
    assert table.verify_ms(1, 100, batch=2) == 20


def test_a_prediction_pays_for_rejected_rows_drafting_and_prefill():
    rounds = rounds_of((2, 3), (2, 1), propose_ms=2.0)
    found = fitted({1: 10, 2: 11, 3: 13}).predict(rounds, ["p"])
    assert found.predicted_decode_speedup == pytest.approx(40 / 30)
    assert found.predicted_speedup == pytest.approx(140 / 130)
    assert found.predicted_low is None  # One document.


def test_live_rounds_overrule_the_table_width_by_width():
    steps = rounds_of(*[(0, 1)] * 900, verify_ms=19.0, state_ms=1.0)
    wide = rounds_of(*[(2, 1)] * 900, verify_ms=40.0)
    costs = fitted({1: 10, 2: 10, 3: 10}, pd.concat([steps, wide]))
    timed, untimed = (costs.predict(rounds_of((n, 2)), ["p"]) for n in (2, 1))
    assert timed.predicted_decode_speedup == pytest.approx(2 * 20 / 40, rel=0.01)
    assert untimed.predicted_decode_speedup == pytest.approx(2 * 20 / 30, rel=0.01)


@pytest.mark.slow
def test_the_interval_of_a_prediction_covers_new_documents_and_noisy_costs():
    random, prompts, covered = np.random.default_rng(0), list("abcdef"), []
    for _ in range(150):
        live, trials = [], []
        for name in prompts:
            for drafted, ms in ((0, 10), (2, 15)):
                noisy = ms * random.lognormal(0, 0.1)
                live.append(rounds_of(*[(drafted, 1)] * 50, prompt=name, verify_ms=noisy))
            hits = random.binomial(2, random.beta(4, 4), 30)
            trials.append(rounds_of(*[(2, 1 + hit) for hit in hits], prompt=name))
        costs = fitted({1: 10, 2: 12, 3: 14}, pd.concat(live), prompts)
        found = costs.predict(pd.concat(trials), prompts)
        covered.append(found.predicted_decode_low <= 2 * 10 / 15 <= found.predicted_decode_high)
    assert 0.9 <= np.mean(covered) < 1


def test_the_ceiling_takes_the_cap_with_the_cheapest_rows():
    costs = fitted({1: 10, 2: 10, 3: 10, 4: 80})
    streams = pd.DataFrame({"prompt_id": ["p"], "prompt_tokens": 50, "output_tokens": 13})
    cap, rounds = costs.ceiling(streams)
    assert (cap, costs.predict(rounds, ["p"]).predicted_decode_speedup) == (2, pytest.approx(3))


def screening_of(documents, drafting_ms=0.0, live_drafting_ms=0.0):
    """`a@2` is far the better arm in stratum x, and `b@2` slightly the better in y."""
    hits = {("x", "a"): 3, ("x", "b"): 1, ("y", "a"): 1, ("y", "b"): 2}
    rounds = pd.concat(
        rounds_of((2, n), (2, 1), prompt=f"{stratum}{at}", propose_ms=drafting_ms).assign(
            stratum=stratum, drafter=name, arm=f"{name}@2", cap=2, method="replay", depth=2
        )
        for (stratum, name), n in hits.items()
        for at in range(documents)
    ).reset_index(drop=True)
    rounds["accepted"] = rounds["committed"] - 1
    paired = rounds.query("prompt_id == 'x0' and drafter == 'a'")
    paired = paired.assign(verify_ms=10.0, propose_ms=live_drafting_ms)
    prefills = rounds[["prompt_id", "stratum"]].assign(document=rounds["prompt_id"], prefill_ms=9.0)
    return Screening(model_of({1: 10, 2: 10, 3: 10}), rounds, paired, prefills)


@pytest.mark.parametrize(("documents", "choice"), [(6, ("a@2", True)), (12, ("b@2", False))])
def test_a_stratum_with_few_tune_documents_borrows_the_pooled_choice(documents, choice):
    best = {one.stratum: one for one, _, _ in screening_of(documents).ranking() if one.rank == 1}
    assert (best["y"].arm, best["y"].borrowed) == choice
    assert best[POOLED].arm == "a@2"


def test_a_replayed_drafter_is_charged_the_drafting_time_of_its_live_request():
    rounds = screening_of(2, drafting_ms=1.0, live_drafting_ms=3.0).rounds
    assert rounds.groupby("drafter")["propose_ms"].mean().to_dict() == {"a": 3, "b": 1}


def test_passes_are_timed_inside_a_context_too_small_for_all_of_them():
    target = FusedTarget(tiny("llama", max_position_embeddings=24))
    samples = time_passes(target, 2, 19, [1, 3, 5], repeats=10, seed=0)
    assert sorted(sample.rows for sample in samples) == [1] * 10 + [3] * 10 + [5] * 10
    assert max(sample.cached + sample.rows for sample in samples) <= 24
