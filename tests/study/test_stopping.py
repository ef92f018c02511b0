import itertools
import math
from collections import Counter

import numpy as np
import pytest
from support.studies import Bench, listed, settings

from draftgate.stats.outcomes import Cause, Ended, Serve
from draftgate.study.frozen_rows import PromptRow
from draftgate.study.prompts import Encoded, by_document, spread
from draftgate.study.sample import Sample
from draftgate.study.stopping import StoppingRule, looks_of

ONE = Sample(listed(all=128), {}, 0)
STRATA = ("clear", "late", "never", "loses")
TEST = [Encoded(f"{s}/{at}", "test", s, f"d{at:02}", [1]) for s in STRATA for at in range(32)]


def steady(sample, speedups):
    """Each request takes a second without speculation."""
    arm_ms = np.broadcast_to(1000 / np.asarray(speedups, float), len(sample.prompts))
    return np.stack([arm_ms, np.full(len(arm_ms), 1000.0)], axis=1)


@pytest.mark.parametrize(
    ("speedup", "verdict", "documents", "ended"),
    [
        (2.0, Serve.ON, 64, Ended.SETTLED),
        (1.18, Serve.ON, 64, Ended.SETTLED),
        (0.8, Serve.OFF, 32, Ended.SETTLED),
        (1.05, Serve.INCONCLUSIVE, 128, Ended.OUT_OF_DOCUMENTS),
    ],
)
def test_timing_goes_on_until_a_look_settles_it(speedup, verdict, documents, ended):
    row = Bench(ONE, steady(ONE, speedup)).overall()
    assert (row.verdict, row.documents, row.ended) == (verdict, documents, ended)
    assert row.confidence == pytest.approx(1 - 0.05 * documents / (32 + 64 + 128))


@pytest.mark.parametrize(("minutes", "documents"), [(0, 32), (0.15, 37)])
def test_the_budget_counts_from_the_first_look(minutes, documents):
    row = Bench(ONE, steady(ONE, 1.05)).overall(f"decision.max_minutes={minutes}")
    assert (row.documents, row.ended) == (documents, Ended.OUT_OF_TIME)


def test_an_ordinary_output_that_we_cut_off_neither_flatters_the_arm_nor_is_timed_again():
    ms, endless = steady(ONE, 0.9), np.arange(128) == 3
    ms[3] = 15e3, 130e3
    loops = np.stack([endless, endless], axis=1)
    rule, pairs = Bench(ONE, ms, columns={"endless": endless, "loops": loops}).run()
    row = rule.overall(pairs)
    assert (row.verdict, row.speedup) == (Serve.OFF, pytest.approx(0.9, abs=0.05))
    assert np.isnan(pairs.again_ms[3]).all()


def test_each_stop_by_the_clock_takes_half_of_what_its_look_has_left():
    bench, errors = Bench(ONE, steady(ONE, 1.05)), []
    rule = StoppingRule(ONE, settings(), stops=[40, 50])
    for first, last in itertools.pairwise([0, 40, 50, 64]):
        errors.append(1 - rule.overall(bench(range(first, last), math.inf)).confidence)
    assert errors == pytest.approx([0.05 * 64 / 224 * share for share in (0.5, 0.25, 0.25)])


def test_once_the_answer_is_settled_only_open_strata_are_timed_further():
    sample = Sample(listed(**dict.fromkeys(STRATA, 32)), {}, 0)
    bench = Bench(sample, steady(sample, np.array([9, 3, 1.05, 0.8])[sample.stratum_of]))
    rule, pairs = bench.run("decision.strata_minutes=1")
    clear, late, never, loses = rule.strata(pairs)
    assert (clear.verdict, late.verdict, loses.verdict) == (Serve.ON, Serve.ON, Serve.OFF)
    assert (never.verdict, never.ended) == (Serve.INCONCLUSIVE, Ended.OUT_OF_TIME)
    assert loses.documents < never.documents < 32
    assert never.confidence == pytest.approx(1 - 0.05 / 8)
    overall = rule.overall(pairs)
    assert (overall.verdict, overall.documents) == (Serve.ON, len(pairs.places))


def test_later_timings_that_contradict_a_settled_look_unsettle_it():
    sample = Sample(listed(a=64, b=64), {}, 0)
    slows_down = np.where(np.arange(128) < 32, np.array([3, 1.05])[sample.stratum_of], 0.2)
    row = Bench(sample, steady(sample, slows_down)).overall()
    assert (row.verdict, row.cause) == (Serve.INCONCLUSIVE, Cause.CONTRADICTED)
    assert row.speedup < 1


@pytest.mark.parametrize(
    ("stalls", "counted", "verdict"),
    [({3: 0}, False, Serve.ON), ({3: 1, 9: 1}, False, Serve.ON), ({3: 0, 9: 0}, True, Serve.OFF)],
)
def test_one_stall_is_excused_and_those_that_recur_on_the_arm_count(stalls, counted, verdict):
    stall_ms = np.zeros((128, 2))
    stall_ms[[*stalls], [*stalls.values()]] = 10_000
    rule, pairs = Bench(ONE, steady(ONE, 1.4), stall_ms=stall_ms).run("decision.max_minutes=0")
    assert dict(np.argwhere(pairs.stalled).tolist()) == stalls
    assert pairs.stalls_recur == counted
    row = rule.overall(pairs)
    assert row.speedup == pytest.approx(32 / (32 / 1.4 + 20 * counted), rel=0.04)
    assert (row.verdict is Serve.ON) == (verdict is Serve.ON)


def test_an_arm_that_stalled_once_is_timed_on_until_it_may_stall_again():
    stall_ms = np.zeros((128, 2))
    stall_ms[[3, 50, 70, 100], 0] = 10_000
    row = Bench(ONE, steady(ONE, 1.4), stall_ms=stall_ms).overall()
    assert row.documents > 32
    assert row.verdict is not Serve.ON


def test_a_rare_stratum_that_takes_much_of_the_time_is_in_the_first_look():
    sample = Sample(listed(usual=128, rare=7), {"usual": 0.995, "rare": 0.005}, 0)
    ms = steady(sample, np.where(sample.stratum_of == 0, 1.3, 0.6))
    ms[sample.stratum_of == 1] *= 100
    assert 1 in sample.stratum_of[: sample.first_look]
    assert Bench(sample, ms).overall().verdict is not Serve.ON


def test_a_request_that_is_as_slow_the_second_time_is_no_stall():
    rule, pairs = Bench(ONE, steady(ONE, np.where(np.arange(128) == 3, 0.1, 1.4))).run()
    assert np.isfinite(pairs.again_ms[3]).all()
    assert not pairs.stalled.any()
    assert rule.overall(pairs).speedup < 1.31


@pytest.mark.parametrize("sampled", [False, True])
def test_an_arm_that_runs_on_is_not_faster(sampled):
    columns = {"tokens": np.tile([64.0, 32.0], (128, 1)), "sampled": np.full(128, sampled)}
    row = Bench(ONE, steady(ONE, 0.85), columns=columns).overall()
    assert (row.verdict, row.speedup) == (Serve.OFF, pytest.approx(0.85, rel=0.04))


def test_an_arm_that_stops_early_is_not_faster():
    row = Bench(
        ONE, steady(ONE, 1.5), columns={"tokens": np.tile([32.0, 64.0], (128, 1))}
    ).overall()
    assert (row.verdict, row.speedup) == (Serve.OFF, pytest.approx(0.75, rel=0.04))


@pytest.mark.parametrize(
    ("columns", "verdict", "cause"),
    [
        ({"sent_before": np.arange(128) == 5}, Serve.INCONCLUSIVE, Cause.REMEMBERED),
        ({"resent": np.arange(128) % 3 == 0}, Serve.INCONCLUSIVE, Cause.RESENT),
        ({"resent": np.ones(128, bool)}, Serve.INCONCLUSIVE, Cause.RESENT),
        ({"loops": np.ones((128, 2), bool)}, Serve.INCONCLUSIVE, Cause.MOSTLY_LOOPS),
        ({"other_cores": np.ones(128)}, Serve.INCONCLUSIVE, Cause.CONTENTION),
        ({"tokens": np.ones((128, 2))}, Serve.OFF, Cause.NOTHING_TO_SPECULATE_ON),
    ],
)
def test_an_unsound_timing_gives_no_on(columns, verdict, cause):
    row = Bench(ONE, steady(ONE, 2), columns=columns).overall()
    assert (row.verdict, row.cause) == (verdict, cause)


def test_any_start_of_the_order_has_the_strata_in_their_shares():
    sample = Sample(listed(big=96, small=32), {"big": 0.75, "small": 0.25}, 0)
    assert np.bincount(sample.stratum_of[:32]).tolist() == [24, 8]


def test_strata_that_share_documents_begin_with_different_ones():
    shared = [PromptRow(one.prompt_id, "test", one.stratum, one.document, 1, False) for one in TEST]
    assert len({prompt.document for prompt in Sample(shared, {}, 0).prompts[:32]}) == 32


def test_many_small_strata_are_not_outweighed_by_the_one_that_is_always_timed():
    documents = {"big": 64} | {f"small {at}": 16 for at in range(100)}
    sample = Sample(listed(**documents), dict.fromkeys(documents, 0.005) | {"big": 0.5}, 0)
    row = Bench(sample, steady(sample, np.where(sample.stratum_of == 0, 2, 0.5))).overall()
    assert (row.verdict, row.speedup) == (Serve.OFF, pytest.approx(0.8, rel=0.05))


def test_a_document_weighs_as_its_requests():
    requests = np.where(np.arange(40) < 4, 9, 1)
    rows = [
        PromptRow(
            str(at), "test", "all", str(at), 1, False, requests=own, priority=own * 40 / (at + 1)
        )
        for at, own in enumerate(requests)
    ]
    sample = Sample(rows, {}, 0)
    row = Bench(sample, steady(sample, np.where(requests > 1, 0.5, 2))).overall()
    assert row.speedup == pytest.approx(0.8, rel=0.08)


@pytest.mark.parametrize(
    ("first", "available", "looks"),
    [(32, 128, [32, 64, 128]), (32, 131, [32, 64, 131]), (32, 24, [24]), (32, 50, [32, 50])],
)
def test_looks_double_up_to_the_whole_split(first, available, looks):
    assert looks_of(first, available) == looks


def test_a_subsample_takes_strata_in_turn_and_as_many_documents_as_it_can():
    chosen = spread(TEST, 8)
    assert set(Counter(one.stratum for one in chosen).values()) == {2}
    assert len({one.document for one in chosen}) == 8
    assert len(spread(TEST, None)) == len(spread(TEST, 999)) == len(TEST)


def test_groups_for_schedules_share_no_document_and_are_never_empty():
    groups = by_document(TEST, 5)
    assert sum(len({one.document for one in group}) for group in groups) == 32
    assert all({one.stratum for one in group} == set(STRATA) for group in groups)
    assert [len(group) for group in by_document(TEST[:2], 5)] == [1, 1]
