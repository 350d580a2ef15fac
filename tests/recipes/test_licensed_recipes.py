"""Every stage of each licensed corpus's recipe, on a miniature that is too small to learn from."""

import json
import shutil
import tarfile

from support import ROOT, lrkit, recipe

from lrkit.data.tables import read_table

BRIEF = "pretrain.epochs=1", "train.epochs=2", "lm.epochs=1", "search.beam=2", "tta.copies=0"
SMALL = ["--size", "small", "--jobs", 1, *(part for change in BRIEF for part in ("--set", change))]


def result(decoding):
    return json.loads((decoding / "score/result.json").read_text())


def test_lrs2_runs_as_typed_from_its_archives(shipped, tmp_path, monkeypatch):
    checkout, corpus = tmp_path / "a checkout", shipped("lrs2")
    for folder in "recipes", "local", "utils":
        shutil.copytree(ROOT / folder, checkout / folder)
    (downloads := (work := checkout / "egs/lrs2") / "downloads").mkdir(parents=True)
    shutil.copy(ROOT / "egs/lrs2/run.sh", work)
    monkeypatch.chdir(checkout)

    def run(*options, status=0):
        return recipe("lrs2", None, *options, status=status)

    assert "needs a licence" in run(status=1)
    assert "run from --stage 1" in run("--stage", 3, status=1)
    with tarfile.open(downloads / "lrs2_v1_partaa", "w") as archive:
        archive.add(corpus / "mvlrs_v1", "mvlrs_v1")
    for listed in corpus.glob("*.txt"):
        shutil.copy(listed, downloads)
    (extra := tmp_path / "more text").write_text("An 'outsider.\n")
    run("--stop-stage", 2, *SMALL, "--lm-text", extra, "--store", "compact")
    assert "run from --stage 3" in run("--stage", 6, status=1)
    output = run("--stage", 3)
    assert "\nMV %WER" in output and "decode_test_tokens" in output
    assert "\t'outsider\t" in (work / "lm.arpa").read_text()
    assert len((work / "exp/tm_ctc/training_clips").read_text().splitlines()) == 18
    monkeypatch.chdir(work)
    lrkit("decode", "--model", "exp/tm_ctc", "--lm", "lm.arpa")
    subsets = json.loads(lrkit("score", "--json").out)["subsets"]
    assert (subsets["NF"]["sentences"], subsets["MV"]["sentences"]) == (3, 1)


def test_lrw_classifies_words_and_its_front_end_starts_lrs3(shipped, tmp_path):
    output = recipe(
        "lrw", tmp_path / "w", "--corpus", shipped("lrw"), "--config", "conformer", *SMALL
    )
    assert output.count("%ACC top-1") == output.count("%ACC top-5") == 2
    assert result(tmp_path / "w/exp/conformer/decode_test_boundaries")["sentences"] == 12
    start = "--init", tmp_path / "w/exp/conformer"
    output = recipe("lrs3", tmp_path / "s", "--corpus", shipped("lrs3"), *start, *SMALL)
    assert "starting from the frontend" in output and "Stage 3" not in output
    assert result(tmp_path / "s/exp/conformer/decode_test")["sentences"] == 4


def test_cmlr_is_scored_by_character(shipped, tmp_path):
    drawn = "--set", "crop.mode=cropped"  # the miniature has no real face to track
    output = recipe("cmlr", tmp_path, "--corpus", shipped("cmlr"), *SMALL, *drawn)
    assert "%CER" in output and "%WER" not in output and "no usable audio" not in output
    characters = "".join(read_table(tmp_path / "data/test/text").values())
    assert result(tmp_path / "exp/lipmva/decode_test_ngram")["words"] == len(characters)
    assert f"\t{characters[0]}\t" in (tmp_path / "lm.arpa").read_text()
