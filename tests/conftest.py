import os
import shutil
from pathlib import Path

import miniatures
import pytest
import torch
from filelock import FileLock
from support import ROOT, FileServer, lrkit, require, tiny_options

from lrkit.core.errors import LrkitError
from lrkit.media.faces import load_face_finder
from lrkit.media.landmark_file import DEBIAN_PATH, is_complete, landmark_path
from lrkit.training.monitor import Monitor


@pytest.fixture(scope="session", autouse=True)
def without_fsync():
    """Waiting for the disk guards only against a power cut, and tests write thousands of files."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="session", autouse=True)
def autograd_without_threads():
    """It counts devices at its first use. A fake one, as in an export, would bar later forks."""
    torch.ones(1, requires_grad=True).sum().backward()


@pytest.fixture(scope="session")
def real_clips():
    path = Path(os.environ.get("LRKIT_TEST_CLIPS", ROOT.parent / "shared"))
    reason = "needs real GRID clips; see docs/development.md"
    require((path / "grid").is_dir(), reason)
    return path


@pytest.fixture(scope="session")
def finder():
    require(is_complete(landmark_path()), "needs the face models, which utils/setup.sh fetches")
    return load_face_finder(landmark_path())


@pytest.fixture(scope="session")
def dlib_finder():
    require(DEBIAN_PATH.is_file(), "needs dlib's landmark model, from Debian's libdlib-data")
    return load_face_finder(DEBIAN_PATH)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with FileServer() as running:
        yield running
        running.shutdown()


def built_once(name, tmp_path_factory, build):
    """A folder for all of xdist's workers, which the first to ask fills with `build(folder)`."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / f"built_{name}"
    with FileLock(folder.with_suffix(".lock")):
        if not (done := folder.with_suffix(".done")).exists():
            shutil.rmtree(folder, ignore_errors=True)
            build(folder)
            done.touch()
    return folder


def extend(work, name, tmp_path_factory, build):
    """Add to this worker's `work` what `build` adds to a copy of it, once for all workers."""
    built = built_once(name, tmp_path_factory, lambda folder: build(shutil.copytree(work, folder)))
    return shutil.copytree(built, work, dirs_exist_ok=True)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """A work directory with a tiny synthetic corpus and its features. Tests leave it unchanged."""

    def build(work):
        sizes = ["--vocabulary", 6, "--talkers", 2, "--train", 60, "--dev", 8, "--test", 10]
        lrkit("prep", "demo", work / "data", *sizes, "--jobs", 1)
        splits = [work / "data" / split for split in ("train", "dev", "test")]
        lrkit("extract", *splits, *tiny_options(), "--jobs", 1)

    return extend(tmp_path_factory.mktemp("work"), "corpus", tmp_path_factory, build)


@pytest.fixture(scope="session")
def trained(corpus, tmp_path_factory):
    """The same, with exp/lite, its LSTM LM and lm.arpa."""

    def build(work):
        exp = work / "exp/lite"
        common = [*tiny_options(), "--train", work / "data/train", "--dev", work / "data/dev"]
        lrkit("pretrain", *common, "--out", exp / "pretrain")
        lrkit("train", *common, "--out", exp, "--init", exp / "pretrain")
        lrkit("lm", "ngram", work / "data/train", "--out", work / "lm.arpa")
        lrkit("lm", "lstm", work / "data/train", "--model", exp, "--out", exp / "lm_lstm")

    return extend(corpus, "trained", tmp_path_factory, build)


@pytest.fixture(scope="session")
def hearing(trained, tmp_path_factory):
    """The same, with exp/av, which sees and hears."""

    def build(work):
        changes = "model.modality=av", "augment.modality_dropout=0.5", "train.epochs=8"
        data = "--train", work / "data/train", "--dev", work / "data/dev"
        start = "--init", work / "exp/lite/pretrain"
        lrkit("train", *tiny_options(*changes), *data, *start, "--out", work / "exp/av")

    return extend(trained, "hearing", tmp_path_factory, build)


@pytest.fixture
def work(trained, tmp_path, monkeypatch):
    """A copy of the trained work directory, as the current directory.

    Training here leaves out curves.png, which takes as long as an epoch. `trained` has it.
    """
    close = Monitor.close
    monkeypatch.setattr(Monitor, "close", lambda monitor, history: close(monitor, []))
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "work"))
    return Path.cwd()


@pytest.fixture(scope="session")
def shipped(corpus, tmp_path_factory):
    """Gives a miniature of a licensed corpus by its name. Tests leave it unchanged."""

    def miniature(name):
        def build(folder):
            getattr(miniatures, name)(corpus / "data", folder / "a corpus.mp4")

        return built_once(name, tmp_path_factory, build) / "a corpus.mp4"

    return miniature


@pytest.fixture
def copied(shipped, tmp_path, monkeypatch):
    """Gives a copy of a miniature, in the current directory. Its drawn faces are not measured."""

    def unavailable(given):
        raise LrkitError("no landmark file")

    monkeypatch.setattr("lrkit.corpora.builder.find_landmark_file", unavailable)
    monkeypatch.chdir(tmp_path)
    return lambda name: shutil.copytree(shipped(name), tmp_path / f"the {name}")
