"""Choosing where a network runs, and in what precision."""

from typing import Any

import torch

from lrkit.core.errors import UsageError
from lrkit.models.padding import upload


def choose_device(name: str = "auto") -> torch.device:
    """`auto`, `cpu`, `cuda` or `cuda:N`."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    gpus = [] if name == "cpu" else [f"cuda:{n}" for n in range(torch.cuda.device_count())]
    if name not in (known := ["cpu", *(["cuda", *gpus] if gpus else [])]):
        raise UsageError(f"there is no device '{name}' here; there are: auto, {', '.join(known)}")
    torch.backends.cuda.enable_cudnn_sdp(False)  # it builds a new kernel for every length
    return torch.device(name)


def arithmetic_type(device: torch.device, precision: str) -> torch.dtype:
    """`auto` is float32 on a CPU, and float16 on a GPU that has no bfloat16."""
    if precision != "auto":
        return getattr(torch, precision)
    if device.type != "cuda":
        return torch.float32
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float16


def to_device[Batch: tuple](batch: Batch, device: torch.device) -> Batch:
    """Move the tensors of a named tuple, and those of its dictionaries.

    What decides shapes stays on the host: `lengths`, or the fields that its `on_host` names.
    """

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: moved(item) for key, item in value.items()}
        return upload(value, device) if isinstance(value, torch.Tensor) else value

    fields, staying = batch._asdict(), getattr(batch, "on_host", ["lengths"])  # type: ignore[attr-defined]
    return type(batch)(*(v if name in staying else moved(v) for name, v in fields.items()))
