"""Each command replaces only its own unedited output, unless it is given --overwrite."""

import errno
import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest
from safetensors.torch import save_file
from support import lrkit, tiny_options

from lrkit.core.archives import unpack_archive
from lrkit.core.errors import UsageError
from lrkit.core.outputs import RECORD
from lrkit.data.directory import read_data_dir, write_data_dir
from lrkit.experiment.model_dir import ModelDir

MODEL = "--model exp/lite"
COMMANDS = {
    "lm.txt": ("lm ngram data/train --out lm.txt", "--order 2"),
    "few/text": ("data subset data/test few --count 3", "--seed 1"),
    "all/text": ("data combine all data/test", "data/dev"),
    "times.ctm": (f"align {MODEL} --out times.ctm", "--data data/dev"),
    "said.txt": (f"transcribe VIDEO {MODEL} --out said.txt", "--format json"),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_only_an_own_unedited_file_is_replaced(work, name):
    path, video = Path(name), read_data_dir(work / "data/test")[0].video
    first, change = (part.replace("VIDEO", video).split() for part in COMMANDS[name])
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_text("mine")
    assert name in lrkit(*first, status=2).err and path.read_text() == "mine"
    lrkit(*first, "--overwrite")
    written = path.read_text()
    lrkit(*first, *change)
    assert path.read_text() not in (written, "mine")
    path.write_text(edited := path.read_text() + "corrected\n")
    assert "--overwrite" in lrkit(*first, status=2).err and path.read_text() == edited


def test_an_ngram_of_0_4_0_is_replaced_unless_it_changed_after_its_stamp(work):
    Path(RECORD).unlink()
    times = Path("lm.arpa").stat().st_mtime
    os.utime("lm.arpa", (times + 100, times + 100))
    before, build = Path("lm.arpa").read_text(), ("lm", "ngram", "data/dev", "--out")
    assert "lm.arpa exists" in lrkit(*build, "lm.arpa", status=2).err
    assert Path("lm.arpa").read_text() == before
    os.utime("lm.arpa", (times, times))
    for out in "lm.arpa", "fresh.arpa":
        lrkit(*build, out)
    assert Path("lm.arpa").read_text() == Path("fresh.arpa").read_text() != before


def test_a_report_does_not_replace_another_page(work):
    Path("page.html").write_text("mine")
    assert "page.html exists" in lrkit("report", "exp/lite", "--out", "page.html", status=2).err


DECODE, DECODING = ["decode", *MODEL.split()], Path("exp/lite/decode_test")


def figures(*arguments):
    return json.loads(lrkit("score", *arguments, "--json").out)


def add_word(text=Path("data/test/text")):
    text.write_text(text.read_text().replace("\n", " Zebra!\n", 1))


def as_of_0_4_0(decoding):
    settings = json.loads((decoding / "settings.json").read_text())
    del settings["places"], settings["text"]
    (decoding / "settings.json").write_text(json.dumps(settings))
    for path in list(decoding.rglob(RECORD)):
        path.unlink()
    for path in decoding.rglob("*"):
        path.touch()


@pytest.mark.parametrize("earlier", [False, True])
def test_score_takes_the_references_that_a_copied_work_directory_has_now(
    work, monkeypatch, earlier
):
    lrkit(*DECODE)
    before = figures()
    if earlier:
        as_of_0_4_0(DECODING)
    monkeypatch.chdir(shutil.copytree(work, work.with_name("copy")))
    add_word()
    now = figures()
    assert (now["words"], now["correct"]) == (before["words"] + 1, before["correct"])
    assert " zebra\n" in (DECODING / "ref").read_text()
    lrkit(*DECODE, "--lm", "lm.arpa")
    assert figures()["words"] == now["words"]


def test_score_follows_utterances_that_go_or_come_and_data_that_moves(work):
    data, everyone = work / "data/test", read_data_dir(work / "data/test")
    write_data_dir(data, everyone[1:])
    lrkit(*DECODE)
    write_data_dir(data, everyone)
    assert f"lacks ({everyone[0].id})" in lrkit("score", status=1).err
    write_data_dir(data, everyone[3:])
    assert figures()["sentences"] == 7
    write_data_dir(data, everyone[1:])
    words = figures()["words"]
    add_word(data.rename("moved") / "text")
    assert "no longer at data/test" in lrkit("score").err
    assert (figures()["words"], figures("--data", "moved")["words"]) == (words, words + 1)


def test_a_decoding_of_other_data_neither_replaces_nor_passes_for_the_models_own(work):
    add_word(shutil.copytree("data/test", Path("other/test")) / "text")
    lrkit(*DECODE, "--data", "other/test")
    assert not DECODING.exists() and "references are those of other/test" in lrkit("score").err
    lrkit(*DECODE, "--data", work / "data/test")
    assert figures("exp/lite/decode_other_test")["words"] == figures()["words"] + 1
    other = *DECODE, "--data", "other/test", "--out", DECODING
    assert "holds results on data/test" in lrkit(*other, status=2).err
    lrkit(*other, "--overwrite")
    assert "not of data/test" in lrkit("score", "--data", "data/test", status=1).err
    assert "holds results on other/test" in lrkit("results", "exp/lite", status=2).err
    for data in "other/test", "data/test":
        lrkit("kws", "eval", *MODEL.split(), "--data", data, "--method", "ctc")
    names = {path.name for path in work.glob("exp/lite/kws_*")}
    assert names == {"kws_test_ctc", "kws_other_test_ctc"}


@pytest.mark.parametrize("earlier", [False, True])
def test_corrected_hypotheses_and_reports_are_kept(work, earlier):
    lrkit(*DECODE)
    lrkit("score")
    if earlier:
        as_of_0_4_0(DECODING)
    add_word(DECODING / "text")
    assert "decode_test/text exists" in lrkit(*DECODE, "--beam", 2, status=2).err
    assert figures()["insertions"] >= 1
    (report := DECODING / "score/result.txt").write_text("mine")
    lrkit(*DECODE, "--overwrite")
    assert "result.txt exists" in lrkit("score", status=2).err and report.read_text() == "mine"


def test_tuning_keeps_the_stored_grammar(work):
    Path("phrases").write_text("\n".join(u.text for u in read_data_dir(work / "data/dev")))
    tune = "tune", *MODEL.split(), "--set", "search.beam=2"
    lrkit(*tune, "--grammar", "phrases", "--lm", "lm.arpa")
    assert "LM none, grammar exp/lite/decoding/" in lrkit(*tune, "--lm", "none").err.split("now")[1]
    assert "grammar none" in lrkit(*tune, "--grammar", "none").err.split("now")[1]
    [grammar], [lm] = (work.glob(f"exp/lite/decoding/{kind}-*") for kind in ("grammar", "lm"))
    assert grammar.read_text() == Path("phrases").read_text()
    assert lm.read_text() == Path("lm.arpa").read_text()


TRAIN = "train", *tiny_options("train.epochs=1"), "--train", "data/test", "--dev", "data/dev"


@pytest.mark.parametrize("failing", ["last.safetensors", "model.safetensors"])
def test_a_model_stays_usable_until_its_replacement_is_whole(work, monkeypatch, failing):
    def save(tensors, path, notes):
        if failing in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        save_file(tensors, path, notes)

    lrkit(*DECODE)
    old = ModelDir(work / "exp/lite").fingerprint
    with monkeypatch.context() as patch:
        patch.setattr("lrkit.experiment.weights.save_file", save)
        assert "No space" in lrkit(*TRAIN, "--out", "exp/lite", "--overwrite", status=1).err
    assert "up to date" in lrkit(*DECODE).err
    resumed = "resuming at epoch 2" in lrkit(*TRAIN, "--out", "exp/lite").err
    assert resumed == (failing == "model.safetensors")
    lrkit(*TRAIN, "--out", "fresh")
    assert ModelDir(work / "exp/lite").fingerprint == ModelDir(work / "fresh").fingerprint != old
    assert not DECODING.exists() and not ModelDir(work / "exp/lite").replacement.path.exists()


def test_training_again_keeps_an_edited_config(work):
    lrkit(*TRAIN, "--out", "new")
    config = Path("new/config.yaml")
    config.write_text(edited := config.read_text().replace(" beam: ", " beam: 1"))
    assert "keeping the changes" in lrkit(*TRAIN, "--out", "new").err
    assert config.read_text() == edited


def test_unpacking_completes_a_cut_file_and_replaces_another_only_if_allowed(tmp_path):
    content, path = bytes(range(256)) * 1000, tmp_path / "clip"
    with zipfile.ZipFile(archive := tmp_path / "a.zip", "w") as packed:
        packed.writestr("clip", content)
    for start in 0, 70_000, len(content):
        path.write_bytes(content[:start])
        unpack_archive([archive], tmp_path)
        assert path.read_bytes() == content
    for other in b"mine", content[:140_000] + b"mine", content + b"mine":
        path.write_bytes(other)
        with pytest.raises(UsageError, match="clip exists"):
            unpack_archive([archive], tmp_path)
        assert path.read_bytes() == other
        unpack_archive([archive], tmp_path, lambda _: True)
        assert path.read_bytes() == content
