"""A tiny network with the layers and tensor names of Auto-AVSR, made of ESPnet's parts."""

import string

import torch
import torch.nn.functional as F
from espnet.nets.batch_beam_search import BatchBeamSearch
from espnet.nets.pytorch_backend.conformer.encoder import Encoder
from espnet.nets.pytorch_backend.transformer.embedding import RelPositionalEncoding
from espnet.nets.scorers.ctc import CTCPrefixScorer
from espnet2.asr.decoder.transformer_decoder import TransformerDecoder
from torch import nn

UNITS = sorted(["'", "▁", "▁THE", "▁TH", "▁A", "ING", "ER", *string.ascii_uppercase])
OUTPUTS, WIDTH, HEADS = len(UNITS) + 3, 12, 3


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride, self.downsample = 1 if inputs == outputs else 2, nn.Identity()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        if stride > 1:
            shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(outputs))

    def forward(self, maps):
        change = self.bn2(self.conv2(F.silu(self.bn1(self.conv1(maps)))))
        return F.silu(change + self.downsample(maps))


class Reference(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.frontend, self.ctc = nn.Module(), nn.Module()
        self.frontend.frontend3D = nn.Sequential(
            nn.Conv3d(1, 4, (5, 7, 7), (1, 2, 2), (2, 3, 3), bias=False), nn.BatchNorm3d(4),
            nn.SiLU(), nn.MaxPool3d((1, 3, 3), (1, 2, 2), (0, 1, 1)),
        )  # fmt: skip
        self.frontend.trunk = nn.Sequential()
        for stage, (inputs, outputs) in enumerate([(4, 4), (4, 6), (6, 10)], 1):
            blocks = nn.Sequential(Residual(inputs, outputs), Residual(outputs, outputs))
            self.frontend.trunk.add_module(f"layer{stage}", blocks)
        self.proj_encoder = nn.Linear(10, WIDTH)
        self.encoder = Encoder(
            WIDTH, WIDTH, HEADS, 20, 2, input_layer=None, macaron_style=True, use_cnn_module=True,
            pos_enc_layer_type="rel_pos", selfattention_layer_type="rel_selfattn",
            activation_type="relu", cnn_module_kernel=5,
        )  # fmt: skip
        assert isinstance(self.encoder.embed[0], RelPositionalEncoding)
        for block in self.encoder.encoders:
            block.conv_module.activation = nn.SiLU()
        self.decoder = TransformerDecoder(OUTPUTS, WIDTH, HEADS, 28, 3)
        self.ctc.ctc_lo = nn.Linear(WIDTH, OUTPUTS)
        self.ctc.log_softmax = lambda hidden: self.ctc.ctc_lo(hidden).log_softmax(-1)
        for name, tensor in self.state_dict().items():
            if name.endswith(("bias", "running_mean")):
                tensor.normal_(0, 0.2)
            elif tensor.ndim == 1:
                tensor.uniform_(0.5, 1.5)
        # A search that let the decoder say the blank would now do so.
        self.decoder.output_layer.bias.data[0] = 3
        self.eval().requires_grad_(False)

    def saved(self, earlier=False):
        names = {"pointwise_conv": "pointwise_cov"}
        if earlier:
            names |= {"frontend.": "encoder.frontend.", "proj_encoder.": "encoder.embed.0."}
        tensors = self.state_dict()
        for old, new in names.items():
            tensors = type(tensors)((n.replace(old, new, 1), t) for n, t in tensors.items())
        return tensors

    def encode(self, crops):
        """(time, height, width, 1) uint8 to (time, width)."""
        pixels = (torch.from_numpy(crops).permute(3, 0, 1, 2) / 255 - 0.421) / 0.165
        maps = self.frontend.trunk(self.frontend.frontend3D(pixels[None])[0].transpose(0, 1))
        return self.encoder(self.proj_encoder(maps.mean((2, 3)))[None], None)[0][0]

    def search(self, hidden, beam):
        end = OUTPUTS - 1
        scorers = {"decoder": self.decoder, "ctc": CTCPrefixScorer(self.ctc, end)}
        weights = {"decoder": 0.9, "ctc": 0.1}
        search = BatchBeamSearch(scorers, weights, beam, OUTPUTS, end, end, None, 1.5, "decoder")
        found = ((h.yseq.tolist(), float(h.score)) for h in search(hidden)[:beam])
        return [(tuple(t for t in said if t != end), score) for said, score in found]


def write_units(path, units=UNITS):
    lines = (f"{unit} {number}\n" for number, unit in enumerate(["<unk>", *units], 1))
    path.write_text("".join(lines), "utf-8")
    return path
