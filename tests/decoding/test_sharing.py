"""Adaptive requests in one batch."""

from types import SimpleNamespace

import pytest

from draftgate import Batch, Draft, FunctionDrafter, generate, load_drafter, load_target
from draftgate.decoding.costs import Cost, CostTable, Curves
from draftgate.drafters import recycling
from draftgate.drafters.policies import with_policy

PROMPT = [5, 6, 7, 5, 6, 8, 9, 5, 6, 7]
ENDLESS = {"max_new_tokens": 60, "eos_token_id": []}
# Eight rows cost what one does, and each further row as much as those eight.
EIGHT_FREE = CostTable([Cost(1, 0, 1, 8.0), Cost(1, 0, 8, 8.0), Cost(1, 0, 17, 80.0)])
# Bound by memory up to eight rows, and then by arithmetic.
ROOFLINE = CostTable([Cost(1, 0, 1, 8.0), Cost(1, 0, 8, 8.0), Cost(1, 0, 17, 17.0)])


@pytest.fixture(scope="module")
def target():
    return load_target("builtin:tiny")


def together(target, *each):
    batch = Batch(target)
    requests = [batch.add(PROMPT, **ENDLESS | options) for options in each]
    while batch:
        batch.step()
    return requests


def guessing(confidence, costs):
    draft = Draft([1] * 8, confidences=[confidence] * 8)
    return with_policy(FunctionDrafter(lambda history, limit: draft), costs=costs)


def first_widths(requests):
    return [request.result().rounds[0].drafted for request in requests]


def test_the_free_rows_go_to_the_likelier_draft(target):
    sure, unsure = ({"drafter": guessing(chance, EIGHT_FREE)} for chance in (1.0, 0.4))
    assert first_widths(together(target, unsure)) == [7]
    assert first_widths(together(target, unsure, sure)) == [1, 5]


def test_the_rows_of_other_kinds_of_request_are_counted(target):
    fixed = {"drafter": FunctionDrafter(lambda history, limit: [1, 2, 3])}
    adaptive = {"drafter": guessing(0.9, EIGHT_FREE)}
    assert first_widths(together(target, adaptive, fixed, {})) == [2, 3, 0]


def test_a_full_batch_stops_drafting_and_observing_until_it_empties(target, monkeypatch):
    observed, real = [], recycling.top_k
    monkeypatch.setattr(recycling, "top_k", lambda *given: observed.append(1) or real(*given))
    drafter, batch = load_drafter("auto", target, costs=ROOFLINE), Batch(target)
    last = batch.add(PROMPT, max_new_tokens=150, eos_token_id=[], drafter=drafter)
    for _ in range(15):
        batch.add(PROMPT, **ENDLESS, drafter=drafter)
    while len(batch) == 16:
        batch.step()
    assert not observed
    while batch:
        batch.step()
    rounds = last.result().rounds
    full, alone = ([one for one in rounds if one.batch == size] for size in (16, 1))
    assert not any(one.drafted for one in full)
    assert sum(one.origin == "auto/tree" for one in full) < len(full) / 4
    assert observed
    assert sum(one.accepted for one in alone) > 0


@pytest.mark.parametrize("name", ["auto", "assistant"])
@pytest.mark.parametrize(
    "options", [{}, {"temperature": 0.3}, {"temperature": 0.3, "lenience": 0.5}]
)
def test_a_request_has_the_tokens_of_its_solo_run(target, name, options):
    drafter = load_drafter(name, target, **({"model": target} if name == "assistant" else {}))
    asked = options | {"drafter": with_policy(drafter, costs=ROOFLINE), "seed": 3}
    (alone,), shared = together(target, asked), together(target, *[asked] * 6)
    assert alone.result().counts[1] > 0
    assert all(one.result().tokens == alone.result().tokens for one in shared)


def test_a_table_that_raises_ends_only_its_own_request(target):
    class Broken:
        def verify_ms(self, rows, context, batch=1):
            raise KeyError(rows)

    broken, sound = together(target, *({"drafter": guessing(1, c)} for c in (Broken(), ROOFLINE)))
    with pytest.raises(KeyError):
        broken.result()
    assert sound.result().tokens == generate(target, PROMPT, **ENDLESS).tokens
    assert first_widths([sound]) > [0]


def test_a_users_table_is_asked_only_about_widths_that_a_request_may_have(target):
    class Listed:
        def verify_ms(self, rows, context, batch=1):
            return {1: 5.0, 2: 5.1, 3: 5.2}[rows] * batch

    asked = {"drafter": guessing(0.9, Listed()), "max_draft": 2}
    assert first_widths(together(target, asked, asked, asked)) == [2, 2, 2]


def test_a_batchs_cost_has_the_steps_of_its_total_rows_and_one_reading_for_each_request():
    def true_ms(rows, batch):
        return (10 if rows <= 5 else 14 if rows <= 8 else 2 * rows) + 0.5 * batch

    cells = [(1, rows) for rows in range(1, 18)] + [(8, 1), (8, 2), (8, 4)]
    curves = Curves(CostTable(Cost(b, 0, rows, true_ms(b * rows, b)) for b, rows in cells))
    for rows, batch in [(5, 2), (6, 2), (7, 3), (16, 16), (40, 16)]:
        assert curves.at(batch, 0).ms(rows) == pytest.approx(true_ms(rows, batch))


@pytest.mark.parametrize(
    "verify_ms",
    [
        lambda rows, context, batch=1: {1: 5.0, 2: 5.1, 3: 5.2}[rows] * batch,
        lambda rows, context: 5 + rows / 10,
    ],
    ids=["few rows", "no batch"],
)
@pytest.mark.parametrize("costs", [None, ROOFLINE])
def test_a_table_that_cannot_price_a_neighbours_rows_ends_nobody(target, verify_ms, costs):
    narrow = {"drafter": guessing(0.9, SimpleNamespace(verify_ms=verify_ms)), "max_draft": 2}
    requests = together(target, narrow, {"drafter": guessing(0.9, costs)})
    expected = generate(target, PROMPT, **ENDLESS).tokens
    assert [request.result().tokens for request in requests] == [expected] * 2
    assert first_widths(requests)[0] == 2


def test_a_users_drafter_is_asked_before_it_observes_however_dear_the_rows(target):
    calls = []
    own = SimpleNamespace(
        propose=lambda *_: calls.append("propose"), observe=lambda *_: calls.append("observe")
    )
    steep = CostTable([Cost(1, 0, 1, 10.0), Cost(1, 0, 2, 30.0)])
    generate(target, PROMPT, drafter=with_policy(own, costs=steep), **ENDLESS)
    assert calls[:3] == ["propose", "observe", "observe"]
