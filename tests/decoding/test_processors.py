import pytest
from support.counting import CountingTarget
from support.llamas import llama, text

from draftgate import FunctionDrafter, generate, load_target
from draftgate.backends.framework import reference_tokens
from draftgate.errors import UnsupportedError
from draftgate.targets.checkpoint import load_model
from draftgate.targets.fused.engine import FusedTarget

BUDGET = 16
LONG, SINGLE = text(40), [5]
# Each is given the output without it, `y`, so that it can be sure to change that.
SETTINGS = {
    "sequence_bias": lambda y: {"sequence_bias": [[y[1:3], -9.0], [[7], 1.0]]},
    "repetition_penalty": lambda y: {"repetition_penalty": 1.7},
    "encoder_repetition_penalty": lambda y: {"encoder_repetition_penalty": 9.0},
    "no_repeat_ngram_size": lambda y: {"no_repeat_ngram_size": 1},
    "encoder_no_repeat_ngram_size": lambda y: {"encoder_no_repeat_ngram_size": 1},
    "bad_words_ids": lambda y: {"bad_words_ids": [y[1:3]]},
    "a banned EOS": lambda y: {"bad_words_ids": [[y[3]], y[:2]], "eos_token_id": y[3]},
    "min_new_tokens": lambda y: {"eos_token_id": y[2], "min_new_tokens": 3},
    "min_length": lambda y: {"eos_token_id": y[2], "min_length": len(LONG) + 3},
    "both minimums": lambda y: {"eos_token_id": y[2], "min_length": 99, "min_new_tokens": 2},
    "forced_eos_token_id": lambda y: {"forced_eos_token_id": (y[-1] + 1) % 64},
    "length decay": lambda y: {"eos_token_id": 9, "exponential_decay_length_penalty": (2, 3.0)},
    "suppress_tokens": lambda y: {"suppress_tokens": y[2:4]},
    "begin_suppress_tokens": lambda y: {"begin_suppress_tokens": y[:2]},
    "several": lambda y: {
        "repetition_penalty": 1.3,
        "sequence_bias": [[[y[0]], 1.5]],
        "no_repeat_ngram_size": 2,
        "remove_invalid_values": True,
        "renormalize_logits": True,
    },
}


def decode_both_ways(target, prompt, expected):
    oracle = FunctionDrafter(lambda history, limit: expected[len(history) - len(prompt) :])
    return [generate(target, prompt, BUDGET, drafter=one).tokens for one in (None, oracle)]


def honoured(settings, prompt):
    model = llama()
    free = reference_tokens(model, None, prompt, BUDGET)
    for name, value in settings(free).items():
        setattr(model.generation_config, name, value)
    expected = reference_tokens(model, None, prompt, BUDGET)
    assert expected != free
    return decode_both_ways(FusedTarget(model), prompt, expected) == [expected] * 2


@pytest.mark.parametrize("name", SETTINGS)
def test_the_checkpoints_processors_act_as_in_generate(name):
    assert honoured(SETTINGS[name], LONG)


def test_a_forced_first_token_delays_the_suppression_of_a_beginning():
    suppressed = list(range(60))
    assert honoured(
        lambda y: {"forced_bos_token_id": 3, "begin_suppress_tokens": suppressed}, SINGLE
    )


def test_sampling_settings_of_the_checkpoint_leave_greedy_decoding_alone():
    target = CountingTarget(do_sample=True, temperature=9.0, top_k=30, max_new_tokens=2)
    assert generate(target, [3], 4).tokens == [4, 5, 6, 7]


def test_a_stop_string_that_spans_tokens_ends_the_output_inside_a_block():
    target, model = load_target("builtin:tiny"), load_model("builtin:tiny")
    prompt, tokenizer = target.tokenizer.encode("say"), target.tokenizer
    letters = set(tokenizer.encode("abcdefghijklmnopqrstuvwxyz"))
    others = [token for token in range(len(tokenizer)) if token not in letters]
    new_letters = {"suppress_tokens": others, "no_repeat_ngram_size": 1}
    free = reference_tokens(model, tokenizer, prompt, BUDGET, **new_letters)
    for config in (target.generation_config, model.generation_config):
        config.update(stop_strings=[tokenizer.decode(free[2:5])], **new_letters)

    assert reference_tokens(model, tokenizer, prompt, BUDGET) == free[:5]
    assert decode_both_ways(target, prompt, free) == [free[:5]] * 2
    assert generate(target, prompt, BUDGET).stop_reason == "stop_string"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("num_beams", 4),
        ("penalty_alpha", 0.6),
        ("guidance_scale", 2.0),
        ("token_healing", True),
        ("dola_layers", "high"),
        ("max_time", 3.0),
        ("cache_implementation", "quantized"),
        ("stop_strings", ["no tokenizer"]),
    ],
)
def test_a_setting_that_cannot_be_reproduced_is_refused_by_name(name, value):
    target = CountingTarget()
    setattr(target.generation_config, name, value)
    with pytest.raises(UnsupportedError, match=name):
        generate(target, [3])
