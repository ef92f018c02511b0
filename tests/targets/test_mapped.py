"""A model read tensor by tensor is the one that the framework loads, and any other is refused."""

import json
import math
import weakref
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.families import tiny
from support.llamas import llama, text, uncached
from transformers import AutoModelForCausalLM

from draftgate import load_target
from draftgate.errors import InputError, UnsupportedError
from draftgate.targets import mapped
from draftgate.targets.checkpoint import Checkpoint, load_model
from draftgate.targets.fused.engine import FusedTarget
from draftgate.targets.stored import Stored

PROMPT = text(12)
MATRIX = "model.layers.1.mlp.down_proj.weight"
LOADS = {
    "fused": load_target,
    "transformers": lambda folder, **options: load_target(folder, "transformers", **options),
    "reference": load_model,
}


@pytest.fixture(params=LOADS)
def load(request):
    return LOADS[request.param]


def rewrite(folder, change):
    """`change` gives new tensors from the stored ones."""
    file = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    save_file(tensors | change(tensors), file, {"format": "pt"})


def configure(folder, **settings):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


def assert_the_frameworks(folder, dtype):
    theirs = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).requires_grad_(False)
    ours = load_model(folder, dtype=dtype)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    assert ours.num_parameters() == theirs.num_parameters()  # What was tied still is.
    assert torch.equal(uncached(ours, PROMPT), uncached(theirs, PROMPT))
    lean, plain = load_target(folder, "fused", dtype), FusedTarget(theirs)
    assert lean.info == plain.info
    assert torch.equal(lean.prefill(PROMPT, 1)[1], plain.prefill(PROMPT, 1)[1])


@pytest.mark.parametrize(
    ("family", "tied", "stored", "run"),
    [
        ("llama", True, torch.bfloat16, torch.float32),
        ("llama", False, torch.bfloat16, torch.bfloat16),
        ("llama", True, torch.float32, torch.float32),
        ("mistral", False, torch.float16, torch.float32),
        ("qwen2", False, torch.bfloat16, torch.float32),
        ("qwen2", True, torch.float32, torch.bfloat16),
        ("qwen3", True, torch.bfloat16, torch.float16),
    ],
)
def test_it_has_the_frameworks_bits(tmp_path, family, tied, stored, run):
    model = llama(family, tie_word_embeddings=tied).to(stored)
    model.save_pretrained(tmp_path, max_shard_size="20KB")
    assert Checkpoint.open(tmp_path, None, run, "cpu").mapped() is not None
    assert_the_frameworks(tmp_path, run)


def test_a_tensor_that_is_wider_than_the_rest_is_not_rounded(tmp_path):
    model = llama()
    wide = {name: model.state_dict()[name].clone() for name in (MATRIX, "model.norm.weight")}
    model.bfloat16().save_pretrained(tmp_path)
    rewrite(tmp_path, lambda _: wide)
    assert_the_frameworks(tmp_path, torch.float32)


def test_a_head_that_the_config_ties_but_the_file_does_not_is_kept(tmp_path):
    llama(tie_word_embeddings=False).bfloat16().save_pretrained(tmp_path)
    configure(tmp_path, tie_word_embeddings=True)
    assert_the_frameworks(tmp_path, torch.float32)


def test_a_model_left_in_its_files_computes_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "_BLOCK", 24 * 32)  # Several blocks, and a short last one.
    llama("qwen2").bfloat16().save_pretrained(tmp_path)
    lean = Checkpoint.open(tmp_path, None, "float32", "cpu").mapped()
    assert all(weight.ndim == 1 for weight in lean.parameters())
    torch.testing.assert_close(uncached(lean, PROMPT), uncached(load_model(tmp_path), PROMPT))


@pytest.mark.parametrize(("declared", "words"), [(True, "ModelOpt"), (False, "F8_E4M3")])
def test_float8_weights_are_sent_to_a_server_study(tmp_path, load, declared, words):
    llama().save_pretrained(tmp_path)
    scale = {f"{MATRIX}_scale": torch.tensor(0.01)}
    rewrite(tmp_path, lambda old: {MATRIX: (100 * old[MATRIX]).to(torch.float8_e4m3fn)} | scale)
    if declared:
        (tmp_path / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "FP8"}}')
    with pytest.raises(UnsupportedError, match=f"quantised.*{words}.*study the server"):
        load(tmp_path)


@pytest.mark.parametrize("method", ["fp8", "mxfp4", "bitsandbytes", "awq", "gptq"])
def test_a_declared_quantisation_is_named(tmp_path, method):
    llama().save_pretrained(tmp_path)
    configure(tmp_path, quantization_config={"quant_method": method})
    with pytest.raises(UnsupportedError, match=rf"quantised \({method}\).*study the server"):
        load_target(tmp_path)


def test_a_tensor_that_loading_would_drop_is_named(tmp_path, load):
    llama().save_pretrained(tmp_path)
    rewrite(tmp_path, lambda _: {f"{MATRIX}_scale": torch.tensor(0.5)})
    with pytest.raises(UnsupportedError, match=f"no place for, among them {MATRIX}_scale"):
        load(tmp_path)


def test_a_config_with_too_few_layers_is_refused(tmp_path, load):
    llama().save_pretrained(tmp_path)
    configure(tmp_path, num_hidden_layers=1)
    with pytest.raises(UnsupportedError, match=r"no place for, among them model\.layers\.1\."):
        load(tmp_path)


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("gpt2", "transformer.h.0.attn.masked_bias"),
        ("llama", "model.layers.0.self_attn.rotary_emb.inv_freq"),
    ],
)
def test_an_old_files_constants_may_be_dropped(tmp_path, family, name):
    (model := tiny(family)).save_pretrained(tmp_path)
    rewrite(tmp_path, lambda _: {name: torch.ones(4)})
    assert torch.equal(uncached(load_model(tmp_path), PROMPT), uncached(model, PROMPT))


@pytest.mark.parametrize(
    ("family", "name", "value"),
    [
        ("llama", MATRIX, math.nan),
        ("llama", "model.embed_tokens.weight", math.inf),
        ("llama", "model.norm.weight", -math.inf),
        ("gpt2", "transformer.wpe.weight", math.nan),
    ],
)
def test_one_weight_that_is_not_finite_is_named(tmp_path, load, family, name, value):
    model = tiny(family).requires_grad_(False)
    model.get_parameter(name).view(-1)[7] = value
    model.save_pretrained(tmp_path)
    with pytest.raises(InputError, match=f"not finite as float32, among them {name}"):
        load(tmp_path)


def test_a_weight_that_overflows_in_the_chosen_dtype_is_named(tmp_path, load):
    model = llama()
    model.get_parameter(MATRIX)[0, 0] = 1e6
    model.bfloat16().save_pretrained(tmp_path)
    with pytest.raises(InputError, match=f"not finite as float16, among them {MATRIX}"):
        load(tmp_path, dtype="float16")


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="only Linux lists its mappings")
def test_the_framework_copies_no_matrix_that_it_opens_as_stored(tmp_path):
    """Loading holds one copy only while this is so."""
    llama().bfloat16().save_pretrained(tmp_path)
    model = load_model(tmp_path, dtype="bfloat16")
    lines = Path("/proc/self/maps").read_text().splitlines()
    spans = [line.split()[0].split("-") for line in lines if str(tmp_path) in line]
    mappings = [range(int(start, 16), int(end, 16)) for start, end in spans]
    for name, weight in model.named_parameters():
        assert weight.ndim == 1 or any(weight.data_ptr() in one for one in mappings), name


def test_the_native_engine_takes_a_layer_at_a_time_and_keeps_none(tmp_path, monkeypatch):
    llama(num_hidden_layers=4).bfloat16().save_pretrained(tmp_path)
    read, alive, counts = Stored.read, weakref.WeakValueDictionary(), []

    def counted(stored, name):
        alive[name] = tensor = read(stored, name)
        counts.append(len(alive))
        return tensor

    monkeypatch.setattr(Stored, "read", counted)
    target = load_target(tmp_path)
    assert target.info.kernels.endswith("exact bfloat16 storage")
    assert len(counts) > 4 * 7
    assert max(counts) <= 7
    assert not alive
