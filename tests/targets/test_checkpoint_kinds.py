"""Checkpoints as people have them: each works as the framework's does, or is refused by name."""

import json

import pytest
from support.requests import TEMPLATE, checkpoint, user

from draftgate import generate, load_drafter, load_target
from draftgate.backends.framework import reference_tokens
from draftgate.errors import ConfigError, InputError, UnsupportedError
from draftgate.study.inputs import model_input
from draftgate.targets.checkpoint import load_model, load_tokenizer
from draftgate.targets.tiny import tiny_tokenizer

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


@pytest.mark.parametrize("engine", ["fused", "transformers"])
@pytest.mark.parametrize(
    "kind", [{"rope_type": "yarn", "original_max_position_embeddings": 16}, {"rope_type": "linear"}]
)
def test_scaled_positions_stretch_the_context(tmp_path, engine, kind):
    rope = {"rope_theta": 1e4, "factor": 4.0, **kind}
    checkpoint(tmp_path, max_position_embeddings=16, rope_parameters=rope)
    target, prompt = load_target(tmp_path, engine), list(range(2, 22))
    expected = reference_tokens(load_model(tmp_path), None, prompt, 20, eos_token_id=None)
    assert generate(target, prompt, 20, eos_token_id=[]).tokens == expected
    assert target.info.context_limit == 64


@pytest.mark.parametrize("name", ["config.json", "generation_config.json"])
def test_the_reference_uses_its_cache_though_a_trainer_switched_it_off(tmp_path, name):
    (checkpoint(tmp_path) / "generation_config.json").unlink()
    file = tmp_path / name
    settings = json.loads(file.read_text()) if file.exists() else {}
    file.write_text(json.dumps(settings | {"use_cache": False}))
    model, rows = load_model(tmp_path), []
    model.model.embed_tokens.register_forward_pre_hook(lambda _, ids: rows.append(ids[0].numel()))
    expected = reference_tokens(model, None, [5, 6, 7], 4, eos_token_id=None)
    assert rows == [3, 1, 1, 1]
    for engine in ("fused", "transformers"):
        target = load_target(tmp_path, engine)
        assert generate(target, [5, 6, 7], 4, eos_token_id=[]).tokens == expected


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json"])
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    (checkpoint(tmp_path) / name).write_text(POINTER)
    with pytest.raises(InputError, match=f"{name} is a Git LFS pointer.*git lfs pull"):
        load_target(tmp_path)


def test_a_template_that_only_a_processor_would_read_is_used(tmp_path):
    legacy = checkpoint(tmp_path, template=None) / "chat_template.json"
    legacy.write_text(json.dumps({"chat_template": TEMPLATE}))
    assert load_tokenizer(tmp_path).chat_template == TEMPLATE


def test_a_template_for_tools_is_in_the_key(tmp_path):
    def key():
        return model_input("tokenizer", str(tmp_path), None, tmp_path).digest

    checkpoint(tmp_path, template={"default": "a", "tool_use": "b"})
    before = key()
    (tmp_path / "additional_chat_templates" / "tool_use.jinja").write_text("c")
    assert load_tokenizer(tmp_path).chat_template["tool_use"] == "c"
    assert key() != before


@pytest.mark.parametrize("tensors", [None, "pt"])
def test_generate_takes_what_a_tokenizer_returns(tensors):
    target = load_target("builtin:tiny")
    made = target.tokenizer.apply_chat_template([user("Hi")], return_tensors=tensors)
    assert generate(target, made, 4).tokens == generate(target, made["input_ids"], 4).tokens


def test_a_default_template_in_the_subfolder_is_in_the_key(tmp_path):
    before = model_input("checkpoint", str(checkpoint(tmp_path)), None, tmp_path).digest
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates" / "default.jinja").write_text("other")
    assert load_tokenizer(tmp_path).get_chat_template() == "other"
    assert model_input("checkpoint", str(tmp_path), None, tmp_path).digest != before


@pytest.mark.parametrize("tensors", [None, "pt"])
def test_padding_is_not_taken_for_a_prompt(tensors):
    target = load_target("builtin:tiny")
    target.tokenizer.pad_token = "</s>"
    made = target.tokenizer("Hi", padding="max_length", max_length=6, return_tensors=tensors)
    with pytest.raises(ConfigError, match="padded"):
        generate(target, made, 4)


@pytest.mark.parametrize("prompt", [b"ab", bytearray(b"ab"), {5, 6}, {5: 6}])
def test_bytes_and_unordered_ids_are_no_prompt(prompt):
    with pytest.raises(ConfigError, match=f"in order, not {type(prompt).__name__}"):
        generate(load_target("builtin:tiny"), prompt, 4)


@pytest.mark.parametrize("eos", [10**30, [1, -(10**30)]])
def test_an_eos_id_that_no_tensor_can_hold_is_refused(eos):
    with pytest.raises(ConfigError, match=r"eos_token_id=.* too large"):
        generate(load_target("builtin:tiny"), [5], 4, eos_token_id=eos)


def test_an_assistant_may_rename_special_tokens_but_no_others(tmp_path):
    def renamed(name, old, new):
        tiny_tokenizer().save_pretrained(folder := checkpoint(tmp_path / name))
        for file in folder.glob("tokenizer*.json"):
            file.write_text(file.read_text().replace(old, new))
        return folder

    target = load_target("builtin:tiny")
    drafter = load_drafter("assistant", target, model=renamed("a", '"<s>"', '"<start>"'))
    assert generate(target, [5, 6, 7], 8, drafter=drafter).counts[1] > 0
    with pytest.raises(UnsupportedError, match="another tokenizer"):
        load_drafter("assistant", target, model=renamed("b", '"Q"', '"QQ"'))
