import pytest
import torch
from transformers import Wav2Vec2Config, Wav2Vec2ForCTC

from lrkit.mining.recognizers import quantize


@pytest.mark.parametrize("norm", ["group", "layer"])
@pytest.mark.parametrize("samples", [2000, 16080, 40321])
@torch.inference_mode()
def test_a_quantized_network_gives_nearly_the_same_logits(norm, samples):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "conv_dim": [32] * 7}
    config = Wav2Vec2Config(
        num_hidden_layers=2, num_attention_heads=2, feat_extract_norm=norm, conv_bias=True, **sizes
    )
    network, audio = Wav2Vec2ForCTC(config).eval(), torch.randn(1, samples) + 0.3
    exact = network(audio).logits
    quantize(network)
    assert (network(audio).logits - exact).norm() < 0.05 * exact.norm()
