"""A request's own stop strings."""

from itertools import pairwise

import pytest

from draftgate import FunctionDrafter, generate, load_target
from draftgate.backends.framework import reference_tokens
from draftgate.backends.protocol import Query
from draftgate.decoding.stopping import StopRule
from draftgate.errors import ConfigError
from draftgate.subjects.engine.audit import Audit
from draftgate.targets.checkpoint import load_model

PROMPT = [40, 50, 60]


@pytest.fixture(scope="module")
def target():
    return load_target("builtin:tiny")


def test_the_output_ends_with_the_string_even_inside_a_block(target):
    model, free = load_model("builtin:tiny"), generate(target, PROMPT, 60).tokens
    letters = [target.tokenizer.decode([token]) for token in free]
    stop = next(a + b for a, b in pairwise(letters[3:]) if (a + b).isascii())
    oracle = FunctionDrafter(lambda history, limit: free[len(history) - len(PROMPT) :][:limit])
    expected = reference_tokens(model, target.tokenizer, PROMPT, 60, ["never", stop])
    assert target.tokenizer.decode(expected).endswith(stop)
    assert len(expected) < len(free)
    for drafter in (None, oracle):
        result = generate(target, PROMPT, 60, drafter=drafter, max_draft=60, stop=["never", stop])
        assert (result.tokens, result.stop_reason) == (expected, "stop_string")
    audit, query = Audit(target, lambda: model, 1e-3), Query(PROMPT, 60, stop=(stop,))
    outputs = (expected, free, expected[:-1])
    assert [audit.check(query, one).identity for one in outputs] == ["identical", *["mismatch"] * 2]


def test_a_string_may_span_tokens_but_not_begin_in_the_prompt(target):
    def ends(prompt, output):
        ids = target.tokenizer.encode(prompt + output)
        return StopRule(target, len(prompt), 99, frozenset(), ["a→b"]).reason(ids[:-1], ids[-1:])

    assert ends("x", "a long way to a→b") == "stop_string"
    assert ends("xa", "→b") is None


@pytest.mark.parametrize("stop", ["text", [""], [3]])
def test_stop_must_list_strings(target, stop):
    with pytest.raises(ConfigError, match="stop must be a list"):
        generate(target, PROMPT, stop=stop)
