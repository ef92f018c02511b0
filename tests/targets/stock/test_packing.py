import weakref

import pytest
import torch
from support.families import tiny
from torch import nn
from transformers.pytorch_utils import Conv1D

from draftgate.targets.stock.engine import TransformersTarget
from draftgate.targets.stock.packing import PackedLinear, pack_linear_layers

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


def test_every_layer_is_packed_and_only_a_tied_weight_is_kept():
    model = tiny("gpt2")
    dense = weakref.ref(model.transformer.h[0].attn.c_attn.weight.untyped_storage())
    assert TransformersTarget(model).info.kernels.startswith("oneDNN packed linear (9 of 9)")
    assert dense() is None
    assert model.lm_head.weight.data_ptr() == model.transformer.wte.weight.data_ptr()


@pytest.mark.parametrize("stock", [nn.Linear(24, 40), Conv1D(40, 24)], ids=["Linear", "Conv1D"])
@torch.inference_mode()
def test_a_layer_gives_the_same_outputs_before_and_after_its_weight_is_read(stock):
    holder, inputs = nn.Sequential(stock), torch.randn(1, 24, 7).mT
    expected = stock(inputs.contiguous())
    pack_linear_layers(holder)
    assert isinstance(holder[0], PackedLinear)
    torch.testing.assert_close(holder(inputs), expected)
    assert holder(inputs[:, :0]).shape == (1, 0, 40)
    assert torch.equal(holder[0].weight, stock.weight)
    assert holder[0].packed is None
    torch.testing.assert_close(holder(inputs), expected)


def missing(*_):
    raise RuntimeError("no such operator")


@pytest.mark.parametrize("operator", [missing, lambda *_: torch.zeros(())])
def test_a_missing_or_wrong_operator_leaves_the_stock_layers(monkeypatch, operator):
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", operator)
    assert TransformersTarget(tiny("llama")).info.kernels == "torch linear, routed sdpa"
