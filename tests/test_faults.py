"""Every stage is killed, runs out of disk and meets itself, at seeded moments."""

import tarfile
from pathlib import Path

import pytest
from faults import TRIES, differences_after_faults
from safetensors.torch import save_file
from support import ffmpeg, lrkit, tiny_options

from lrkit.data.directory import read_data_dir, write_data_dir
from lrkit.experiment.weights import read_tensors

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

DATA = "--train", "data/train", "--dev", "data/dev", "--device", "cpu"
SHORT = tiny_options("train={epochs: 2, average: 2, checkpoint_minutes: 0}", "pretrain.epochs=1")
STAGES = {
    "prep": ["prep", "demo", "new", "--train", 3, "--dev", 1, "--test", 1, "--jobs", 1],
    "extract": ["extract", "data/train", *tiny_options("crop.width=20"), "--jobs", 1],
    "pretrain": ["pretrain", *SHORT, *DATA, "--out", "exp/new"],
    "train": ["train", *SHORT, *DATA, "--init", "exp/lite/pretrain", "--out", "exp/new"],
    "overwrite": ["train", *SHORT, *DATA, "--out", "exp/lite", "--overwrite"],
    "ngram": ["lm", "ngram", "data/train", "--order", 2, "--out", "lm.arpa"],
    "lstm": ["lm", "lstm", "data/train", "--model", "exp/lite", "--out", "exp/new"],
    "tune": ["tune", "--model", "exp/lite", "--lm", "lm.arpa", "--set", "search.beam=2"],
    "decode": ["decode", "--model", "exp/lite", "--beam", 2],
    "score": ["score", "exp/lite/decode_test"],
}


@pytest.fixture
def small(work):
    for split, count in ("train", 18), ("dev", 2):
        write_data_dir(work / "data" / split, read_data_dir(work / "data" / split)[:count])
    lrkit("decode", "--model", "exp/lite", "--search", "greedy")
    return work


@pytest.mark.parametrize("stage", STAGES)
def test_after_any_fault_a_rerun_gives_what_an_unbroken_run_does(small, stage):
    if stage in ("pretrain", "train", "overwrite"):  # only extraction needs two shards of clips
        write_data_dir(small / "data/train", read_data_dir(small / "data/train")[::3])
    assert not differences_after_faults(STAGES[stage], TRIES)


def test_so_does_unpacking(shipped, tmp_path, monkeypatch):
    (work := tmp_path / "work/downloads").mkdir(parents=True)
    monkeypatch.chdir(work.parent)
    with tarfile.open(work / "lrw-v1-partaa", "w") as archive:
        for path in sorted(shipped("lrw").rglob("*.*"))[:6]:
            archive.add(path, path.relative_to(shipped("lrw")))
    assert not differences_after_faults(["unpack", "lrw", "downloads", "corpus"], 3 * TRIES)


def test_so_does_cropping(real_clips, finder, tmp_path, monkeypatch):
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    for name in "ab":
        ffmpeg("-i", real_clips / "grid/s1/bbaf3s.mp4", "-t", "0.4", work / f"{name}.mp4")
    assert not differences_after_faults(
        ["crop", "a.mp4", "b.mp4", "--out", "out", "--jobs", 1], TRIES
    )


def cut_short(path):
    Path(path).write_bytes(Path(path).read_bytes()[: Path(path).stat().st_size // 2])


@pytest.mark.parametrize(
    ("pattern", "options"),
    [
        ("data/test/feats/*/*.shard", []),
        ("data/test/feats/*/*.index", []),
        ("exp/lite/model.safetensors", []),
        ("exp/lite/tokens.txt", []),
        ("lm.arpa", ["--lm", "lm.arpa"]),
        ("exp/lite/lm_lstm/model.safetensors", ["--lm", "exp/lite/lm_lstm"]),
    ],
)
def test_a_truncated_file_is_refused_by_name(work, pattern, options):
    cut_short(path := next(Path().glob(pattern)))
    message = lrkit("decode", "--model", "exp/lite", *options, status=1).err
    assert str(path) in message or ("feats" in pattern and "data/test: the 24x16 crops" in message)


def test_a_damaged_or_foreign_checkpoint_is_refused_by_name(small, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("lrkit.training.trainer.Trainer._choose_weights", lambda _: exit(1))
        lrkit(*STAGES["train"], status=1)
    tensors, notes = read_tensors(path := Path("exp/new/checkpoints/last.safetensors"))
    tensors = {name: tensor.clone() for name, tensor in tensors.items()}
    for other in notes | {"origin": "another run"}, {}:
        save_file(tensors, path, other)
        assert f"{path}: not a checkpoint of this run" in lrkit(*STAGES["train"], status=1).err
    cut_short(path)
    assert f"{path}: missing or damaged" in lrkit(*STAGES["train"], status=1).err
    save_file(tensors, path, notes)
    lrkit(*STAGES["train"])


def test_a_changed_transcript_crop_or_token_list_reuses_nothing(small):
    def is_redone(*command):
        return "up to date" not in lrkit(*command).err

    decode, ngram = STAGES["decode"], STAGES["ngram"]
    assert is_redone(*decode) and is_redone(*ngram)
    assert not is_redone(*decode) and not is_redone(*ngram)
    for text in Path("data/test/text"), Path("data/train/text"):
        text.write_text(text.read_text().replace("\n", " extra\n", 1))
    assert is_redone(*decode) and is_redone(*ngram)
    assert "extra" in Path("exp/lite/decode_test/ref").read_text()
    config = Path("exp/lite/config.yaml")
    config.write_text((stored := config.read_text()).replace("drop: ", "drop: -"))
    assert "crops of" in lrkit(*decode, status=1).err
    config.write_text(stored)
    *others, first, second = (tokens := Path("exp/lite/tokens.txt")).read_text().splitlines()
    tokens.write_text("\n".join([*others, second, first, ""]))
    assert "not the tokens that the model learned" in lrkit(*decode, status=1).err
