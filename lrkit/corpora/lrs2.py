"""LRS2 (Afouras, Chung, Senior, Vinyals and Zisserman, 2018): sentences from BBC television."""

from pathlib import Path

from lrkit.core.bulk import in_bulk
from lrkit.core.errors import LrkitError
from lrkit.core.files import locked
from lrkit.core.log import log, progress, stage_log
from lrkit.corpora import lrs
from lrkit.corpora.builder import CorpusBuilder
from lrkit.corpora.layout import contents, find_list, find_root, read_list, require_outside
from lrkit.corpora.licensed import ArchiveList, list_folders

FRAME = 160
PUBLISHED = {"pretrain": 96_318, "train": 45_839, "dev": 1_082, "test": 1_243}
LISTS = {"train": "train", "dev": "val", "test": "test"}
MEDIA_FOLDERS = ("mvlrs_v1", "", "data/lrs2_v1/mvlrs_v1")
"""Where other toolkits want `main` and `pretrain`."""
EXAMPLE = "6100000000000000001/00007"


def _media(root: Path) -> Path | None:
    return next((root / name for name in MEDIA_FOLDERS if (root / name / "main").is_dir()), None)


ARCHIVES = ArchiveList(
    "LRS2",
    "sign the BBC's agreement at https://www.robots.ox.ac.uk/~vgg/data/lip_reading/lrs2.html",
    files="lrs2_v1_partaa to lrs2_v1_partae, pretrain.txt, train.txt, val.txt and test.txt",
    layout=f"mvlrs_v1/main/{EXAMPLE}.mp4 and the like, with train.txt, val.txt and test.txt",
    archives=r"lrs2[^/]*",
    lists=r"(filelist_)?(pretrain|preval|train|val|test)(\.txt)?",
    is_root=_media,
)


@in_bulk()
def prepare(
    source: Path, out: Path, *, pretrain: bool, max_seconds: float, overwrite: bool = False
) -> None:
    """Write `out`/pretrain, train, dev and test."""
    root = find_root(source, ARCHIVES.is_root, ARCHIVES.layout)
    media = _media(root) or root
    require_outside(out, root)
    folders = [*list_folders(ARCHIVES, source), root, media, media.parent]
    with locked(out), stage_log(out / "log" / "prep.log"):
        main = {split: _read_list(folders, name) for split, name in LISTS.items()}
        passages = _read_pretrain_lists(folders, media) if pretrain else {}
        builder = CorpusBuilder(ARCHIVES.name, root)
        with progress("reading LRS2", len(passages) + sum(map(len, main.values()))) as advance:
            for split, clips in main.items():
                for name, view in clips.items():
                    lrs.add_sentence(builder, split, lrs.Clip.at(media, "main", name), view)
                    advance(1)
            for name in sorted(passages):
                lrs.add_passage(builder, lrs.Clip.at(media, "pretrain", name), max_seconds)
                advance(1)
        builder.write(out, PUBLISHED, {"max_seconds": max_seconds}, FRAME, overwrite=overwrite)


def _find_list(folders: list[Path], name: str) -> Path | None:
    return find_list(folders, f"{name}.txt", f"filelist_{name}", f"filelist_{name}.txt")


def _read_list(folders: list[Path], name: str) -> dict[str, str]:
    if not (path := _find_list(folders, name)):
        raise LrkitError(
            f"{folders[0]}: expected the list {name}.txt, which is a download of its own; "
            f"found {contents(folders[0])}"
        )
    return dict(sorted(read_list(path, lrs.parse_list_line, EXAMPLE).items()))


def _read_pretrain_lists(folders: list[Path], media: Path) -> dict[str, str]:
    if (media / "pretrain").is_dir():
        # deep_avsr moves a part of pretrain.txt to preval.txt.
        moved = _read_list(folders, "preval") if _find_list(folders, "preval") else {}
        return _read_list(folders, "pretrain") | moved
    if listed := _find_list(folders, "pretrain"):
        raise LrkitError(
            f"{media}: expected the folder pretrain, which {listed.name} lists; found "
            f"{contents(media)}. To do without it, give --no-pretrain"
        )
    log.warning("%s has no pretrain set, and so no word times", media)
    return {}
