import itertools
import json
import random

import pytest
from support import lrkit

from lrkit.corpora.grid import SLOTS
from lrkit.data.directory import TimedWord, read_data_dir
from lrkit.data.validate import validate

STEMS = random.Random(0).sample(["".join(stem) for stem in itertools.product(*SLOTS)], 200)
ZENODO = "s{talker}/{stem}.mpg", "alignments/s{folder}/{stem}.align"
SHEFFIELD = "s{talker}/video/mpg_6000/{stem}.MP4", "s{talker}/align/{stem}.align"
MIRROR = "data/s{talker}_processed/{stem}.mpg", "data/s{talker}_processed/align/{stem}.align"


def make_corpus(root, layout=ZENODO, talkers=(1, 5, 10)):
    stems = iter(STEMS)
    for talker, stem in ((talker, next(stems)) for talker in talkers for _ in range(20)):
        folder = {5: 6, 10: 13}.get(talker, talker)
        video, align = (root / p.format(talker=talker, folder=folder, stem=stem) for p in layout)
        words = [slot[character] for slot, character in zip(SLOTS, stem, strict=True)]
        marks = ["sil", *words[:3], "sp", *words[3:], "sil"]
        for path in video, align:
            path.parent.mkdir(parents=True, exist_ok=True)
        video.touch()
        align.write_text(
            "".join(f"{n * 5000} {n * 5000 + 5000} {w}\r\n" for n, w in enumerate(marks))
        )
    (root / "__MACOSX/s1").mkdir(parents=True)
    (root / f"__MACOSX/s1/._{STEMS[0]}.mpg").touch()
    return root


def splits(data):
    return {name: read_data_dir(data / name) for name in ("train", "dev", "test")}


@pytest.mark.parametrize("layout", [ZENODO, SHEFFIELD, MIRROR])
def test_every_packaging_gives_valid_disjoint_splits_with_word_times(tmp_path, layout):
    lrkit("prep", "grid", make_corpus(tmp_path / "a corpus", layout), tmp_path / "data")
    assert [validate(tmp_path / "data" / name) for name in ("train", "dev", "test")] == [42, 3, 15]
    utterances = {u.id: u for split in splits(tmp_path / "data").values() for u in split}
    assert len(utterances) == 60
    clip = utterances[f"s10-{STEMS[40]}"]
    words = clip.text.split()
    assert (clip.words[0], clip.words[3]) == (TimedWord(words[0], 0.2, 0.4), (words[3], 1.0, 1.2))


def test_misnumbered_alignment_folders_are_reported(tmp_path):
    outcome = lrkit("prep", "grid", make_corpus(tmp_path / "grid"), tmp_path / "data")
    assert "talker 10: 20 alignments were in the folder s13" in outcome.err


def test_the_unseen_protocol_tests_on_whole_talkers(tmp_path):
    corpus = make_corpus(tmp_path / "grid", talkers=(1, 2, 3, 20, 22, 30))
    lrkit("prep", "grid", corpus, tmp_path / "data", "--protocol", "unseen")
    speakers = {name: {u.speaker for u in s} for name, s in splits(tmp_path / "data").items()}
    assert speakers["test"] == {"s01", "s02", "s20", "s22"}
    assert speakers["train"] == speakers["dev"] == {"s03", "s30"}


def test_a_test_list_may_name_clips_in_any_common_way(tmp_path):
    a, b, c, d = STEMS[:4]
    listed = tmp_path / "test.list"
    listed.write_text(f"\ufeffs1/{a}\r\n\r\nS1\\video\\{b.upper()}.mpg\ns01-{c}\n{d}\n")
    lrkit("prep", "grid", make_corpus(tmp_path / "grid"), tmp_path / "data", "--test-list", listed)
    assert {u.id for u in splits(tmp_path / "data")["test"]} == {f"s01-{s}" for s in STEMS[:4]}
    assert len(json.loads((tmp_path / "data/prep.json").read_text())["test_list_sha256"]) == 64


def test_a_test_set_never_shrinks_in_silence(tmp_path):
    listed = tmp_path / "test.list"
    listed.write_text(f"s1/{STEMS[0]}\ns1/{STEMS[199]}\n")
    corpus = make_corpus(tmp_path / "grid")
    outcome = lrkit("prep", "grid", corpus, tmp_path / "data", "--test-list", listed, status=1)
    assert STEMS[199] in outcome.err


def test_the_seed_moves_dev_but_not_test(tmp_path):
    corpus = make_corpus(tmp_path / "grid")
    for seed in "01":
        lrkit("prep", "grid", corpus, tmp_path / seed, "--seed", seed)
    first, second = splits(tmp_path / "0"), splits(tmp_path / "1")
    assert first["test"] == second["test"] and first["dev"] != second["dev"]


def test_is_skipped_only_while_the_corpus_is_unchanged(tmp_path):
    command = "prep", "grid", make_corpus(tmp_path / "grid"), tmp_path / "data"
    lrkit(*command)
    assert "up to date" in lrkit(*command).err
    (tmp_path / "grid/s1/holiday.mp4").touch()
    (tmp_path / f"grid/alignments/s1/{STEMS[0]}.align").write_text("0 x bin")
    assert f"{STEMS[0]}.align:1" in lrkit(*command).err
    assert (tmp_path / "data/rejected").read_text().startswith("s1/holiday.mp4 its name")
    assert sum(not u.words for s in splits(tmp_path / "data").values() for u in s) == 1


def test_a_wrong_root_says_what_was_expected_and_found(tmp_path):
    (tmp_path / "wrong/papers").mkdir(parents=True)
    outcome = lrkit("prep", "grid", tmp_path / "wrong", tmp_path / "data", status=1)
    assert "s1/bbaf2n.mpg; found papers" in outcome.err


def test_never_writes_inside_the_corpus(tmp_path):
    refusal = lrkit("prep", "grid", make_corpus(tmp_path), tmp_path / "data", status=2)
    assert "data is inside the corpus" in refusal.err
    assert not (tmp_path / "data").exists()


def test_real_clips(real_clips, tmp_path):
    grid = real_clips / "grid"
    lrkit("prep", "grid", grid, tmp_path, "--test-list", grid / "test.list")
    found = splits(tmp_path)
    assert (len(found["train"]) + len(found["dev"]), len(found["test"])) == (745, 155)
    assert all(len(u.words) == 6 for split in found.values() for u in split)
