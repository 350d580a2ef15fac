"""A training step of lrkit's 3-D networks on the CPU, beside their plain forms.

    python benchmarks/conv3d.py [--repeats 5]

The plain forms are the usual ones: nn.Conv3d on a padded (batch, channels, time, height, width)
tensor, in torch's default memory layout. They share the weights of lrkit's, and the outputs are
compared first. A step is the forward pass, the backward pass and Adam.
"""

import argparse
import copy
import functools
import statistics
import time

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lrkit.experiment.config import Config, load_config
from lrkit.models.frontends.base import real_frames
from lrkit.models.padding import length_mask, unpack
from lrkit.models.recognizer import Recognizer

BATCHES = {"equal lengths": [75] * 4, "mixed lengths": [75, 63, 52, 40]}


class Ours(nn.Module):
    def __init__(self, config: Config, whole: bool):
        super().__init__()
        self.pixels, self.whole = config.model.frontend.pixels, whole
        network = Recognizer(config.model, config.crop, 28, False)
        self.network = network if whole else network.frontend

    def forward(self, video: Tensor, mask: Tensor) -> Tensor:
        if self.whole:
            return self.network.ctc_output(self.network({"video": video}, mask.sum(1))[0].hidden)
        return self.network(video, mask)


class Plain(nn.Module):
    def __init__(self, ours: Ours):
        super().__init__()
        self.pixels, self.network = ours.pixels, copy.deepcopy(ours.network)
        for weight in self.parameters():
            weight.data = torch.empty(weight.shape).copy_(weight.data)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                module.forward = functools.partial(nn.Conv2d.forward, module)

    def volumes(self, video: Tensor, mask: Tensor) -> Tensor:
        frames = unpack(real_frames(video, mask, self.pixels), mask)
        return frames.permute(0, 4, 1, 2, 3).contiguous()


class PlainLipNet(Plain):
    def forward(self, video: Tensor, mask: Tensor) -> Tensor:
        volumes = self.volumes(video, mask)
        for layer in self.network.frontend.layers:
            volumes = F.relu(nn.Conv3d.forward(layer.convolution, volumes), inplace=True)
            volumes = F.dropout3d(F.max_pool3d(volumes, (1, 2, 2)), 0.5, self.training)
            volumes = volumes * mask[:, None, :, None, None]
        features = volumes.permute(0, 2, 3, 4, 1).flatten(2)
        return self.network.ctc_output(self.network.encoder(features, mask).hidden)


class PlainResNet(Plain):
    def forward(self, video: Tensor, mask: Tensor) -> Tensor:
        network, norm = self.network, self.network.norm
        volumes = nn.Conv3d.forward(network.stem, self.volumes(video, mask))
        statistics = norm.running_mean, norm.running_var
        volumes = F.batch_norm(volumes, *statistics, norm.weight, norm.bias, self.training)
        volumes = F.max_pool3d(network.trunk.activation(volumes), (1, 3, 3), (1, 2, 2), (0, 1, 1))
        maps = volumes.transpose(1, 2).flatten(0, 1)
        for block in network.trunk.blocks:
            maps = block(maps, None)
        if network.trunk.norm:
            maps = network.trunk.activation(network.trunk.norm(maps))
        return maps.mean((2, 3)).unflatten(0, mask.shape)


def difference(ours: Ours, plain: Plain, video: Tensor, mask: Tensor) -> float:
    """The largest difference of the outputs, over their root mean square."""
    with torch.no_grad():
        fast, slow = (network.eval()(video, mask)[mask] for network in (ours, plain))
    return ((fast - slow).abs().max() / slow.square().mean().sqrt()).item()


def step_seconds(
    networks: list[nn.Module], video: Tensor, mask: Tensor, repeats: int
) -> list[float]:
    """The networks take turns. The first round is not counted."""
    optimizers = [torch.optim.Adam(n.train().parameters(), 1e-6, fused=True) for n in networks]
    seconds: list[list[float]] = [[] for _ in networks]
    for _ in range(repeats + 1):
        for network, optimizer, taken in zip(networks, optimizers, seconds, strict=True):
            began = time.perf_counter()
            optimizer.zero_grad()
            network(video, mask)[mask].square().mean().backward()
            optimizer.step()
            taken.append(time.perf_counter() - began)
    return [statistics.median(taken[1:]) for taken in seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    torch.manual_seed(0)
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads\n")
    print("| Network | Batch | Plain | lrkit | Ratio | Difference |\n|---|---|---|---|---|---|")
    for title, name, form in (
        ("`lipnet`", "lipnet", PlainLipNet),
        ("`tm_ctc` front end", "tm_ctc", PlainResNet),
        ("`conformer` front end", "conformer", PlainResNet),
    ):
        config = load_config(name)
        for batch, lengths in BATCHES.items():
            ours, crop = Ours(config, whole=form is PlainLipNet), config.crop
            plain, mask = form(ours), length_mask(torch.tensor(lengths), max(lengths))
            pixels = torch.randint(256, (*mask.shape, crop.height, crop.width, crop.channels))
            video = pixels.float().permute(0, 1, 4, 2, 3)
            gap = difference(ours, plain, video, mask)
            slow, fast = step_seconds([plain, ours], video, mask, repeats)
            figures = f"{slow:.2f} s | {fast:.2f} s | {slow / fast:.2f} | {gap:.0e}"
            print(f"| {title} | {batch} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
