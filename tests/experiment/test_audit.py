import pytest
import torch
from support.llamas import llama, text, uncached

from draftgate.backends.framework import reference_tokens
from draftgate.backends.protocol import Query
from draftgate.experiment.audit import Audit, compare
from draftgate.experiment.findings import Finding, Mismatch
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
    assert compare(None, None, PROMPT, [1, 2], actual, 4) == mismatch


def test_a_mismatch_has_its_first_position_both_tokens_and_their_margin():
    model = llama()
    expected = by_argmax(model, 6)
    best = uncached(model, PROMPT + expected[:3])[-1].topk(2)
    actual = [*expected[:3], int(best.indices[1]), 0, 0]
    margin = pytest.approx(float(best.values[0] - best.values[1]), abs=1e-4)
    assert compare(model, None, PROMPT, expected, actual, 6) == Mismatch(
        3, expected[3], actual[3], margin, near_tie=False
    )


@pytest.mark.parametrize(("gap", "near_tie"), [(5e-4, True), (2e-3, False)])
def test_a_near_tie_is_judged_after_the_checkpoints_processors(gap, near_tie):
    model = llama()
    first = by_argmax(model, 1)
    best = uncached(model, PROMPT + first)[-1].topk(2)
    winner, second = best.indices.tolist()
    lift = float(best.values[0] - best.values[1]) - gap
    model.generation_config.sequence_bias = [[[*first, second], lift]]
    mismatch = compare(model, None, PROMPT, [*first, winner], [*first, second], 4)
    assert mismatch.margin == pytest.approx(gap, abs=1e-4)
    assert mismatch.near_tie == near_tie


def test_a_banned_or_impossible_token_is_no_near_tie():
    model = llama()
    model.generation_config.suppress_tokens = [1, 2]
    assert compare(model, None, PROMPT, [3], [1], 4).margin == torch.inf
    assert not compare(model, None, PROMPT, [2], [1], 4).near_tie
    assert not compare(model, None, PROMPT, [3], [64], 4).near_tie


def audit_of(model):
    return Audit(FusedTarget(model), lambda: model)


def test_an_honest_output_is_confirmed_by_one_forward_however_many_arms_gave_it():
    model, calls = llama(), []
    model.generation_config.repetition_penalty = 1.5
    tokens, audit = reference_tokens(model, None, PROMPT, 12), audit_of(model)
    assert tokens != by_argmax(model, 12)
    model.model.embed_tokens.register_forward_hook(lambda *_: calls.append(1))
    found = {audit.check(Query(PROMPT, 12), list(tokens)) for _ in range(3)}
    assert (found, len(calls)) == ({Finding("identical", "forward")}, 1)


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
    assert audit_of(model).check(Query(PROMPT, 8), tokens[:1]) == Finding("identical", "forward")
