import csv
import io
import json
import os
import unicodedata

import pytest
from support import assert_kaldi_would_accept, lrkit

from lrkit.data.directory import read_data_dir
from lrkit.data.tables import read_table

SPLITS = "train", "dev", "test"
SAID = {
    "anna/take 1.mp4": "Hello, world; it's me",
    "anna/day 2/take 1.MOV": 'She said "no" twice',
    "anna-marie/007.webm": "今天天气很好",
    "anna-marie/v1.2.final.Mkv": "سلام دنیا",
    "Zoë/привет.mp4": "नमस्ते दुनिया",
    "Zoë/other.avi": "see you on day 3",
}


@pytest.fixture
def folder(tmp_path):
    """`prep` opens no video, so each holds only its own name."""

    def write(files, videos=SAID):
        for name, content in ({video: video for video in videos} | files).items():
            (path := tmp_path / "my videos" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else os.fsencode(content))
        return tmp_path / "my videos"

    return write


def beside(said):
    return {f"{video.rpartition('.')[0]}.txt": text for video, text in said.items()}


def prepared(root, *options):
    """Each split's utterances, by their videos' paths in the folder."""
    lrkit("prep", "folder", root, root.parent / "data", *options)
    directories = {split: read_data_dir(root.parent / "data" / split) for split in SPLITS}
    return {s: {os.path.relpath(u.video, root): u for u in directories[s]} for s in SPLITS}


def kept(root, *options):
    return {video: u for split in prepared(root, *options).values() for video, u in split.items()}


def texts(root, *options):
    return {video: utterance.text for video, utterance in kept(root, *options).items()}


def refusal(root, *options, status=1):
    return lrkit("prep", "folder", root, root.parent / "data", *options, status=status).err


def as_table(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def test_text_files_in_any_script_with_speakers_from_folders(folder, tmp_path):
    files = beside(SAID) | {"README.txt": "notes", "Zoë/._other.avi": "", "__MACOSX/a.mp4": "a"}
    files["Zoë/OTHER.AVI.TXT"] = "\ufeffsee you\r\n\r\non\tday 3\r\n"
    del files["Zoë/other.txt"]
    root = folder(files)
    before = sorted(root.rglob("*"))
    assert texts(root) == SAID and sorted(root.rglob("*")) == before
    assert {u.speaker for u in kept(root).values()} == {"anna", "anna_marie", "Zoë"}
    assert not (tmp_path / "data/rejected").read_text()
    for split in SPLITS:
        assert_kaldi_would_accept(tmp_path / "data" / split)
    assert "inside the corpus" in lrkit("prep", "folder", root, root / "data", status=2).err


ROWS = list(SAID.items())
STEMS = [(video.rpartition(".")[0], text) for video, text in ROWS]
TABLES = {
    "plain": as_table(ROWS),
    "excel": "\ufeffsep=;\r\n" + as_table([("File", "Label"), *ROWS, ("", "")], delimiter=";"),
    "title": as_table([("Text", ""), (), ("Transcript", "File name"), *(r[::-1] for r in ROWS)]),
    "swapped": as_table([row[::-1] for row in STEMS], delimiter="\t", quoting=csv.QUOTE_ALL),
    "typed": "".join(f"{video}, {text}\n" for video, text in STEMS),
    "headed": as_table(
        [("id", "path", "Label", "Transcript (English)"), *((7, v, "a", t) for v, t in ROWS)]
    ),
    "windows": as_table([("C:\\Me\\" + v.upper().replace("/", "\\"), text) for v, text in ROWS]),
    "decomposed": unicodedata.normalize("NFD", as_table(ROWS)),
    "no zeros": as_table(STEMS).replace("anna-marie/007", "7"),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table_gives_the_same_however_it_is_saved(folder, tmp_path, form):
    others = {"costs.csv": "a,1\nb,2\n", "lengths.csv": as_table([(v, 2.5) for v in SAID])}
    assert texts(folder({"Said.CSV": TABLES[form], **others})) == SAID
    assert not (tmp_path / "data/rejected").read_text()


def test_a_lone_quotation_mark_in_a_tsv_swallows_no_row(folder):
    said = SAID | {"anna/take 1.mp4": '"Hello'}
    assert texts(folder({"a.tsv": "".join(f"{v}\t{t}\n" for v, t in said.items())})) == said


def test_one_in_a_csv_is_an_error(folder):
    rows = "".join(f"{v},{t}\n" for v, t in (SAID | {"Zoë/привет.mp4": '"Hello'}).items())
    assert "a.csv:6: a cell holds other rows" in refusal(folder({"a.csv": rows}))


@pytest.mark.parametrize(
    "header", ["file,label,words", "file,utterance,caption", "Datei,Art,Satz", ""]
)
def test_columns_that_their_headings_do_not_settle_are_named_by_options(folder, header):
    root = folder({"t.csv": f"{header}\n" + as_table([(v, "a", t) for v, t in ROWS])})
    assert "-column, by heading or number" in refusal(root)
    assert "names no single column" in refusal(root, "--text-column", "4")
    assert texts(root, "--file-column", 1, "--text-column", header.split(",")[-1] or 3) == SAID


@pytest.mark.parametrize("heading", ["start time (s)", "startMs", "Onset [ms]", "from", "t_end"])
def test_times_are_refused_under_any_of_their_headings(folder, heading):
    table = as_table([("file", heading, "text"), *((v, "0:01.5", t) for v, t in ROWS)])
    assert "must be a whole video" in refusal(folder({"t.csv": table}))


def test_splits_are_never_ignored(folder):
    def root(heading, *splits):
        rows = [(v, t, split) for (v, t), split in zip(ROWS, splits * 2, strict=True)]
        return folder({"t.csv": as_table([("file", "text", heading), *rows])})

    held, splits = {ROWS[2][0], ROWS[5][0]}, ("Train", "validation", "test set")
    assert prepared(root("Subset", *splits))["test"].keys() == held
    assert "--split-column 3" in refusal(unknown := root("use", *splits))
    assert prepared(unknown, "--split-column", "use")["test"].keys() == held
    assert "seems to choose the test clips" in refusal(root("is_test", 0, 0, 1))
    assert "t.csv:3: expected the split" in refusal(root("split", "train", "", "test"))
    assert "found 'later'" in refusal(odd := root("split", "train", "later", "test"))
    assert texts(odd, "--split-column", "none") == SAID


def test_a_txt_may_be_like_lrs2s_but_have_no_other_times_or_fields(folder, tmp_path):
    lrs = "Text:  {} {{LG}}\r\nConf:  4\r\n\r\nWORD START END ASDSCORE\r\nA 0.1 0.2 5\r\n"
    others = {
        "grid": "0 23750 sil\n23750 29500 bin",
        "srt": "1\n00:00:01,000 --> 00:00:02,000\nhi",
        "labels": "0.00\t1.25\thi",
        "fields": "Speaker: al\nSaid: hi",
    }
    files = beside({v: lrs.format(t) for v, t in ROWS}) | {f"{n}.txt": t for n, t in others.items()}
    assert texts(folder(files, [*SAID, *(f"{name}.mp4" for name in others)])) == SAID
    assert (tmp_path / "data/rejected").read_text().count("leave only the words") == len(others)


def test_a_speaker_column_names_speakers_and_tells_equal_names_apart(folder):
    header = [("clip", "Speaker", "sentence")]
    rows = [(f"{n}.mp4", who, f"{who} says {n}") for who in ("al", "bo") for n in "xyz"]
    root = folder({"t.csv": as_table(header + rows)}, [f"all/{w}/{v}" for v, w, _ in rows])
    found = {video: (u.speaker, u.text) for video, u in kept(root).items()}
    assert found == {f"all/{who}/{video}": (who, text) for video, who, text in rows}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "0 of 6 videos (Zoë/other.avi: it has no transcript). Write what is said in Zoë/o"),
        (beside(dict(ROWS[:2])), "lower --min-kept"),
        ({"t.csv": as_table(ROWS).encode("utf-16")}, "save it as UTF-8"),
        ({"t.csv": "a.mp4,hello\n"}, "expected a column of videos"),
        ({"a.csv": as_table(ROWS), "b.csv": as_table(ROWS)}, "choose one with --table"),
        ({"t.csv": as_table([(v, t, t + "!") for v, t in ROWS])}, "cannot tell which column"),
        ({"t.csv": as_table([("file", "seconds"), *((v, 3) for v in SAID)])}, "cannot tell which"),
        ({"t.csv": as_table([("file", "start", "text"), *((v, 1, t) for v, t in ROWS)])}, "whole"),
        (beside(SAID) | {"test.list": "take 1\n"}, "could be anna/take 1.mp4, anna/day 2/"),
        (beside(SAID) | {"test.list": "007\ngone\n"}, "test.list:2"),
        (beside(SAID) | {"test.list": "007", "dev.list": "7"}, "in the dev set too"),
        (beside(dict(ROWS[:5])) | {"test.list": "other"}, "test set needs every transcript"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(folder, files, cause):
    assert cause in refusal(folder(files))


def test_everything_read_is_kept_or_has_a_reason(folder, tmp_path):
    causes = {
        "silent.mp4": "no transcript",
        "dots.mp4": "no words",
        "latin.mp4": "not UTF-8",
        "empty.mp4": "empty",
        "twice.mp4": "different transcript",
        "z%20copy.mp4": "copy of Zoë/other.avi",
        "Zoë/other.mp4": "copy of Zoë/other.avi",
        "two%0Alines.mp4": "rename it",
        "orphan.txt": "no video",
        "t.csv:2": "no video 'gone.mp4'",
    }
    files = {f"{name}.mp4": name for name in ("silent", "dots", "latin", "twice", "two\nlines")}
    files |= {"empty.mp4": "", "z copy.mp4": "Zoë/other.avi", "Zoë/other.mp4": "converted"}
    files |= {f"{name}.txt": "a" for name in ("empty", "twice", "z copy", "two\nlines", "orphan")}
    files |= {"dots.txt": "...", "latin.txt": b"caf\xe9", "t.csv": "twice,b\ngone.mp4,c\n"}
    assert texts(folder(beside(SAID) | files)) == SAID
    rejected = read_table(tmp_path / "data/rejected")
    assert rejected.keys() == causes.keys()
    assert all(cause in rejected[name] for name, cause in causes.items())
    assert json.loads((tmp_path / "data/prep.json").read_text())["read"] == len(SAID) + len(causes)


def test_a_list_names_the_test_clips_and_their_copies_are_not_trained_on(folder, tmp_path):
    listed = "\ufeff# mine\r\nZOË\\other\r\n\r\n007.webm\r\n"
    root = folder(beside(SAID) | {"Test.list": listed, "a.mp4": "Zoë/other.avi", "a.txt": "a"})
    assert prepared(root)["test"].keys() == {"Zoë/other.avi", "anna-marie/007.webm"}
    assert "a.mp4" not in kept(root)
    (tmp_path / "another").write_text("anna/take 1\n")
    assert prepared(root, "--test-list", tmp_path / "another")["test"].keys() == {"anna/take 1.mp4"}


@pytest.mark.parametrize("by", ["folder", "column"])
def test_a_users_own_splits_are_kept(folder, by):
    splits = dict(zip("abcde", ["Train", "Train", "val", "test", "test"], strict=True))
    names = {f"{split}/" * (by == "folder") + f"al/{n}.mp4": split for n, split in splits.items()}
    rows = [(name, "hello", split * (by == "column")) for name, split in names.items()]
    found = prepared(folder({"t.csv": as_table([("file", "text", "split"), *rows])}, names))
    assert ["".join(name[-5] for name in found[split]) for split in SPLITS] == ["ab", "c", "de"]


def test_splits_are_a_tenth_each_up_to_a_limit_and_follow_no_order(folder, monkeypatch):
    said = {f"{n}.mp4": "hello" for n in range(200)}
    root = folder(beside(dict.fromkeys(list(said)[:20], "hello")), list(said)[:20])
    assert [len(split) for split in prepared(root).values()] == [16, 2, 2]
    large = prepared(folder(beside(said), said))
    assert [len(split) for split in large.values()] == [160, 20, 20]
    assert 50 < sum(int(name[:-4]) for name in large["test"]) / 20 < 150
    monkeypatch.setattr("lrkit.corpora.folder.MOST_HELD", 5)
    capped = prepared(root.rename(root.with_name("moved")))
    assert all(len(capped[s]) == 5 and capped[s].keys() < large[s].keys() for s in SPLITS[1:])


def test_names_that_differ_only_in_punctuation_and_a_looping_link_are_harmless(folder):
    said = {"a b.mp4": "one", "a-b.mp4": "two", "a_b.mp4": "three"}
    (root := folder(beside(said), said)).joinpath("loop").symlink_to(root)
    assert texts(root) == said and len({u.id for u in kept(root).values()}) == 3


def test_a_name_that_every_speaker_uses_is_not_held_out_whole(folder):
    said = {f"{who}/say {n}.mp4": f"command {n}" for who in "abcdefgh" for n in range(10)}
    trained_on = {u.text for u in prepared(folder(beside(said), said))["train"].values()}
    assert trained_on == set(said.values())


def test_a_listed_dev_clip_stays_and_its_copy_goes(folder):
    root = folder(beside(SAID) | {"dev.list": "other", "A.mp4": "Zoë/other.avi", "A.txt": "a"})
    assert prepared(root)["dev"].keys() == {"Zoë/other.avi"} and "A.mp4" not in kept(root)


def test_grid_clips_without_transcripts_lead_to_the_script_that_writes_them(folder):
    assert "egs/custom/label_grid.sh '/" in refusal(folder({}, ["bbaf2a.mp4", "sgwz7p.mpg"]))


def test_a_table_gives_its_splits_even_if_text_files_give_the_transcripts(folder):
    root = folder(beside(SAID) | {"splits.csv": "file,split\n007,test\nother,test\n"})
    assert prepared(root)["test"].keys() == {"anna-marie/007.webm", "Zoë/other.avi"}
