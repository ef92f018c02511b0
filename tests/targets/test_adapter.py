"""A LoRA adapter, alone or beside its base, gives the model that peft runs."""

import json
import shutil

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from support.llamas import llama, text, uncached
from support.requests import checkpoint
from support.requests import run_jobs as run_jobs
from transformers import AutoModelForCausalLM

from draftgate import load_target
from draftgate.errors import InputError, UnsupportedError
from draftgate.pipeline.sizes import model_size
from draftgate.study.inputs import model_input
from draftgate.targets import room
from draftgate.targets.checkpoint import load_model
from draftgate.targets.tiny import tiny_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
PROMPT = text(12)


def save(root, tied=False, **options):
    """The folders of a base, and of an adapter that names it."""
    base, adapter = root / "base", root / "adapter"
    llama(tie_word_embeddings=tied).save_pretrained(base)
    options = {"r": 2, "target_modules": ["q_proj", "down_proj"]} | options
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(base), LoraConfig(**options))
    generator = torch.Generator().manual_seed(2)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data = 0.2 * torch.randn(weight.shape, generator=generator)
    model.save_pretrained(adapter, save_embedding_layers=False)
    return base, adapter


def by_peft(base, adapter):
    return PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), adapter)


@pytest.mark.parametrize("beside_its_base", [False, True])
def test_it_is_merged_as_peft_merges_it(tmp_path, beside_its_base):
    base, adapter = save(tmp_path)
    expected = uncached(by_peft(base, adapter).merge_and_unload(), PROMPT)
    assert (expected - uncached(load_model(base), PROMPT)).abs().max() > 0.1
    if beside_its_base:
        shutil.copytree(base, adapter, dirs_exist_ok=True)
        shutil.rmtree(base)
    assert torch.equal(uncached(load_model(adapter), PROMPT), expected)
    target = load_target(adapter)
    assert target.info.engine == "fused"
    torch.testing.assert_close(target.prefill(PROMPT, 1)[1], expected[-1], rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": ["embed_tokens"]},
        {"target_modules": ["lm_head"]},
        {"modules_to_save": ["lm_head"]},
        {"use_dora": True},
    ],
)
def test_a_tied_model_computes_what_the_unmerged_adapter_does(tmp_path, options):
    base, adapter = save(tmp_path, tied=True, **options)
    expected = uncached(by_peft(base, adapter), PROMPT)
    torch.testing.assert_close(uncached(load_model(adapter), PROMPT), expected, rtol=0, atol=1e-4)


def test_its_own_tokenizer_and_settings_come_before_its_bases(tmp_path):
    base, adapter = save(tmp_path)
    (tokenizer := tiny_tokenizer()).save_pretrained(base)
    assert load_target(adapter).tokenizer.chat_template == tokenizer.chat_template
    tokenizer.chat_template = "own"
    tokenizer.save_pretrained(adapter)
    (adapter / "generation_config.json").write_text('{"eos_token_id": 9}')
    target = load_target(adapter)
    assert (target.tokenizer.chat_template, target.generation_config.eos_token_id) == ("own", 9)


def test_its_weights_and_its_bases_are_in_the_key(tmp_path):
    def planned():
        return model_input("checkpoint", str(adapter), None, tmp_path)

    base, adapter = save(tmp_path)
    assert model_size(planned()).layers == 2
    keys = {planned().digest}
    for file in (base / "model.safetensors", adapter / "adapter_model.safetensors"):
        save_file({name: 2 * tensor for name, tensor in load_file(file).items()}, file)
        keys.add(planned().digest)
    assert len(keys) == 3


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"peft_type": "IA3"}, UnsupportedError, "type IA3, and only LoRA"),
        ({"base_model_name_or_path": None}, InputError, "names no base model"),
        ({"base_model_name_or_path": "./gone"}, InputError, "of its base.*no checkpoint folder"),
        ({"target_modules": ["q_proj"]}, InputError, "merging would drop.*down_proj"),
        ({"target_modules": ["q_proj", "down_proj", "v_proj"]}, InputError, "lacks.*v_proj"),
        ({"r": 3}, InputError, "cannot be merged"),
    ],
)
def test_one_that_does_not_fit_is_refused_by_name(tmp_path, settings, error, words):
    file = save(tmp_path)[1] / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))
    with pytest.raises(error, match=words):
        load_target(file.parent)


def test_its_weights_must_be_real_safetensors(tmp_path):
    file = save(tmp_path)[1] / "adapter_model.safetensors"
    file.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match=f"{file.name} is a Git LFS pointer"):
        load_target(file.parent)
    file.rename(file.with_suffix(".bin"))
    with pytest.raises(InputError, match="pickles are never loaded"):
        load_target(file.parent)


def test_the_fused_engine_needs_room_beside_the_merged_model(tmp_path, monkeypatch):
    adapter = save(tmp_path)[1]
    monkeypatch.setattr(room, "available_bytes", iter([1e9, 1e3]).__next__)
    with pytest.raises(UnsupportedError, match="for the fused engine's copy"):
        load_target(adapter)


def test_the_gate_passes_an_adapter_and_records_its_base(tmp_path, run_jobs):
    base, adapter = checkpoint(tmp_path / "base"), tmp_path / "adapter"
    config = LoraConfig(r=2, target_modules=["v_proj"], init_lora_weights=False)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = get_peft_model(AutoModelForCausalLM.from_pretrained(base), config)
    model.save_pretrained(adapter, save_embedding_layers=False)
    gate = run_jobs("verifier_gate", f"target.model={adapter}").manifest
    assert "chain" in gate.summary["modes"]
    read = gate.input_hashes["target"].keys()
    assert read >= {"adapter_model.safetensors", "base/model.safetensors"}
