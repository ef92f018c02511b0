import itertools
from collections import Counter

import pandas as pd
import pytest

from draftgate.measure.timer import counterbalanced
from draftgate.stats.acceptance import acceptance, survival
from draftgate.stats.bootstrap import Bootstrap, throughput_ratio
from draftgate.stats.comparison import speed
from draftgate.stats.runs import Runs

BOOTSTRAP = Bootstrap(confidence=0.95, resamples=2000, seed=0)


def rounds_of(*counts):
    rows = [(drafted, accepted, accepted + 1, drafted) for drafted, accepted in counts]
    return pd.DataFrame(rows, columns=["drafted", "accepted", "committed", "depth"])


def requests_of(times_ms, *, tokens=10, repeats=1, prompts=1):
    rows = [
        (f"d{document}", f"d{document}/{prompt}", tokens, ms)
        for document, ms in enumerate(times_ms)
        for prompt, _ in itertools.product(range(prompts), range(repeats))
    ]
    return pd.DataFrame(rows, columns=["document", "prompt_id", "tokens", "ms"])


def test_four_rejected_drafts_are_a_hit_rate_of_zero_and_one_token_a_pass():
    found = acceptance(rounds_of((4, 0)))
    assert (found.hit_rate, found.tokens_per_pass) == (0, 1)


def test_passes_without_a_draft_count_for_tokens_per_pass_but_not_for_survival():
    rounds = rounds_of((0, 0), (1, 1), (3, 2), (3, 0))
    found = acceptance(rounds)
    assert (found.tokens_per_pass, found.empty_share, found.hit_rate) == (7 / 4, 1 / 4, 3 / 7)
    curve = [(p.survived, p.drafting_passes, p.reached, p.conditional) for p in survival(rounds)]
    assert curve == [(2, 3, 3, 2 / 3), (1, 3, 1, 1), (0, 3, 1, 0)]


def test_throughput_is_pooled_and_not_a_mean_of_rates():
    ratio = throughput_ratio(requests_of([1, 99]), requests_of([10, 90]), BOOTSTRAP)
    assert ratio.value == pytest.approx(1)


def test_under_eight_documents_there_is_no_interval_however_many_prompts():
    few = requests_of(range(1, 8), prompts=5, repeats=3)
    assert throughput_ratio(few, few, BOOTSTRAP).low is None


def test_pairing_cancels_the_differences_between_documents():
    times = [1, 10, 100, 3, 30, 300, 7, 70]
    ratio = throughput_ratio(requests_of(times), requests_of([2 * ms for ms in times]), BOOTSTRAP)
    assert (ratio.low, ratio.value, ratio.high) == pytest.approx((2, 2, 2))


def test_repeats_and_sibling_prompts_do_not_narrow_the_interval():
    def interval(**copies):
        sides = requests_of(range(5, 15), **copies), requests_of([10] * 10, **copies)
        ratio = throughput_ratio(*sides, BOOTSTRAP)
        return ratio.low, ratio.high

    assert interval()[1] - interval()[0] > 0.2
    assert interval(repeats=5, prompts=3) == pytest.approx(interval())


def test_a_burst_shows_as_zero_gaps_and_break_even_counts_every_part_of_a_round():
    def runs(counts, at_ms, **times):
        request = {"request": "r", "document": "d", "prompt_id": "p", "output_tokens": 5}
        request |= {"prefill_ms": 10.0, "total_ms": at_ms[-1], "peak_memory_bytes": 1}
        request |= {"identity": "identical", "other_cores": 0.0, "repeat": 0}
        rounds = rounds_of(*counts).assign(request="r", at_ms=at_ms, **times)
        return Runs(pd.DataFrame([request]), rounds)

    ordinary = runs([(0, 0)] * 4, [20, 30, 40, 50], propose_ms=0, verify_ms=10, state_ms=0)
    found = speed(runs([(4, 3)], [30], propose_ms=4, verify_ms=15, state_ms=1), ordinary, BOOTSTRAP)
    assert (found.speedup, found.decode_speedup) == pytest.approx((50 / 30, 2))
    assert (found.gap_p50_ms, found.gap_max_ms, found.break_even_accepted) == (0, 20, 1)


def test_each_arm_takes_each_place_and_precedes_each_other_equally_often():
    orders = [counterbalanced("abcd", turn) for turn in range(8)]
    assert set(Counter(pair for order in orders for pair in enumerate(order)).values()) == {2}
    assert set(Counter(p for o in orders for p in itertools.combinations(o, 2)).values()) == {4}
