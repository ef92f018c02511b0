"""Latency and capacity. The gate and the timing meet stand-ins, and the load a simulated queue."""

import json
import math
import random

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from support.queueing import TOKENS, Queue
from support.requests import user, write_log

from draftgate.errors import ConfigError
from draftgate.evidence.job import Skip
from draftgate.evidence.verify import verify
from draftgate.measure.load_replay import LoadReplay
from draftgate.measure.ruling import Ruling
from draftgate.pipeline.publish import refresh_report
from draftgate.pipeline.terminal import decision_text
from draftgate.settings.load import load_config
from draftgate.stats import capacity
from draftgate.stats.outcomes import Cause, Serve
from draftgate.study import decision, load_plan
from draftgate.study.verdicts import Decision, ServingRow
from draftgate.subjects.server.subject import ServerSubject

pytestmark = pytest.mark.slow


@pytest.fixture
def under_load(study, serve, tmp_path, monkeypatch):
    """Each side is a function that makes its queue. Alone, the arm has the verdict `alone`."""

    def run(ordinary, arm, *settings, per_s=None, alone=Serve.ON, rows=None):
        own = [
            f"workload.path={write_log(tmp_path / 'log.jsonl', rows or logged(per_s))}",
            "workload.by_length=false",
        ]
        own += ["server.ordinary.remembers=false", "server.arms.arm.remembers=false"]
        own += ["decision.load_requests=256", "study.minutes=null", *settings]
        study.on("vllm", serve(), *own, arm=serve("--spec")).run("server_timing")

        def replay(self, name, schedule, sampling, batch, queued):
            queue = (arm if name == "arm" else ordinary)()
            return LoadReplay(queue, sampling, batch, queued, queue).run(schedule)

        cause = Cause.ABOVE_BAR if alone is Serve.ON else Cause.BELOW_BAR
        row, combine = ServingRow("all", alone, "", cause), decision.at_the_logs_load
        monkeypatch.setattr(decision, "at_the_logs_load", lambda _, *rest: combine(row, *rest))
        monkeypatch.setattr(ServerSubject, "replay", replay)
        for module in (capacity, load_plan):  # The stand-ins' own timing is of another server.
            monkeypatch.setattr(module, "one_client", lambda *_, **__: None)
        monkeypatch.setattr(ServerSubject, "judge", lambda *_: Ruling("identical"))
        return study.run().manifest.summary_as(Decision)

    return run


def logged(per_s, count=320, conversations=None):
    draws, rows = random.Random(0), []
    times = np.cumsum([draws.expovariate(per_s or 1) for _ in range(count)])
    for at, time in enumerate(times):
        earlier = rows[at - conversations]["messages"] if at >= (conversations or count) else []
        reply = [{"role": "assistant", "content": "so"}] * bool(earlier)
        row = {
            "messages": [*earlier, *reply, user(draws.randbytes(12).hex())],
            "max_tokens": TOKENS,
        }
        rows.append(row | ({"timestamp": 1.8e9 + time} if per_s else {}))
    return rows


def steady(service_ms, **more):
    return lambda: Queue(lambda _: service_ms, **more)


def published(study):
    return json.loads(refresh_report(study.plan()).with_name("verdict.json").read_text())


def md1_rate(service_s, limit_s):
    """Erlang's law of the wait in an M/D/1 queue, solved for a p95."""

    def within(rate):
        waits = (
            rate * (k * service_s - (limit_s - service_s)) for k in range(int(limit_s / service_s))
        )
        terms = (wait**k / math.factorial(k) * math.exp(-wait) for k, wait in enumerate(waits))
        return (1 - rate * service_s) * sum(terms)

    return brentq(lambda rate: within(rate) - 0.95, 1e-6, 0.999 / service_s)


def test_capacity_is_that_of_queueing_theory(study, under_load):
    limits = "decision.slo.request_p95_s=4", "decision.price_per_hour=3.6"
    found = under_load(steady(1000), steady(700), *limits).traffic.capacity
    assert [rate.value for rate in found.saturated] == pytest.approx([1, 1 / 0.7], rel=0.02)
    for rate, service_s in zip(found.within_slo, (1.0, 0.7), strict=True):
        assert rate.value == pytest.approx(md1_rate(service_s, 4), rel=0.1)
        assert rate.low < md1_rate(service_s, 4) < rate.high
    assert found.per_million_tokens[0] == pytest.approx(1e3 / TOKENS / found.within_slo[0].value)
    shown = published(study)["capacity"]
    assert (shown["arm"], shown["within_slo"]) == (found.within_slo[1].value, True)
    assert verify(study.results).faults == []


def test_a_limit_that_no_request_keeps_gives_no_capacity(under_load):
    found = under_load(steady(1000), steady(400), "decision.slo.token_gap_p95_s=0.2").traffic
    ordinary, arm = found.capacity.within_slo
    assert (ordinary.value, arm.value > 2) == (0, True)


def test_without_times_or_limits_it_is_poisson_and_saturation(study, under_load):
    found = under_load(steady(1000, slots=16), steady(500, slots=16, room=24)).traffic
    assert [rate.value for rate in found.capacity.rates] == pytest.approx([16, 32], rel=0.1)
    assert not any(rate.at_least for rate in found.capacity.rates)
    assert [one.per_s / 16 for one in found.loads] == pytest.approx([0.6, 0.85, 0.3], rel=0.1)
    assert (found.gain, found.loads[0].too_few) == (None, False)
    assert found.loads[2].arm.request.p50_s == pytest.approx(0.5)
    assert "arriving at random" in " ".join(decision_text(study.plan()).split())


def test_a_throughput_that_was_still_rising_is_only_a_least_one(under_load):
    found = under_load(steady(1000, slots=10**6), steady(500, slots=10**6)).traffic
    assert all(rate.at_least for rate in found.capacity.rates)


@pytest.mark.parametrize(
    ("per_s", "verdict", "cause"),
    [(0.01, Serve.ON, Cause.ABOVE_BAR), (4, Serve.OFF, Cause.AT_YOUR_LOAD)],
)
def test_on_means_on_at_the_logs_load(study, under_load, per_s, verdict, cause):
    def crowded():
        return Queue(lambda inside: 500 if inside == 1 else 1500, slots=8)

    found = under_load(steady(1000, slots=8), crowded, per_s=per_s)
    assert (found.overall.verdict, found.overall.cause) == (verdict, cause)
    assert found.traffic.mean_per_s == pytest.approx(per_s, rel=0.15)
    served = study.evidence("server_load").frame("served").query("arrivals == 'timestamps'")
    off, on = (
        own[["prompt_id", "arrival_ms"]].values.tolist() for _, own in served.groupby("speculation")
    )
    assert off == on
    shown = published(study)
    assert shown["serve"] == verdict
    assert [one["load"]["arrivals"] for one in shown["latency"]] == ["timestamps", "peak"]
    assert "Latency and capacity" in refresh_report(study.plan()).read_text()


@pytest.mark.parametrize(("in_company_ms", "verdict"), [(1000, "on"), (1500, "inconclusive")])
def test_without_times_a_loss_among_clients_unsettles_an_on(under_load, in_company_ms, verdict):
    def crowded():
        return Queue(lambda inside: 900 if inside == 1 else in_company_ms, slots=8)

    sizes = "decision.load_requests=8", "decision.schedules=4"
    overall = under_load(steady(1000, slots=8), crowded, *sizes).overall
    assert (overall.verdict, "lose with 4" in overall.reason) == (verdict, verdict != "on")


def test_without_times_a_sure_loss_of_capacity_unsettles_an_on(under_load):
    overall = under_load(steady(1000, slots=16), steady(700, slots=4)).overall
    assert (overall.verdict, overall.cause) == (Serve.INCONCLUSIVE, Cause.LESS_CAPACITY)


def test_without_times_an_on_needs_the_check_under_load(under_load, monkeypatch):
    def skipped(*_):
        raise Skip("both sides are one server")

    monkeypatch.setattr(ServerSubject, "load_prompts", skipped)
    overall = under_load(steady(1000), steady(500)).overall
    assert (overall.verdict, overall.cause) == (Serve.INCONCLUSIVE, Cause.COMPANY_UNTRIED)


@pytest.mark.parametrize(("replicas", "cause"), [(1, Cause.OVERLOADED), (16, Cause.ABOVE_BAR)])
def test_a_fleets_log_does_not_turn_an_arm_off_on_one_server(under_load, replicas, cause):
    sides, sizes = (steady(1000, slots=8), steady(500, slots=2)), "decision.load_requests=64"
    found = under_load(*sides, sizes, f"decision.replicas={replicas}", rows=logged(16, 1200))
    assert found.overall.cause is cause


def test_an_arm_that_turns_requests_away_is_off_and_they_are_counted(under_load):
    found = under_load(steady(1000, slots=8), steady(300, slots=8, room=2), per_s=4)
    usual = found.traffic.loads[0]
    assert (found.overall.verdict, usual.ordinary.dropped, usual.arm.dropped > 9) == (
        "off",
        0,
        True,
    )


def test_an_arm_that_breaks_a_limit_that_the_ordinary_server_keeps_is_not_on(under_load):
    draws = random.Random(1)

    def uneven():
        return Queue(lambda _: 3000 if draws.random() < 0.12 else 100, slots=99)

    found = under_load(steady(1000, slots=99), uneven, "decision.slo.request_p95_s=2", per_s=0.5)
    assert (found.overall.verdict is not Serve.ON, found.overall.cause) == (True, Cause.BREAKS_SLO)


@pytest.mark.parametrize(("conversations", "count"), [(120, 480), (24, 480)])
def test_conversations_do_not_thin_the_load(under_load, conversations, count):
    def crowded():
        return Queue(lambda inside: 500 if inside <= 4 else 2500, slots=8)

    found = under_load(steady(1000, slots=8), crowded, rows=logged(6, count, conversations))
    assert found.overall.verdict is not Serve.ON
    assert conversations < 100 or found.traffic.gain.gain < 1


def test_an_arm_that_cannot_keep_up_with_the_log_is_off(study, under_load):
    found = under_load(steady(1500, slots=48), steady(75), rows=logged(16, 1200))
    assert (found.traffic.gain.verdict, found.overall.verdict) == (Serve.ON, Serve.OFF)
    assert found.overall.cause is Cause.LESS_CAPACITY
    assert "beyond the capacity of the arm" in " ".join(decision_text(study.plan()).split())


def test_a_quiet_log_does_not_excuse_a_loss_in_its_one_burst(under_load):
    rows = logged(0.01, 640)
    for at, row in enumerate(rows[300:336]):
        row["timestamp"] = rows[299]["timestamp"] + at / 8
    arm = lambda: Queue(lambda inside: 500 if inside == 1 else 3000, slots=8)  # noqa: E731
    assert under_load(steady(1000, slots=8), arm, rows=rows).overall.verdict is not Serve.ON


def test_an_arm_that_keeps_the_limit_at_no_rate_is_off_without_times_too(under_load):
    draws = random.Random(1)

    def uneven():
        return Queue(lambda _: 3000 if draws.random() < 0.12 else 100, slots=8)

    found = under_load(steady(1000, slots=8), uneven, "decision.slo.request_p95_s=2")
    assert (found.overall.verdict, found.traffic.capacity.rates[1].value) == (Serve.OFF, 0)


@pytest.mark.parametrize(
    "time_of", [lambda at: f"2026-03-0{1 + at // 99}", lambda at: at % 2 * at or None]
)
def test_dates_alone_or_times_for_some_requests_are_no_load(study, serve, tmp_path, time_of):
    rows = [row | {"timestamp": time_of(at)} for at, row in enumerate(logged(None))]
    study.on("vllm", serve(), f"workload.path={write_log(tmp_path / 'log.jsonl', rows)}")
    summary = study.run("workload", "server.arms.a.url=" + serve().url).manifest.summary
    assert (summary["arrivals"], "timestamp" in str(summary)) == (0, True)


def test_an_arm_that_refuses_requests_under_load_has_lost_them(under_load):
    found = under_load(steady(1000, slots=8), steady(300, slots=8, refuses_from=2), per_s=4)
    assert (found.overall.verdict, found.traffic.loads[0].arm.errors > 9) == (Serve.OFF, True)


def test_few_requests_are_said_to_be_few(study, under_load):
    found = under_load(steady(1000), steady(500), "decision.load_requests=8", per_s=0.3)
    assert all(one.too_few for one in found.traffic.loads)
    said = " ".join(decision_text(study.plan()).split())
    assert ", from only 24 requests." in said
    assert "a p95 needs more than the 6 requests that were replayed." in said


@pytest.mark.parametrize("setting", ["slo.request_p95_s=1", "price_per_hour=2"])
def test_limits_and_a_price_need_a_server(setting):
    with pytest.raises(ConfigError, match="need a server"):
        load_config([f"decision.{setting}"])


def test_one_client_sets_a_floor_that_a_short_loop_cannot_call_saturation():
    timed = pd.DataFrame({"arm": ["ordinary", "arm"] * 9, "total_ms": [500.0, 250.0] * 9})
    timed = timed.assign(condition="measured", output_tokens=4)
    loop = pd.DataFrame({"request": range(4), "arrival_ms": 0.0, "completion_ms": 4e3, "tokens": 4})
    loop = loop.assign(arrivals="closed_loop", level=4.0, repeat=0, status="completed")
    found = capacity.saturated(loop, loop[:0], capacity.one_client(timed, speculation=True), 0.95)
    assert (found.value, found.requests, found.at_least) == (4, 9, True)


def test_the_interval_of_a_capacity_holds_each_pace_that_the_machine_drifted_to():
    loop = pd.DataFrame({"request": range(4), "arrival_ms": 0.0, "tokens": 4, "level": 4.0})
    loop = loop.assign(arrivals="closed_loop", status="completed")
    loops = pd.concat(loop.assign(repeat=at, completion_ms=ms) for at, ms in enumerate([4e3, 5e3]))
    found = capacity.saturated(loops, loop[:0].assign(repeat=0), None, 0.95)
    assert found.low < 0.8 < found.value < 1 < found.high
