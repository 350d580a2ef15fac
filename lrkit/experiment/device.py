"""Choosing where a network runs."""

from typing import Any

import torch

from lrkit.core.errors import UsageError


def choose_device(name: str = "auto") -> torch.device:
    """`auto`, `cpu`, `cuda` or `cuda:N`."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    gpus = [] if name == "cpu" else [f"cuda:{n}" for n in range(torch.cuda.device_count())]
    if name not in (known := ["cpu", *(["cuda", *gpus] if gpus else [])]):
        raise UsageError(f"there is no device '{name}' here; there are: auto, {', '.join(known)}")
    return torch.device(name)


def to_device[Batch: tuple](batch: Batch, device: torch.device) -> Batch:
    """Move the tensors of a named tuple, and those of its dictionaries."""

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: moved(item) for key, item in value.items()}
        return value.to(device, non_blocking=True) if isinstance(value, torch.Tensor) else value

    return type(batch)(*(moved(value) for value in batch))
