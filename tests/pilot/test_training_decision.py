import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from draftgate.pilot.learning import Trend, trend
from draftgate.pilot.next_run import Pilot
from draftgate.pilot.payback import Candidate
from draftgate.pilot.training_decision import Case, PilotThresholds, Sample, training_decision
from draftgate.settings.load import load_config
from draftgate.stats.bootstrap import Bootstrap, ratio_of_totals
from draftgate.stats.interval import leave_each_out

THRESHOLDS = PilotThresholds(min_gain=1.1, steep_rise=0.02, max_contention=0.25)
EVEN = Candidate("head@4", "head", 1.0, 0.96, 1.04, 1.0, 2.0, 0.0, 100.0, 600.0, 0.0)
FLAT, STEEP, NOISY = Trend(0.002, 0.004), Trend(0.05, 0.01), Trend(0.002, 0.03)
PILOT = Pilot(
    base="head",
    other_variants=["head_tau"],
    shards=3,
    steps=60,
    teacher_tokens=10_000,
    has_curve=False,
    smoke=False,
    training_s=600.0,
    prompts=48,
    test_prompts=200,
    most_prompts=400,
    test_documents=50,
    measuring_s=300.0,
    price_per_hour=1.0,
    max_scale=16,
)
WINS = {"gain": 1.25, "low": 1.1, "high": 1.3}
SPANS = {"gain": 1.13, "low": 1.08, "high": 1.18}


def decide(trend=FLAT, *, stopped=False, without_loops=1.2, rise=0.0, **changes):
    figures = {name: changes.pop(name) for name in [*changes] if hasattr(EVEN, name)}
    case = Case(Sample("all", 48, without_loops), replace(EVEN, **figures), trend)
    pilot = replace(PILOT, **changes)
    return training_decision(case, pilot, THRESHOLDS, rise=rise, stopped=stopped)


@pytest.mark.parametrize(
    ("case", "verdict", "cause", "run"),  # A run is its scale and its prompts.
    [
        (WINS, "go", "above_bar", (4, 48)),
        (WINS | {"max_scale": 1}, "go", "above_bar", None),
        (WINS | {"smoke": True}, "inconclusive", "smoke", None),
        (WINS | {"without_loops": 1.02}, "inconclusive", "only_with_loops", None),
        (WINS | {"low": None, "high": None}, "inconclusive", "too_few", (1, 96)),
        (WINS | {"other_cores": 0.3}, "inconclusive", "contention", None),
        (SPANS, "inconclusive", "unsettled", (1, 192)),
        (SPANS | {"trend": Trend()}, "inconclusive", "unsettled", (1, 192)),
        (SPANS | {"trend": Trend(), "most_prompts": 50}, "inconclusive", "unsettled", None),
        ({"low": None, "high": None, "most_prompts": 50}, "inconclusive", "too_few", None),
        ({"trend": Trend(), "has_curve": True}, "inconclusive", "no_curve", None),
        ({}, "no-go", "below_bar", None),
        ({"covered": 0.8}, "inconclusive", "uncovered", None),
        (WINS | {"covered": 0.8}, "inconclusive", "uncovered", None),
        ({"logged_prompts": 60, "teacher_prompts": 120}, "no-go", "below_bar", None),
        ({"logged_prompts": 50, "teacher_prompts": 120}, "inconclusive", "short_log", None),
        ({"untaught_share": 0.05}, "no-go", "below_bar", None),
        ({"untaught_share": 0.3}, "inconclusive", "untaught", None),
        ({"first_drafts": (0.3, 0.4)}, "no-go", "below_bar", None),
        ({"first_drafts": (0.1, 0.4)}, "inconclusive", "not_served", None),
        ({"max_scale": 17}, "inconclusive", "unsettled", (16, 48)),
        ({"trend": Trend(0.005, 0.001), "max_scale": 2**20}, "inconclusive", "unsettled", (16, 48)),
        ({"smoke": True}, "no-go", "below_bar", None),
        ({"stopped": True}, "inconclusive", "stopped", None),
        ({"trend": Trend()}, "inconclusive", "no_curve", (1, 48)),
        ({"trend": Trend(), "max_scale": 1}, "no-go", "below_bar", None),
        ({"trend": STEEP}, "inconclusive", "unsettled", (8, 48)),
        ({"trend": STEEP, "max_scale": 2, "rise": 0.03}, "no-go", "below_bar", None),
        ({"trend": NOISY}, "inconclusive", "unsettled", (4, 48)),
        ({"trend": Trend(-0.1, 0.01)} | SPANS, "inconclusive", "unsettled", (1, 192)),
        ({"trend": STEEP, "prefill_share": 0.95}, "no-go", "prefill", None),
        # By the interval.
        ({"trend": STEEP, "prefill_share": 0.93}, "inconclusive", "unsettled", (8, 48)),
    ],
)
def test_the_training_verdict(case, verdict, cause, run):
    found = decide(**case)
    assert (found.verdict, found.cause) == (verdict, cause)
    assert (found.run and (found.run.scale, found.run.prompts)) == run


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (WINS, "40,000 tokens, 4 times the pilot's: about 45 minutes"),
        (WINS, "cost 0.75 in the currency of pilot.plan.price_per_hour"),
        (WINS, "won back after serving 1,080,000 tokens"),
        (SPANS, "time 192 test prompts in place of 48"),
        ({}, "16 times its training would give 1.05x at most"),
        ({}, "2.20 tokens a pass in place of 2.00"),
        ({"trend": STEEP}, "train on 80,000 tokens, 8 times as many: about 85 minutes"),
        ({"trend": STEEP, "max_scale": 2, "rise": 0.03}, "It still learns"),
        ({"max_scale": 1024}, "would see further is to train on 160,000 tokens, 16 times"),
        ({"trend": NOISY}, "+0.2% (± 3.0%)"),
    ],
)
def test_the_wording_gives_each_figure_with_its_unit(case, words):
    found = decide(**case)
    assert words in f"{found.reason} {found.next_step}"


def test_the_settings_of_a_larger_run_are_a_config_that_trains_only_its_base():
    run = decide(**WINS).run
    pilot = load_config(["experiment=tiny", *run.settings]).pilot
    assert [arm.name for arm in pilot.arms()] == pilot.curves == ["head"]
    assert (pilot.teacher.shards, pilot.budget.steps, pilot.plan.max_scale) == (12, 240, 4)
    assert (pilot.plan.max_minutes, pilot.plan.max_spend) == (60, 1)


def test_the_pilot_that_follows_a_smoke_test_is_allowed_to_say_go():
    assert "study.smoke=false" in decide(STEEP, smoke=True).run.settings


def test_more_prompts_than_the_workload_holds_cost_a_new_training():
    few, many = PILOT.again(1, 4), PILOT.again(1, 8)
    assert (few.settings, few.minutes) == (["pilot.prompts=192"], 20)
    assert (many.settings[1], many.minutes) == ("workload.test_documents=96", 50)


def test_prefill_raises_the_acceptance_that_a_gain_needs():
    assert replace(EVEN, prefill_share=0.25).tokens_per_pass_for(2) == pytest.approx(6)
    assert replace(EVEN, gain=0.8).tokens_per_pass_for(1) == pytest.approx(2.5)


def test_the_cost_is_repaid_by_the_time_saved_on_each_token():
    # 100 tokens a second against 80 saves 2.5 ms a token.
    assert replace(EVEN, gain=1.25).tokens_to_repay() == pytest.approx(600 / 0.0025)
    assert EVEN.tokens_to_repay() is None


def test_a_slope_is_the_line_through_all_points_and_never_the_steepest_pair():
    speeds = np.exp([[0.0], [0.0], [0.06]]) * np.ones(9)
    found = trend([100, 200, 400], speeds, 8, 0.95)
    assert found.slope == pytest.approx(0.03)
    assert found.slope_margin > 0.03  # So bent a line says little.
    assert trend([100, 200], speeds[:2], 8, 0.95) == Trend()


def simulated(largest, slope, documents, training_noise, doublings=4, studies=300):
    """The verdicts of pilots whose true gain after so many `doublings` of the data is `largest`.

    Documents differ in length and in their gain. Each timing has its own noise, and the better of
    two equal free drafters is taken as measured, as the pilot does.
    """
    rng, verdicts, sizes = np.random.default_rng(0), Counter(), np.array([1, 3, 9])

    def ms_at(gain, free_ms, spread):
        return free_ms / gain * np.exp(spread - 0.08**2 / 2)

    for seed in range(studies):
        free_ms = rng.lognormal(0, 0.5, documents)
        own_ms = ms_at(
            largest / math.exp(doublings * slope), free_ms, rng.normal(0, 0.08, documents)
        )
        own_ms, *rivals = np.array([own_ms, free_ms, free_ms]) * rng.lognormal(
            0, 0.03, (3, documents)
        )
        totals = np.stack([free_ms, own_ms, free_ms, min(rivals, key=np.sum)], 1)
        gain = ratio_of_totals(totals, Bootstrap(0.95, 1000, seed))

        tune_ms, learns = rng.lognormal(0, 0.5, documents), rng.normal(0, 0.01, documents)
        speeds = []
        for size in np.log2(sizes / 9):
            level = np.exp((slope + learns) * size + rng.normal(0, training_noise))
            ms = ms_at(level, tune_ms, rng.normal(0, 0.04, documents))
            speeds.append(leave_each_out(tune_ms) / leave_each_out(ms))
        candidate = replace(EVEN, gain=gain.value, low=gain.low, high=gain.high)
        line = trend([*sizes], np.array(speeds), documents, 0.95)
        case = Case(Sample("all", documents, gain.value), candidate, line)
        pilot = replace(PILOT, max_scale=2**doublings)
        found = training_decision(case, pilot, THRESHOLDS, rise=0, stopped=False)
        verdicts[found.verdict] += 1
    return Counter({verdict: count / studies for verdict, count in verdicts.items()})


@pytest.mark.slow
@pytest.mark.parametrize("documents", [12, 48])
@pytest.mark.parametrize("training_noise", [0.0, 0.015])
@pytest.mark.parametrize(("slope", "doublings"), [(0, 0), (0, 4), (0.02, 2), (0.02, 4)])
def test_at_the_threshold_each_wrong_verdict_comes_in_at_most_one_study_in_twenty(
    slope, doublings, training_noise, documents
):
    verdicts = simulated(1.1, slope, documents, training_noise, doublings)
    assert max(verdicts["go"], verdicts["no-go"]) <= 0.05, verdicts


@pytest.mark.parametrize(("largest", "verdict"), [(1.2, "go"), (0.92, "no-go")])
def test_away_from_the_threshold_most_studies_decide(largest, verdict):
    assert simulated(largest, 0.0, 48, 0.0, studies=100)[verdict] > 0.8
