import pytest
import torch
import torch.nn.functional as F

from draftgate.ncm.linear import Linear


@pytest.mark.parametrize("bias", [True, False])
def test_a_large_product_has_the_values_and_gradients_of_torchs_own(bias):
    torch.manual_seed(0)
    layer, whole = Linear(128, 192, bias=bias), torch.randn(8, 40, 128, requires_grad=True)
    inputs, weights = (whole, *layer.parameters()), torch.randn(8, 32, 192)
    results = []
    for y in (layer(whole[:, 8:]), F.linear(whole[:, 8:], layer.weight, layer.bias)):
        results.append((y, *torch.autograd.grad((y * weights).sum(), inputs)))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    with torch.no_grad():
        assert torch.equal(layer(whole[:, 8:]), results[0][0])
