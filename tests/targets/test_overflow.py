"""A rejected row that is not finite must not change what follows it in silence."""

import math

import pytest
import torch
from support.families import tiny
from support.llamas import text

from draftgate import Draft, FunctionDrafter, generate
from draftgate.decoding.greedy import argmax
from draftgate.errors import UnsupportedError
from draftgate.targets.fused.engine import FusedTarget
from draftgate.targets.stock.engine import TransformersTarget


def outcome(target, prompt, **options):
    try:
        return generate(target, prompt, 8, **options).tokens
    except UnsupportedError as error:
        return "overflow" if "nan" in str(error).lower() else error


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize(
    ("engine", "family", "dtype"),
    [
        (FusedTarget, "llama", torch.float32),
        (FusedTarget, "llama", torch.bfloat16),
        (TransformersTarget, "llama", torch.float32),
        (TransformersTarget, "llama", torch.bfloat16),
        (TransformersTarget, "qwen3_5_text", torch.float32),
        (TransformersTarget, "mamba", torch.float32),
    ],
)
def test_a_rejected_token_gives_the_right_tokens_or_an_error(engine, family, dtype, value):
    model = tiny(family, tie_word_embeddings=False).to(dtype).requires_grad_(False)
    target, prompt, bad = engine(model), text(20), 63
    model.get_input_embeddings().weight[bad] = value
    if engine is FusedTarget:  # It copied the weights. The other's check at load must not see it.
        target = engine(model)
    for sampling in ({}, {"temperature": 1.0, "top_k": 1, "seed": 0}):
        expected = generate(target, prompt, 8, **sampling).tokens
        assert bad not in expected
        for draft in ([bad], [expected[1], bad, bad], Draft([bad, expected[1]], [-1, -1])):
            drafter = FunctionDrafter(lambda history, limit, draft=draft: draft)
            assert outcome(target, prompt, drafter=drafter, **sampling) in (expected, "overflow")


def test_a_checkpoint_that_removes_invalid_values_does_not_hide_it():
    model = tiny("llama", tie_word_embeddings=False).requires_grad_(False)
    model.generation_config.remove_invalid_values = True
    target, drafter = TransformersTarget(model), FunctionDrafter(lambda history, limit: [63])
    model.get_input_embeddings().weight[63] = math.nan
    assert len(outcome(target, text(20))) == 8
    assert outcome(target, text(20), drafter=drafter) == "overflow"


@pytest.mark.parametrize("row", [[math.nan, 1.0, 2.0], [0.0, math.inf, math.nan]])
def test_no_token_is_chosen_from_logits_that_hold_nan(row):
    with pytest.raises(UnsupportedError, match="NaN"):
        argmax(torch.tensor(row))
