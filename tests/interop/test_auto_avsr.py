import argparse
import collections
import importlib.util
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import sentencepiece
import torch
from support import ROOT, lrkit, require, tiny_config

from lrkit.core.errors import LrkitError
from lrkit.decoding.recognizer import TrainedRecognizer
from lrkit.decoding.searcher import Searcher
from lrkit.decoding.setups import Language
from lrkit.experiment.model_dir import ModelDir
from lrkit.interop.auto_avsr import read_tokenizer, text_rule
from lrkit.interop.torch_file import read_state_dict
from lrkit.text.tokens import UNKNOWN
from lrkit.transcribe.source import InputSettings, read_clip


@pytest.fixture(scope="module")
def peer():
    require(importlib.util.find_spec("espnet"), "needs ESPnet; utils/references.sh installs it")
    return importlib.import_module("auto_avsr_files")


@pytest.fixture(scope="module")
def reference(peer):
    return peer.Reference()


@pytest.fixture(scope="module")
def imported(peer, reference, tmp_path_factory):
    folder = tmp_path_factory.mktemp("imported")
    torch.save(reference.saved(), folder / "vsr.pth")
    units = peer.write_units(folder / "units.txt")
    lrkit("import", "auto-avsr", folder / "vsr.pth", "--units", units, "--out", folder / "exp")
    return folder / "exp"


@pytest.fixture
def run(imported, tmp_path, monkeypatch):
    """Imports vsr.pth with units.txt to exp, in a directory that starts with good ones."""
    monkeypatch.chdir(tmp_path)
    for name in "vsr.pth", "units.txt":
        shutil.copy(imported.parent / name, name)

    def command(*options, status=0):
        files = "vsr.pth", "--units", "units.txt", "--out", "exp"
        return lrkit("import", "auto-avsr", *files, *options, status=status).err

    return command


@pytest.mark.parametrize(("frames", "beam"), [(14, 30), (21, 6)])
def test_the_encoding_and_the_n_best_are_espnets(imported, reference, frames, beam):
    crops = np.random.default_rng(frames).integers(0, 255, (frames, 88, 88, 1), np.uint8)
    model, expected = TrainedRecognizer(imported), reference.encode({"video": crops})
    encoding = model.encode({"video": crops})
    torch.testing.assert_close(encoding.streams[0][0][0].hidden[0], expected, atol=1e-5, rtol=0)
    searcher, settings = Searcher(model, Language()), model.config.search
    assert settings.beam == 40
    (ours,) = searcher.search([encoding], settings.replace(beam=beam))
    tokens, scores, _ = reference.search(expected, beam)
    assert [result.tokens for result in ours] == tokens
    np.testing.assert_allclose([result.score for result in ours], scores, atol=1e-4)
    assert searcher.search([encoding], settings.replace(beam=beam), most=2) == [ours[:2]]


@pytest.mark.parametrize("modalities", [["audio"], ["video", "audio"]])
def test_a_model_that_hears_is_imported(peer, run, modalities):
    reference, rng = peer.Reference(modalities), np.random.default_rng(0)
    torch.save(reference.saved(earlier=len(modalities) > 1), "vsr.pth")
    assert "non-commercial" in run()
    shapes = {"video": (5, 88, 88, 1), "audio": (5, 640)}
    clip = {modality: rng.integers(0, 255, shapes[modality], np.int16) for modality in modalities}
    hidden = TrainedRecognizer(Path("exp")).encode(clip).streams[0][0][0].hidden[0]
    torch.testing.assert_close(hidden, reference.encode(clip), atol=1e-5, rtol=0)


class LeavesAMark:
    def __reduce__(self):
        return os.mkdir, ("mark",)


class Options(dict):
    """With items and attributes, as the classes of Hydra and Lightning have."""


def lightning(tensors):
    options = Options(args=argparse.Namespace(lr=np.float32(1), root=Path("a")), on=LeavesAMark())
    options.cache = collections.defaultdict(dict, kinds={int}, last=collections.deque([1]))
    weights = {f"model.{name}": tensor for name, tensor in tensors.items()}
    moments = [{"state": {0: {"exp_avg": torch.ones(3), "seed": torch.get_rng_state()}}}]
    return {"hyper_parameters": options, "state_dict": weights, "optimizer_states": moments}


def in_one_storage(tensors):
    floats = {name: t for name, t in tensors.items() if t.is_floating_point()}
    parts = torch.cat([t.flatten() for t in floats.values()]).split(
        [t.numel() for t in floats.values()]
    )
    views = zip(floats.items(), parts, strict=True)
    return tensors | {name: torch.nn.Parameter(part.view_as(t)) for (name, t), part in views}


def save_as_before_1_6(saved, path):
    torch.save(saved, path, _use_new_zipfile_serialization=False)


FORMS = {
    "flat": torch.save,
    "lightning": lambda t, path: torch.save(lightning(t), path),
    "protocol 4": lambda t, path: torch.save(lightning(t), path, pickle_protocol=4),
    "parallel": lambda t, path: torch.save({f"module.{n}": t[n].double() for n in t}, path),
    "views": lambda t, path: torch.save(in_one_storage(t), path),
    "before 1.6": lambda t, path: save_as_before_1_6(lightning(in_one_storage(t)), path),
    "safetensors": safetensors.torch.save_file,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("earlier", [False, True])
def test_every_form_gives_the_same_model_and_runs_nothing(run, imported, reference, form, earlier):
    FORMS[form](reference.saved(earlier), "vsr.pth")
    run()
    for name in "model.safetensors", "config.yaml", "tokens.txt":
        assert Path("exp", name).read_bytes() == (imported / name).read_bytes()
    assert not Path("mark").exists()


def test_safetensors_are_read_whatever_the_length_of_their_header(tmp_path):
    for size in range(0, 256, 8):  # one of them starts as a pickle does
        safetensors.torch.save_file({"a": torch.ones(1)}, tmp_path / "a", {"note": "x" * size})
        assert read_state_dict(tmp_path / "a") == {"a": 1}


def test_the_old_format_is_refused_wherever_it_is_cut(tmp_path):
    save_as_before_1_6(lightning({"a": torch.arange(6).view(2, 3).T}), path := tmp_path / "a")
    assert read_state_dict(path)["model.a"].tolist() == [[0, 3], [1, 4], [2, 5]]
    whole = path.read_bytes()
    for size in range(len(whole) - 1, 0, -97):
        path.write_bytes(whole[:size])
        with pytest.raises(LrkitError, match="cut short"):
            read_state_dict(path)


ONE, BIAS = torch.ones(1), "decoder.decoders.1.norm2.bias"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t: t | {"aux_encoder.frontend.trunk.conv1.weight": ONE}, "it lacks aux_encoder."),
        (lambda t: {"fc.weight": ONE.bool()}, "Auto-AVSR or its zoo; its tensors are fc.weight"),
        (lambda t: torch.nn.Linear(2, 2), "holds no state dict"),
        (lambda t: {n: t[n] for n in t if n != BIAS}, f"it lacks {BIAS}"),
        (lambda t: {n: t[n] for n in t if "decoders" not in n}, "it lacks decoder."),
        (lambda t: t | {"proj_decoder.bias": ONE}, "unknown layers: proj_decoder.bias"),
        (lambda t: t | {BIAS: torch.ones(5)}, f"{BIAS} is 5, which does not fit"),
        (lambda t: t | {BIAS: t[BIAS] / 0}, f"{BIAS} is not finite"),
    ],
)
def test_another_network_is_refused_with_the_cause(run, reference, change, cause):
    torch.save(change(reference.saved()), "vsr.pth")
    assert cause in run(status=1) and not Path("exp").exists()


def flipped(content):
    place = content.index(b"/data/2") + 100
    return (
        content[:place]
        + bytes(~b & 255 for b in content[place : place + 40])
        + content[place + 40 :]
    )


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("vsr.pth", lambda b: b[: len(b) // 2], "cut short"),
        ("vsr.pth", flipped, "damaged"),
        ("vsr.pth", lambda b: b"<!DOCTYPE html>", "a web page"),
        ("vsr.pth", lambda b: b"", "not a PyTorch checkpoint"),
        ("units.txt", lambda b: b[: b.rindex(b"\n", 0, -1)], "it has 33 units"),
        ("units.txt", lambda b: b.replace(b"A 3\n", b""), "no unit has the number 3"),
        ("units.txt", lambda b: b.replace(b"A 3", b"B 3"), "units.txt:4: the unit B is repeated"),
        ("units.txt", lambda b: b"<unk>\t0\nA\t-3.5\n", "units.txt:2: expected a unit"),
        ("units.txt", lambda b: b"", "lacks the line `<unk> 1`"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(run, name, change, cause):
    Path(name).write_bytes(change(Path(name).read_bytes()))
    message = run(status=1)
    assert name in message and cause in message and not Path("exp").exists()


def test_units_are_read_by_number_as_an_editor_saves_them(run, imported):
    lines = Path("units.txt").read_text("utf-8").replace(" ", "\t").splitlines()
    Path("units.txt").write_text("\r\n\r\n".join(reversed(lines)), "utf-8-sig")
    run()
    assert ModelDir(Path("exp")).tokenizer.tokens == ModelDir(imported).tokenizer.tokens


def test_nothing_is_replaced_unasked(run):
    Path("exp").mkdir()
    Path("exp/config.yaml").write_text("mine")
    assert "other files" in run("--overwrite", status=1)
    Path("exp/config.yaml").unlink()
    run()
    assert "--overwrite" in run(status=2)
    run("--overwrite")
    Path("vsr.pth").write_text("no checkpoint")
    run("--overwrite", status=1)
    assert ModelDir(Path("exp")).weights()


def test_text_is_split_as_by_the_sentencepiece_model_beside_the_units(peer, tmp_path):
    rule = text_rule(read_tokenizer(peer.write_units(tmp_path / "other.txt"), None))
    assert rule.normalize("’Cause it's, well, so.") == "'CAUSE IT'S WELL SO"
    text = [*filter(None, map(rule.normalize, (ROOT / "LICENSE").read_text().splitlines()))]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text[:100]), model_prefix=tmp_path / "spm", vocab_size=150,
        num_threads=1, minloglevel=2,
    )  # fmt: skip
    model = sentencepiece.SentencePieceProcessor(str(tmp_path / "spm.model"))
    units = sorted(model.id_to_piece(number) for number in range(3, len(model)))
    tokenizer = read_tokenizer(peer.write_units(tmp_path / "spm_units.txt", units), None)
    numbers = {unit: number for number, unit in enumerate(units, 2)}
    for line in text:
        pieces = model.encode(line, out_type=str)
        assert tokenizer.encode(line) == [numbers.get(piece, UNKNOWN) for piece in pieces]


def test_without_that_model_text_is_split_into_the_fewest_units(imported, run):
    tokenizer = ModelDir(imported).tokenizer
    spelled = [tokenizer.tokens[number] for number in tokenizer.encode("THE THING ÉÉ")]
    assert spelled == ["▁THE", "▁TH", "ING", "▁", "<unk>"]
    assert tokenizer.decode([len(tokenizer) - 1]) == ""
    assert "not a SentencePiece model" in run("--pieces", "units.txt", status=1)


def test_it_is_an_ordinary_model(imported, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, data = ModelDir(shutil.copytree(imported, Path("exp"))), trained / "data"
    model.write_config(model.config.replace(crop=tiny_config().crop))  # drawn faces are not tracked
    assert json.loads(lrkit("info", "exp", "--json").out)["tokens"] == len(model.tokenizer)
    lrkit("export", "--model", "exp")
    assert "no data of its own" in lrkit("decode", "--model", "exp", status=1).err
    reading = "--model", "exp", "--data", data / "dev"
    lrkit("decode", *reading, "--beam", 3, "--lm", trained / "lm.arpa", "--out", "decoded")
    said = (data / "dev/text").read_text().split()
    assert len(Path("decoded/text").read_text().splitlines()) == 8
    lrkit("align", *reading, "--out", "words.ctm", "--min-confidence", 0)  # its weights are random
    assert {line.split()[4] for line in Path("words.ctm").read_text().splitlines()} <= set(said)
    lrkit(
        "train", "--config", "exp/config.yaml", "--init", "exp", "--out", "tuned",
        "--train", data / "test", "--dev", data / "dev",
        "--set", "train.epochs=1",
    )  # fmt: skip
    before, after = model.weights(), ModelDir(Path("tuned")).weights()
    name = "members.0.decoder.output.weight"
    assert 0 < (after[name] - before[name]).abs().max() < 0.01


def test_it_reads_a_video_through_its_own_crop(imported, real_clips, finder, tmp_path):
    files = ModelDir(shutil.copytree(imported, tmp_path / "exp"))
    assert (files.config.crop.mode, files.config.crop.anchor) == ("track", "mean_face")
    talkative = files.config.search.replace(beam=2, length_bonus=4)
    files.write_config(files.config.replace(search=talkative))
    video, model = sorted((real_clips / "grid/s1").iterdir())[0], TrainedRecognizer(files.path)
    encoding = model.encode(read_clip(video, InputSettings.of(files)))
    expected = Searcher(model, Language()).best_text(encoding, talkative)
    guess = lrkit("transcribe", video, "--model", files.path, "--min-confidence", 0).out
    assert guess.strip() == expected != ""
