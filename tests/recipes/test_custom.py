import json
import subprocess

import pytest
from support import ROOT, recipe, write_files

from lrkit.data.directory import read_data_dir
from lrkit.data.tables import read_table


def test_a_model_is_adapted_to_a_folder_and_later_stages_need_no_options(trained, tmp_path):
    videos, work = tmp_path / "my videos", tmp_path / "a work dir"
    clips = read_data_dir(trained / "data/dev") + read_data_dir(trained / "data/test")
    table = "".join(f"{u.text};clip {n}\n" for n, u in enumerate(clips))
    write_files(videos, **{"said.csv": table})
    for number, utterance in enumerate(clips):
        (videos / f"clip {number}.MP4").symlink_to(utterance.video)
    (model := tmp_path / "my model").mkdir()
    for file in (trained / "exp/lite").iterdir():
        (model / file.name).symlink_to(file)
    output = recipe("custom", work, "--corpus", videos, "--init", model, "--set", "train.epochs=2")
    assert "decode_test_before     %WER" in output and "epoch 2/2" in output
    timed = {line.split()[0] for line in (work / "data/train/words.ctm").read_text().splitlines()}
    assert timed == read_table(work / "data/train/text").keys()
    exp = work / "exp/my model"
    assert (exp / "tokens.txt").read_text() == (model / "tokens.txt").read_text()
    assert json.loads((exp / "decode_test/score/result.json").read_text())["error_rate"] < 30
    again = recipe("custom", work, "--stage", 3, "--stop-stage", 4)
    assert "has word times" in again and "my model is up to date" in again
    assert "give a --tag" in recipe("custom", work, "--init", exp, status=2)


@pytest.mark.parametrize("confidence", [0.3, 0.7])
def test_a_model_that_is_unsure_of_its_word_times_learns_before_it_aligns(tmp_path, confidence):
    (stub := tmp_path / "lrkit").write_text('#!/bin/bash\nprintf "[%s]" "$@" >&2\n')
    stub.chmod(0o755)
    card = {"model.json": '{"kind": "recognizer"}', "model.safetensors": ""}
    options = "--corpus", ROOT / "egs", "--init", write_files(tmp_path / "m", **card)
    for name in "first", "second":
        lines = f"a 1 0 1 {name} {confidence}\nb 1 0 1 {name} 1\n"
        write_files(
            tmp_path / "exp/m/aligner", **{f"{name}_ctm": lines, f"{name}_ctm.rejected": ""}
        )
    write_files(tmp_path / "data/train", utt2spk="a s\nb s\n", words_ctm="b 1 0 1 mine")
    calls = recipe("custom", tmp_path, *options, "--stop-stage", 3, path=tmp_path)
    unsure = confidence < 0.5
    assert (f"[align][--model][{tmp_path}/exp/m/aligner]" in calls) == unsure
    assert ("[train]" in calls) == unsure
    timed = (tmp_path / "data/train/words.ctm").read_text().split()
    assert timed[4::6] == ["second" if unsure else "first", "mine"]


def test_a_wrong_call_writes_nothing(tmp_path):
    assert "with --corpus" in recipe("custom", tmp_path / "w", status=2)
    assert "inside the corpus" in recipe("custom", tmp_path / "a/w", "--corpus", tmp_path, status=2)
    wrong = "--corpus", ROOT / "egs", "--init", tmp_path
    assert "not a trained model" in recipe("custom", tmp_path / "w", *wrong, status=2)
    assert "hf download" in recipe("custom", tmp_path / "w", "--init", "ada/lips", status=2)
    assert not list(tmp_path.iterdir())


def test_the_tutorials_clips_are_labelled_by_their_names(tmp_path):
    clips = write_files(tmp_path / "grid", **{"sgwz7p.mp4": "", "lraazn.mpg": ""})
    subprocess.run(["bash", ROOT / "egs/custom/label_grid.sh", clips, tmp_path / "a"], check=True)
    assert (tmp_path / "a/sgwz7p.txt").read_text() == "set green with z seven please\n"
    assert (tmp_path / "a/lraazn.txt").read_text() == "lay red at a zero now\n"
    assert len(list(clips.iterdir())) == 2 and (tmp_path / "a/lraazn.mpg").exists()
