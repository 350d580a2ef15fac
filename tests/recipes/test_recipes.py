import itertools
import json
import shlex
import shutil

import pytest
from support import INSTALLED, TINY, _forking_lrkit, recipe, write_files

from lrkit.corpora.grid import SLOTS
from lrkit.data.tables import read_table

SETS = [part for change in TINY for part in ("--set", change)]


def test_the_demo_learns_and_a_second_run_has_nothing_to_do(tmp_path):
    work = tmp_path / "a work dir"
    sizes = "--vocabulary", 6, "--train-sentences", 60, "--dev-sentences", 8, "--test-sentences", 10
    assert "%WER" in recipe("demo", work, *sizes, *SETS, "--set", "train.epochs=8")
    assert (
        json.loads((work / "exp/lite/decode_test/score/result.json").read_text())["error_rate"] < 15
    )
    again = recipe("demo", work)
    assert "Stages 3 to 7 are up to date" in again and "%WER" in again
    # The real executable: forks share a hash seed, which would hide a fingerprint that varies.
    assert recipe("demo", work, "--stop_stage", 5, path=INSTALLED).count("is up to date") == 8
    assert "%WER" in recipe("demo", work, "--stage", 7, "--modality", "video")
    assert len((work / "exp/lite/log/recipe_calls").read_text().splitlines()) == 4


def test_a_finished_recipe_runs_again_only_if_an_input_or_an_output_has_changed(tmp_path):
    real = shlex.quote(f"{_forking_lrkit()}/lrkit")
    (stub := tmp_path / "lrkit").write_text(f'#!/bin/sh\n[ $1 != fingerprint ] || exec {real} "$@"')
    stub.chmod(0o755)
    (base := tmp_path / "base.yaml").write_text("base: lite")
    (config := tmp_path / "mine.yaml").write_text("base: base.yaml")
    data = write_files(tmp_path / "data/train", utt2spk="", text="u a")
    exp = write_files(tmp_path / "exp/mine", result="")
    (data / "feats").mkdir()

    def runs(*options):
        return "Stage 4" in recipe("demo", tmp_path, "--config", config, *options, path=tmp_path)

    assert runs() and not runs("--stage", 2)
    write_files(data, text="u b")
    assert runs()
    (exp / "result").unlink()
    assert runs()
    base.write_text("{base: lite, seed: 1}")
    assert runs() and runs("--overwrite") and not runs()


def test_grid_runs_from_real_video_to_a_score(real_clips, finder, tmp_path):
    # Four clips for each letter, since the grammar needs every word to have been seen.
    videos = sorted((real_clips / "grid/s1").iterdir())
    chosen = [[v for v in videos if v.stem[3] == letter][::7][:4] for letter in SLOTS[3]]
    corpus, listed = tmp_path / "corpus", tmp_path / "test.list"
    corpus.joinpath("s1").mkdir(parents=True)
    for video in itertools.chain(*chosen):
        shutil.copy(video, corpus / "s1")
        shutil.copy(real_clips / f"grid/alignments/s1/{video.stem}.align", corpus / "s1")
    listed.write_text("".join(f"s1/{four[n % 4].stem}\n" for n, four in enumerate(chosen)))
    recipe(
        "grid",
        tmp_path / "work",
        "--corpus",
        corpus,
        "--test-list",
        listed,
        *SETS,
        "--set",
        "train.epochs=10",
    )
    decoding = tmp_path / "work/exp/lite/decode_test"
    assert {len(text.split()) for text in read_table(decoding / "text").values()} == {6}
    # Guessing within the grammar gets 81%.
    assert json.loads((decoding / "score/result.json").read_text())["error_rate"] < 55


@pytest.fixture
def calls(tmp_path):
    """Runs the GRID recipe with an `lrkit` that only prints its arguments."""
    (stub := tmp_path / "lrkit").write_text('#!/bin/bash\nprintf "[%s]" "$@"; echo\n')
    write_files(tmp_path / "data/train", utt2spk="").joinpath("feats").mkdir()
    for exp in "lite", "lite_a":
        write_files(tmp_path / "exp" / exp / "pretrain", **{"model.safetensors": ""})
    stub.chmod(0o755)
    return lambda *options, status=0: recipe(
        "grid", tmp_path, *options, status=status, path=tmp_path
    )


def test_stage_0_downloads_unless_there_is_a_corpus(calls, tmp_path):
    assert f"[download][grid][{tmp_path}/downloads][--speakers][1]" in calls("--stop-stage", 1)
    assert "[--speakers][2,3]" in calls("--stop-stage", 0, "--speakers=2,3")
    assert "[download]" not in calls("--stop-stage", 1, "--corpus", tmp_path)


def test_overwrite_reaches_prep_only_when_it_is_the_last_stage(calls):
    assert "[--overwrite]" in calls("--stop-stage", 1, "--overwrite")
    assert "[--overwrite]" not in calls("--stop-stage", 2, "--overwrite")


def test_training_starts_from_the_front_end_unless_pretraining_was_skipped(calls, tmp_path):
    assert f"[--init][{tmp_path}/exp/lite/pretrain]" in calls("--stop-stage", 4)
    write_files(tmp_path / "exp/lite/pretrain", skipped="no word times")
    assert "[--init]" not in calls("--stop-stage", 4)


def test_options_are_remembered_per_experiment(calls, tmp_path):
    hostile = f"text.case=$(touch {tmp_path}/run)"
    calls("--stop-stage", 4, "--tag", "a", "--size", "small", "--set", hostile, "--set", "seed=1")
    again = calls("--stage", 4, "--stop-stage", 4, "--tag", "a", "--set", "seed=2")
    assert f"[--size][small][--set][{hostile}][--set][seed=2][--train=" in again
    assert "[--size][paper][--train=" in calls("--stage", 4, "--stop-stage", 4)
    assert not (tmp_path / "run").exists()


def test_an_option_that_would_have_no_effect_is_refused(calls):
    calls("--stop-stage", 4)
    assert "run from --stage 1" in calls("--stage", 3, "--protocol", "unseen", status=2)
    assert "differs from what trained" in calls("--stage", 6, "--set", "train.epochs=1", status=2)
    assert "unknown option --stge" in calls("--stge", 1, status=2)
    assert "needs a value" in calls("--stage", status=2)


def test_a_mistyped_setting_stops_at_once_and_is_not_remembered(tmp_path):
    assert "did you mean 'epochs'" in recipe("demo", tmp_path, "--set", "train.epoch=1", status=2)
    assert not list(tmp_path.iterdir())


def test_the_modality_reaches_every_stage_and_is_remembered(calls, tmp_path):
    assert calls("--stop-stage", 4, "--modality", "av").count("[--set][model.modality=av]") == 4
    assert "[model.modality=av]" in calls("--stage", 4, "--stop-stage", 4)
    assert "differs from what trained" in calls("--stage", 6, "--modality", "audio", status=2)
    assert "run from --stage 4" in calls("--stage", 6, status=1)
    for folder in "exp/lite", "exp/lite/lm_lstm", ".":
        write_files(tmp_path / folder, **{"model.safetensors": "", "lm.arpa": ""})
    assert "[--set][tta.copies=0]" in calls(
        "--stage", 6, "--stop-stage", 6, "--set", "tta.copies=0"
    )


def test_the_paper_size_is_estimated_before_stage_3(calls):
    before = calls("--stop-stage", 3).partition("== Stage 3")[0]
    assert "[estimate][--config][lite]" in before and "--size small" in before
    assert "[estimate]" not in calls("--stop-stage", 2) + calls(
        "--stop-stage", 3, "--size", "small"
    )


def test_the_store_and_the_lm_text_are_remembered(calls, tmp_path):
    for folder in "exp/lite", "exp/lite/lm_lstm", ".":
        write_files(tmp_path / folder, **{"model.safetensors": "", "lm.arpa": ""})
    calls("--stop-stage", 1, "--store", "compact", "--lm-text", __file__)
    assert "run from --stage 2" in calls("--stage", 3, "--store", "lossless", status=2)
    assert "run from --stage 5" in calls("--stage", 6, status=2)
    first, again = (calls("--stage", 2, "--stop-stage", 6) for _ in range(2))
    assert "[--store][compact]" in first and first.count(f"[{__file__}]") == 2
    assert "lm_lstm][--overwrite]" in first and "[--overwrite]" not in again


def test_one_option_spreads_the_shards_and_one_the_training(tmp_path):
    for name in "lrkit", "torchrun":
        (stub := tmp_path / name).write_text(f'#!/bin/bash\necho "{name} $*" >&2\n')
        stub.chmod(0o755)
    options = "--jobs", "slurm:8,partition=cpu", "--ranks", 4, "--stop-stage", 6
    calls = recipe("demo", tmp_path / "work", *options, path=tmp_path).splitlines()
    sharded = {call.split()[1] for call in calls if call.endswith("--jobs slurm:8,partition=cpu")}
    assert sharded == {"extract", "decode"}
    spread = [call.split()[6] for call in calls if call.startswith("torchrun --standalone")]
    assert spread == ["pretrain", "train"]
    assert "--jobs is a number" in recipe("demo", tmp_path / "w", "--jobs", "slurm", status=2)
