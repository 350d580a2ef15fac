"""Every stage is killed, runs out of disk and meets itself, at seeded moments."""

import os
import random
import shutil
from pathlib import Path

import pytest
from faults import Command, fill_disk, kill, pause, results
from safetensors.torch import save_file
from support import lrkit, tiny_options

from lrkit.data.directory import read_data_dir, write_data_dir
from lrkit.experiment.weights import read_tensors

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

TRIES = int(os.environ.get("LRKIT_TEST_FAULTS", 2))
DATA = "--train", "data/train", "--dev", "data/dev", "--device", "cpu"
SHORT = tiny_options("train={epochs: 2, average: 2, checkpoint_minutes: 0}", "pretrain.epochs=1")
STAGES = {
    "prep": ["prep", "demo", "new", "--train", 3, "--dev", 1, "--test", 1, "--jobs", 1],
    "extract": ["extract", "data/train", *tiny_options("crop.width=20"), "--jobs", 1],
    "pretrain": ["pretrain", *SHORT, *DATA, "--out", "exp/new"],
    "train": ["train", *SHORT, *DATA, "--init", "exp/lite/pretrain", "--out", "exp/new"],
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


def restore(work, copy):
    for path in work.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    shutil.copytree(copy, work, dirs_exist_ok=True)


@pytest.mark.parametrize("stage", STAGES)
def test_after_any_fault_a_rerun_gives_what_an_unbroken_run_does(small, tmp_path, stage):
    command, before = STAGES[stage], shutil.copytree(small, tmp_path / "before")
    lrkit(*command)  # here, so that the forks need not import or compile anything
    wanted, rng = results("."), random.Random(stage)
    restore(small, before)
    moments = range(int(Command(command).finish().messages.split()[-1]))
    for fault in kill, fill_disk, pause:
        for moment in rng.sample(moments, min(TRIES, len(moments))):
            restore(small, before)
            runs = [Command(command, fault, moment)]
            if fault is pause and runs[0].has_paused():
                runs.append(Command(command).finish())
            runs[0].finish()
            for run in runs:
                assert run.status in (0, 1, -9) and "Traceback" not in run.messages, run.messages
                assert (run.status == 1) == ("error: " in run.messages), run.messages
            if fault is not pause or all(run.status for run in runs):
                assert fault is not pause, "one of two runs must finish"
                lrkit(*command)
            found = results(".")
            differing = {name for name in {*found, *wanted} if found.get(name) != wanted.get(name)}
            assert not differing, (fault.__name__, moment)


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
    save_file(tensors, path, {"position": notes["position"]})  # as version 0.3 wrote it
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
