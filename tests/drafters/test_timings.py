"""The cached cost table behind `load_drafter("auto", target)`. No test reads a real clock."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from draftgate import generate, load_drafter
from draftgate.decoding.costs import Cost, CostTable
from draftgate.drafters import timings
from draftgate.drafters.policies import with_policy
from draftgate.drafters.timings import measure, measured_costs

FLAT = CostTable([Cost(1, 0, 1, 1000.0)])
STEEP = CostTable([Cost(1, 0, 1, 10.0), Cost(1, 0, 2, 30.0)])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Each measurement gives another table."""
    steps = itertools.count(10)
    monkeypatch.setattr(timings, "measure", lambda _: CostTable([Cost(1, 0, 1, next(steps))]))
    monkeypatch.setenv("DRAFTGATE_COSTS_DIR", str(tmp_path / "costs"))
    return tmp_path / "costs"


def step_ms(target):
    return measured_costs(target).verify_ms(1, 0)


def test_a_table_is_measured_once_for_each_model_and_thread_count(target, folder, monkeypatch):
    larger = SimpleNamespace(info=replace(target.info, weight_bytes=1 << 33))
    assert [step_ms(one) for one in (target, larger, target)] == [10, 11, 10]
    monkeypatch.setattr(torch, "get_num_threads", lambda: 99)
    assert step_ms(target) == 12
    assert len(list(folder.iterdir())) == 3


@pytest.mark.parametrize("damage", ["", "[]", '{"costs": 1}', "edited"])
def test_a_damaged_table_is_measured_again_and_replaced(target, folder, damage):
    step_ms(target)
    (path,) = folder.iterdir()
    path.write_text(path.read_text().replace("10.0", "0.0") if damage == "edited" else damage)
    assert (step_ms(target), step_ms(target)) == (11, 11)
    assert "11.0" in path.read_text()


def test_a_table_that_cannot_be_saved_lasts_for_the_process(target, folder):
    folder.write_text("A file is in the way.")
    assert (step_ms(target), step_ms(target)) == (10, 10)


def test_of_two_that_measure_at_once_the_first_to_finish_decides(target, folder, monkeypatch):
    quick = timings.measure

    def overtaken(target):
        monkeypatch.setattr(timings, "measure", quick)
        assert step_ms(target) == 10
        return quick(target)

    monkeypatch.setattr(timings, "measure", overtaken)
    assert step_ms(target) == 10


def test_measuring_finds_the_costs_through_bursts_of_noise(target, monkeypatch):
    clock, passes = [0.0], itertools.count()

    def true_ms(rows, context, batch=1):
        return max(7, 0.6 * rows * batch) + batch * context * (1 + rows / 10) / 1000

    def verify(own, work):
        noise = 30 * (next(passes) % 4 == 0)
        clock[0] += true_ms(len(work[0][1].tokens), work[0][0].length, len(work)) + noise
        return own.verify(work)

    monkeypatch.setattr(timings, "verify_greedy", verify)
    monkeypatch.setattr(timings, "now_ms", lambda _: clock[0])
    table = measure(target)
    for cell in [(1, 10), (9, 300), (17, 1000), (1, 300, 8), (4, 300, 8)]:
        assert table.verify_ms(*cell) == pytest.approx(true_ms(*cell), rel=0.05)


def test_auto_is_adaptive_up_to_sixteen_unless_it_is_told_otherwise(target, prompt):
    def widest(drafter):
        result = generate(target, prompt, 120, drafter=drafter, eos_token_id=[])
        return max(one.drafted for one in result.rounds)

    assert 0 < widest(load_drafter("auto", target)) <= 16
    assert widest(load_drafter("auto", target, costs=FLAT)) == 16
    assert widest(with_policy(load_drafter("auto", target, costs=FLAT), tau=0.001)) == 16
    assert widest(load_drafter("auto", target, adaptive=False)) == 8
    assert widest(load_drafter("auto", target, costs=STEEP)) == 0
    assert widest(with_policy(load_drafter("auto", target), costs=STEEP)) == 0


def test_nothing_is_measured_if_a_table_is_given_or_none_is_wanted(target, folder):
    load_drafter("auto", target, adaptive=False)
    load_drafter(
        "auto", target, costs=STEEP, learned=load_drafter("assistant", target, model=target)
    )
    assert not folder.exists()
