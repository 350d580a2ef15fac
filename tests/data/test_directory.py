import pytest
from support import lrkit, write_files

from lrkit.core.errors import LrkitError
from lrkit.data.directory import Segment, TimedWord, Utterance, read_data_dir, write_data_dir
from lrkit.data.splits import shared_footage


@pytest.fixture
def clips(tmp_path):
    (video := tmp_path / "a clip.mp4").touch()
    words = TimedWord("你好", 0.1, 0.5), TimedWord("now", 0.5, 0.9)
    return [
        Utterance(
            f"{speaker}-{n}",
            speaker,
            "你好 now",
            str(video),
            None,
            Segment(speaker, n, n + 1.0),
            words,
            "NF",
        )
        for speaker in ("s1", "s2")
        for n in range(3)
    ]


@pytest.fixture
def data(tmp_path, clips):
    write_data_dir(tmp_path / "data", clips[::-1])
    return tmp_path / "data"


def test_what_is_written_is_valid_and_reads_back(data, clips):
    assert read_data_dir(data) == clips
    assert "6 utterances" in lrkit("data", "validate", data).out


def test_tables_as_people_save_them_read_the_same_and_can_be_fixed(data, clips):
    for path in data.iterdir():
        lines = [line.replace(" ", "\t", 1) for line in path.read_text().splitlines()]
        path.write_bytes(("\ufeff" + "\r\n\r\n".join(lines[::-1])).encode())
    assert read_data_dir(data) == clips
    assert "out of byte order" in lrkit("data", "validate", data, status=1).err
    lrkit("data", "fix", data)
    lrkit("data", "validate", data)
    assert read_data_dir(data) == clips


def test_an_incomplete_utterance_stops_readers_until_fix_drops_it_with_a_backup(data):
    before = (data / "utt2spk").read_text()
    (data / "text").write_text((data / "text").read_text().split("\n", 1)[1])
    with pytest.raises(LrkitError, match="s1-0 is missing from text"):
        read_data_dir(data)
    lrkit("data", "fix", data)
    assert len(read_data_dir(data)) == 5
    assert (data / ".backup/1/utt2spk").read_text() == before
    assert (data / ".backup/1/dropped").read_text() == "s1-0 is missing from text\n"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"text": "a x\na y\n"}, "text:2: a occurs twice"),
        ({"text": "a <s> x\n"}, "text uses <s>"),
        ({"segments": "a a 2 1\n"}, "does not end after"),
        ({"segments": "a a 0,5 1\n"}, "'0,5' is not a time"),
        ({"words_ctm": "a 1 0.1 x\n"}, "words.ctm:1"),
        ({"words_ctm": "a 1 0.1 0.2 y\n"}, "other words than text"),
        ({"video_scp": "a gone.mp4\n"}, "do not exist: gone.mp4"),
        ({"wav_scp": "a gone.ark:14\n"}, "do not exist: gone.ark"),
        ({"spk2utt": "s b\n"}, "not the inverse"),
        (
            {
                "utt2spk": "s10_a s10\ns1_a s1\n",
                "text": "s10_a\ns1_a\n",
                "video_scp": "s10_a v\ns1_a v\n",
            },
            "another order",
        ),
    ],
)
def test_validate_names_the_cause(tmp_path, files, cause):
    good = {"utt2spk": "a s\n", "spk2utt": "s a\n", "text": "a x\n", "video_scp": f"a {__file__}\n"}
    assert cause in lrkit("data", "validate", write_files(tmp_path, **good | files), status=1).err


def test_fix_is_suggested_for_what_it_mends_and_for_nothing_else(tmp_path):
    (video := tmp_path / "a\u00a0\u200e.mp4").touch()
    files = {"utt2spk": "a\u200b s\n", "spk2utt": "s a\n", "text": "a\u00a0r\u00aded\u00a0now\n"}
    write_files(tmp_path, **files, video_scp=f"\u200ba {video}\n")
    clean = [Utterance("a", "s", "red now", str(video))]
    assert read_data_dir(tmp_path) == clean
    problems = lrkit("data", "validate", tmp_path, status=1).err
    assert "text:1: it has U+00A0 (no-break space)" in problems.partition("data fix")[2]
    lrkit("data", "fix", tmp_path)
    lrkit("data", "validate", tmp_path)
    assert read_data_dir(tmp_path) == clean
    write_files(tmp_path, words_ctm="a 1 0.1 0.2 blue\n")
    assert "data fix" not in lrkit("data", "validate", tmp_path, status=1).err


def test_subsets_combine_into_the_whole(data, clips, tmp_path):
    (tmp_path / "list").write_text("s2-0\ns2-1 anything\ns2-2\n")
    lrkit("data", "subset", data, tmp_path / "a", "--speaker", "s1")
    lrkit("data", "subset", data, tmp_path / "b", "--utt-list", tmp_path / "list")
    lrkit("data", "subset", data, tmp_path / "c", "--count", 2)
    assert [len(read_data_dir(tmp_path / name)) for name in "abc"] == [3, 3, 2]
    lrkit("data", "combine", tmp_path / "all", *(tmp_path / name for name in "abc"))
    assert read_data_dir(tmp_path / "all") == clips


def test_operations_lose_nothing(data, clips, tmp_path):
    write_data_dir(tmp_path / "other", [Utterance("s1-0", "s1", "else", "v.mp4")])
    assert (
        "differs"
        in lrkit("data", "combine", tmp_path / "c", data, tmp_path / "other", status=1).err
    )
    for source, cause in (tmp_path / "other", "not written by this command"), (data, "a source"):
        assert cause in lrkit("data", "subset", source, data, "--count", 1, status=2).err
    assert read_data_dir(data) == clips


def test_shared_footage_is_found_under_any_id():
    def clip(name, file, *span):
        return Utterance(name, "s", video=file, segment=Segment("r", *span) if span else None)

    training = [clip("a", "a.mp4"), clip("b", "b.mp4", 0, 2)]
    held = [clip("c", "./a.mp4"), clip("d", "b.mp4", 1, 3), clip("e", "b.mp4", 2, 3)]
    assert shared_footage(training, held) == ["c", "d"]


def test_an_interrupted_fix_can_be_run_again(data, clips, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("lrkit.data.directory.write_lines", interrupt)
        lrkit("data", "fix", data, status=130)
    lrkit("data", "fix", data)
    assert read_data_dir(data) == clips


def test_shared_footage_is_found_through_links(tmp_path):
    write_files(tmp_path / "real", a="", b="")
    (tmp_path / "folder").symlink_to("real")
    (tmp_path / "file").symlink_to("real/b")
    training, held = (
        [Utterance(name, "s", video=f"{tmp_path}/{name}") for name in names]
        for names in (["folder/a", "file"], ["real/a", "real/b", "real/c"])
    )
    assert shared_footage(training, held) == ["real/a", "real/b"]
