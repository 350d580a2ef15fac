import shutil
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from support import lrkit

from lrkit.corpora.lrs import LONG_PAUSE, cut, read_transcript
from lrkit.data.directory import TimedWord, read_data_dir
from lrkit.data.tables import read_table
from lrkit.text.normalize import TextSettings

TEXT = "Text:  'CAUSE IT'S {LG} 12: WORD\nConf:  3\n\n"
HEADER = "WORD START END ASDSCORE\n"
ROWS = ["'CAUSE 0.1 0.2 5\n", "IT'S 0.2 0.5 5\n", "{LG} 0.5 1 1\n", "12: 1 2 5\n", "WORD 2 3 5\n"]
BOXES = "FRAME \tX \tY \tW \tH\n000001 \t0.3 \t0.2 \t0.1 \t0.3\n\n"


@pytest.mark.parametrize(
    ("table", "timed"),
    [
        (HEADER + "".join(ROWS), True),
        (BOXES + HEADER + "".join(ROWS), True),
        (HEADER + "".join(ROWS[::-1]), True),
        ("", False),
        (HEADER, False),
        (HEADER + "".join(ROWS[1:]), False),
        (HEADER + "".join(ROWS).replace("0.1", "2.5"), False),
        (HEADER + "".join(ROWS).replace("0.1", "soon"), False),
    ],
)
def test_word_times_are_taken_only_if_they_agree_with_the_text(table, timed, tmp_path):
    (tmp_path / "t").write_text(TEXT + table)
    words, times = read_transcript(tmp_path / "t", remarks := Counter())
    assert words == ["'CAUSE", "IT'S", "12:", "WORD"] and remarks.total() == 1
    assert [time.start for time in times] == [0.1, 0.2, 1, 2] * timed


def test_the_recipes_text_rule_keeps_the_published_references():
    text = "'CAUSE THE KIDS' 12 WE'VE"
    assert TextSettings(apostrophes="all").normalize(text) == text.lower()


@pytest.mark.parametrize("seed", range(20))
def test_segments_keep_every_word_whole_and_obey_the_cap(seed):
    rng, words, now = np.random.default_rng(seed), [], 0.0
    for n in range(rng.integers(1, 300)):
        start = round(now + rng.choice([0, 0, 0, 0, 0.05, 0.3, 2.0 * (seed % 2)]), 2)
        words.append(TimedWord(str(n), start, now := round(start + rng.uniform(0.05, 0.8), 2)))
    segments = list(cut(words, cap := rng.uniform(1.2, 15)))
    moved = [(w, a + start, b + start) for start, _, timed in segments for w, a, b in timed]
    assert [word for word, *_ in moved] == [word.word for word in words]
    np.testing.assert_allclose([times for _, *times in moved], [w[1:] for w in words], atol=1e-6)
    assert all(start >= 0 and end - start <= cap for start, end, _ in segments)
    assert all(before[1] <= after[0] for before, after in pairwise(segments))
    assert segments[-1][1] <= now
    pauses = [b.start - a.end for *_, timed in segments for a, b in pairwise(timed)]
    assert max(pauses, default=0) <= LONG_PAUSE


def data(split):
    return read_data_dir(Path("data", split))


def test_lrs2_has_segments_subsets_and_ids_that_do_not_clash(copied):
    assert "{LG} removed: 12" in lrkit("prep", "lrs2", copied("lrs2"), "data").err
    assert len(data("pretrain")) == 12 and "{" not in Path("data/pretrain/text").read_text()
    assert not {u.recording for u in data("pretrain")} & {u.id for u in data("train")}
    assert [u.subset for u in data("test")] == ["MV", "NF", "NF", "NF"]


def test_lrs2_is_found_as_other_toolkits_leave_it(copied):
    root = copied("lrs2")

    def prepared(source):
        lrkit("prep", "lrs2", source, "data")
        return [(u.id, u.text) for split in ("pretrain", "train", "test") for u in data(split)]

    clean = prepared(root)
    assert prepared(root / "mvlrs_v1") == clean
    first, rest = (root / "pretrain.txt").read_text().split("\n", 1)
    (root / "preval.txt").write_text(first)
    (root / "pretrain.txt").write_text(rest)
    shutil.copy(next(root.rglob("*.mp4")), next(root.glob("mvlrs_v1/main/*")) / "unlisted.mp4")
    for listed in list(root.glob("*.txt")):
        listed.rename(root / "mvlrs_v1" / listed.name)
    assert prepared(root) == clean
    for listed in list(root.glob("mvlrs_v1/*.txt")):
        listed.rename(root / f"Filelist_{listed.stem.title()}")
    (root / "data/lrs2_v1").mkdir(parents=True)
    (root / "mvlrs_v1").rename(root / "data/lrs2_v1/mvlrs_v1")
    assert prepared(root) == clean


def test_a_pretrain_clip_without_times_is_whole_or_rejected(copied):
    transcript = min((root := copied("lrs2")).glob("mvlrs_v1/pretrain/*/*.txt"))
    transcript.write_text(transcript.read_text().partition("WORD START")[0])
    lrkit("prep", "lrs2", root, "data")
    whole = data("pretrain")[0]
    assert not whole.words and whole.segment.start == 0 and whole.segment.end > 3
    lrkit("prep", "lrs2", root, "data", "--max-seconds", 3)
    assert "no word times to cut at" in read_table(Path("data/rejected"))[whole.recording]


def test_the_pretrain_set_is_left_out_only_on_request(copied):
    shutil.rmtree((root := copied("lrs2")) / "mvlrs_v1/pretrain")
    assert "--no-pretrain" in lrkit("prep", "lrs2", root, "data", status=1).err
    lrkit("prep", "lrs2", root, "data", "--no-pretrain")
    assert not Path("data/pretrain").exists()


def test_an_unreadable_transcript_is_a_rejection_in_train_and_an_error_in_test(copied):
    root = copied("lrs2")
    for programme in "55", "63":
        min(root.glob(f"mvlrs_v1/main/{programme}*/*.txt")).write_bytes(b"Text:  CAF\xc9\n")
        outcome = lrkit("prep", "lrs2", root, "data", status=int(programme == "63"))
    assert "00000.txt: not UTF-8" in outcome.err and "test set needs every" in outcome.err
    assert "not UTF-8" in Path("data/rejected").read_text()


def test_lrs3_keeps_its_dev_talks_out_of_all_training(copied):
    lrkit("prep", "lrs3", copied("lrs3"), "data", "--dev-fraction", 0.5)
    talks = {split: {u.speaker for u in data(split)} for split in ("dev", "train", "pretrain")}
    assert len(talks["dev"]) == 2 and not talks["dev"] & (talks["train"] | talks["pretrain"])
    assert list(read_table(Path("data/rejected")).values()) == ["its talk is in the dev set"] * 2


def test_lrs3_takes_a_list_of_dev_clips(copied):
    root = copied("lrs3")
    Path("list").write_text("trainval/aB3-Ef_h1Sk/50002\n")
    lrkit("prep", "lrs3", root, "data", "--dev-list", "list")
    assert [u.id for u in data("dev")] == ["aB3-Ef_h1Sk-trainval-50002"] and len(data("train")) == 7
    Path("list").write_text("trainval/-bsent/50002\n")
    assert (
        "not have -bsent/50002"
        in lrkit("prep", "lrs3", root, "data", "--dev-list", "list", status=1).err
    )
