"""LipMVA's attention modules. Each maps (frames, height, width, channels) to the same."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lrkit.models.frontends.conv3d import ClipConv3d
from lrkit.models.frontends.settings import VisualAttentionSettings
from lrkit.models.padding import for_each_frame, split_clips
from lrkit.models.probe import show


class ChannelAttention(nn.Module):
    def __init__(self, channels: int, reduction: int):
        super().__init__()
        self.narrow = nn.Linear(channels, max(channels // reduction, 1), bias=False)
        self.widen = nn.Linear(self.narrow.out_features, channels, bias=False)

    def forward(self, frames: Tensor, lengths: Tensor) -> Tensor:
        clips = [clip.flatten(0, 2) for clip in split_clips(frames, lengths)]
        pooled = torch.stack([torch.stack([clip.amax(0), clip.mean(0)]) for clip in clips])
        weights = self.widen(F.relu(self.narrow(pooled))).sum(1).sigmoid()
        show("channels", lambda: weights)
        return frames * for_each_frame(weights, lengths)[:, None, None]


class JointAttention(nn.Module):
    def __init__(self, kernel: int):
        super().__init__()
        self.gate = ClipConv3d(2, 1, (kernel, kernel, kernel), 1, bias=True)

    def forward(self, frames: Tensor, lengths: Tensor) -> Tensor:
        pooled = torch.stack([frames.amax(-1), frames.mean(-1)], -1)
        return frames * self.gate(pooled, lengths).sigmoid().permute(0, 2, 3, 1)


class SeparateAttention(nn.Module):
    def __init__(self, channels: int, size: int, branches: int):
        super().__init__()
        self.space_gate = nn.Conv2d(channels, branches, 3, padding=1)
        self.time_gate = ClipConv3d(size, branches, (3, 1, 1), 1, bias=True)

    def forward(self, frames: Tensor, lengths: Tensor) -> Tensor:
        places = self.space_gate(frames.permute(0, 3, 1, 2)).sigmoid()
        times = self.time_gate(frames.reshape(frames.shape[0], 1, 1, -1), lengths).sigmoid()
        show("times", lambda: times.flatten(1))
        # Each branch scales the same frames, so its norm and the sum need only the gates.
        gates, energy = (places + times).float(), frames.float().square().sum(-1)[:, None]
        norms = (gates.square() * energy).sum((2, 3), keepdim=True).clamp(min=1e-12).sqrt()
        return frames * (gates / norms).sum(1)[..., None]


class VisualAttention(nn.Module):
    def __init__(self, settings: VisualAttentionSettings, channels: int, size: int):
        """`size` is how many numbers a frame has."""
        super().__init__()
        modules = {
            "channel": ChannelAttention(channels, settings.reduction),
            "joint": JointAttention(settings.joint_kernel),
            "separate": SeparateAttention(channels, size, settings.branches),
        }
        self.parts = nn.ModuleDict({name: modules[name] for name in settings.order})
        self.adapters = nn.ModuleList(
            nn.Identity() if name == "separate" else nn.Linear(size, size)
            for name in (settings.order if settings.parallel else ())
        )

    def forward(self, frames: Tensor, lengths: Tensor) -> Tensor:
        if self.adapters:
            branches = zip(self.parts.values(), self.adapters, strict=True)
            outputs = [adapter(part(frames, lengths).flatten(1)) for part, adapter in branches]
            return torch.stack(outputs).sum(0).view(frames.shape)
        for part in self.parts.values():
            frames = part(frames, lengths)
        return frames
