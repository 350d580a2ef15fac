"""Tiny networks with the layers and tensor names of Auto-AVSR and its zoo, of ESPnet's parts."""

import json
import string
import sys
from argparse import Namespace

import torch
import torch.nn.functional as F
from espnet.nets.batch_beam_search import BatchBeamSearch
from espnet.nets.lm_interface import dynamic_import_lm
from espnet.nets.pytorch_backend import nets_utils
from espnet.nets.pytorch_backend.conformer.encoder import Encoder
from espnet.nets.scorers.ctc import CTCPrefixScorer
from espnet.nets.scorers.length_bonus import LengthBonus
from espnet2.asr.decoder.transformer_decoder import TransformerDecoder
from torch import nn

UNITS = sorted(["'", "▁", "▁THE", "▁TH", "▁A", "ING", "ER", *string.ascii_uppercase])
WIDTH, HEADS = 12, 3


class Residual(nn.Module):
    def __init__(self, convolution, norm, inputs, outputs):
        super().__init__()
        stride, self.downsample = 1 if inputs == outputs else 2, nn.Identity()
        self.conv1 = convolution(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = convolution(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = norm(outputs), norm(outputs)
        if stride > 1:
            shortcut = convolution(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(shortcut, norm(outputs))

    def forward(self, maps):
        change = self.bn2(self.conv2(F.silu(self.bn1(self.conv1(maps)))))
        return F.silu(change + self.downsample(maps))


class Branch(nn.Module):
    """One modality's front end and encoder."""

    def __init__(self, modality, legacy):
        super().__init__()
        self.modality, self.frontend = modality, nn.Module()
        self.frontend.trunk = trunk = nn.Sequential()
        if modality == "video":
            layers = nn.Conv2d, nn.BatchNorm2d
            self.frontend.frontend3D = nn.Sequential(
                nn.Conv3d(1, 4, (5, 7, 7), (1, 2, 2), (2, 3, 3), bias=False), nn.BatchNorm3d(4),
                nn.SiLU(), nn.MaxPool3d((1, 3, 3), (1, 2, 2), (0, 1, 1)),
            )  # fmt: skip
        else:
            layers = nn.Conv1d, nn.BatchNorm1d
            trunk.conv1, trunk.bn1 = nn.Conv1d(1, 4, 80, 4, 38, bias=False), nn.BatchNorm1d(4)
            trunk.relu = nn.SiLU()
        for stage, (inputs, outputs) in enumerate([(4, 4), (4, 6), (6, 10)], 1):
            blocks = Residual(*layers, inputs, outputs), Residual(*layers, outputs, outputs)
            trunk.add_module(f"layer{stage}", nn.Sequential(*blocks))
        self.proj_encoder, kind = nn.Linear(10, WIDTH), "legacy_rel" if legacy else "rel"
        self.encoder = Encoder(
            WIDTH, WIDTH, HEADS, 20, 2, input_layer=None, macaron_style=True, use_cnn_module=True,
            pos_enc_layer_type=f"{kind}_pos", selfattention_layer_type=f"{kind}_selfattn",
            activation_type="relu", cnn_module_kernel=5,
        )  # fmt: skip
        for block in self.encoder.encoders:
            block.conv_module.activation = nn.SiLU()

    def forward(self, clip):
        frames, frontend = torch.from_numpy(clip[self.modality]), self.frontend
        if self.modality == "video":
            pixels = (frames.permute(3, 0, 1, 2) / 255 - 0.421) / 0.165
            maps = frontend.trunk(frontend.frontend3D(pixels[None])[0].transpose(0, 1))
            features = maps.mean((2, 3))
        else:
            waveform = F.layer_norm(frames / 2**15, frames.shape, eps=0).reshape(1, 1, -1)
            features = F.adaptive_avg_pool1d(frontend.trunk(waveform), len(frames))[0].T
        return self.encoder(self.proj_encoder(features)[None], None)[0][0]


class Reference(nn.Module):
    def __init__(self, modalities=("video",), legacy=False, units=UNITS):
        super().__init__()
        torch.manual_seed(0)
        self.outputs, self.ctc = len(units) + 3, nn.Module()
        self.branches = nn.ModuleList(Branch(modality, legacy) for modality in modalities)
        self.fusion = nn.Sequential()
        if len(modalities) > 1:
            self.fusion.fc1, self.fusion.bn1 = nn.Linear(2 * WIDTH, 9), nn.BatchNorm1d(9)
            self.fusion.relu, self.fusion.fc2 = nn.ReLU(), nn.Linear(9, WIDTH)
        self.decoder = TransformerDecoder(self.outputs, WIDTH, HEADS, 28, 3)
        self.ctc.ctc_lo = nn.Linear(WIDTH, self.outputs)
        self.ctc.log_softmax = lambda hidden: self.ctc.ctc_lo(hidden).log_softmax(-1)
        disturb(self)
        # A search that let the decoder say the blank would now do so.
        self.decoder.output_layer.bias.data[0] = 3

    def saved(self, earlier=False):
        names = {"pointwise_conv": "pointwise_cov"}
        for number, encoder in enumerate(["encoder.", "aux_encoder."] if earlier else []):
            own = {"frontend.": "frontend.", "proj_encoder.": "embed.0.", "encoder.": ""}
            names |= {f"branches.{number}.{old}": encoder + new for old, new in own.items()}
        return renamed(self.state_dict(), names | {"branches.0.": ""})

    def encode(self, clip):
        """To (time, width)."""
        return self.fusion(torch.cat([branch(clip) for branch in self.branches], -1))

    def search(self, hidden, beam, lm=None, lm_weight=0, bonus=0):
        """The tokens of the n best, their scores, and those of the LM."""
        size, end = self.outputs, self.outputs - 1
        scorers = {"decoder": self.decoder, "ctc": CTCPrefixScorer(self.ctc, end)}
        scorers |= {"lm": lm, "bonus": LengthBonus(size)}
        weights = {"decoder": 0.9, "ctc": 0.1, "lm": lm_weight, "bonus": bonus}
        search = BatchBeamSearch(scorers, weights, beam, size, end, end, None, 1.5, "decoder")
        best = search(hidden)[:beam]
        tokens = [tuple(t for t in h.yseq.tolist() if t != end) for h in best]
        return tokens, [float(h.score) for h in best], [float(h.scores.get("lm", 0)) for h in best]


def disturb(network):
    for name, tensor in network.state_dict().items():
        if name.endswith(("bias", "running_mean")):
            tensor.normal_(0, 0.2)
        elif tensor.ndim == 1:
            tensor.uniform_(0.5, 1.5)
    return network.eval().requires_grad_(False)


def renamed(tensors, names):
    for old, new in names.items():
        tensors = type(tensors)((n.replace(old, new, 1), t) for n, t in tensors.items())
    return tensors


def write_download(folder, tensors, options):
    folder.mkdir(parents=True)
    torch.save(tensors, folder / "model.pth")
    (folder / "model.json").write_text(json.dumps(options))


def write_lm(folder, outputs, options):
    torch.manual_seed(0)
    # The RNN LM takes one function from here through a module that needs Chainer.
    sys.modules["espnet.nets.pytorch_backend.e2e_asr"] = nets_utils
    build = dynamic_import_lm(options.get("model_module", "default"), "pytorch")
    network = disturb(build(outputs, Namespace(**options, dropout_rate=0.0)))
    [*network.parameters()][-2].mul_(6)  # so that it changes which tokens are likely
    tensors = renamed(network.state_dict(), {"norm1": "norm_mha", "norm2": "norm_ff"})
    write_download(folder, tensors, options)
    return network


def write_units(path, units=UNITS):
    lines = (f"{unit} {number}\n" for number, unit in enumerate(["<unk>", *units], 1))
    path.write_text("".join(lines), "utf-8")
    return path
