"""Imported models against their sources' own code, with random weights that its classes saved.

    python benchmarks/imported_models.py PEER VIDEO... [--seconds 3] [--only TEXT...] [--small]

PEER is a checkout of mpc001/Visual_Speech_Recognition_for_Multiple_Languages, or of
mpc001/auto_avsr in either layout. Both sides crop the videos from the same landmarks. Then both
read the same crops and audio with the published search settings, on one thread, in CPU time. A
random decoder would end at once or never, so its end is fitted to come at the rate of speech.
"""

import argparse
import configparser
import importlib
import json
import logging
import pickle
import string
import sys
import tempfile
import time
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import av
import numpy as np
import torch
import yaml
from search_inputs import print_header, print_row

from lrkit.decoding.recognizer import TrainedRecognizer
from lrkit.decoding.searcher import Searcher
from lrkit.decoding.setups import StoredSetups
from lrkit.features.published_landmarks import read_published_track
from lrkit.interop.auto_avsr import import_auto_avsr
from lrkit.interop.vsr_multilingual import UNITS, import_vsr_multilingual
from lrkit.media.audio import SAMPLES_PER_FRAME, read_audio
from lrkit.media.crop import CropSettings, crop_mouth
from lrkit.media.faces import load_face_finder
from lrkit.media.landmark_file import find_landmark_file
from lrkit.media.mean_face import CROP_SIDE, CROP_SPAN
from lrkit.media.tracking import track_face
from lrkit.media.video import FRAME_RATE, Video

SUBWORDS, GREY = 5049, (0.2989, 0.587, 0.114)
END_SLOPE = 6.0
"""The end's logit rises by this with each token."""
ENGLISH = ["'", *string.digits, "<space>", *string.ascii_uppercase]
SPANISH = ["<space>", *string.ascii_lowercase, *"áéíñóúü"]
MANDARIN = [chr(0x4E00 + number) for number in range(3360)]
ENCODER = {
    "adim": 256, "aheads": 4, "eunits": 2048, "elayers": 12, "cnn_module_kernel": 31,
    "transformer_input_layer": "conv3d", "transformer_encoder_attn_layer_type": "rel_mha",
    "macaron_style": 1, "use_cnn_module": 1, "a_upsample_ratio": 1, "dropout_rate": 0.1,
    "transformer_attn_dropout_rate": 0.1,
}  # fmt: skip
REST = {
    "rel_pos_type": "latest", "dunits": 2048, "dlayers": 6, "mtlalpha": 0.1, "lsm_weight": 0.1,
    "ctc_type": "builtin", "transformer_length_normalized_loss": 0, "report_cer": False,
    "report_wer": False, "fusion_hdim": 8192, "fusion_norm": "batchnorm",
}  # fmt: skip
LARGE = {"adim": 768, "aheads": 12, "eunits": 3072, "dunits": 3072, "labels_type": "unigram5000"}
SMALL = {"adim": 48, "aheads": 3, "eunits": 64, "elayers": 2, "dunits": 80, "dlayers": 2}
TRANSFORMER_LM = {
    "model_module": "transformer", "layer": 16, "head": 8, "att_unit": 512, "unit": 2048,
    "embed_unit": 128, "pos_enc": "none",
}  # fmt: skip
RNN_LM = {"model_module": "default", "type": "lstm", "layer": 2, "unit": 650, "embed_unit": 128}


class Case(NamedTuple):
    title: str
    name: str = ""
    """Of the zoo's config."""
    modality: str = "video"
    characters: list | None = None
    lm: dict | None = None
    changes: dict | None = None
    tokens_a_second: float = 3.5


LEGACY = {"rel_pos_type": None}
ZOO_CASES = [
    Case("Subwords, Transformer LM", "LRS3_V_WER19.1", lm=TRANSFORMER_LM),
    Case("Letters, Transformer LM", "LRS2_V_WER26.1", "video", ENGLISH, TRANSFORMER_LM, {}, 14),
    Case("Mandarin, Transformer LM", "CMLR_V_WER8.0", "video", MANDARIN, TRANSFORMER_LM, {}, 5),
    Case("Letters, legacy attention, LSTM LM", "CMUMOSEAS_V_ES_WER44.5", "video", SPANISH,
         RNN_LM, LEGACY, 14),
    Case("Letters, no LM", "GRID_V_WER4.8", "video", ENGLISH, None, {}, 8),
    Case("Audio", "LRS3_A_WER1.0", "audio"),
    Case("Audio-visual", "LRS3_AV_WER0.9", "audiovisual"),
]  # fmt: skip


def espnet(module):
    return importlib.import_module(f"espnet.nets.{module}")


def standardised(clip):
    """As the sources' test-time transforms, which need torchvision."""
    video = (torch.from_numpy(clip["video"]).permute(0, 3, 1, 2) / 255 - 0.421) / 0.165
    audio = torch.from_numpy(clip["audio"]).reshape(-1, 1) / 2**15
    return video, torch.nn.functional.layer_norm(audio, audio.shape, eps=0)


class Zoo:
    cases, detectors, is_grey = ZOO_CASES, "pipelines", True

    def __init__(self, root):
        self.root = root
        # Its RNN LM takes one function from here, through a module that the repository lacks.
        sys.modules["espnet.nets.pytorch_backend.e2e_asr"] = espnet("pytorch_backend.nets_utils")

    def build(self, case, small):
        options = ENCODER | REST | (case.changes or {}) | ({} if case.characters else LARGE)
        options |= SMALL if small else {}
        options |= {f"aux_{key}": options[key] for key in ENCODER}
        options["aux_transformer_input_layer"] = "conv1d"
        if case.modality == "audio":
            options["transformer_input_layer"] = "conv1d"
        options["char_list"] = ["<blank>", "<unk>", *(case.characters or ENGLISH), "<eos>"]
        size = len(options["char_list"]) if case.characters else SUBWORDS
        module = "e2e_asr_transformer" + "_av" * (case.modality == "audiovisual")
        self.model = espnet(f"pytorch_backend.{module}").E2E(size, SimpleNamespace(**options))
        self.case, self.options, self.lm = case, options, None
        if case.lm:
            self.lm_options = case.lm | {"backend": "pytorch", "dropout_rate": 0.0}
            self.lm_options |= {"layer": 2, "unit": 40, "att_unit": 32} if small else {}
            build = espnet("lm_interface").dynamic_import_lm(case.lm["model_module"], "pytorch")
            self.lm = build(size, SimpleNamespace(**self.lm_options)).eval()

    def encode(self, clip):
        video, audio = standardised(clip)
        inputs = {"video": [video.transpose(0, 1)], "audio": [audio]}
        inputs["audiovisual"] = inputs["video"] + inputs["audio"]
        return self.model.encode(*inputs[self.case.modality])

    def save_and_import(self, folder):
        """Its own loader then reads the same files, with the settings of its own config."""
        ini = configparser.ConfigParser()
        ini.read(self.root / f"configs/{self.case.name}.ini")
        files = [folder / self.case.name, folder / Path(ini["model"]["rnnlm"]).parent.name]
        saved = [(self.model, [0, 0, self.options]), (self.lm, self.lm and self.lm_options)]
        paths = []
        for path, (network, options) in zip(files, saved, strict=True):
            if network:
                path.mkdir()
                torch.save(network.state_dict(), path / "model.pth")
                (path / "model.json").write_text(json.dumps(options))
                paths += [str(path / "model.pth"), str(path / "model.json")]
        import_vsr_multilingual(
            files[0], folder / "exp", lm=self.lm and files[1],
            units=None if self.case.characters else self.root / UNITS,
        )  # fmt: skip
        weights = {k: ini.getfloat("decode", k) for k in ("penalty", "ctc_weight", "lm_weight")}
        return importlib.import_module("pipelines.model").AVSR(
            self.case.modality, *paths, **weights, beam_size=ini.getint("decode", "beam_size"),
            device="cpu",
        ).beam_search  # fmt: skip


class AutoAvsr:
    """Its modules, put together as its lightning.py does, which itself needs Lightning."""

    detectors, is_grey, lm = "preparation", False, None

    def __init__(self, root):
        self.root, self.is_earlier = root, (root / "configs/model").exists()
        self.cases = [Case("Lips"), Case("Audio", modality="audio")]
        self.cases += [Case("Audio-visual", modality="audiovisual")] * self.is_earlier

    def build(self, case, small):
        options = self.modality = case.modality
        if self.is_earlier:
            backbone = {"video": "visual"}.get(case.modality, case.modality)
            config = self.root / f"configs/model/{backbone}_backbone/resnet_conformer.yaml"
            options = yaml.safe_load(config.read_text())
            if small:
                options |= SMALL | {f"aux_{key}": size for key, size in SMALL.items()}
                options |= {"ddim": SMALL["adim"], "dheads": SMALL["aheads"]}
            options = SimpleNamespace(**options)
        module = "e2e_asr_conformer" + "_av" * (case.modality == "audiovisual")
        self.model = espnet(f"pytorch_backend.{module}").E2E(SUBWORDS, options)

    def encode(self, clip):
        model, (video, audio) = self.model, standardised(clip)
        inputs = (audio if self.modality == "audio" else video)[None]
        inputs = inputs if self.is_earlier else model.proj_encoder(model.frontend(inputs))
        hidden = model.encoder(inputs, None)[0]
        if self.modality == "audiovisual":
            hidden = model.fusion(torch.cat([hidden, model.aux_encoder(audio[None], None)[0]], -1))
        return hidden[0]

    def save_and_import(self, folder):
        model, units = self.model, self.root / "spm/unigram/unigram5000_units.txt"
        torch.save(model.state_dict(), folder / "saved.pth")
        import_auto_avsr(folder / "saved.pth", units, folder / "exp")
        ctc = espnet("scorers.ctc").CTCPrefixScorer(model.ctc, model.eos)
        return espnet("batch_beam_search").BatchBeamSearch(
            {"decoder": model.decoder, "ctc": ctc}, {"decoder": 0.9, "ctc": 0.1}, 40, SUBWORDS,
            model.sos, model.eos, pre_beam_score_key="decoder",
        )  # fmt: skip


def open_peer(root):
    for package in "espnet", "preparation", "pipelines":  # in place of any that is installed
        sys.modules[package] = ModuleType(package)
        sys.modules[package].__path__ = [str(root / package)]
    sys.modules["skimage"] = SimpleNamespace(transform=None)  # imported, and never called
    sys.modules.setdefault("six", SimpleNamespace(moves=SimpleNamespace(range=range)))
    logging.disable(logging.WARNING)
    return Zoo(root) if (root / "pipelines").exists() else AutoAvsr(root)


def disturb(network):
    """No bias stays 0 and no gain 1."""
    for name, tensor in network.named_parameters():
        if "bias" in name and tensor.ndim == 1:
            tensor.normal_(0, 0.1)
        elif tensor.ndim == 1:
            tensor.uniform_(0.7, 1.3)
        else:  # a block's two feed-forward layers start as copies
            tensor.add_(0.5 * tensor.std() * torch.randn_like(tensor))


def randomise(peer, clip):
    """Batch norm's statistics are those of a clip, disturbed."""
    disturb(model := peer.model.eval())
    norms = [m for m in model.modules() if isinstance(m, torch.nn.modules.batchnorm._BatchNorm)]
    hooks = [norm.register_forward_pre_hook(measure) for norm in norms]
    peer.encode(clip)
    for hook in hooks:
        hook.remove()
    # Sharp outputs, mostly blank for CTC, and tokens that leave their positions legible.
    model.decoder.embed[0].weight.mul_(0.02)
    model.decoder.output_layer.weight.mul_(8)
    model.ctc.ctc_lo.weight.mul_(4)
    model.ctc.ctc_lo.bias[0] = 12
    if peer.lm:
        disturb(peer.lm)
        [*peer.lm.parameters()][-2].mul_(4)


def measure(norm, inputs):
    variance, mean = torch.var_mean(inputs[0].transpose(0, 1).flatten(1), 1)
    norm.running_var.copy_(variance * torch.empty_like(variance).uniform_(0.7, 1.3))
    norm.running_mean.copy_(mean + 0.1 * variance.sqrt() * torch.randn_like(mean))


def fit_the_end(decoder, hidden, tokens):
    """By ridge regression from the decoder's last states, on random sentences, to their length."""
    length, states, end = tokens + 8, [], len(decoder.output_layer.weight) - 1
    said = torch.randint(2, end, (1600 // length, length))
    said[:, 0] = end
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


def compare_crops(peer, paths, folder):
    """Through a landmark file with a gap. Returns lrkit's crops and the audio, end to end."""
    finder, clips, gaps = load_face_finder(find_landmark_file()), [], []
    process = importlib.import_module(f"{peer.detectors}.detectors.retinaface.video_process")
    usual = CropSettings(width=CROP_SIDE, height=CROP_SIDE, span=CROP_SPAN, anchor="mean_face")
    for path in paths:
        with av.open(path) as container:  # as torchvision's read_video
            frames = [frame.to_rgb().to_ndarray() for frame in container.decode(video=0)]
        track = track_face(video := Video(path), finder, fit_every=1, any_gaps=True)
        if track.frames != len(frames):
            print(f"{path} is left out, as it does not have 25 frames a second", file=sys.stderr)
            continue
        points = dict(zip(track.fitted, track.landmarks.view("f4").reshape(-1, 68, 2), strict=True))
        landmarks = [None if 5 <= n < 9 else points.get(n) for n in range(len(frames))]
        (folder / "a.pkl").write_bytes(pickle.dumps(landmarks))
        theirs = process.VideoProcess(convert_gray=peer.is_grey)(frames, landmarks)[:, 4:-4, 4:-4]
        theirs = theirs.astype(float) if peer.is_grey else theirs @ GREY
        given = read_published_track(folder / "a.pkl", video)
        ours = [
            crop_mouth(video, usual.replace(as_published=published), used).crops[..., 0]
            for published, used in ((True, given), (False, given), (True, track))
        ]
        gaps.append([(crops - theirs).reshape(len(theirs), -1) for crops in ours])
        clips.append((ours[0][..., None], read_audio(path, len(frames), 0.0, video.origin)))
    title = f"Grey levels on {len(clips)} clips"
    print_header(title, "Mean gap", "Worst clip", "Offset", "Pixels within 1")
    names = "Same landmarks", "Without `crop.as_published`", "With lrkit's own smoothing"
    for name, by_clip in zip(names, zip(*gaps, strict=True), strict=True):
        gap, worst = np.concatenate(by_clip), max(abs(own).mean() for own in by_clip)
        figures = f"{abs(gap).mean():.3f}", f"{worst:.3f}", f"{gap.mean():+.2f}"
        print_row(name, *figures, f"{(abs(gap) <= 1).mean():.2%}")
    crops, audio = map(np.concatenate, zip(*clips, strict=True))
    return {"video": crops, "audio": audio.reshape(-1, SAMPLES_PER_FRAME)}


def timed(function, *arguments):
    began = time.process_time()
    return function(*arguments), time.process_time() - began


def compare_reading(peer, case, clip, folder):
    seconds = len(clip["video"]) / FRAME_RATE
    hidden, their_time = timed(peer.encode, clip)
    fit_the_end(peer.model.decoder, hidden, round(case.tokens_a_second * seconds))
    search = peer.save_and_import(folder)
    model = TrainedRecognizer(folder / "exp", "cpu")
    language, settings = StoredSetups(model.files).choose(None, None)
    searcher = Searcher(model, language)

    def read(frames):
        encoding = model.encode({m: clip[m][:frames] for m in model.config.model.modalities})
        return encoding, searcher.best_text(encoding, settings)

    read(2)  # the peer too has run before
    (encoding, text), own_time = timed(read, None)
    found, search_time = timed(search, hidden)
    (ours,), theirs = searcher.search([encoding], settings), found[: settings.beam]
    assert text == searcher.text(ours)
    same = [
        (own, other)
        for own, other in zip(ours, theirs, strict=True)
        if list(own.tokens) == [t for t in other.yseq.tolist() if t != peer.model.eos]
    ]
    lm_gaps = [
        abs(a.shares["lm"] / settings.lm_weight - b.scores["lm"]) for a, b in same if peer.lm
    ]
    their_time += search_time
    print_row(
        case.title, f"{seconds:g} s, {len(ours[0].tokens)} tokens",
        f"{(encoding.streams[0][0][0].hidden[0] - hidden).abs().max():.0e}",
        f"{max(lm_gaps):.0e}" if lm_gaps else "", f"{len(same)} of {len(theirs)}",
        f"{own_time:.2f} / {their_time:.1f}", f"**{their_time / own_time:.1f}**",
    )  # fmt: skip


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("peer", type=Path)
    parser.add_argument("videos", type=Path, nargs="+", help="short ones, with audio")
    parser.add_argument("--seconds", type=int, nargs="*", default=[3], help="none: crops alone")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the rows' titles")
    parser.add_argument("--small", action="store_true", help="few and narrow layers")
    options = parser.parse_args()
    torch.set_num_threads(1)
    peer = open_peer(options.peer)
    with tempfile.TemporaryDirectory() as folder:
        whole = compare_crops(peer, options.videos, Path(folder))
    if not options.seconds:
        return
    print_header("Model", "Clip", "Encoder gap", "LM gap", "Equal n-best", "Seconds", "Ratio")
    for case in peer.cases:
        if not any(part in case.title for part in options.only):
            continue
        torch.manual_seed(0)
        peer.build(case, options.small)
        randomise(peer, {modality: frames[:FRAME_RATE] for modality, frames in whole.items()})
        for seconds in options.seconds:
            times = np.arange(seconds * FRAME_RATE)
            clip = {modality: frames[times % len(frames)] for modality, frames in whole.items()}
            with tempfile.TemporaryDirectory() as folder:
                compare_reading(peer, case, clip, Path(folder))


if __name__ == "__main__":
    main()
