import pytest
import torch
from support.llamas import llama, text, uncached

from draftgate.backends.framework import reference_tokens
from draftgate.backends.protocol import Query
from draftgate.measure.ruling import Mismatch, Ruling
from draftgate.subjects.engine.audit import Audit
from draftgate.targets.fused.engine import FusedTarget

PROMPT = text(6)


def by_argmax(model, count):
    tokens = list(PROMPT)
    for _ in range(count):
        tokens.append(int(uncached(model, tokens)[-1].argmax()))
    return tokens[len(PROMPT) :]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"do_sample": True, "temperature": 5.0},
        {"pad_token_id": PROMPT[2]},
        {"max_length": 7, "return_dict_in_generate": True},
        {"prompt_lookup_num_tokens": 4},
        {"assistant_early_exit": 1},
        {"use_mtp": True},
    ],
)
def test_the_reference_is_greedy_and_takes_one_token_a_forward(settings):
    model = llama()
    expected, widths = by_argmax(model, 12), []
    for name, value in settings.items():
        setattr(model.generation_config, name, value)
    model.model.embed_tokens.register_forward_hook(lambda _, __, out: widths.append(out.shape[1]))
    assert reference_tokens(model, None, PROMPT, 12) == expected
    assert widths == [len(PROMPT), *[1] * 11]


def test_an_override_lasts_for_one_call():
    model = llama()
    model.generation_config.eos_token_id = by_argmax(model, 1)
    assert len(reference_tokens(model, None, PROMPT, 5, eos_token_id=None)) == 5
    assert len(reference_tokens(model, None, PROMPT, 5)) == 1


def audit_of(model, limit=1e-3):
    return Audit(FusedTarget(model), lambda: model, limit)


def judged(model, expected, actual, limit=1e-3, budget=None, **options):
    query = Query(PROMPT, budget or len(expected))
    return audit_of(model, limit).judge(query, actual, expected, **options)


@pytest.mark.parametrize(
    ("actual", "mismatch"),
    [
        ([1, 2], None),
        ([1], Mismatch(1, 2, None, None, near_tie=False)),
        ([], Mismatch(0, 1, None, None, near_tie=False)),
        ([1, 2, 3], Mismatch(2, None, 3, None, near_tie=False)),
    ],
)
def test_equal_outputs_and_early_ends_need_no_model(actual, mismatch):
    ruling = Audit(None, pytest.fail, 1e-3).judge(Query(PROMPT, 4), actual, [1, 2])
    assert ruling.mismatch == mismatch


def test_a_mismatch_has_its_first_position_both_tokens_and_their_margin():
    model = llama()
    expected = by_argmax(model, 6)
    best = uncached(model, PROMPT + expected[:3])[-1].topk(2)
    actual = [*expected[:3], int(best.indices[1]), 0, 0]
    margin = pytest.approx(float(best.values[0] - best.values[1]), abs=1e-4)
    assert judged(model, expected, actual).divergences == [
        Mismatch(3, expected[3], actual[3], margin, near_tie=False)
    ]


def after_a_near_tie(gap):
    """A model whose second token is a near tie, its output, and the output of the other choice."""
    model = llama()
    first = by_argmax(model, 1)
    best = uncached(model, PROMPT + first)[-1].topk(2)
    lift, second = float(best.values[0] - best.values[1]) - gap, int(best.indices[1])
    model.generation_config.sequence_bias = [[[PROMPT[-1], *first, second], lift]]
    rest = reference_tokens(model, None, [*PROMPT, *first, second], 4)
    return model, reference_tokens(model, None, PROMPT, 6), [*first, second, *rest]


@pytest.mark.parametrize(("gap", "identity"), [(5e-4, "near_tie"), (2e-3, "mismatch")])
def test_a_near_tie_is_judged_after_the_checkpoints_processors(gap, identity):
    ruling = judged(*after_a_near_tie(gap))
    assert (ruling.identity, len(ruling.divergences)) == (identity, 1)
    assert ruling.largest_regret == pytest.approx(gap, abs=1e-4)


def test_a_near_tie_excuses_no_later_token_and_no_wrong_length():
    model, expected, other = after_a_near_tie(5e-4)
    wrong = judged(model, expected, [*other[:5], (other[5] + 1) % 64])
    assert (wrong.identity, [one.position for one in wrong.divergences]) == ("mismatch", [1, 5])
    assert "no rule ends it" in judged(model, expected, other[:5]).breach
    assert judged(model, expected, other[:5], cut=True).identity == "near_tie"
    assert "goes on after" in judged(model, expected[:5], other).breach


def test_an_output_is_not_excused_by_being_right_where_ordinary_decoding_was_wrong():
    model = llama()
    right = by_argmax(model, 3)
    assert judged(model, [*right[:2], (right[2] + 1) % 64], right).identity == "mismatch"


def test_a_banned_or_impossible_token_is_no_near_tie():
    model = llama()
    model.generation_config.suppress_tokens = [1, 2]
    assert judged(model, [3], [1]).largest_regret == torch.inf
    assert {judged(model, *pair, 99.0).identity for pair in (([2], [1]), ([3], [64]))} == {
        "mismatch"
    }


def test_an_honest_output_is_confirmed_by_one_forward_however_many_arms_gave_it():
    model, calls = llama(), []
    model.generation_config.repetition_penalty = 1.5
    tokens, audit = reference_tokens(model, None, PROMPT, 12), audit_of(model)
    assert tokens != by_argmax(model, 12)
    model.model.embed_tokens.register_forward_hook(lambda *_: calls.append(1))
    found = [audit.check(Query(PROMPT, 12), list(tokens)) for _ in range(3)]
    assert (found, len(calls)) == ([Ruling("identical", check="forward")] * 3, 1)


@pytest.mark.parametrize(
    ("spoil", "position"),
    [
        (lambda tokens: [*tokens[:7], (tokens[7] + 1) % 64], 7),
        (lambda tokens: [(tokens[0] + 1) % 64, *tokens[1:8]], 0),
        (lambda tokens: [*tokens[:7], 9999], 7),
        (lambda tokens: tokens[:7], 7),
        (lambda tokens: tokens[:9], 8),
    ],
    ids=["last token", "first token", "unknown id", "early end", "overrun"],
)
def test_what_one_forward_cannot_confirm_is_held_to_generate(spoil, position):
    model = llama()
    found = audit_of(model).check(Query(PROMPT, 8), spoil(by_argmax(model, 9)))
    assert (found.identity, found.check, found.mismatch.position) == (
        "mismatch",
        "generate",
        position,
    )


def test_an_output_that_runs_past_its_eos_is_caught_though_every_token_is_the_best():
    model = llama()
    tokens = by_argmax(model, 8)
    model.generation_config.eos_token_id = tokens[0]
    assert audit_of(model).check(Query(PROMPT, 8), tokens).identity == "mismatch"
    assert audit_of(model).check(Query(PROMPT, 8), tokens[:1]) == Ruling(
        "identical", check="forward"
    )
