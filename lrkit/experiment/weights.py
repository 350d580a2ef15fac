"""Tensors on disk, as safetensors: loading them runs no code."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from lrkit.core.errors import LrkitError
from lrkit.core.files import write_bytes


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def write_tensors(
    path: Path, tensors: Mapping[str, Tensor], notes: dict[str, str] | None = None
) -> None:
    # Copies, because cuDNN keeps an LSTM's weights in one block, which safetensors refuses.
    plain = {name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()}
    write_bytes(path, save(plain, notes))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise LrkitError(f"{path}: missing or damaged ({error})") from None


def load_into(network: nn.Module, tensors: Mapping[str, Tensor], source: Path) -> None:
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()[:200]
        raise LrkitError(
            f"{source}: the weights do not fit the config and tokens: {cause}"
        ) from None
