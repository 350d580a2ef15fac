"""A linear layer that is quicker in inference on a CPU."""

import torch
from torch import Tensor, nn

SMALLEST_PRODUCT = 500_000
"""Multiplications. Below this, the call costs more than it saves."""
HAS_KERNELS = (
    torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
)


class Linear(nn.Linear):
    """Torch's own calls MKL, which on AMD's processors has half the speed of oneDNN, or less."""

    def forward(self, inputs: Tensor) -> Tensor:
        if (
            torch.is_inference_mode_enabled()
            and HAS_KERNELS
            and inputs.is_cpu
            and inputs.dtype == self.weight.dtype == torch.float32
            and inputs.numel() * self.out_features >= SMALLEST_PRODUCT
            and not torch.is_autocast_enabled("cpu")
        ):
            # The operator to which torch.compile lowers a linear layer.
            return torch.ops.mkldnn._linear_pointwise(
                inputs, self.weight, self.bias, "none", [], ""
            )
        return super().forward(inputs)
