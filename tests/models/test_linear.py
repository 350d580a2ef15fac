import pytest
import torch

from lrkit.models.linear import Linear


@pytest.mark.parametrize("bias", [True, False])
def test_inference_equals_the_product_in_64_bits(bias):
    torch.manual_seed(0)
    layer, inputs = Linear(96, 200, bias), torch.randn(96, 5, 30).permute(2, 1, 0)
    expected = inputs.double() @ layer.weight.double().T + (layer.bias if bias else 0)
    with torch.inference_mode():
        torch.testing.assert_close(layer(inputs), expected.float())
