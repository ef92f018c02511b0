"""A rejected row that is not finite must not change what follows it in silence."""

import contextlib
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
    if engine is FusedTarget:  # It has copied the weights. The other checks itself on any token.
        target = engine(model)
    for sampling in ({}, {"temperature": 1.0, "top_k": 1, "seed": 0}):
        expected = generate(target, prompt, 8, **sampling).tokens
        assert bad not in expected
        for draft in ([bad], [expected[1], bad, bad], Draft([bad, expected[1]], [-1, -1])):
            drafter = FunctionDrafter(lambda history, limit, draft=draft: draft)
            with contextlib.suppress(UnsupportedError):
                assert generate(target, prompt, 8, drafter=drafter, **sampling).tokens == expected


@pytest.mark.parametrize("row", [[math.nan, 1.0, 2.0], [0.0, math.inf, math.nan]])
def test_no_token_is_chosen_from_logits_that_hold_nan(row):
    with pytest.raises(UnsupportedError, match="NaN"):
        argmax(torch.tensor(row))
