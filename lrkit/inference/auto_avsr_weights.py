"""Auto-AVSR's tensors: their sizes as lrkit's settings, and their values under lrkit's names."""

import re
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lrkit.core.errors import LrkitError, some
from lrkit.inference.torch_file import read_state_dict

CTC_OUTPUT, STEM = "ctc.ctc_lo.weight", "frontend.frontend3D.0.weight"
EARLIER_LAYOUT = {"encoder.frontend.": "frontend.", "encoder.embed.0.": "proj_encoder."}

NAMES = {
    "frontend.stem": "frontend.frontend3D.0",
    "frontend.norm": "frontend.frontend3D.1",
    "encoder.projection": "proj_encoder",
    "encoder.norm": "encoder.after_norm",
    "ctc_output": "ctc.ctc_lo",
    "decoder.embedding": "decoder.embed.0",
    "decoder.norm": "decoder.after_norm",
    "decoder.output": "decoder.output_layer",
}
"""Each of lrkit's layers, and Auto-AVSR's name for it. It joins keys and values in one."""
ATTENTION = {
    "query": "{0}.linear_q",
    "key_value": "{0}.linear_k {0}.linear_v",
    "merge": "{0}.linear_out",
}
BLOCK_NAMES = {
    "frontend.trunk": {
        "first": "conv1", "first_norm": "bn1", "second": "conv2", "second_norm": "bn2",
        "shortcut": "downsample.0", "shortcut_norm": "downsample.1",
    },
    "encoder": {
        "norms.0": "norm_ff_macaron", "norms.1": "norm_mha", "norms.2": "norm_conv",
        "norms.3": "norm_ff", "norms.4": "norm_final",
        "first_feed_forward.0": "feed_forward_macaron.w_1",
        "first_feed_forward.2": "feed_forward_macaron.w_2",
        "second_feed_forward.0": "feed_forward.w_1", "second_feed_forward.2": "feed_forward.w_2",
        "attention": "self_attn", "attention.distance": "self_attn.linear_pos",
        **{f"attention.attention.{own}": f.format("self_attn") for own, f in ATTENTION.items()},
        "convolution.gated": "conv_module.pointwise_cov1", "convolution.norm": "conv_module.norm",
        "convolution.mix": "conv_module.depthwise_conv",
        "convolution.merge": "conv_module.pointwise_cov2",
    },
    "decoder": {
        "norms.0": "norm1", "norms.1": "norm2", "norms.2": "norm3",
        "feed_forward.0": "feed_forward.w_1", "feed_forward.2": "feed_forward.w_2",
        **{f"self_attention.{own}": f.format("self_attn") for own, f in ATTENTION.items()},
        **{f"source_attention.{own}": f.format("src_attn") for own, f in ATTENTION.items()},
    },
}  # fmt: skip
TENSOR_NAMES = {"content_bias": "pos_bias_u", "distance_bias": "pos_bias_v"}
BLOCK = re.compile(r"(.+)\.blocks\.(\d+)\.(.+)")
ENDS_LAST = ("decoder.embedding", "decoder.output")
"""Auto-AVSR's sentences start and end with the last token, and lrkit's with the first."""


class Checkpoint:
    def __init__(self, path: Path):
        self.path, saved = path, read_state_dict(path)
        # Lightning puts `model.` before every name, and DistributedDataParallel `module.`.
        prefix = next((n.removesuffix(CTC_OUTPUT) for n in saved if n.endswith(CTC_OUTPUT)), "")
        self._tensors = {_current(name.removeprefix(prefix)): t for name, t in saved.items()}
        self._require_lips_alone()

    def _require_lips_alone(self) -> None:
        names, instead = self._tensors, "lrkit imports the lip-reading ones, named vsr_*.pth"
        if any(name.startswith("aux_encoder.") for name in names):
            raise LrkitError(f"{self.path}: this is an audio-visual model; {instead}")
        if "frontend.trunk.conv1.weight" in names or "frontend.conv1.weight" in names:
            raise LrkitError(f"{self.path}: this is an audio model; {instead}")
        if STEM not in names or CTC_OUTPUT not in names:
            found = f"its tensors are {some(names)}" if names else "it holds no state dict"
            raise LrkitError(f"{self.path}: not an Auto-AVSR model; {found}")

    @property
    def outputs(self) -> int:
        return self._size(CTC_OUTPUT)

    def sizes(self) -> dict[str, Any]:
        """As changes to the `conformer` system's model."""
        block, stages = "encoder.encoders.0", self._count("frontend.trunk.layer{}.", 1)
        heads = self._size(f"{block}.self_attn.pos_bias_u")
        firsts = [f"frontend.trunk.layer{n + 1}.0.conv1.weight" for n in range(stages)]
        return {
            "width": self._size("proj_encoder.weight"),
            "frontend": {
                "channels": [self._size(name) for name in firsts],
                "blocks": self._count("frontend.trunk.layer1.{}."),
            },
            "encoder": {
                "layers": self._count("encoder.encoders.{}."),
                "heads": heads,
                "feed_forward": self._size(f"{block}.feed_forward.w_1.weight"),
                "reach": self._size(f"{block}.conv_module.depthwise_conv.weight", -1) // 2,
            },
            "decoder": {
                "layers": self._count("decoder.decoders.{}."),
                "heads": heads,  # no tensor shows the decoder's, and Auto-AVSR's two are equal
                "feed_forward": self._size("decoder.decoders.0.feed_forward.w_1.weight"),
            },
        }

    def take(self, wanted: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Hand over all tensors, with the names, shapes and types of a recogniser's state dict."""
        taken, blocks = {}, self._count("frontend.trunk.layer1.{}.")
        for name, like in wanted.items():
            sources = _sources(name, blocks)
            share = like.chunk(len(sources))[0] if len(sources) > 1 else like
            parts = [self._pop(source, share) for source in sources]
            tensor = (torch.cat(parts) if len(parts) > 1 else parts[0]).reshape(like.shape)
            if name.rpartition(".")[0] in ENDS_LAST:
                tensor = tensor[[-1, *range(1, len(tensor) - 1), 0]]
            taken[name] = tensor.to(like.dtype)
        if self._tensors:
            raise LrkitError(
                f"{self.path}: it has layers that Auto-AVSR lacks: {some(self._tensors)}"
            )
        return taken

    def _pop(self, name: str, like: Tensor) -> Tensor:
        tensor = self._get(name)
        del self._tensors[name]
        if tensor.squeeze().shape != like.squeeze().shape:
            shape = "x".join(map(str, tensor.shape))
            raise LrkitError(f"{self.path}: {name} is {shape}, which does not fit the other layers")
        if not tensor.isfinite().all():
            raise LrkitError(f"{self.path}: {name} is not finite, so its training had diverged")
        return tensor

    def _get(self, name: str) -> Tensor:
        if name not in self._tensors:
            raise LrkitError(f"{self.path}: not a whole Auto-AVSR model; it lacks {name}")
        return self._tensors[name]

    def _size(self, name: str, axis: int = 0) -> int:
        return torch.atleast_1d(self._get(name)).shape[axis]

    def _count(self, pattern: str, first: int = 0) -> int:
        def has(number: int) -> bool:
            return any(name.startswith(pattern.format(number)) for name in self._tensors)

        return next(number for number in count() if not has(first + number))


def _current(name: str) -> str:
    for earlier, current in EARLIER_LAYOUT.items():
        if name.startswith(earlier):
            return current + name.removeprefix(earlier)
    return name


def _sources(name: str, blocks_in_stage: int) -> list[str]:
    layer, _, tensor = name.rpartition(".")
    if not (in_block := BLOCK.fullmatch(layer)):
        return [f"{NAMES[layer]}.{tensor}"]
    part, number = in_block[1], int(in_block[2])
    stage, place = divmod(number, blocks_in_stage)
    block = f"layer{stage + 1}.{place}" if part == "frontend.trunk" else f"{part}s.{number}"
    tensor = TENSOR_NAMES.get(tensor, tensor)
    return [f"{part}.{block}.{inner}.{tensor}" for inner in BLOCK_NAMES[part][in_block[3]].split()]
