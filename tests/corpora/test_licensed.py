"""What holds for all of LRS2, LRS3, LRW and CMLR."""

import io
import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import assert_kaldi_would_accept, ffmpeg, lrkit

from lrkit.corpora.builder import measure_face
from lrkit.data.directory import Utterance, read_data_dir
from lrkit.data.tables import read_table

each_corpus = pytest.mark.parametrize("name", ["lrs2", "lrs3", "lrw", "cmlr"])


def files(root):
    return {p.relative_to(root): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def splits(data="data"):
    return {
        table.parent.name: read_data_dir(table.parent) for table in Path(data).glob("*/utt2spk")
    }


@each_corpus
def test_the_directories_are_valid_and_the_corpus_is_untouched(name, copied):
    root = copied(name)
    before = files(root)
    assert "not the published" in lrkit("prep", name, root, "data").err
    assert files(root) == before
    assert set(splits()) - {"pretrain"} == {"train", "dev", "test"}
    for split in splits():
        lrkit("data", "validate", f"data/{split}")
        assert_kaldi_would_accept(Path("data", split))
    assert "up to date" in lrkit("prep", name, root, "data").err
    assert "inside the corpus" in lrkit("prep", name, root, root / "data", status=2).err


@each_corpus
def test_files_as_people_save_them_and_junk_change_nothing(name, copied):
    lrkit("prep", name, root := copied(name), "clean")
    for path in [*root.rglob("*.txt"), *root.glob("*.csv")]:
        lines = [line.replace(" ", "\t") for line in path.read_text().splitlines()]
        lines = lines[::-1] if path.parent == root else lines
        path.write_bytes(("\ufeff" + " \r\n\r\n".join(lines)).encode())
    for video in list(root.rglob("*.mp4")):
        video.with_name(f"._{video.name}").touch()
        (video.parent.parent / ".DS_Store").touch()
    lrkit("prep", name, root, "data")
    assert splits() == splits("clean")


@each_corpus
def test_a_wrong_root_is_told_what_was_expected_and_found(name, copied, tmp_path):
    root = copied(name)
    message = lrkit("prep", name, tmp_path, tmp_path.parent / "unused", status=1).err
    assert "expected" in message and f"found the {name}. Did you mean {root}?" in message
    assert "stage 0" in lrkit("prep", name, "absent", "data", status=1).err


@each_corpus
def test_a_missing_video_is_rejected_from_train_but_stays_in_test(name, copied):
    lrkit("prep", name, root := copied(name), "whole")
    whole = splits("whole")
    for split in "train", "test":
        Path(whole[split][0].video).unlink()
    assert "will score as deletions" in lrkit("prep", name, root, "data").err
    assert splits()["test"] == whole["test"] and splits()["train"] == whole["train"][1:]
    assert "no such file" in read_table(Path("data/rejected"))[whole["train"][0].id]


@each_corpus
def test_a_text_only_package_is_refused(name, copied):
    for video in list((root := copied(name)).rglob("*.mp4")):
        video.unlink()
    message = lrkit("prep", name, root, "data", status=1).err
    assert "expected" in message and "video" in message and "found" in message
    assert not splits()


@pytest.mark.parametrize(("name", "listed"), [("lrs2", "val.txt"), ("cmlr", "val.csv")])
def test_a_missing_or_wrong_list_is_named(name, listed, copied):
    (path := copied(name) / listed).write_text("<html>401 Unauthorized</html>\n")
    assert f"{listed}:1: expected a clip" in lrkit("prep", name, path.parent, "d", status=1).err
    path.unlink()
    assert f"expected the list {listed}" in lrkit("prep", name, path.parent, "d", status=1).err


def pack(root, folder, kind):
    packed = io.BytesIO()
    if kind == "tar":
        with tarfile.open(fileobj=packed, mode="w") as archive:
            archive.add(root / folder, folder)
    else:
        with zipfile.ZipFile(packed, "w") as archive:
            for path in (root / folder).rglob("*"):
                archive.write(path, path.relative_to(root))
    return packed.getvalue()


def download(name, root):
    """The miniature's files, as its makers hand them out."""
    archives = {
        "lrs2": {"lrs2_v1_part": ("mvlrs_v1", "tar")},
        "lrw": {"lrw-v1-part": ("lipread_mp4", "tar")},
        "lrs3": {
            "lrs3_pretrain_part": ("pretrain", "zip"),
            "lrs3_trainval.zip": ("trainval", "zip"),
            "lrs3_test_v0.4.zip": ("test", "zip"),
        },
        "cmlr": {f"{kind}.zip": (kind, "zip") for kind in ("video", "audio", "text")},
    }[name]
    (folder := Path("my downloads")).mkdir()
    (folder / "holiday.zip").write_text("not ours")
    for archive, (inner, kind) in archives.items():
        content = pack(root, inner, kind)
        size = (len(content) // 3 // 512 + 1) * 512 if archive.endswith("part") else len(content)
        for letter, start in zip("abc", range(0, len(content), size), strict=False):
            ending = f"a{letter}" if archive.endswith("part") else ""
            (folder / f"{archive}{ending}").write_bytes(content[start : start + size])
    for listed in [*root.glob("*.txt"), *root.glob("*.csv")]:
        shutil.copy(listed, folder)
    return folder


@each_corpus
def test_archives_unpack_to_the_corpus_once(name, copied):
    folder = download(name, root := copied(name))
    before = files(folder)
    assert "Run stage 0" in lrkit("prep", name, folder, "data", status=1).err
    lrkit("unpack", name, folder, "out")
    assert files(root).items() <= files(Path("out")).items() and files(folder) == before
    lrkit("prep", name, "out", "data")
    assert "unpacked already" in lrkit("unpack", name, folder, "out").err
    assert "unpacked already" in lrkit("unpack", name, root, "unused").err
    shutil.rmtree(folder)
    lrkit("unpack", name, folder, "out")


@each_corpus
def test_without_archives_it_says_where_to_apply(name, tmp_path):
    message = lrkit("unpack", name, tmp_path, tmp_path / "out", status=1).err
    assert "needs a licence" in message and "https://" in message and "found nothing" in message


@pytest.mark.parametrize(("name", "stem"), [("lrw", "lrw-v1-part"), ("lrs3", "lrs3_pretrain_part")])
def test_a_missing_part_is_noticed(name, stem, copied):
    folder = download(name, copied(name))
    for letter, cause in ("b", f"expected the part {stem}ab"), ("c", "incomplete"):
        aside = (part := folder / f"{stem}a{letter}").rename("aside")
        assert cause in lrkit("unpack", name, folder, "out", status=1).err
        aside.rename(part)
    assert "interrupted" in lrkit("prep", name, "out", "data", status=1).err
    lrkit("unpack", name, folder, "out")
    lrkit("prep", name, "out", "data")


@pytest.mark.parametrize("fault", ["cut between files", "leads outside", "a link"])
def test_a_faulty_tar_is_refused(fault, tmp_path):
    member = tarfile.TarInfo("../escaped" if fault == "leads outside" else "lipread_mp4/a")
    if fault == "a link":
        member.type, member.linkname = tarfile.SYMTYPE, str(tmp_path)
    (tmp_path / "lrw-v1-partaa").write_bytes(member.tobuf() + bytes(1024 * ("cut" not in fault)))
    assert "lrw-v1-partaa: " in lrkit("unpack", "lrw", tmp_path, tmp_path / "out", status=1).err
    assert not (tmp_path / "escaped").exists()


def test_the_face_position_is_measured(real_clips, finder, tmp_path):
    rows = (line.split("\t") for line in (real_clips / "mouths.tsv").read_text().splitlines())
    utterances, distances = [], []
    for n, (clip, x, y, eyes) in enumerate([row for row in rows if "grid/" in row[0]][:4]):
        window = f"pad=360:320,crop=200:200:{int(x) - 110}:{int(y) - 130}:exact=1,scale=160:160"
        video = ffmpeg("-i", real_clips / clip, "-t", "1", "-vf", window, tmp_path / f"{n}.mp4")
        utterances.append(Utterance(str(n), "s", video=str(video)))
        distances.append(0.8 * float(eyes))
    face = measure_face(utterances, 224)
    assert face.frame == (160, 160)
    assert (*face.mouth, face.eye_distance) == pytest.approx((88, 104, np.median(distances)), abs=3)


def test_lrw_has_its_words_and_their_boundaries(copied):
    root = copied("lrw")
    first, second = sorted(root.glob("lipread_mp4/*/test/*.txt"))[:2]
    first.write_text("Duration: 0.40 seconds\nClip start: 812.44 seconds\n")
    second.unlink()
    lrkit("prep", "lrw", root / "lipread_mp4", "data")
    timed, untimed = splits()["test"][:2]
    assert timed.words == ((first.parts[-3], 0.38, 0.78),) and timed.text == first.parts[-3]
    assert not untimed.words and untimed.text == second.parts[-3]
    assert 1 in json.loads(Path("data/prep.json").read_text())["remarks"].values()
    names = [utterance.id for split in splits().values() for utterance in split]
    assert len(set(names)) == len(list(root.rglob("*.mp4")))


def test_cmlr_keeps_odd_names_and_finds_files_in_every_known_place(copied):
    lrkit("prep", "cmlr", root := copied("cmlr"), "clean")
    clean = splits("clean")["test"]
    assert clean[0].id == "s01-20140312-section_0_-00.01_012.96" and clean[-1].speaker == "s10"
    assert all(u.audio.endswith(".96.wav") and u.text.isalpha() for u in clean)
    shutil.copytree(root / "audio/s2", root / "video/s2", dirs_exist_ok=True)
    shutil.rmtree(root / "audio/s2")
    (root / "video/s1").rename(root / "s1")
    (root / "video/s1").mkdir()
    (root / "s1").rename(root / "video/s1/s1")
    lrkit("prep", "cmlr", root, "data")
    lrkit("data", "validate", "data/test")
    moved = splits()["test"]
    assert [(u.id, u.text, u.audio[-4:]) for u in moved] == [(u.id, u.text, ".wav") for u in clean]


@pytest.mark.parametrize(("name", "ending"), [("lrs2", "txt"), ("cmlr", "csv")])
def test_the_test_list_cannot_serve_as_dev(name, ending, copied):
    shutil.copy((root := copied(name)) / f"test.{ending}", root / f"val.{ending}")
    assert "dev and test would share" in lrkit("prep", name, root, "data", status=1).err


def test_lists_may_come_after_the_archives(copied):
    folder = download("lrs2", copied("lrs2"))
    aside = (folder / "val.txt").rename("aside")
    lrkit("unpack", "lrs2", folder, "out")
    assert (
        f"{folder}: expected the list val.txt" in lrkit("prep", "lrs2", "out", "data", status=1).err
    )
    (folder / "val.txt").write_text(aside.read_text().split()[0])
    lrkit("prep", "lrs2", "out", "data")
    assert len(splits()["dev"]) == 1


def test_the_unpacked_corpus_follows_its_archives(copied):
    folder = download("lrs3", root := copied("lrs3"))
    lrkit("unpack", "lrs3", folder, "out")
    shutil.rmtree("out/trainval")
    (folder / "lrs3_test_v0.4.zip").unlink()
    for path in list(root.glob("test/*/00001.*")):
        path.unlink()
    (folder / "lrs3_test_v0.5.zip").write_bytes(pack(root, "test", "zip"))
    lrkit("unpack", "lrs3", folder, "out")
    lrkit("prep", "lrs3", "out", "data")
    assert len(splits()["test"]) == 3
    for part in "trainval", "test":
        shutil.copytree(root / part, folder / part)
    assert "found lrs3_pretrain_partaa" in lrkit("unpack", "lrs3", folder, "out", status=1).err


def test_a_zip_that_python_cannot_read_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "video.zip", "w") as archive:
        archive.writestr("video/a", "")
        archive.filelist[0].compress_type = 9
    assert "another program" in lrkit("unpack", "cmlr", tmp_path, tmp_path / "out", status=1).err


def test_cmlr_word_times_are_not_taken_for_the_sentence(copied):
    min((root := copied("cmlr")).glob("text/*/20140312/*")).write_text("\n今天 0.00 0.42\n")
    assert "expected a sentence" in lrkit("prep", "cmlr", root, "data", status=1).err
