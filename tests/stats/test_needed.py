import random

import pytest

from draftgate.stats.needed import LENGTHS, Work, shared_steps


def linear(prefill, steps, draft, row):
    return Work(prefill, steps, [draft + row * length for length in LENGTHS])


def simulated(work, acceptance, length, tokens=200_000):
    chance, passes, done = random.Random(0), 0, 0
    while done < tokens:
        accepted = next((at for at in range(length) if chance.random() >= acceptance), length)
        passes, done = passes + 1, done + 1 + accepted
    decode = passes / done * (work.steps + work.drafts[length - 1])
    return (work.prefill + work.steps) / (work.prefill + decode)


@pytest.mark.parametrize(
    "work", [linear(30, 70, 10, 12), linear(5, 95, 0, 0.5), linear(0, 10, 0, 6)]
)
def test_the_needed_acceptance_gives_the_speed_up_and_a_lower_one_does_at_no_length(work):
    acceptance, length = work.needed(1.3)
    assert simulated(work, acceptance, length) == pytest.approx(1.3, rel=0.01)
    assert all(work.speedup(acceptance - 0.002, other) < 1.3 for other in LENGTHS)


@pytest.mark.parametrize(
    "work", [linear(80, 20, 0, 0), linear(0, 10, 0, 8)], ids=["prefill", "rows"]
)
def test_no_acceptance_is_enough_where_a_perfect_drafter_falls_short(work):
    assert work.needed(1.3) is None


@pytest.mark.parametrize(
    ("clients", "length", "steps"),
    [(1, 1, 1.0), (1, 2, 1.5), (1, 7, 3.0), (2, 3, (3.0 - 1.0) / 2), (4, 3, (5.0 - 2.0) / 4)],
)
def test_a_draft_costs_what_its_rows_add_to_those_of_the_other_clients(clients, length, steps):
    assert shared_steps({1: 1.0, 3: 2.0, 7: 3.0}, clients, length) == pytest.approx(steps)
