"""Speakers, the report and the removal of work files, for made-up results."""

from collections import Counter

import numpy as np
from support import assert_kaldi_would_accept

from lrkit.data.directory import TimedWord
from lrkit.data.tables import read_table
from lrkit.mining.corpus import remove_unused, write_corpus
from lrkit.mining.diarization import Person, speaker_numbers
from lrkit.mining.report import MOST_ROWS, summarize, write_report
from lrkit.mining.results import Clip, Dropped, Mined, Transcript, VideoResult
from lrkit.mining.sources import Source


def speakers(*faces):
    """Each is a frame, the number of a look, a pose, and whether it speaks."""
    people = [
        Person([n], {n}, {frame}, np.eye(9)[[look]], [pose])
        for n, (frame, look, pose, _) in enumerate(faces)
    ]
    numbers = speaker_numbers(people, Counter({n: face[3] for n, face in enumerate(faces)}))
    return [numbers[n] for n, face in enumerate(faces) if face[3]]


def test_faces_are_two_speakers_only_with_evidence():
    together = (0, 0, 0, 2), (0, 1, 0, 1)
    assert speakers(*together) == [0, 1]
    each_listens_in_turn = (0, 0, 0, 2), (0, 1, 0.5, 0), (9, 0, 0, 0), (9, 1, 0.5, 1)
    assert speakers(*each_listens_in_turn) == [0, 1]
    assert speakers(*((n, n % 2, 0, 1) for n in range(5))) == [0, 1, 0, 1, 0]
    two_cameras = ((n, n % 2, n % 2, 1) for n in range(4))
    assert speakers(*two_cameras) == [0] * 4
    presenter_and_crowd = [(n, n, 0, 1) for n in range(5)] + [(0, n, 0, 0) for n in (6, 7, 8)]
    assert speakers(*presenter_and_crowd) == [0] * 5


def video(out, name, clips=(), dropped=(), language=""):
    result = VideoResult(
        frames=5000, cuts=[], clips=clips, faceless=[], dropped=dropped, sentences=[],
        language=language,
    )  # fmt: skip
    source, audio = Source(name[:4], out / f"{name}.mp4", None), out / "sound" / f"{name}.wav"
    return Mined(source, result, out / "tracks" / f"{name}.tracks", [0] * len(clips), audio, audio)


def clips(count):
    return [
        Clip(9 * n, 9 * n + 5, (TimedWord("hi", 0, 0.2),), speaker=n % 11) for n in range(count)
    ]


def test_speakers_sort_as_kaldi_needs_and_stay_in_their_videos_split(tmp_path):
    write_corpus(tmp_path, [video(tmp_path, name, clips(22)) for name in ("a", "a_2", "b")], {}, {})
    assert_kaldi_would_accept(tmp_path)
    assert len(read_table(tmp_path / "spk2utt")) == 33
    assert len({s.partition(".")[0] for s in read_table(tmp_path / "test/spk2utt")}) == 1


def test_the_report_names_what_gave_nothing_keeps_text_as_text_and_is_bounded(tmp_path):
    lost = [Dropped(0, 150, "<script>go</script>", "language")]
    mined = [video(tmp_path, "talk", clips(500)), video(tmp_path, "<b>x", [], lost, "Welsh")]
    summary = summarize(mined, {tmp_path / "bad.mp4": "it is damaged"})
    heard = Transcript(lines=[], dropped=[], sentences=[], heard=[(1, "<i>bore")])
    write_report(tmp_path, mined, summary, lambda _: heard)
    assert [" ".join(line.split()) for line in summary.lines()][1:4] == [
        "<b>x.mp4 3.3 min 0.0 s 0% 0 nothing: it is in Welsh",
        "bad.mp4 nothing: it is damaged",
        "talk.mp4 3.3 min 1.7 min 50% 500",
    ]
    page = (tmp_path / "review.html").read_text()
    assert not any(tag in page for tag in ("<script", "<b>", "<i>"))
    assert "&lt;script&gt;go" in page and "&lt;i&gt;bore" in page
    assert MOST_ROWS - 9 < page.count("<td>talk") <= MOST_ROWS + 1


def test_only_files_that_nothing_needs_are_removed(tmp_path):
    out, names = tmp_path / "mined", ("kept", "unreadable", "gone", "copied")
    own = "work/{0}/.{0}.wav.stamp", "sound/{}.wav", "sound/{}.in_step.wav", "tracks/{}.tracks"
    files = {pattern.format(name) for pattern in own for name in names}
    files |= {"work/notes/todo", "sound/notes.wav"}
    for name in files:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).touch()
    (tmp_path / "subset").mkdir()
    (tmp_path / "subset/wav.scp").write_text(f"r {out}/sound/copied.in_step.wav\n")
    (tmp_path / "subset/tracks.scp").write_text(f"u {out}/tracks/copied.tracks:12\n")
    remove_unused(out, [video(out, "kept")], names[:2])
    assert files - {str(path.relative_to(out)) for path in out.rglob("*")} == {
        *(pattern.format("gone") for pattern in own),
        *(pattern.format("copied") for pattern in own[:2]),
        "sound/kept.in_step.wav",
    }


def test_one_or_two_videos_are_split_by_time_and_train_has_no_held_text(tmp_path):
    own = [clip._replace(words=(TimedWord(f"w{clip.start}", 0, 0.2),)) for clip in clips(20)]
    write_corpus(tmp_path / "one", [video(tmp_path, "a", own)], {}, {})
    texts = {s: read_table(tmp_path / "one" / s / "text").values() for s in ("dev", "test")}
    assert {*texts["dev"]} == {"w144", "w153"} and {*texts["test"]} == {"w162", "w171"}
    assert (tmp_path / "one/train/lm_text").read_text().split() == [f"w{9 * n}" for n in range(16)]

    both = [video(tmp_path, name, own) for name in "ab"]
    write_corpus(tmp_path / "two", both, {}, {str(tmp_path / "a.mp4"): "test"})
    recordings = [
        Counter(row.split()[0] for row in read_table(tmp_path / "two" / s / "segments").values())
        for s in ("train", "dev", "test")
    ]
    assert recordings == [{"b": 16}, {"b": 4}, {"a": 20}]
