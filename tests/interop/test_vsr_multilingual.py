import importlib.util
import json
import shutil
import string
from pathlib import Path

import numpy as np
import pytest
import torch
from support import lrkit, recipe, require, tiny_config

from lrkit.data.tables import read_table
from lrkit.decoding.recognizer import TrainedRecognizer
from lrkit.decoding.searcher import Searcher
from lrkit.decoding.setups import StoredSetups
from lrkit.experiment.model_dir import ModelDir
from lrkit.features.store import resolve_crop
from lrkit.interop.vsr_multilingual import UNITS
from lrkit.text.tokens import END

SPANISH = ["<space>", *string.ascii_lowercase, *"áéíñóúü"]
MANDARIN = [chr(0x4E00 + number) for number in range(90)]
NAME, ATTENTION = "CMUMOSEAS_V_ES_WER44.5", "transformer_encoder_attn_layer_type"
TRANSFORMER = {
    "model_module": "transformer", "layer": 2, "head": 2, "att_unit": 8, "unit": 10,
    "embed_unit": 6, "pos_enc": "none",
}  # fmt: skip
RNN = {"type": "lstm", "layer": 2, "unit": 7, "embed_unit": 5}
INI = """[model]
v_fps=25
rnnlm=language_models/lm/model.pth
[decode]
beam_size=7
penalty=0.25
ctc_weight=0.2
lm_weight=0.9
"""


@pytest.fixture
def peer(tmp_path, monkeypatch):
    require(importlib.util.find_spec("espnet"), "needs ESPnet; utils/references.sh installs it")
    monkeypatch.chdir(tmp_path)
    return importlib.import_module("auto_avsr_files")


def char_list(characters):
    return ["<blank>", "<unk>", *characters, "<eos>"]


def download(peer, name=NAME, characters=SPANISH, modalities=("video",), legacy=False):
    """Without `characters`, a model of subwords, whose list of characters is stale."""
    reference = peer.Reference(modalities, legacy, characters or peer.UNITS)
    options = {"adim": peer.WIDTH, "char_list": char_list(characters or "ab")}
    options |= {"fusion_norm": "batchnorm"} | ({} if legacy else {"rel_pos_type": "latest"})
    options |= {} if characters else {"labels_type": "unigram5000"}
    for prefix, modality in zip(["", "aux_"], modalities, strict=False):
        layer = "conv3d" if modality == "video" else "conv1d"
        own = {ATTENTION: "rel_mha", "transformer_input_layer": layer, "a_upsample_ratio": 1}
        options |= {prefix + key: value for key, value in own.items()}
    peer.write_download(Path(name), reference.saved(earlier=True), [9216, 41, options])
    return reference


def run(*options, name=NAME, status=0):
    return lrkit("import", "vsr-multilingual", name, "--out", "exp", *options, status=status).err


def edit(folder, **changes):
    saved = json.loads((path := Path(folder, "model.json")).read_text())
    options = saved[2] if isinstance(saved, list) else saved
    path.write_text(json.dumps({k: v for k, v in (options | changes).items() if v is not None}))


@pytest.mark.parametrize(
    ("name", "characters", "modalities", "legacy", "lm", "published"),
    [
        (NAME, SPANISH, ["video"], True, TRANSFORMER, (30, 0.4, 0)),
        ("CMLR_V_WER8.0", MANDARIN, ["video"], False, TRANSFORMER | {"pos_enc": "sinusoidal"},
         (20, 0.3, 0.3)),
        ("LRS2_V_WER26.1", MANDARIN, ["audio"], False, RNN, (40, 0.6, 0.5)),
        ("LRS3_V_WER19.1", MANDARIN, ["video", "audio"], False, RNN | {"type": "gru"},
         (40, 0.3, 0)),
        ("GRID_V_WER4.8", None, ["video"], False, None, (20, 0, 0)),
    ],
)  # fmt: skip
def test_the_encoding_and_the_n_best_with_the_lm_are_espnets(
    peer, name, characters, modalities, legacy, lm, published
):
    reference, options = download(peer, f"zoo/{name}", characters, modalities, legacy), []
    Path("zoo", UNITS).parent.mkdir(parents=True)
    peer.write_units(Path("zoo", UNITS))
    if lm:
        lm, options = peer.write_lm(Path("lm"), reference.outputs, lm), ["--lm", "lm"]
    assert "non-commercial" in run(*options, name=f"zoo/{name}")
    shutil.rmtree("lm", ignore_errors=True)
    rng, shapes = np.random.default_rng(0), {"video": (11, 88, 88, 1), "audio": (11, 640)}
    clip = {modality: rng.integers(0, 255, shapes[modality], np.int16) for modality in modalities}
    model, expected = TrainedRecognizer(Path("exp").rename("moved")), reference.encode(clip)
    encoding = model.encode(clip)
    torch.testing.assert_close(encoding.streams[0][0][0].hidden[0], expected, atol=1e-5, rtol=0)
    language, settings = StoredSetups(model.files).choose(None, None)
    (ours,), (beam, weight, bonus) = (
        Searcher(model, language).search([encoding], settings),
        published,
    )
    tokens, scores, lm_scores = reference.search(expected, beam, lm, weight, bonus)
    assert [result.tokens for result in ours] == tokens
    np.testing.assert_allclose([result.score for result in ours], scores, atol=1e-4)
    shares = [result.shares.get("lm", 0) for result in ours]
    np.testing.assert_allclose(shares, weight * np.array(lm_scores), atol=1e-4)


@torch.no_grad()
def test_a_sequential_rnn_gives_espnets_scores(peer):
    reference = download(peer)
    lm = peer.write_lm(Path("lm"), reference.outputs, RNN | {"model_module": "seq_rnn"})
    run("--lm", "lm")
    ours = ModelDir(StoredSetups(ModelDir(Path("exp"))).default.lm).load("language_model")
    expected, _ = lm._before_loss(torch.tensor([[reference.outputs - 1], [5], [9]]), None)
    logits, _ = ours(torch.tensor([[END, 5, 9]]))
    torch.testing.assert_close(logits[0, :, 1:-1], expected[:, 0, 1:-1])
    torch.testing.assert_close(logits[0, :, END], expected[:, 0, -1])


def test_characters_are_spelled_with_spaces(peer):
    download(peer)
    assert "was published with lm_es, and now has no --lm" in run()
    model = ModelDir(Path("exp"))
    tokens = model.tokenizer.encode(model.config.text.normalize("¿Qué AÑO?"))
    assert [char_list(SPANISH)[token] for token in tokens] == [*"qué", "<space>", *"año"]
    assert model.tokenizer.decode([*tokens, len(model.tokenizer) - 1]) == "qué año"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({ATTENTION: None}, f"it lacks `{ATTENTION}`"),
        ({ATTENTION: "mha"}, "is mha, and lrkit imports only rel_mha or legacy_rel_mha"),
        ({"relu_type": "relu"}, "`relu_type` is relu"),
        ({"zero_triu": True}, "`zero_triu` is True"),
        ({"adim": 256}, "`adim` is 256, and"),
        ({"char_list": None}, "it lacks `char_list`"),
        ({"char_list": char_list("aa")}, "distinct characters"),
        ({"char_list": char_list("ab")}, "it has 3 units"),
        ({"labels_type": "unigram5000"}, "give --units"),
    ],
)
def test_what_the_files_do_not_tell_is_refused(peer, changes, cause):
    download(peer)
    edit(NAME, **changes)
    message = run(status=1)
    assert "model.json" in message and cause in message and not Path("exp").exists()


def test_wrong_folders_are_refused(peer):
    outputs = download(peer).outputs
    peer.write_lm(Path("short"), outputs - 1, TRANSFORMER)
    numbers = {unit: n for n, unit in enumerate(char_list(SPANISH[::-1]))}
    peer.write_lm(Path("other"), outputs, TRANSFORMER | {"char_list_dict": numbers})
    for lm in "short", "other":
        assert "other tokens than the recogniser" in run("--lm", lm, status=1)
    edit("other", head=None)
    assert "it lacks `head`" in run("--lm", "other", status=1)
    assert "it lacks model.json" in (message := run(name=".", status=1)) and NAME in message
    assert "an unpacked folder" in run(name=f"{NAME}/model.pth", status=1)
    assert "another toolkit's" in run("--out", NAME, "--overwrite", status=2)
    assert not Path("exp").exists()


def test_a_renamed_folder_takes_its_search_from_an_ini_and_replaces_a_model(peer):
    peer.write_lm(Path("lm"), download(peer, "mine").outputs, RNN)
    assert "search settings are unknown" in run(name="mine")
    Path("a.ini").write_text(INI, "utf-8-sig", newline="\r\n")
    run("--ini", "a.ini", "--lm", "lm", "--overwrite", name="mine")
    language, search = StoredSetups(ModelDir(Path("exp"))).choose(None, None)
    weights = search.length_bonus, search.ctc_weight, search.lm_weight
    assert language.lm and search.beam == 7 and weights == (0.25, 0.2, 0.9)
    for old, new, cause in ("=25", "=30", "30 frames a second"), ("penalty", "x", "'penalty'"):
        Path("a.ini").write_text(INI.replace(old, new))
        assert cause in run("--ini", "a.ini", "--overwrite", name="mine", status=1)


def test_the_other_importer_does_not_guess_the_attention(peer):
    download(peer, legacy=True)
    run()
    units = peer.write_units(Path("units.txt"), SPANISH)
    shutil.copy(f"{NAME}/model.pth", "alone.pth")
    command = "import", "auto-avsr", "--units", units, "--out", "told"
    for checkpoint, sign in (f"{NAME}/model.pth", "model.json beside"), ("alone.pth", "characters"):
        message = lrkit(*command, checkpoint, status=1).err
        assert sign in message and "import vsr-multilingual" in message
    lrkit(*command, "alone.pth", "--attention", "legacy")
    told, read = ModelDir(Path("told")), ModelDir(Path("exp"))
    assert told.fingerprint == read.fingerprint and told.config.model == read.config.model


def test_every_command_takes_it(peer, corpus):
    peer.write_lm(Path("lm"), download(peer, legacy=True).outputs, TRANSFORMER)
    run("--lm", "lm")
    model, data = ModelDir(Path("exp")), corpus / "data"
    talkative = model.config.search.replace(beam=2, length_bonus=3)
    crop = resolve_crop(tiny_config().crop, data / "dev")  # drawn faces are not tracked
    model.write_config(model.config.replace(crop=crop, search=talkative))
    video = (data / "dev/video.scp").read_text().split()[1]
    unsure = "--model", "exp", "--min-confidence", 0
    lrkit("transcribe", video, *unsure, "--format", "ctm", "--out", "read")
    words = [line.split() for line in next(Path("read").glob("*.ctm")).read_text().splitlines()]
    assert words and all(float(word[3]) > 0 and "<space>" not in word[4] for word in words)
    lrkit("decode", "--model", "exp", "--data", data / "dev", "--search", "ctc", "--out", "decoded")
    assert len(Path("decoded/text").read_text().splitlines()) == 8
    lrkit("align", *unsure, "--data", data / "dev", "--out", "words.ctm")
    assert Path("words.ctm").read_text().split()[4] in (data / "dev/text").read_text().split()
    search = "kws", "search", video, *unsure, "--keyword", "año", "--json"
    hits = json.loads(lrkit(*search, "--threshold", 1e-30).out)
    assert {hit["keyword"] for hit in hits} == {"año"}
    lrkit("export", "--model", "exp")
    sets = "--train", data / "test", "--dev", data / "dev", "--set", "train.epochs=1"
    lrkit("train", "--init", "exp", "--out", "tuned", *sets)
    tuned = ModelDir(Path("tuned"))
    assert tuned.tokenizer.tokens == model.tokenizer.tokens and tuned.finished
    assert tuned.config.model.encoder.legacy_attention


def test_a_recipe_scores_it_without_training(peer, shipped):
    said = [path.read_text() for path in shipped("cmlr").glob("text/**/*.txt")]
    characters = sorted({c for text in said for c in text if not c.isascii()})
    outputs = download(peer, "CMLR_V_WER8.0", characters).outputs
    peer.write_lm(Path("lm_zh"), outputs, TRANSFORMER)
    run("--lm", "lm_zh", name="CMLR_V_WER8.0")
    model = ModelDir(Path("exp"))
    drawn, narrow = model.config.crop.replace(mode="cropped"), model.config.search.replace(beam=2)
    model.write_config(model.config.replace(crop=drawn, search=narrow))
    options = "--model", "exp", "--corpus", shipped("cmlr"), "--jobs", 1
    assert "--config is for training" in recipe("cmlr", "w", *options, "--config", "lite", status=2)
    assert "run from --stage 1" in recipe("cmlr", "w", *options, "--stage", 6, status=1)
    output = recipe("cmlr", "w", *options)
    assert "%CER" in output and "decoding/lm-" in output and "Stage 4" not in output
    result = json.loads(Path("w/exp/test_exp/decode_test/score/result.json").read_text())
    assert result["words"] == len("".join(read_table(Path("w/data/test/text")).values()))
    assert not Path("w/data/train/feats").exists()
