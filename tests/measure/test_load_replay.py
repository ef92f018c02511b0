from collections import Counter
from dataclasses import replace

import pandas as pd
import pytest
import torch
from transformers import GenerationConfig

from draftgate.backends.engine import EngineBackend
from draftgate.backends.protocol import Query, Sampling
from draftgate.drafters.function import FunctionDrafter
from draftgate.measure.arrivals import (
    Arrival,
    Mix,
    busiest,
    closed_loop,
    poisson,
    timestamps,
)
from draftgate.measure.load_replay import LoadReplay
from draftgate.settings.decoding import DecodingSettings
from draftgate.stats.load_summary import gaps_ms
from draftgate.study.prompts import Encoded, mix_of
from draftgate.subjects.engine.stochastic.tables import TableTarget

MIX = Mix({"a": [1], "b": [1, 2], "c": [2]}, [4, 9], cancel_share=0.25)
ORACLE = FunctionDrafter(lambda history, limit: [0] * limit)
GREEDY = Sampling()


class Timed(TableTarget):
    """Always says 0, and is its own clock: a prefill takes 10 ms and a round 4."""

    def __init__(self, broken_round=None):
        super().__init__(lambda output: torch.tensor([1.0, 0.0, 0.0]), 0, GenerationConfig())
        self.time_ms, self.rounds, self.broken_round = 500.0, 0, broken_round

    def now_ms(self):
        return self.time_ms

    def sleep_ms(self, duration_ms):
        self.time_ms += duration_ms

    def prefill(self, prompt, reserve):
        self.time_ms += 10
        if len(prompt) > 5:
            raise MemoryError("too long")
        return super().prefill(prompt, reserve)

    def verify(self, work):
        self.time_ms, self.rounds = self.time_ms + 4, self.rounds + 1
        if self.rounds == self.broken_round:
            raise RuntimeError("the device fell over")
        return super().verify(work)


def job(at_ms, tokens=3, cancel_after=None, prompt=(1,)):
    return Arrival("p", list(prompt), tokens, cancel_after, at_ms)


def replay(jobs, drafter=None, max_batch=4, max_queue=4, target=None, sampling=GREEDY):
    backend = EngineBackend(target := target or Timed(), drafter, 2)
    return LoadReplay(backend, sampling, max_batch, max_queue, clock=target).run(jobs)


def token_gaps_ms(bursts):
    return sorted(gaps_ms(pd.DataFrame(bursts).assign(repeat=0)))


def column(served, name):
    return [getattr(row, name) for row in served.requests]


def test_latency_counts_from_the_scheduled_arrival():
    served = replay([job(0), job(3), job(100)])
    assert column(served, "queue_ms") == [0, 7, 0]
    assert column(served, "prefill_ms") == [10, 10, 10]
    assert column(served, "first_token_ms") == [10, 17, 10]
    assert column(served, "completion_ms") == [28, 25, 18]
    assert set(column(served, "status")) == {"completed"}
    assert (served.wall_ms, served.busy_ms) == (118, 46)
    assert token_gaps_ms(served.bursts) == [4, 4, 4, 4, 4, 14]


def test_speculation_shows_as_bursts_with_gaps_of_zero():
    served = replay([job(0, tokens=7)], ORACLE)
    assert [(burst.at_ms, burst.tokens) for burst in served.bursts] == [(10, 1), (14, 3), (18, 3)]
    assert token_gaps_ms(served.bursts) == [0, 0, 0, 0, 4, 4]
    assert (column(served, "drafted"), column(served, "accepted")) == ([4], [4])


def test_an_arrival_is_dropped_if_the_server_was_full_when_it_was_due():
    served = replay([job(0), job(1), job(17), job(19)], max_batch=1, max_queue=1)
    assert column(served, "status") == ["completed", "completed", "dropped", "completed"]
    assert column(served, "queue_ms") == [0, 17, None, 17]


def test_a_closed_loop_sends_the_next_request_when_one_ends():
    jobs = closed_loop(Mix({"p": [1]}, [3]), count=5, clients=2, seed=0)
    assert column(replay(jobs), "arrival_ms") == [0, 0, 28, 28, 56]


@pytest.mark.parametrize("drafter", [None, ORACLE])
@pytest.mark.parametrize("budget", [4, 20])
def test_a_cancelled_request_delivers_the_same_tokens_in_both_arms(drafter, budget):
    served = replay([job(0, budget, cancel_after=3)], drafter)
    assert (column(served, "status"), column(served, "tokens")) == (["cancelled"], [3])
    assert sum(burst.tokens for burst in served.bursts) == 3


def test_a_request_that_ends_before_its_client_leaves_is_completed():
    (target := Timed()).generation_config.eos_token_id = 0
    served = replay([job(0, 9, cancel_after=3)], target=target)
    assert (column(served, "status"), column(served, "reason")) == (["completed"], ["eos"])


def test_a_refused_prompt_or_a_failed_prefill_ends_only_its_own_request(caplog):
    served = replay([job(0), job(0, prompt=[7]), job(0, prompt=[1] * 6), job(0)])
    assert column(served, "status") == ["completed", "failed", "failed", "completed"]
    refused, failed = column(served, "reason")[1:3]
    assert ("private" in refused, failed[:15]) == (False, "MemoryError in ")
    assert ("too long" in failed, "too long" in caplog.text) == (False, True)


def test_a_failed_pass_ends_its_batch_and_the_server_goes_on():
    served = replay([job(0), job(0), job(0)], max_batch=2, target=Timed(broken_round=1))
    assert column(served, "status") == ["failed", "failed", "completed"]
    assert column(served, "tokens") == [1, 1, 3]


def test_sampled_requests_differ_from_each_other_but_not_with_the_batch():
    jobs = closed_loop(Mix({"p": [1]}, [40]), count=4, clients=4, seed=3)
    sampling = Sampling(temperature=1.0, lenience=0.1)
    alone, together = (replay(jobs, ORACLE, size, sampling=sampling) for size in (1, 4))
    assert column(alone, "accepted") == column(together, "accepted")
    assert len(set(column(alone, "accepted"))) > 1
    assert all(column(alone, "approximate"))


def test_the_wall_clock_waits_for_an_arrival():
    served = LoadReplay(EngineBackend(Timed()), GREEDY, 1, 1).run([job(0), job(30)])
    assert served.bursts[3].at_ms >= 30


def test_a_seed_gives_the_same_even_mix_at_every_load():
    slow, fast = poisson(MIX, 600, 2, seed=1), poisson(MIX, 600, 8, seed=1)
    untimed = [
        [replace(one, arrival_ms=None) for one in jobs]
        for jobs in (slow, fast, closed_loop(MIX, 600, 3, seed=1), poisson(MIX, 600, 2, seed=2))
    ]
    assert untimed[0] == untimed[1] == untimed[2] != untimed[3]
    assert [one.arrival_ms for one in slow] == pytest.approx([4 * one.arrival_ms for one in fast])
    assert slow[-1].arrival_ms / 599 == pytest.approx(500, rel=0.15)
    assert Counter(one.prompt_id for one in slow) == {"a": 200, "b": 200, "c": 200}
    assert Counter(one.max_new_tokens for one in slow) == {4: 300, 9: 300}
    leaving = [one for one in slow if one.cancel_after is not None]
    assert len(leaving) == 150
    assert all(0 < one.cancel_after < one.max_new_tokens for one in leaving)


def test_timestamps_are_sorted_and_start_at_zero():
    assert [one.arrival_ms for one in timestamps(MIX, [12.5, 10, 11], 0)] == [0, 1, 2.5]


def test_the_busiest_moment_of_a_log_is_short_enough_to_replay():
    assert busiest([0, 9e3, 2e4, 1e5, 1.01e5, 1.02e5, 1.5e5], 3) == [1e5, 1.01e5, 1.02e5]
    assert busiest([0, 1e5, 1.1e5, 9e5], 3) == [1e5, 1.1e5]
    assert busiest([], 3) == []


def test_a_request_under_load_keeps_its_own_settings():
    own = {"max_tokens": 1, "temperature": 0.5, "stop": ["x"]}
    prompts = [Encoded("a", "test", "s", "d", [1], **own), Encoded("b", "test", "s", "e", [2])]
    study = {"max_new_tokens": 8, "temperature": 0.0, "top_k": None, "top_p": None, "lenience": 0.0}
    decoding = DecodingSettings(**study, from_log=[*own])
    schedule = closed_loop(mix_of(prompts, decoding, [6], cancel_share=1), 2, 2, seed=0)
    asked = {one.prompt_id: replace(one.query(GREEDY), seed=0) for one in schedule}
    assert asked == {"a": Query([1], 1, Sampling(0.5), stop=("x",)), "b": Query([2], 6)}
