import pytest
import torch
from support.families import tiny
from transformers.cache_utils import LinearAttentionLayer

from draftgate.errors import UnsupportedError
from draftgate.targets.stock.engine import TransformersTarget
from draftgate.targets.stock.keyvalue import KeyValueLayer

dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])


def test_a_model_that_ignores_the_cache_is_refused():
    with pytest.raises(UnsupportedError, match=r"OpenAIGPTLMHeadModel.*ignores the cache"):
        TransformersTarget(tiny("openai-gpt"))


@dtypes
def test_a_model_whose_rows_see_later_ones_is_refused(dtype):
    with pytest.raises(UnsupportedError, match="differ from an uncached forward"):
        TransformersTarget(tiny("llama", is_causal=False).to(dtype))


def test_a_recurrent_state_that_is_not_rolled_back_is_refused(monkeypatch):
    crop = LinearAttentionLayer.crop

    def keep_the_last_state(layer, tokens_to_remove):
        state = layer.recurrent_states[0]
        crop(layer, tokens_to_remove)
        layer.recurrent_states[0] = state

    monkeypatch.setattr(LinearAttentionLayer, "crop", keep_the_last_state)
    with pytest.raises(UnsupportedError, match=r"MambaForCausalLM.*block at position 3"):
        TransformersTarget(tiny("mamba"))


@dtypes
def test_wrong_logits_after_a_tree_leave_the_model_with_chains(monkeypatch, dtype):
    monkeypatch.setattr(KeyValueLayer, "compact", lambda *_: None)
    info = TransformersTarget(tiny("llama").to(dtype)).info
    assert not info.can_branch
    assert info.kernels.endswith("stock sdpa")
