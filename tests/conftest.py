import functools
import os
import shutil
from pathlib import Path

import miniatures
import pytest
from support import ROOT, FileServer, lrkit, require, tiny_options

from lrkit.core.errors import LrkitError
from lrkit.media.faces import load_face_finder
from lrkit.media.landmark_file import DEBIAN_PATH


@pytest.fixture(scope="session")
def real_clips():
    path = Path(os.environ.get("LRKIT_TEST_CLIPS", ROOT.parent / "shared"))
    reason = "needs real GRID clips; see docs/development.md"
    require((path / "grid").is_dir(), reason)
    return path


@pytest.fixture(scope="session")
def finder():
    path = Path(os.environ.get("LRKIT_LANDMARK_MODEL", DEBIAN_PATH))
    require(path.is_file(), "needs dlib's landmark model, from Debian's libdlib-data")
    return load_face_finder(path)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with FileServer() as running:
        yield running
        running.shutdown()


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """A work directory with a tiny synthetic corpus and its features. Tests leave it unchanged."""
    work = tmp_path_factory.mktemp("work")
    sizes = ["--vocabulary", 6, "--talkers", 2, "--train", 60, "--dev", 8, "--test", 10]
    lrkit("prep", "demo", work / "data", *sizes, "--jobs", 1)
    splits = [work / "data" / split for split in ("train", "dev", "test")]
    lrkit("extract", *splits, *tiny_options(), "--jobs", 1)
    return work


@pytest.fixture(scope="session")
def trained(corpus):
    """The same, with exp/lite, its LSTM LM and lm.arpa."""
    exp = corpus / "exp/lite"
    common = [*tiny_options(), "--train", corpus / "data/train", "--dev", corpus / "data/dev"]
    lrkit("pretrain", *common, "--out", exp / "pretrain")
    lrkit("train", *common, "--out", exp, "--init", exp / "pretrain")
    lrkit("lm", "ngram", corpus / "data/train", "--out", corpus / "lm.arpa")
    lrkit("lm", "lstm", corpus / "data/train", "--model", exp, "--out", exp / "lm_lstm")
    return corpus


@pytest.fixture(scope="session")
def hearing(trained):
    """The same, with exp/av, which sees and hears."""
    changes = "model.modality=av", "augment.modality_dropout=0.5", "train.epochs=8"
    data = "--train", trained / "data/train", "--dev", trained / "data/dev"
    start = "--init", trained / "exp/lite/pretrain"
    lrkit("train", *tiny_options(*changes), *data, *start, "--out", trained / "exp/av")
    return trained


@pytest.fixture
def work(trained, tmp_path, monkeypatch):
    """A copy of the trained work directory, as the current directory."""
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "work"))
    return Path.cwd()


@pytest.fixture(scope="session")
def shipped(corpus, tmp_path_factory):
    """Gives a miniature of a licensed corpus by its name. Tests leave it unchanged."""

    @functools.cache
    def miniature(name):
        root = tmp_path_factory.mktemp(name) / "a corpus.mp4"
        getattr(miniatures, name)(corpus / "data", root)
        return root

    return miniature


@pytest.fixture
def copied(shipped, tmp_path, monkeypatch):
    """Gives a copy of a miniature, in the current directory. Its drawn faces are not measured."""

    def unavailable(given):
        raise LrkitError("no landmark file")

    monkeypatch.setattr("lrkit.corpora.face_position.find_landmark_file", unavailable)
    monkeypatch.chdir(tmp_path)
    return lambda name: shutil.copytree(shipped(name), tmp_path / f"the {name}")
