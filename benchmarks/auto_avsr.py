"""An imported model against Auto-AVSR's own code, with random weights that its classes saved.

    python benchmarks/auto_avsr.py PEER VIDEO... [--seconds 3 8] [--threads 1]

PEER is a checkout of github.com/mpc001/auto_avsr, in either layout. Both sides crop the videos.
Then both read the same crops, joined to each length, at beam 40. A random decoder would end at once
or never, so its end of sentence is fitted to come after 3.5 tokens a second.
"""

import argparse
import importlib
import sys
import tempfile
import time
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import torch
import yaml
from search_inputs import print_header, print_row

from lrkit.decoding.recognizer import TrainedRecognizer
from lrkit.decoding.searcher import Searcher
from lrkit.decoding.setups import Language
from lrkit.interop.auto_avsr import import_auto_avsr
from lrkit.media.crop import CropSettings, crop_mouth
from lrkit.media.faces import load_face_finder
from lrkit.media.landmark_file import find_landmark_file
from lrkit.media.mean_face import CROP_SIDE, CROP_SPAN
from lrkit.media.tracking import Track, track_everybody, track_face
from lrkit.media.video import FRAME_RATE, Video

UNITS, OUTPUTS, BEAM, CTC_WEIGHT = "spm/unigram/unigram5000_units.txt", 5049, 40, 0.1
GREY = 0.2989, 0.587, 0.114
TOKENS_A_SECOND, END_SLOPE = 3.5, 6.0
"""The end's logit rises by the second of these with each token."""


class Peer:
    """Its modules, put together as its lightning.py does, which itself needs Lightning."""

    def __init__(self, root):
        for package in "espnet", "preparation":  # in place of any ESPnet that is installed
            sys.modules[package] = ModuleType(package)
            sys.modules[package].__path__ = [str(root / package)]
        sys.modules["skimage"] = SimpleNamespace(transform=None)  # imported, and never called
        build = importlib.import_module("espnet.nets.pytorch_backend.e2e_asr_conformer").E2E
        config = root / "configs/model/visual_backbone/resnet_conformer.yaml"
        self.is_earlier = config.exists()
        options = (
            SimpleNamespace(**yaml.safe_load(config.read_text())) if self.is_earlier else "video"
        )
        self.model = build(OUTPUTS, options).eval()

    def crop(self, frames, landmarks):
        """Its RGB path, with the centre crop and the grey of its test-time transform."""
        module = importlib.import_module("preparation.detectors.retinaface.video_process")
        points = [np.column_stack([frame.real, frame.imag]) for frame in landmarks]
        patches = module.VideoProcess(convert_gray=False)(frames, points)
        return patches[:, 4:-4, 4:-4] @ GREY

    def encode(self, crops):
        model, pixels = (
            self.model,
            (torch.from_numpy(crops).permute(0, 3, 1, 2) / 255 - 0.421) / 0.165,
        )
        inputs = (
            pixels[None] if self.is_earlier else model.proj_encoder(model.frontend(pixels[None]))
        )
        return model.encoder(inputs, None)[0][0]

    def search(self, hidden):
        from espnet.nets.batch_beam_search import BatchBeamSearch
        from espnet.nets.scorers.ctc import CTCPrefixScorer

        model, weights = self.model, {"decoder": 1 - CTC_WEIGHT, "ctc": CTC_WEIGHT}
        scorers = {"decoder": model.decoder, "ctc": CTCPrefixScorer(model.ctc, model.eos)}
        search = BatchBeamSearch(
            scorers, weights, BEAM, OUTPUTS, model.sos, model.eos, pre_beam_score_key="decoder"
        )
        return [(tuple(h.yseq[1:-1].tolist()), float(h.score)) for h in search(hidden)[:BEAM]]


def randomise(peer, crops):
    """No bias stays 0 and no gain 1. Batch norm's statistics are those of a clip, disturbed."""
    model = peer.model
    for name, tensor in model.named_parameters():
        if name.endswith("bias"):
            tensor.normal_(0, 0.1)
        elif tensor.ndim == 1:
            tensor.uniform_(0.7, 1.3)
        else:  # a block's two feed-forward layers start as copies
            tensor.add_(0.5 * tensor.std() * torch.randn_like(tensor))
    norms = [m for m in model.modules() if isinstance(m, torch.nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.train().momentum = 1.0
    peer.encode(crops)
    for norm in norms:
        norm.eval().running_var.mul_(torch.empty_like(norm.running_var).uniform_(0.7, 1.3))
        norm.running_mean.add_(0.1 * norm.running_var.sqrt() * torch.randn_like(norm.running_mean))
    # Sharp outputs, mostly blank for CTC, and tokens that leave their positions legible.
    model.decoder.embed[0].weight.mul_(0.02)
    model.decoder.output_layer.weight.mul_(8)
    model.ctc.ctc_lo.weight.mul_(4)
    model.ctc.ctc_lo.bias[0] = 12


def fit_the_end(decoder, hidden, tokens):
    """By ridge regression from the decoder's last states, on random sentences, to their length."""
    length, states = tokens + 8, []
    said = torch.randint(2, OUTPUTS - 1, (1600 // length, length))
    said[:, 0] = OUTPUTS - 1
    hook = decoder.after_norm.register_forward_hook(lambda _, __, output: states.append(output))
    causal = torch.ones(1, length, length, dtype=torch.bool).tril()
    decoder(said, causal, hidden.expand(len(said), -1, -1), None)
    hook.remove()
    inputs = states[0].flatten(0, 1).double()
    wanted = (END_SLOPE * (torch.arange(length) - tokens) + 10).repeat(len(said)).double()
    centred = inputs - inputs.mean(0)
    weight = torch.linalg.solve(
        centred.T @ centred + torch.eye(inputs.shape[1]), centred.T @ wanted
    )
    decoder.output_layer.weight[-1] = weight
    decoder.output_layer.bias[-1] = wanted.mean() - inputs.mean(0) @ weight


def compare_crops(peer, paths):
    """The peer gets the landmarks of every frame. Returns lrkit's crops, end to end."""
    finder, clips, gaps = load_face_finder(find_landmark_file()), [], []
    settings = CropSettings(width=CROP_SIDE, height=CROP_SIDE, span=CROP_SPAN, anchor="mean_face")
    for path in paths:
        video = Video(path)
        colours = [frame.pixels(colour=True) for frame in video]
        landmarks = track_everybody(video, finder, fit_every=1)[1][0].landmarks
        theirs = peer.crop(colours, landmarks)
        given = Track(np.arange(len(colours)), landmarks, len(colours), 0, 0)
        in_colour = crop_mouth(video, settings.replace(colour=True), given).crops @ GREY
        in_grey = crop_mouth(video, settings, given).crops
        clips.append(crop_mouth(video, settings, track_face(video, finder)).crops)
        ours = in_colour, in_grey[..., 0], clips[-1][..., 0], np.roll(theirs, 1, 2)
        gaps.append([np.abs(crops - theirs)[..., 1:].mean() for crops in ours])
    print_header("Crops", "Mean gap in grey levels")
    names = "same landmarks, RGB", "same landmarks, grey", "lrkit's tracker", "theirs, 1 pixel off"
    for name, gap in zip(names, np.mean(gaps, 0), strict=True):
        print_row(name, f"{gap:.2g}")
    return np.concatenate(clips)


def compare_reading(peer, root, crops, clock):
    seconds = len(crops) / FRAME_RATE
    began, hidden = clock(), peer.encode(crops)
    their_time = clock() - began
    fit_the_end(peer.model.decoder, hidden, round(TOKENS_A_SECOND * seconds))
    with tempfile.TemporaryDirectory() as folder:
        torch.save(peer.model.state_dict(), saved := Path(folder, "vsr.pth"))
        import_auto_avsr(saved, root / UNITS, Path(folder, "exp"))
        model = TrainedRecognizer(Path(folder, "exp"), "cpu")
        searcher, began = Searcher(model, Language()), clock()
        encoding = model.encode({"video": crops})
        text = searcher.best_text(encoding, model.config.search)
        own_time = clock() - began
        (ours,) = searcher.search([encoding], model.config.search)
        assert text == searcher.text(ours)
    began = clock()
    theirs = peer.search(hidden)
    their_time += clock() - began
    pairs = zip(ours, theirs, strict=True)
    same = [abs(own.score - score) for own, (tokens, score) in pairs if own.tokens == tokens]
    print_row(
        f"{seconds:g} s", f"{len(ours[0].tokens)} / {len(theirs[0][0])}",
        f"{(encoding.streams[0][0][0].hidden[0] - hidden).abs().max():.0e}",
        f"{len(same)} of {len(theirs)}", f"{max(same, default=np.nan):.0e}",
        f"{own_time:.1f} / {their_time:.1f}", f"**{their_time / own_time:.1f}**",
    )  # fmt: skip


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("peer", type=Path)
    parser.add_argument("videos", type=Path, nargs="+", help="short ones, of a head that is still")
    parser.add_argument("--seconds", type=int, nargs="*", default=[3, 8])
    parser.add_argument("--threads", type=int, default=1, help="with one, CPU time is measured")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    peer = Peer(options.peer)
    crops = compare_crops(peer, options.videos)
    if options.seconds:
        randomise(peer, crops[:FRAME_RATE])
        print_header(
            "Clip", "Tokens", "Encoder gap", "Equal n-best entries", "Score gap", "Seconds", "Ratio"
        )
    for seconds in options.seconds:
        clip = crops[np.arange(seconds * FRAME_RATE) % len(crops)]
        clock = time.process_time if options.threads == 1 else time.perf_counter
        compare_reading(peer, options.peer, clip, clock)


if __name__ == "__main__":
    main()
