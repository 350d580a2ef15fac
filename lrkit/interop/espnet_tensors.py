"""The tensors of Auto-AVSR's and its zoo's networks, which are ESPnet's, under lrkit's names."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lrkit.core.errors import LrkitError, some
from lrkit.experiment.weights import load_into
from lrkit.features.modality import Modality
from lrkit.interop.torch_file import read_state_dict

CTC_OUTPUT = "ctc.ctc_lo.weight"
BLOCK = re.compile(r"(?:(.+)\.)?blocks\.(\d+)\.(.+)")
TENSOR_NAMES = {"content_bias": "pos_bias_u", "distance_bias": "pos_bias_v"}


def _attention(own: str, theirs: str) -> dict[str, str]:
    """lrkit joins keys and values in one layer."""
    return {
        f"{own}.query": f"{theirs}.linear_q",
        f"{own}.key_value": f"{theirs}.linear_k {theirs}.linear_v",
        f"{own}.merge": f"{theirs}.linear_out",
    }


def _feed_forward(own: str, theirs: str) -> dict[str, str]:
    return {f"{own}.0": f"{theirs}.w_1", f"{own}.2": f"{theirs}.w_2"}


NAMES = {
    "fusion.projection.0": "fusion.fc1", "fusion.projection.1": "fusion.bn1",
    "fusion.projection.3": "fusion.fc2", "ctc_output": "ctc.ctc_lo",
    "decoder.embedding": "decoder.embed.0", "decoder.norm": "decoder.after_norm",
    "decoder.output": "decoder.output_layer",
}  # fmt: skip
STEMS: dict[Modality, tuple[str, str]] = {
    "video": ("frontend3D.0", "frontend3D.1"),
    "audio": ("trunk.conv1", "trunk.bn1"),
}
"""A front end's first convolution, and its batch norm."""
RESNET_BLOCK = {
    "first": "conv1", "first_norm": "bn1", "second": "conv2", "second_norm": "bn2",
    "shortcut": "downsample.0", "shortcut_norm": "downsample.1",
}  # fmt: skip
CONFORMER_BLOCK = {
    "norms.0": "norm_ff_macaron", "norms.1": "norm_mha", "norms.2": "norm_conv",
    "norms.3": "norm_ff", "norms.4": "norm_final",
    **_feed_forward("first_feed_forward", "feed_forward_macaron"),
    **_feed_forward("second_feed_forward", "feed_forward"),
    "attention": "self_attn", "attention.distance": "self_attn.linear_pos",
    **_attention("attention.attention", "self_attn"),
    "convolution.gated": "conv_module.pointwise_cov1", "convolution.norm": "conv_module.norm",
    "convolution.mix": "conv_module.depthwise_conv",
    "convolution.merge": "conv_module.pointwise_cov2",
}  # fmt: skip
DECODER_BLOCK = {
    "norms.0": "norm1", "norms.1": "norm2", "norms.2": "norm3",
    **_feed_forward("feed_forward", "feed_forward"),
    **_attention("self_attention", "self_attn"), **_attention("source_attention", "src_attn"),
}  # fmt: skip
LM_BLOCK = {
    "norms.0": "norm_mha", "norms.1": "norm_ff",
    **_feed_forward("feed_forward", "feed_forward"), **_attention("attention", "self_attn"),
}  # fmt: skip
LM_NAMES = {
    "transformer": {
        "embedding": "embed", "projection.0": "encoder.embed.0", "projection.1": "encoder.embed.1",
        "norm": "encoder.after_norm", "output": "decoder",
    },
    "default": {"embedding": "predictor.embed", "output": "predictor.lo"},
    "seq_rnn": {"embedding": "encoder", "lstm": "rnn", "output": "decoder"},
}  # fmt: skip
"""By ESPnet's `model_module`."""


class Checkpoint(ABC):
    def __init__(self, path: Path, tensors: dict[str, Tensor]):
        self.path, self._tensors = path, tensors

    @abstractmethod
    def _sources(self, layer: str, tensor: str) -> list[str]:
        """The names of the tensors that together are one of lrkit's."""

    def fill(self, network: nn.Module) -> None:
        """Hand over all tensors. None may be missing or left over."""
        taken = {}
        for name, like in network.state_dict().items():
            layer, _, own = name.rpartition(".")
            sources = self._sources(layer, TENSOR_NAMES.get(own, own))
            share = like.chunk(len(sources))[0] if len(sources) > 1 else like
            parts = [self._pop(source, share) for source in sources]
            tensor = (torch.cat(parts) if len(parts) > 1 else parts[0]).reshape(like.shape)
            # ESPnet's sentences start and end with the last token, and lrkit's with the first.
            if layer.removeprefix("decoder.") in ("embedding", "output"):
                tensor = tensor[[-1, *range(1, len(tensor) - 1), 0]]
            taken[name] = tensor.to(like.dtype)
        if self._tensors:
            raise LrkitError(f"{self.path}: it has unknown layers: {some(self._tensors)}")
        load_into(network, taken, self.path)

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
            raise LrkitError(f"{self.path}: not a whole model; it lacks {name}")
        return self._tensors[name]

    def _size(self, name: str, axis: int = 0) -> int:
        return torch.atleast_1d(self._get(name)).shape[axis]

    def _count(self, pattern: str, first: int = 0) -> int:
        def has(number: int) -> bool:
            return any(name.startswith(pattern.format(number)) for name in self._tensors)

        return next(number for number in count() if not has(first + number))


class Branch(NamedTuple):
    """The names of one modality's parts."""

    frontend: str
    projection: str
    encoder: str


CURRENT_LAYOUT = Branch("frontend", "proj_encoder", "encoder")
EARLIER_LAYOUT = [Branch(f"{e}.frontend", f"{e}.embed.0", e) for e in ("encoder", "aux_encoder")]
"""The zoo's, and Auto-AVSR's until 2025. An audio-visual model has both branches."""


class RecognizerCheckpoint(Checkpoint):
    def __init__(self, path: Path):
        saved = read_state_dict(path)
        # Lightning puts `model.` before every name, and DistributedDataParallel `module.`.
        prefix = next((n.removesuffix(CTC_OUTPUT) for n in saved if n.endswith(CTC_OUTPUT)), "")
        super().__init__(path, {name.removeprefix(prefix): t for name, t in saved.items()})
        self.branches = {
            modality: branch
            for branch in (CURRENT_LAYOUT, *EARLIER_LAYOUT)
            for modality, (stem, _) in STEMS.items()
            if f"{branch.frontend}.{stem}.weight" in self._tensors
        }
        if not self.branches:
            found = f"its tensors are {some(saved)}" if saved else "it holds no state dict"
            raise LrkitError(f"{path}: not a recogniser of Auto-AVSR or its zoo; {found}")
        if [*self.branches] == ["audio", "video"]:
            raise LrkitError(f"{path}: its main encoder reads audio, and lrkit fuses video first")
        self.outputs = self._size(CTC_OUTPUT)
        self.sizes = self._sizes()
        """As changes to the `conformer` system's model."""

    def _sizes(self) -> dict[str, Any]:
        first, *others = map(self._encoder_sizes, self.branches.values())
        if others and others != [first]:
            raise LrkitError(f"{self.path}: its two encoders differ in size, and lrkit's cannot")
        sizes = first | {"modality": "av" if others else next(iter(self.branches))}
        for modality, branch in self.branches.items():
            stages = self._count(stage := f"{branch.frontend}.trunk.layer{{}}.", 1)
            sizes["frontend" if modality == "video" else "audio_frontend"] = {
                "channels": [
                    self._size(f"{stage.format(n + 1)}0.conv1.weight") for n in range(stages)
                ],
                "blocks": self._count(f"{stage.format(1)}{{}}."),
            }
        if others:
            sizes["fusion"] = {"hidden": self._size("fusion.fc1.weight")}
        sizes["decoder"] = {
            "layers": self._count("decoder.decoders.{}."),
            "heads": first["encoder"]["heads"],  # no tensor shows them; both toolkits' are equal
            "feed_forward": self._size("decoder.decoders.0.feed_forward.w_1.weight"),
        }
        return sizes

    def _encoder_sizes(self, branch: Branch) -> dict[str, Any]:
        block = f"{branch.encoder}.encoders.0"
        return {
            "width": self._size(f"{branch.projection}.weight"),
            "encoder": {
                "layers": self._count(f"{branch.encoder}.encoders.{{}}."),
                "heads": self._size(f"{block}.self_attn.pos_bias_u"),
                "feed_forward": self._size(f"{block}.feed_forward.w_1.weight"),
                "reach": self._size(f"{block}.conv_module.depthwise_conv.weight", -1) // 2,
            },
        }

    def _sources(self, layer: str, tensor: str) -> list[str]:
        if layer in NAMES:
            return [f"{NAMES[layer]}.{tensor}"]
        in_block = BLOCK.fullmatch(layer)
        if in_block and in_block[1] == "decoder":
            return _named(f"decoder.decoders.{in_block[2]}", DECODER_BLOCK, in_block[3], tensor)
        modality: Modality = "audio" if layer.startswith("audio_") else "video"
        branch, (stem, norm) = self.branches[modality], STEMS[modality]
        if not in_block:
            names = {
                "frontend.stem": f"{branch.frontend}.{stem}",
                "frontend.norm": f"{branch.frontend}.{norm}",
                "encoder.projection": branch.projection,
                "encoder.norm": f"{branch.encoder}.after_norm",
            }
            return [f"{names[layer.removeprefix('audio_')]}.{tensor}"]
        part, number, inner = in_block.groups()
        if part.endswith("encoder"):
            return _named(f"{branch.encoder}.encoders.{number}", CONFORMER_BLOCK, inner, tensor)
        stage, place = divmod(int(number), self.sizes[part.removesuffix(".trunk")]["blocks"])
        block = f"{branch.frontend}.trunk.layer{stage + 1}.{place}"
        return _named(block, RESNET_BLOCK, inner, tensor)


class LmCheckpoint(Checkpoint):
    def __init__(self, path: Path, module: str):
        super().__init__(path, read_state_dict(path))
        self._names = LM_NAMES[module]
        self.outputs = self._size(f"{self._names['output']}.weight")

    def _sources(self, layer: str, tensor: str) -> list[str]:
        if layer in self._names:
            return [f"{self._names[layer]}.{tensor}"]
        if in_block := BLOCK.fullmatch(layer):
            return _named(f"encoder.encoders.{in_block[2]}", LM_BLOCK, in_block[3], tensor)
        tensor, _, number = tensor.rpartition("_l")  # a cell for each layer
        return [f"predictor.rnn.{number}.{tensor}"]


def _named(block: str, names: Mapping[str, str], layer: str, tensor: str) -> list[str]:
    return [f"{block}.{inner}.{tensor}" for inner in names[layer].split()]
