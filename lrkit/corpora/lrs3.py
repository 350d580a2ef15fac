"""LRS3 (Afouras, Chung and Zisserman, 2018): sentences from TED and TEDx talks."""

import re
from pathlib import Path

from lrkit.core.bulk import in_bulk
from lrkit.core.errors import LrkitError, some
from lrkit.core.files import locked
from lrkit.core.fingerprint import file_digest
from lrkit.core.log import log, progress, stage_log
from lrkit.corpora import lrs
from lrkit.corpora.builder import CorpusBuilder
from lrkit.corpora.layout import (
    contents,
    find_root,
    folders_in,
    names_in,
    read_list,
    require_outside,
)
from lrkit.corpora.licensed import ArchiveList
from lrkit.data.splits import hold_out

FRAME = 224
PUBLISHED = {"pretrain": 118_516, "trainval": 31_982, "test": 1_321}
EXAMPLE = "aB3dEfGhS1k/50001"
NAME = re.compile(r"[\w-]+/\w+")

ARCHIVES = ArchiveList(
    "LRS3",
    "ask its makers at https://mmai.io/datasets/lip_reading/, where the download may be closed",
    files="lrs3_pretrain_partaa to lrs3_pretrain_partag, lrs3_trainval.zip and lrs3_test_v0.4.zip",
    layout=f"trainval/{EXAMPLE}.mp4 and the like, with the folders test and pretrain",
    archives=r"lrs3_(pretrain|trainval|test)[^/]*",
    optional="pretrain",
    is_root=lambda root: (root / "trainval").is_dir() and (root / "test").is_dir(),
)


@in_bulk()
def prepare(
    source: Path,
    out: Path,
    *,
    pretrain: bool,
    max_seconds: float,
    dev_fraction: float,
    dev_list: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Write `out`/pretrain, train, dev and test. Dev is whole talks, or the clips of `dev_list`."""
    root = find_root(source, ARCHIVES.is_root, ARCHIVES.layout)
    require_outside(out, root)
    with locked(out), stage_log(out / "log" / "prep.log"):
        if pretrain and not (pretrain := (root / "pretrain").is_dir()):
            log.warning("%s has no pretrain set, and so no word times", root)
        builder = CorpusBuilder(ARCHIVES.name, root)
        test, trainval = (_find_clips(builder, part) for part in ("test", "trainval"))
        passages = _find_clips(builder, "pretrain") if pretrain else []
        talks = set() if dev_list else set(hold_out({c.folder for c in trainval}, dev_fraction)[1])
        listed = _read_dev_list(dev_list, root, trainval) if dev_list else set()
        with progress("reading LRS3", len(test) + len(trainval) + len(passages)) as advance:
            for clip in trainval:
                held = clip.folder in talks or clip in listed
                lrs.add_sentence(builder, "dev" if held else "train", clip)
                advance(1)
            for clip in test:
                lrs.add_sentence(builder, "test", clip)
                advance(1)
            for clip in passages:
                if clip.folder in talks:
                    builder.rejected[clip.id] = "its talk is in the dev set"
                else:
                    lrs.add_passage(builder, clip, max_seconds)
                advance(1)
        found = {"pretrain": len(passages), "trainval": len(trainval), "test": len(test)}
        settings = {"max_seconds": max_seconds, "dev_fraction": None if dev_list else dev_fraction}
        digest = {"dev_list_sha256": file_digest(dev_list) if dev_list else None}
        builder.write(out, PUBLISHED, settings | digest, FRAME, found, overwrite)


def _find_clips(builder: CorpusBuilder, part: str) -> list[lrs.Clip]:
    """Every clip that has a video or a transcript. There are no lists."""
    folder, clips, videos = builder.root / part, [], 0
    talks = folders_in(folder)
    for talk in talks:
        files = [name for name in names_in(talk) if name.endswith((".mp4", ".txt"))]
        videos += sum(name.endswith(".mp4") for name in files)
        for name in dict.fromkeys(f"{talk.name}/{file[:-4]}" for file in files):
            if NAME.fullmatch(name):
                clips.append(lrs.Clip.at(builder.root, part, name))
            else:
                builder.rejected["_".join(f"{part}/{name}".split())] = "not a clip's name"
    if not videos:
        found = f"{contents(talks[0])} in {talks[0].name}" if talks else contents(folder)
        cause = ". This is the text-only package, which has no video" if clips else ""
        raise LrkitError(f"{folder}: expected videos such as {EXAMPLE}.mp4; found {found}{cause}")
    return clips


def _read_dev_list(path: Path, root: Path, trainval: list[lrs.Clip]) -> set[lrs.Clip]:
    names = read_list(path, lrs.parse_list_line, EXAMPLE)
    clips, present = {name: lrs.Clip.at(root, "trainval", name) for name in names}, set(trainval)
    if absent := [name for name in names if clips[name] not in present]:
        raise LrkitError(f"{path}: {root / 'trainval'} does not have {some(absent)}")
    return set(clips.values())
