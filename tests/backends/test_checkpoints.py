import json

import gguf
import numpy as np
import pytest

from draftgate.backends.servers.checkpoints import Kind, read_checkpoint

WORDS = [f"w{number}" for number in range(1000)]


@pytest.fixture
def of_gguf(tmp_path):
    def read(architecture, *tensors, tokens=WORDS, **numbers):
        writer = gguf.GGUFWriter(tmp_path / "m.gguf", architecture)
        for key, value in ({"embedding_length": 64} | numbers).items():
            writer.add_uint32(f"{architecture}.{key}", value)
        writer.add_token_list(tokens)
        for name in tensors:
            writer.add_tensor(name, np.zeros(4, np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return read_checkpoint("m.gguf", tmp_path)

    return read


@pytest.mark.parametrize(
    ("architecture", "tensors", "kind"),
    [
        ("llama", ["blk.0.attn_norm.weight"], Kind.MODEL),
        ("qwen35", ["blk.0.attn_norm.weight", "blk.9.nextn.eh_proj.weight"], Kind.MODEL),
        ("qwen35", ["blk.9.nextn.eh_proj.weight"], Kind.MTP),
        ("eagle3", ["fc.weight"], Kind.EAGLE3),
        ("dflash", ["fc.weight"], Kind.DFLASH),
        ("dflash", ["markov_w1.weight"], Kind.DSPARK),
    ],
)
def test_a_gguf_file_says_what_it_is(of_gguf, architecture, tensors, kind):
    assert of_gguf(architecture, *tensors).kind is kind


def test_a_drafter_for_another_target_is_told_from_one_that_fits(of_gguf):
    target = of_gguf("llama")
    assert of_gguf("llama", embedding_length=8).misfit(target) == ""
    assert of_gguf("eagle3", embedding_length=8, target_hidden_size=64).misfit(target) == ""
    assert "hidden size of 32" in of_gguf("dflash", embedding_length=32).misfit(target)
    assert "500 tokens" in of_gguf("llama", tokens=WORDS[:500]).misfit(target)
    assert "not the target's" in of_gguf("llama", tokens=WORDS[::-1]).misfit(target)


@pytest.mark.parametrize(
    ("config", "kind", "has_mtp"),
    [
        (
            {"architectures": ["DeepseekV3ForCausalLM"], "num_nextn_predict_layers": 1},
            Kind.MODEL,
            True,
        ),
        ({"text_config": {"mtp_num_hidden_layers": 1}}, Kind.MODEL, True),
        ({"architectures": ["LlamaForCausalLM"], "draft_vocab_size": 32000}, Kind.EAGLE3, False),
        ({"speculators_model_type": "eagle3"}, Kind.EAGLE3, False),
        ({"architectures": ["DFlashDraftModel"], "draft_vocab_size": 9}, Kind.DFLASH, False),
        ({"architectures": ["Qwen3DSparkModel"], "dflash_config": {}}, Kind.DSPARK, False),
    ],
)
def test_a_folders_config_says_what_it_is(tmp_path, config, kind, has_mtp):
    (tmp_path / "config.json").write_text(json.dumps(config))
    found = read_checkpoint(".", tmp_path)
    assert (found.kind, found.has_mtp) == (kind, has_mtp)


@pytest.mark.parametrize("content", [b"", b"GGUF", b"GGUF\x03\0\0\0" + b"\x01" * 40, b"text"])
def test_a_damaged_file_says_nothing(tmp_path, content):
    (tmp_path / "m.gguf").write_bytes(content)
    assert read_checkpoint("m.gguf", tmp_path) is None
