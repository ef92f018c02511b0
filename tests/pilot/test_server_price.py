from dataclasses import asdict

import pandas as pd
import pytest

from draftgate.evidence.names import POOLED
from draftgate.pilot.server_price import (
    Agreement,
    ChainRounds,
    ServerCosts,
    ServerPrice,
    chain_rounds,
)
from draftgate.stats.bootstrap import Bootstrap
from draftgate.stats.interval import Ratio
from draftgate.stats.spent import row_steps

OFF = Ratio(0.9, 0.8, 1.0)


def requests(total_ms, **counts):
    row = {"stratum": "chat", "output_tokens": 101, "prefill_ms": 100.0, "total_ms": total_ms}
    return pd.DataFrame([row | counts] * 2)


def agreements(tune, test, share=0.0):
    """Every draft is right so many tokens deep. `tune` has a depth for each size of data."""
    cases = [("tune", 100 << at, depth) for at, depth in enumerate(tune)]
    return pd.DataFrame(
        asdict(
            Agreement(
                "",
                tokens,
                share,
                split,
                f"{split}{n}",
                "chat",
                f"{split}{n}",
                False,
                [depth] * 60,
            )
        )
        for split, tokens, depth in [*cases, ("test", cases[-1][1], test)]
        for n in range(8)
    )


def mix(price, free=OFF):
    *strata, pooled = price.cases({"chat": free, POOLED: free}, 60.0, 0.0)
    assert [case.sample.stratum for case in strata] == ["chat"]
    return pooled


def test_a_chain_starts_again_after_its_first_miss_and_never_drafts_the_last_token():
    assert chain_rounds([3, 2, 1, 0, 0, 2, 1], 2) == ChainRounds(passes=4, drafted=7, accepted=3)


def test_a_draft_token_costs_what_the_arm_took_beyond_its_passes():
    arm = requests(100 + 60 * 10 + 200 * 1.5, drafted=200, accepted=40)
    ordinary = requests(1100.0)
    assert row_steps(ordinary, arm) == pytest.approx(0.15)
    assert ServerCosts.of(ordinary, 0.25) == ServerCosts({"chat": 100}, {"chat": 100}, 10, 2.5)
    for unknown in (None, 0):
        assert row_steps(ordinary, requests(900.0, drafted=unknown, accepted=unknown)) is None


def test_outputs_count_at_the_length_that_they_had_on_the_server():
    def gain(decoded):
        costs = ServerCosts({"chat": 100.0}, {"chat": decoded}, 10.0, 0.0)
        return mix(ServerPrice(agreements([1], 1), costs, Bootstrap(0.95, 200, 0))).candidate.gain

    assert [gain(0), gain(10), gain(180)] == pytest.approx([1, 200 / 150, 1900 / 1000])


def test_the_chain_is_chosen_on_the_tune_split_and_pays_for_its_rows_and_its_head():
    costs, bootstrap = ServerCosts({"chat": 0}, {"chat": 60}, 10.0, 1.0), Bootstrap(0.95, 200, 0)
    price = ServerPrice(agreements([0, 1, 2], test=5, share=0.1), costs, bootstrap)
    found = mix(price)
    assert (price.chain, price.hit_rate, found.candidate.tokens_per_pass) == (2, 1, 3)
    assert found.candidate.gain == pytest.approx(30 / (11 + 2 * 2))
    assert found.trend.slope > 0.4


def test_the_gain_is_over_the_server_s_own_best_arm_and_as_uncertain():
    costs = ServerCosts({"chat": 0}, {"chat": 60}, 10.0, 0.0)
    price = ServerPrice(agreements([1], 1), costs, Bootstrap(0.95, 200, 0))
    assert mix(price, Ratio(0.99, 0.8, 1.25)).candidate.low == pytest.approx(1.6)
    alone, against = mix(price).candidate, mix(price, Ratio(1.6, 1.25, 2.0)).candidate
    assert (alone.low, alone.gain, alone.high) == pytest.approx((2, 2, 2))
    assert (against.low, against.gain, against.high) == pytest.approx((1, 1.25, 1.6))
