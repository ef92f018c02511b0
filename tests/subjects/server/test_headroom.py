"""The training answer of a server study that has no weights."""

import json
from types import SimpleNamespace

import pandas as pd
import pytest

from draftgate.pipeline.publish import refresh_report
from draftgate.stats.load_rows import Gain, Load
from draftgate.stats.outcomes import Serve, Train
from draftgate.study import headroom as module
from draftgate.study.headroom import headroom

pytestmark = pytest.mark.slow


def gain(value, verdict=Serve.ON):
    return Gain(value, value / 1.02, value * 1.02, value, verdict, "")


def timed(decided, prefill_ms, row_ms, **columns):
    """Its requests, as if each had ten steps of 10 ms, and the arm ten vain drafts."""
    rows = decided.upstream("server_timing").frame("requests").query("condition == 'measured'")
    drafted = 10 * (rows["arm"] != "ordinary")
    prefill = prefill_ms * (1 + rows["prompt_id"].factorize()[0] % 2 / 50)
    times = {"prefill_ms": prefill, "total_ms": prefill + 100 + row_ms * drafted}
    counts = {
        "prompt_tokens": 1000 if prefill_ms > 99 else 10,
        "output_tokens": 11,
        "drafted": drafted,
        "accepted": 0,
    }
    return rows.assign(**times | counts | columns)


def test_a_no_go_needs_a_perfect_drafter_to_fall_short_beyond_doubt(study, command, monkeypatch):
    command += " --step-ms 2"
    decided = study.on("vllm", command, arm=f"{command} --spec").run()
    assert [need["clients"] for need in decided.manifest.summary["headroom"]["needs"]] == [1, 4]
    alone = {Load("closed_loop", 1): gain(0.9, Serve.OFF)}

    def found(rows, curve=alone, advised=True):
        return headroom(decided, rows, curve, advised=advised)

    roomy = found(timed(decided, 20, 2))
    assert (roomy.verdict, roomy.rows_measured) == (Train.INCONCLUSIVE, True)
    (need,) = roomy.needs
    assert (need.free, need.work.drafts[0], need.length) == (1, pytest.approx(20), 1)
    assert need.acceptance == pytest.approx(120 / (120.2 / 1.1 - 20.2) - 1, abs=0.002)

    assert found(timed(decided, 2000, 2)).verdict is Train.NO_GO  # Prefill is all the time.
    assert found(timed(decided, 95, 9.5)).verdict is Train.NO_GO  # A row costs nearly a step.
    uncounted = found(timed(decided, 95, 9.5, drafted=None))
    assert (uncounted.verdict, uncounted.rows_measured) == (Train.INCONCLUSIVE, False)
    busy = found(timed(decided, 2000, 2, other_cores=101))
    assert (busy.verdict, busy.is_quiet, roomy.is_quiet) == (Train.INCONCLUSIVE, False, True)
    assert found(timed(decided, 2000, 2, document="one")).verdict is Train.INCONCLUSIVE

    buffered = timed(decided, 2000, 2, prompt_tokens=10)  # Its output outruns its prompt.
    assert found(buffered) is None
    assert found(timed(decided, 2000, 2, output_tokens=200)) is None  # In a few chunks.
    some = buffered["prompt_id"].factorize()[0] % 3 == 0
    partly = buffered.assign(prompt_tokens=buffered["prompt_tokens"].where(some, 1000))
    assert found(partly).verdict is Train.INCONCLUSIVE

    fast = {Load("closed_loop", 1): gain(2.9)}  # A perfect drafter gives about 3.
    assert found(timed(decided, 20, 2), fast).verdict is Train.NO_GO
    assert found(timed(decided, 20, 2), fast, advised=False).verdict is Train.INCONCLUSIVE

    both = alone | {Load("closed_loop", 4): gain(0.9, Serve.OFF)}
    monkeypatch.setattr(module, "_sharing", lambda *_: 3.8)  # As on a GPU.
    for at_once, loads in ((None, [1, 4]), (1.1, [1]), (2.5, [1, 4]), (6.0, [4])):
        monkeypatch.setattr(module, "_at_once", lambda _, at_once=at_once: at_once)
        answer = found(timed(decided, 100, 3), both)
        assert ([need.clients for need in answer.needs], answer.verdict) == (loads, "inconclusive")
        assert all(need.most >= need.perfect for need in answer.needs)


def test_the_bar_is_the_pilot_s_and_changing_it_times_nothing_again(study, serve):
    study.on("vllm", serve("--step-ms", "2"), arm=serve("--spec", "--step-ms", "2"))
    timing = study.run().upstream("server_timing").folder
    study.settings.append("pilot.plan.min_gain=5000")
    assert study.run().upstream("server_timing").folder == timing
    verdict = json.loads(refresh_report(study.plan()).with_name("verdict.json").read_text())
    assert (verdict["train"], verdict["headroom"]["min_gain"]) == ("no-go", 5000)


def test_the_log_s_load_counts_the_requests_that_are_in_the_server_together():
    spans = {"arrival_ms": [0, 0, 50, 900], "completion_ms": [100, 100, 50, 100]}
    served = pd.DataFrame(spans | {"request": range(4), "arrivals": "timestamps", "level": 1})
    served = served.assign(repeat=0, speculation=False)
    loaded = SimpleNamespace(manifest=SimpleNamespace(verdict="passed"), frame=lambda _: served)
    assert module._at_once(loaded) == 350 / 200
