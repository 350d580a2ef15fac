"""Preparing a corpus again loses nothing that users did to its data directories."""

import shutil
from pathlib import Path

import pytest
from support import lrkit

from lrkit.data.directory import read_data_dir

SPLITS = "train", "dev", "test"
TIMES = "talker-c1 1 0.10 0.25 mended 0.93\n"


def add_clips(*numbers):
    for number in numbers:
        Path(f"videos/c{number}.mp4").write_text(f"video {number}")
        Path(f"videos/c{number}.txt").write_text(f"said {number}")


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def prep(*options, status=0):
    return lrkit("prep", "folder", "videos", "d", *options, status=status).err


def found():
    return {u.id[7:]: (s, u.text) for s in SPLITS for u in read_data_dir(Path("d", s))}


def contents():
    paths = (path for path in Path("d").rglob("*") if path.is_file() and path.suffix != ".log")
    return {path: path.read_bytes() for path in paths if path.name != ".lock"}


def refusal():
    before, message = contents(), prep(status=1)
    assert contents() == before and "--overwrite" in message
    return message


@pytest.fixture(autouse=True)
def prepared(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("videos").mkdir()
    add_clips(*range(6))
    Path("videos/dev.list").write_text("c4")
    Path("videos/test.list").write_text("c5")
    prep()


@pytest.fixture
def corrected():
    edit("d/train/text", "said 1", "mended")
    Path("d/train/words.ctm").write_text(TIMES)


def test_corrections_stay_while_the_corpus_changes(corrected):
    edit("d/train/text", "talker-c2 said 2\n", "")
    lrkit("data", "fix", "d/train")
    Path("d/train/words.ctm").write_text(TIMES)
    for name in "spk2gender", "face_position.json":
        Path("d/train", name).write_text("mine")
    expected = found()
    for number in 6, 7:
        add_clips(number)
        Path("videos/c3.txt").write_text(f"now {number}")
        prep()
        expected |= {f"c{number}": ("train", f"said {number}"), "c3": ("train", f"now {number}")}
        assert found() == expected and "c2" not in expected
    assert Path("d/train/words.ctm").read_text() == TIMES
    assert {Path("d/train", n).read_text() for n in ("spk2gender", "face_position.json")} == {
        "mine"
    }
    prep("--overwrite")
    assert found()["c1"][1] == "said 1" and "c2" in found()
    assert not Path("d/train/words.ctm").exists()


@pytest.mark.parametrize("moves", [None, 0, 5, 12, 16])
def test_they_follow_a_clip_to_another_split_even_across_an_interruption(corrected, moves):
    Path("videos/test.list").write_text("c5\nc1")
    move, count = Path.move, iter(range(moves or 0))

    def failing(path, place):
        if next(count, None) is None:
            raise OSError("cut off")
        move(path, place)

    if moves is not None:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Path, "move", failing)
            prep(status=1)
    prep()
    assert found()["c1"] == ("test", "mended") and len(found()) == 6
    assert Path("d/test/words.ctm").read_text() == TIMES


def test_what_cannot_be_merged_is_refused(corrected):
    Path("videos/c1.txt").write_text("other")
    assert "d/train/text has 'mended' for talker-c1" in refusal()
    Path("videos/c1.mp4").unlink()
    assert "no longer in the corpus" in refusal()


def test_others_data_directories_are_not_replaced():
    shutil.rmtree("d")
    Path("d/dev").mkdir(parents=True)
    Path("d/dev/text").write_text("a mine\n")
    assert "d/dev/text is not known to be" in refusal()
    prep("--overwrite")
    assert len(found()) == 6


@pytest.mark.parametrize("rerun", [True, False])
def test_directories_of_0_4_0_have_no_copy_to_compare_with(corrected, rerun):
    shutil.rmtree("d/.prepared")
    if rerun:
        assert "up to date" in prep()
    add_clips(6)
    if not rerun:
        assert "may be your correction" in refusal()
        Path("videos/c1.txt").write_text("mended")
    prep()
    assert found()["c1"][1] == "mended" and "c6" in found()
    assert Path("d/train/words.ctm").read_text() == TIMES
