"""Masks, and moving between padded batches and their real frames.

Lengths stay on the host, and a mask that is made here keeps a copy there. So no shape depends on
values that a GPU has yet to compute, and the host never waits for it. Any other mask serves too,
at the cost of one wait.

An export traces one clip without padding. Nothing in its graph may then depend on a mask's values,
or on a length in Python's integers, so that it serves every length.
"""

import torch
from torch import Tensor
from torch.compiler import is_exporting


def upload(values: Tensor, device: torch.device) -> Tensor:
    """A copy from memory that is not pinned would wait for the GPU."""
    pins = values.is_cpu and device.type == "cuda"
    return (values.pin_memory() if pins else values).to(device, non_blocking=values.is_cpu)


class _Layout:
    """What the host knows of a mask."""

    def __init__(self, mask: Tensor, device: torch.device):
        self.mask = mask
        self.places = None if mask.all() else upload(mask.flatten().nonzero()[:, 0], device)
        """Of the real steps among all, on the device. None without padding."""
        self.finer: dict[int, Tensor] = {}


def _layout(mask: Tensor) -> _Layout:
    if "layout_on_host" not in vars(mask):
        vars(mask)["layout_on_host"] = _Layout(mask.to("cpu", copy=True), mask.device)
    return vars(mask)["layout_on_host"]


def mask_on(device: torch.device, mask: Tensor) -> Tensor:
    """A mask from the host, which must not be changed afterwards."""
    moved = upload(mask.clone(), device)
    vars(moved)["layout_on_host"] = _Layout(mask.cpu(), device)
    return moved


def length_mask(lengths: Tensor, time: int, device: torch.device | None = None) -> Tensor:
    """(batch, time), true on real frames."""
    mask = torch.arange(time, device=lengths.device) < lengths[:, None]
    return mask_on(device, mask) if device else mask


def lengths_of(mask: Tensor) -> Tensor:
    """On the host."""
    return (mask if is_exporting() else _layout(mask).mask).sum(1)


def has_padding(mask: Tensor) -> bool:
    return not is_exporting() and _layout(mask).places is not None


def finer(mask: Tensor, steps: int) -> Tensor:
    """With so many steps for each of its own."""
    if is_exporting():
        return mask.repeat_interleave(steps, 1)
    if steps == 1:
        return mask
    if steps not in (layout := _layout(mask)).finer:
        layout.finer[steps] = mask_on(mask.device, layout.mask.repeat_interleave(steps, 1))
    return layout.finer[steps]


def pack(padded: Tensor, mask: Tensor) -> Tensor:
    """The real frames of (batch, time, ...), end to end. Without padding, it may be a view."""
    if is_exporting():
        return padded[0]
    frames, places = padded.flatten(0, mask.ndim - 1), _layout(mask).places
    return frames if places is None else frames.index_select(0, places)


def unpack(frames: Tensor, mask: Tensor) -> Tensor:
    """The inverse of `pack`, with zeros as padding."""
    if is_exporting():
        return frames[None]
    if (places := _layout(mask).places) is not None:
        frames = frames.new_zeros(mask.numel(), *frames.shape[1:]).index_copy_(0, places, frames)
    return frames.unflatten(0, mask.shape)


def split_clips(frames: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
    return (frames,) if is_exporting() else frames.split(lengths.tolist())


def for_each_frame(by_clip: Tensor, lengths: Tensor) -> Tensor:
    """(clips, ...) to what broadcasts over their frames, end to end."""
    if is_exporting():
        return by_clip
    return by_clip.index_select(0, upload(torch.repeat_interleave(lengths), by_clip.device))


def reverse(padded: Tensor, mask: Tensor) -> Tensor:
    """Reverse each row of (batch, time, ...) within its own length."""
    if is_exporting():
        return padded.flip(1)
    places = torch.arange(mask.numel(), device=mask.device).view(mask.shape)
    mirrored = 2 * places[:, :1] + mask.sum(1, keepdim=True) - 1 - places
    return (
        padded.flatten(0, 1).index_select(0, mirrored.where(mask, places).flatten()).view_as(padded)
    )


def last(padded: Tensor, mask: Tensor) -> Tensor:
    """The last real step of each row of (batch, time, ...)."""
    return padded[torch.arange(len(mask), device=mask.device), mask.sum(1) - 1]
