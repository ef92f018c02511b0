import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.families import tiny
from support.llamas import llama, text
from transformers import AutoConfig

from draftgate import generate, load_target
from draftgate.backends.framework import reference_tokens
from draftgate.errors import ConfigError, InputError, UnsupportedError
from draftgate.targets.checkpoint import load_model


@pytest.fixture
def folder(tmp_path):
    llama().save_pretrained(tmp_path)
    return tmp_path


@pytest.mark.parametrize("engine", ["fused", "transformers"])
def test_a_folder_without_tokenizer_files_decodes_ids_under_its_own_settings(tmp_path, engine):
    model = llama()
    model.generation_config.repetition_penalty = 2.0
    model.save_pretrained(tmp_path)
    target = load_target(tmp_path, engine)
    assert (target.info.engine, target.tokenizer) == (engine, None)
    assert generate(target, text(30), 12).tokens == reference_tokens(model, None, text(30), 12)


@pytest.mark.parametrize("dtype", ["bfloat16", torch.float16])
def test_the_dtype_is_honoured(folder, dtype):
    assert load_target(str(folder), dtype=dtype).info.dtype == str(dtype).removeprefix("torch.")


def test_auto_picks_the_fused_engine_for_a_llama(folder):
    assert load_target(folder).info.engine == "fused"


@pytest.mark.parametrize(
    ("family", "overrides", "feature"),
    [
        ("mistral", {}, "sliding-window"),
        (
            "qwen2",
            {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
            "sliding-window",
        ),
        ("llama", {"hidden_act": "gelu"}, "gelu activation"),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, "dynamic RoPE"),
        ("gpt2", {}, "GPT2LMHeadModel"),
    ],
)
def test_auto_falls_back_for_what_the_fused_engine_refuses(tmp_path, family, overrides, feature):
    model = tiny(family, **overrides)
    model.save_pretrained(tmp_path)
    with pytest.raises(UnsupportedError, match=feature):
        load_target(tmp_path, "fused")
    target = load_target(tmp_path)
    assert target.info.engine == "transformers"
    assert generate(target, text(8), 8).tokens == reference_tokens(model, None, text(8), 8)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"engine": "fast"}, "engine must be"),
        ({"dtype": "int8"}, "dtype must be"),
        ({"device": "abacus"}, "not a device"),
        ({"device": "cuda:99"}, "not available"),
    ],
)
def test_a_bad_option_is_refused_by_name(folder, arguments, words):
    with pytest.raises(ConfigError, match=words):
        load_target(folder, **arguments)


def test_a_missing_or_empty_folder_is_refused(tmp_path):
    for missing in (tmp_path / "none", str(tmp_path / "none"), "./none"):
        with pytest.raises(InputError, match="no checkpoint folder"):
            load_target(missing)
    with pytest.raises(InputError, match=r"no config\.json"):
        load_target(tmp_path)


@pytest.mark.parametrize("name", [None, 7])
def test_what_is_neither_a_name_nor_a_folder_is_refused(name):
    with pytest.raises(ConfigError, match="hub id or a checkpoint folder"):
        load_target(name)


def test_an_encoder_decoder_is_refused(tmp_path):
    AutoConfig.for_model("t5").save_pretrained(tmp_path)
    with pytest.raises(UnsupportedError, match="encoder-decoder"):
        load_target(tmp_path)


def test_pickled_weights_are_never_loaded(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(InputError, match="pickled"):
        load_target(folder)


def test_missing_weights_are_not_filled_with_random_numbers(folder):
    weights = load_file(folder / "model.safetensors")
    kept = {name: weight.clone() for name, weight in weights.items() if name != "lm_head.weight"}
    save_file(kept, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match=r"lacks weights.*lm_head"):
        load_target(folder)


@pytest.mark.parametrize(
    "name", ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json"]
)
def test_a_damaged_file_is_refused(folder, name):
    (folder / name).write_text('{"cut sho')
    with pytest.raises(InputError, match="cannot be loaded"):
        load_target(folder)


def test_a_checkpoint_that_needs_its_own_code_is_refused(folder):
    config = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="cannot be loaded"):
        load_target(folder)


def test_the_builtin_model_is_always_the_same_and_leaves_the_random_state_alone():
    state = torch.get_rng_state()
    first, second = load_model("builtin:tiny"), load_model("builtin:tiny")
    assert torch.equal(torch.get_rng_state(), state)
    assert first is not second
    assert all(map(torch.equal, first.parameters(), second.parameters()))
