"""Data directories as Kaldi and ESPnet write them."""

import json
import shutil
from pathlib import Path

import kaldi_native_io as kaldi
import numpy as np
import pytest
from support import assert_kaldi_would_accept, ffmpeg, lrkit, tiny_config, tiny_options, write_files

from lrkit.core.errors import MediaError
from lrkit.data.directory import read_data_dir
from lrkit.data.tables import read_table, write_table
from lrkit.features.kaldi import read_matrix
from lrkit.features.store import FeatureSet

CROP, HEARING = tiny_config().crop, tiny_options("model.modality=audio")


@pytest.fixture
def piped(corpus, tmp_path, monkeypatch):
    """Two segments of a recording whose audio comes from a command that counts its runs."""
    monkeypatch.chdir(tmp_path)
    ffmpeg("-i", shutil.copy(read_data_dir(corpus / "data/train")[0].video, "a clip.mp4"), "a.wav")
    return write_files(
        Path("data"),
        utt2spk="s-1 s\ns-2 s\n",
        spk2utt="s s-1 s-2\n",
        text="s-1 a\ns-2 b\n",
        segments="s-1 r 0.00 0.40\ns-2 r 0.40 1.00\n",
        wav_scp="r echo ran >>runs; cat a.wav | cat |\n",
    )


def test_commands_run_only_on_request_and_once_for_a_recording(piped):
    lrkit("data", "validate", piped)
    assert "--allow-pipes" in lrkit("extract", piped, *HEARING, status=1).err
    assert not Path("runs").exists()
    lrkit("extract", piped, *HEARING, "--allow-pipes")
    assert Path("runs").read_text() == "ran\n"
    from_command = FeatureSet(piped, CROP, "audio")
    write_files(piped, wav_scp="r a.wav\n")
    expected = from_command.fingerprint
    lrkit("extract", piped, *HEARING)
    assert FeatureSet(piped, CROP, "audio").fingerprint == expected


@pytest.mark.parametrize("writer", ["kaldi", "espnet"])
def test_audio_inside_an_ark_file_is_that_of_the_file(piped, writer):
    ffmpeg("-i", "a.wav", "-af", "areverse", "b.wav")
    if writer == "kaldi":
        with kaldi.WaveWriter("ark,scp:wav.ark,places") as ark:
            for key in "ba":
                ark[key] = kaldi.read_wave(f"{key}.wav")
    else:
        flac = ffmpeg("-i", "a.wav", Path("a.flac")).read_bytes()
        Path("wav.ark").write_bytes(b"a AUDIO\3" + len(flac).to_bytes(3, "little") + flac + b"b ")
        Path("places").write_text("a wav.ark:2")

    def heard(entry):
        write_files(piped, wav_scp=f"r {entry}\n")
        lrkit("data", "validate", piped)
        lrkit("extract", piped, *HEARING)
        return FeatureSet(piped, CROP, "audio").fingerprint

    assert heard("a.wav") == heard(read_table(Path("places"))["a"])
    assert "up to date" in lrkit("extract", piped, *HEARING).err
    Path("wav.ark").write_bytes(Path("wav.ark").read_bytes()[:-100])
    assert "found none whole" in lrkit("extract", piped, *HEARING, status=1).err


def test_lips_go_on_without_a_command_and_get_their_audio_later(piped):
    options = tiny_options("crop.mode=cropped")
    write_files(piped, video_scp="r a clip.mp4\n")
    for more, heard in ([], False), (["--allow-pipes"], True), ([], True):
        lrkit("extract", piped, *options, *more)
        features = FeatureSet(piped, CROP.replace(mode="cropped"))
        assert [features.has_audio(u) for u in features.kept] == [heard] * 2


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("cat absent.wav | cat |", "status 1: cat: absent.wav"),
        ("echo hi |", "output of `echo hi |`"),
    ],
)
def test_a_failing_command_is_named(piped, command, cause):
    write_files(piped, wav_scp=f"r {command}\n")
    assert cause in lrkit("extract", piped, *HEARING, "--allow-pipes", status=1).err


def test_a_relative_path_that_is_missing_names_the_current_directory(piped, tmp_path):
    write_files(piped, wav_scp="r elsewhere/a.wav\n")
    assert str(tmp_path) in lrkit("data", "validate", piped, status=1).err
    assert str(tmp_path) in lrkit("extract", piped, *HEARING, status=1).err


@pytest.mark.parametrize("kind", ["float", "double", "text", "compressed"])
def test_every_kind_of_matrix_is_read(kind, tmp_path):
    matrix = np.random.default_rng(0).random((12, 5), np.float32)
    where = f"ark,{'t,' * (kind == 'text')}scp:{tmp_path}/a: b.ark,{tmp_path}/scp"
    writers = {"double": kaldi.DoubleMatrixWriter, "compressed": kaldi.CompressedMatrixWriter}
    method = [kaldi.CompressionMethod.kSpeechFeature] * (kind == "compressed")
    with writers.get(kind, kaldi.FloatMatrixWriter)(where) as writer:
        for key in "ab":
            writer.write(key, matrix.astype(float) if kind == "double" else matrix, *method)
    entry = read_table(tmp_path / "scp")["b"]
    np.testing.assert_allclose(read_matrix(entry, 1), matrix, atol=0.01)
    np.testing.assert_allclose(
        read_matrix(f"{entry}[2:9]", 4), matrix[2:10].reshape(2, 20), atol=0.01
    )
    with pytest.raises(MediaError, match="expected a Kaldi matrix"):
        read_matrix(f"{entry}0", 1)


@pytest.fixture
def imported(corpus, tmp_path, monkeypatch):
    """The synthetic corpus with only a feats.scp, of shrunken crops at 50 rows a second."""
    monkeypatch.chdir(tmp_path)
    for split in "train", "dev", "test":
        features, directory = FeatureSet(corpus / "data" / split, CROP), Path("data", split)
        write_files(directory, frame_shift="0.02\n")
        for name in "utt2spk", "spk2utt", "text", "words.ctm":
            shutil.copy(features.directory / name, directory)
        with kaldi.FloatMatrixWriter(f"ark,scp:{split}.ark,{directory}/feats.scp") as writer:
            for u in features.kept:
                pixels = features.video(u)[:, ::2, ::3].astype(np.float32)
                writer.write(u.id, (pixels - pixels.mean()).reshape(len(pixels), -1).repeat(2, 0))
        write_table(
            directory / "utt2num_frames", {u.id: 2 * features.frames(u) for u in features.kept}
        )
        write_table(directory / "spk2gender", {u.speaker: "f" for u in features.kept})
    return Path("data")


def test_a_model_learns_from_kaldis_features(imported, corpus):
    data, rows = (
        ("--train", "data/train", "--dev", "data/dev"),
        Path("data/dev/utt2num_frames").read_text(),
    )
    lrkit("data", "validate", "data/train")
    lrkit("extract", *imported.iterdir(), *tiny_options(), "--jobs", 1)
    assert Path("data/dev/utt2num_frames").read_text() == rows
    assert "skipped" in lrkit("pretrain", *tiny_options(), *data, "--out", "p").err
    assert "128 columns" in lrkit("train", *tiny_options(), *data, "--out", "exp/a").err
    lrkit("decode", "--model", "exp/a", "--tta", 1)
    assert json.loads(lrkit("score", "--json").out)["error_rate"] < 30
    lrkit("report", "exp/a", "--sample", 1)
    assert "not video" in lrkit("transcribe", "x.mp4", "--model", "exp/a", status=1).err
    Path("data/test/frame_shift").unlink()
    lrkit("extract", "data/test", "--model", "exp/a")
    assert "found 64" in lrkit("decode", "--model", "exp/a", status=1).err
    assert "no feats.scp" in lrkit("extract", corpus / "data/dev", "--model", "exp/a", status=1).err


def test_kaldis_own_tables_stay_in_step(imported):
    for speaker in "t000", "t001":
        lrkit("data", "subset", "data/dev", speaker, "--speaker", speaker)
        assert_kaldi_would_accept(Path(speaker))
    lrkit("data", "combine", "both", "t000", "t001")
    for name in "feats.scp", "utt2num_frames", "spk2gender", "frame_shift":
        assert Path("both", name).read_text() == Path("data/dev", name).read_text()
    shutil.copy("t000/feats.scp", "both")
    Path("both/utt2lang").write_text("other en\n")
    assert "utt2lang is left out" in lrkit("data", "fix", "both").err
    assert_kaldi_would_accept(Path("both"))
    Path("both/spk2gender").write_text("other m\n")
    assert "spk2gender and utt2spk disagree" in lrkit("data", "validate", "both", status=1).err


def test_a_command_in_feats_scp_is_not_run_unasked(imported):
    names = read_table(Path("data/dev/feats.scp"))
    for entry in "touch ran |", "touch ran |:5", "touch ran |[0:1]", "-":
        write_table(Path("data/dev/feats.scp"), dict.fromkeys(names, entry))
        cause = "--allow-pipes" if entry.endswith("|") else "no such file"
        assert cause in lrkit("extract", "data/dev", *tiny_options(), status=1).err
    assert not Path("ran").exists()


def test_without_frame_shift_the_rate_follows_from_the_durations(imported):
    (data := imported / "dev").joinpath("frame_shift").unlink()
    rows = read_table(data / "utt2num_frames")
    write_table(data / "utt2dur", {name: int(rows[name]) / 50 + 0.015 for name in rows})
    lrkit("extract", data, *tiny_options(), "--jobs", 1)
    assert FeatureSet(data, CROP).columns == 128
