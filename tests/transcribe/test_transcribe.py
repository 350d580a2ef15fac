"""Long and live video, on a talk that is joined from the synthetic test clips."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from support import ROOT, ffmpeg, lrkit, program

import lrkit as package
from lrkit.data.tables import read_table
from lrkit.media.audio import read_audio
from lrkit.media.encode import write_video
from lrkit.media.video import Video

MODEL = "--model", "exp/lite"


class Talk(NamedTuple):
    path: Path
    frames: np.ndarray
    audio: np.ndarray
    words: list
    texts: list


def join(utterances, path, pause):
    frames, audio, words = [], [], []
    for utterance in utterances:
        clip = [frame.pixels(colour=True) for frame in Video(Path(utterance.video))]
        now = len(frames) / 25
        words += [(word, now + start, now + end) for word, start, end in utterance.words]
        audio += [read_audio(Path(utterance.audio), len(clip)), np.zeros(pause * 640, np.int16)]
        frames += clip + clip[-1:] * pause
    write_video(path, np.array(frames), np.concatenate(audio))
    return Talk(path, np.array(frames), np.concatenate(audio), words, [u.text for u in utterances])


@pytest.fixture(scope="module")
def talk(corpus, tmp_path_factory):
    utterances = package.read_data_dir(corpus / "data/test")[:5]
    return join(utterances, tmp_path_factory.mktemp("talk") / "talk.mp4", 20)


@pytest.fixture(scope="module")
def model(trained):
    return package.load_model(trained / "exp/lite")


def error_rate(texts, read):
    return package.score({"a": " ".join(texts)}, {"a": read}).total.error_rate


def test_a_talk_gives_its_sentences_at_their_times_with_or_without_audio(talk, model, tmp_path):
    result = model.transcribe(talk.path)
    assert len(result.utterances) == 5 and error_rate(talk.texts, result.text) < 20
    edges = [stretch.start for stretch in result.stretches] + [len(talk.frames) / 25]
    assert edges == [0, *(stretch.end for stretch in result.stretches)]
    inside = [
        any(
            word == w.word and start < (w.start + w.end) / 2 < end
            for word, start, end in talk.words
        )
        for w in result.words
    ]
    assert np.mean(inside) > 0.8
    assert (
        model.transcribe(ffmpeg("-i", talk.path, "-an", "-c", "copy", tmp_path / "a.mp4")) == result
    )


def test_a_clip_gets_the_words_and_times_that_decode_gives(work, model):
    lrkit("decode", *MODEL)
    decoded = [line.split() for line in Path("exp/lite/decode_test/ctm").read_text().splitlines()]
    for utterance in package.read_data_dir("data/test")[:4]:
        words = model.transcribe(utterance.video).words
        found = [word.ctm_line(utterance.id).split()[:5] for word in words]
        assert found == [row[:5] for row in decoded if row[0] == utterance.id]


def test_sentences_with_no_pause_are_divided_for_a_grammar_of_one(work):
    utterances = package.read_data_dir("data/test")[:5] * 2
    Path("grammar").write_text("\n".join(u.text for u in utterances))
    rushed = join(utterances, work / "rushed.mp4", 0)
    kept = np.zeros(len(rushed.frames), bool)
    for _, start, end in rushed.words:
        kept[round(start * 25) - 3 : round(end * 25) + 3] = True
    write_video(rushed.path, rushed.frames[kept])
    assert kept.sum() > 15 * 25
    result = package.load_model("exp/lite", grammar="grammar").transcribe(rushed.path)
    assert error_rate(rushed.texts, result.text) < 20


def test_a_short_clip_may_hold_two_sentences_of_a_grammar(work):
    utterances = package.read_data_dir("data/test")[:3:2]
    Path("grammar").write_text("\n".join(u.text for u in utterances))
    both = join(utterances, work / "both.mp4", 0)
    assert len(both.frames) <= 5 * 25
    result = package.load_model("exp/lite", grammar="grammar").transcribe(both.path)
    assert [said.text for said in result.utterances] == both.texts


def test_a_sentence_that_a_pause_breaks_is_read_as_one(work, talk):
    Path("grammar").write_text("\n".join(talk.texts))
    first, second = (len(text.split()) for text in talk.texts[:2])
    middle = round(talk.words[first + second // 2][1] * 25)
    repeats = np.where(np.arange(len(talk.frames)) == middle, 25, 1)
    write_video(work / "halting.mp4", talk.frames.repeat(repeats, 0))
    model = package.load_model("exp/lite", grammar="grammar")
    assert [said.text for said in model.transcribe("halting.mp4").utterances] == talk.texts


def test_movement_that_the_model_cannot_read_is_not_called_silence(work, talk):
    Path("grammar").write_text(" ".join(talk.texts * 20))  # too long for any segment
    outcome = lrkit("transcribe", talk.path, *MODEL, "--grammar", "grammar")
    assert outcome.out == "\n" and "nothing is said" not in outcome.err
    seconds = float(re.search(r"no words in ([\d.]+) s that may be speech", outcome.err)[1])
    assert seconds == pytest.approx(sum(end - start for _, start, end in talk.words), rel=0.3)


def test_a_face_can_be_chosen(work, real_clips, finder):
    config = Path("exp/lite/config.yaml")
    config.write_text(config.read_text().replace("mode: cropped", "mode: track"))
    graph = "trim=0.6:1.8,split[a][b];[b]trim=end_frame=1,loop=29:1,setpts=N/25/TB[still];"
    graph += "[a]setpts=N/25/TB[speaker];[still][speaker]hstack"
    ffmpeg("-i", real_clips / "grid/s1/bbaf3s.mp4", "-lavfi", graph, "-an", "two.mp4")
    speaker, left = (lrkit("transcribe", "two.mp4", *MODEL, "--face", n) for n in (0, 1))
    assert "several faces" in speaker.err and "nothing is said" not in speaker.err
    assert left.out == "\n" and "nothing is said" in left.err
    assert "only 2" in lrkit("transcribe", "two.mp4", *MODEL, "--face", 3, status=1).err


def test_a_still_face_gives_no_words_even_with_a_grammar(work, talk):
    Path("grammar").write_text(talk.texts[0])
    for frames in 3, 75, 300:
        noise = np.random.default_rng(0).normal(0, 3, (frames, *talk.frames.shape[1:]))
        write_video(work / "still.mp4", (talk.frames[10] + noise).clip(0, 255).astype(np.uint8))
        outcome = lrkit("transcribe", "still.mp4", *MODEL, "--grammar", "grammar")
        assert outcome.out == "\n" and "nothing is said" in outcome.err


def test_time_without_a_face_is_reported_and_a_model_that_hears_fills_it(hearing, work, talk):
    frames, first = talk.frames.copy(), len(talk.texts[0].split())
    lost = round(talk.words[first - 1][2] * 25) + 15, round(talk.words[first][1] * 25) + 90
    frames[slice(*lost)] = 128
    write_video(work / "gap.mp4", frames, talk.audio)
    outcome = lrkit("transcribe", "gap.mp4", *MODEL, "--format", "json")
    (gap,) = json.loads(outcome.out)["no_face"]
    assert [gap["start"] * 25, gap["end"] * 25] == pytest.approx(lost, abs=1)
    assert "no mouth" in outcome.err
    both = package.load_model(hearing / "exp/av")
    write_video(work / "dark.mp4", np.zeros_like(frames), talk.audio)
    for file in talk.path, "gap.mp4", "dark.mp4", ffmpeg("-i", talk.path, "talk.wav"):
        assert error_rate(talk.texts, both.transcribe(file).text) < 35, file
    refusal = lrkit("transcribe", "dark.mp4", *MODEL, "--format", "vtt", status=1)
    assert not refusal.out and "dark.mp4" in refusal.err


def test_what_precedes_the_break_in_a_file_is_kept(work, talk):
    whole = ffmpeg("-i", talk.path, "-c", "copy", "-movflags", "faststart", work / "whole.mp4")
    Path("cut.mp4").write_bytes(whole.read_bytes()[: whole.stat().st_size * 3 // 4])
    outcome = lrkit("transcribe", "cut.mp4", *MODEL, "--format", "json", status=1)
    assert len(json.loads(outcome.out)["utterances"]) >= 3 and "transcript ends at" in outcome.err


def test_several_videos_go_to_one_stream_or_a_file_each(work, talk, model):
    clip = package.read_data_dir("data/test")[0].video
    videos, texts = (
        [clip, "gone.mp4", talk.path],
        [model.transcribe(v).text for v in (clip, talk.path)],
    )
    listed = json.loads(lrkit("transcribe", *videos, *MODEL, "--format", "json", status=1).out)
    assert [entry["text"] for entry in listed] == texts
    assert listed[1]["utterances"][0]["words"][0].keys() == {"word", "start", "end", "confidence"}
    assert not lrkit("transcribe", *videos, *MODEL, "--out", "all.ctm", status=1).out
    rows = [line.split() for line in Path("all.ctm").read_text().splitlines()]
    assert " ".join(row[4] for row in rows if row[0] == "talk") == texts[1]
    lrkit("transcribe", *videos, *MODEL, "--format", "srt", "--out", "subtitles", status=1)
    assert {path.stem for path in Path("subtitles").iterdir()} == {"talk", Path(clip).stem}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("a.mp4 b.mp4 --format srt", "folder"),
        ("a.mp4 b/a.mov --format ctm", "same name"),
        ("a.mp4 b.mp4 --preview c.mp4", "one video"),
        ("b.mp4 --preview a.mp4", "--overwrite"),
        ("a.mp4 --preview a.mp4 --overwrite", "video to be read"),
        ("a.mp4 --preview b.avi", "MP4"),
        ("- --live --preview b.mp4", "needs a file"),
    ],
)
def test_a_call_that_would_lose_something_is_refused(options, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.mp4").write_text("precious")
    assert cause in lrkit("transcribe", *options.split(), "--model", ".", status=2).err
    assert Path("a.mp4").read_text() == "precious"


def test_a_preview_shows_the_crop_and_the_words_and_keeps_the_audio(talk, model, tmp_path):
    result = model.transcribe(talk.path, preview=tmp_path / "p.mp4")
    frames = np.array([f.pixels(colour=True) for f in Video(tmp_path / "p.mp4")], int)
    assert frames.shape == talk.frames.shape
    darkened = ((talk.frames - frames)[:, 66:].max(3) > 60).sum((1, 2))
    speaking, resting = round(result.words[1].start * 25), round(result.utterances[0].end * 25) - 1
    assert darkened[speaking] > 200 and darkened[resting] < 20
    green = np.argwhere(frames[speaking, ..., 1] - frames[speaking, ..., 0] > 30)
    assert green[:, 1].mean() == pytest.approx(48, abs=4)
    heard = read_audio(tmp_path / "p.mp4", len(frames))
    assert np.corrcoef(heard, talk.audio)[0, 1] > 0.9


def test_an_endless_pipe_at_real_speed_is_read_as_it_plays_until_ctrl_c(trained, talk):
    command = [sys.executable, "-m", "lrkit", "transcribe", "-", "--live", *MODEL]
    play = [program("ffmpeg", "Debian's ffmpeg"), "-v", "quiet", "-nostdin", "-re", "-stream_loop"]
    play += ["-1", "-i", talk.path, "-c", "copy", "-flush_packets", "1", "-f", "nut", "-"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen(play, stdout=subprocess.PIPE) as player,
        subprocess.Popen(command, stdin=player.stdout, cwd=trained, **pipes) as reader,
    ):
        lines = [reader.stdout.readline() for _ in range(2)]
        reader.send_signal(signal.SIGINT)
        _, messages = reader.communicate()
        player.kill()
    assert error_rate(talk.texts[:2], " ".join(lines)) < 30
    assert reader.returncode == 0 and "Traceback" not in messages


def test_the_examples_of_the_python_page_run(work, talk, capsys):
    Path("talk.mp4").symlink_to(talk.path)
    page, names = (ROOT / "docs/python.md").read_text(), {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    assert "missing.mp4: no such file" in capsys.readouterr().out
    assert names["scored"].total.error_rate < 20
    lrkit("data", "validate", "data/talk")
    assert " ".join(read_table(work / "data/talk/text").values()) == names["result"].text
    assert all(f"`{name}" in page or f"lrkit.{name}" in page for name in package.__all__)


def test_the_package_is_light_until_it_is_used():
    check = "import sys, lrkit; assert 'numpy' not in sys.modules; lrkit.score, lrkit.Utterance"
    subprocess.run(
        [sys.executable, "-c", f"{check}; assert 'torch' not in sys.modules"], check=True
    )
    assert all(getattr(package, name).__name__ == name for name in package.__all__)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"id": "a"}, "repeated"),
        ({"speaker": "Ann Lee"}, "space"),
        ({"text": "one\nb two"}, "line break"),
        ({"text": None}, "no text"),
        ({"video": None}, "neither"),
    ],
)
def test_utterances_that_tables_cannot_hold_are_refused(other, cause, tmp_path):
    first = {"id": "a", "speaker": "s", "text": "one", "video": "a.mp4"}
    utterances = [package.Utterance(**fields) for fields in (first, first | {"id": "b"} | other)]
    with pytest.raises(package.LrkitError, match=cause):
        package.write_data_dir(tmp_path / "data", utterances)
    assert not (tmp_path / "data").exists()
