"""Tensors on disk, as safetensors: loading them runs no code."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lrkit.core.errors import LrkitError
from lrkit.core.files import atomic, open_tensors


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def write_tensors(
    path: Path, tensors: Mapping[str, Tensor], notes: dict[str, str] | None = None
) -> None:
    # Copies, because cuDNN keeps an LSTM's weights in one block, which safetensors refuses.
    plain = {name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()}
    with atomic(path) as temporary:
        temporary.touch()
        usual_mode = temporary.stat().st_mode  # safetensors makes a file that only its owner reads
        try:
            save_file(plain, temporary, notes)
        except SafetensorError as error:
            raise OSError(error) from None
        temporary.chmod(usual_mode)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    with open_tensors(path, "pt") as file:
        return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118


class Uninitialised(TorchFunctionMode):
    """Layers that are built in this context draw no weights, and so take no time or memory."""

    def __torch_function__(
        self, func: Callable, types: object, args: tuple = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__module__", None) == "torch.nn.init":
            return kwargs["tensor"]
        return func(*args, **kwargs or {})


def load_into(network: nn.Module, tensors: Mapping[str, Tensor], source: Path) -> None:
    """As copies: tensors that were read map their file, and would change or crash with it."""
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()[:200]
        raise LrkitError(
            f"{source}: the weights do not fit the config and tokens: {cause}"
        ) from None
