"""A user's own folder of videos and transcripts."""

import posixpath
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from lrkit.core.bulk import in_bulk
from lrkit.core.errors import LrkitError
from lrkit.core.files import locked
from lrkit.core.fingerprint import fingerprint
from lrkit.core.log import log, stage_log
from lrkit.corpora import grid_files
from lrkit.corpora.folder_clips import EXPECTED, Folder
from lrkit.corpora.folder_files import folded, split_named, stem
from lrkit.corpora.holding_out import read_held_list, split_videos
from lrkit.corpora.layout import find_list, require_outside
from lrkit.corpora.naming import as_key, rejection_rows
from lrkit.corpora.splits import write_splits
from lrkit.data.directory import Utterance

ONLY_SPEAKER = "talker"


@in_bulk()
def prepare(
    source: Path,
    out: Path,
    *,
    table: Path | None = None,
    columns: Mapping[str, str] = {},
    test_list: Path | None = None,
    dev_list: Path | None = None,
    min_kept: float = 0.5,
    overwrite: bool = False,
) -> None:
    if not source.is_dir():
        raise LrkitError(f"{source}: no such folder; expected {EXPECTED}")
    require_outside(out, source)
    with locked(out), stage_log(out / "log" / "prep.log"):
        folder = Folder(source.resolve(), table, columns)
        places, assigned = _places_and_splits(folder.videos)
        assigned |= folder.splits
        beside = [source, source / _common_folder(folder.videos)]
        for split, given in ("dev", dev_list), ("test", test_list):
            if path := given or find_list(beside, f"{split}.list"):
                assigned = _with_list(assigned, split, path, folder)
        _require_enough(folder, min_kept)
        held = {video: split for video, split in assigned.items() if split != "train"}
        if video := min(held.keys() - folder.labels.keys(), default=None):
            raise LrkitError(
                f"{source / video}: {folder.rejected[video]}; "
                f"the {held[video]} set needs every transcript"
            )
        folder.reject_empty_files_and_copies(held)
        kept, rejected = len(folder.labels), len(folder.rejected)
        log.info("%s: read %d, kept %d, rejected %d", source, kept + rejected, kept, rejected)
        if kept < 3:
            raise LrkitError(
                f"{source}: train, dev and test need a clip each, and {kept} can be used"
                + _first_rejection(folder)
            )
        utterances, splits = _utterances(folder, places), split_videos(folder.labels, held)
        write_splits(
            out,
            {split: [utterances[video] for video in splits[split]] for split in splits},
            settings={"corpus": "folder", "source": str(folder.root), "read": kept + rejected},
            rejected=rejection_rows(folder.rejected),
            overwrite=overwrite,
        )


def _common_folder(paths: Iterable[str]) -> str:
    return posixpath.commonpath(list(map(posixpath.dirname, paths)))


def _below_common_folder(paths: Mapping[str, str]) -> dict[str, str]:
    shared = _common_folder(paths.values())
    return {video: path.removeprefix(f"{shared}/") for video, path in paths.items()}


def _places_and_splits(videos: Iterable[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Each path from where speakers' folders would be, and what folders such as `test` say."""
    places = _below_common_folder({video: video for video in videos})
    tops = {video: place.partition("/")[0].lower() for video, place in places.items()}
    named = {top: split for top in sorted(set(tops.values())) if (split := split_named(top))}
    splits = {video: named[top] for video, top in tops.items() if top in named}
    for top, split in named.items():  # Val may be a speaker
        log.info("taking the folder '%s' as %s data", top, split)
    return _below_common_folder(places | {v: places[v].partition("/")[2] for v in splits}), splits


def _with_list(assigned: dict[str, str], split: str, path: Path, folder: Folder) -> dict[str, str]:
    """The listed clips, and no others, are in `split`."""
    listed = read_held_list(path, split, assigned, folder.names, folder.root)
    log.info("%s names the %d %s clips", path, len(listed), split)
    for video in (v for v in assigned if assigned[v] == split and v not in listed):
        folder.reject(video, f"it is set aside for {split}, and {path.name} does not name it")
    return {video: old for video, old in assigned.items() if old != split} | listed


def _require_enough(folder: Folder, min_kept: float) -> None:
    if len(folder.labels) < max(min_kept * len(folder.videos), 1):
        raise LrkitError(
            f"{folder.root}: expected {EXPECTED}; found transcripts for {len(folder.labels)} of "
            f"{len(folder.videos)} videos{_first_rejection(folder)}. {_next_step(folder)}"
        )


def _next_step(folder: Folder) -> str:
    if folder.labels:
        return "To go on with those, lower --min-kept"
    if all(grid_files.STEM.fullmatch(stem(video)) for video in folder.videos):
        return (
            "These are named as GRID's clips, so this writes a folder with their transcripts: "
            f"bash egs/custom/label_grid.sh {shlex.quote(str(folder.root))} my_videos"
        )
    return (
        f"Write what is said in {stem(folder.videos[0])}.txt, and so on; see egs/custom/README.md"
    )


def _first_rejection(folder: Folder) -> str:
    return "".join(f" ({name}: {why})" for name, why in list(folder.rejected.items())[:1])


def _utterances(folder: Folder, places: Mapping[str, str]) -> dict[str, Utterance]:
    names, spellings = {}, dict[str, str]()
    for video, label in sorted(folder.labels.items()):
        top, slash, rest = stem(places[video]).partition("/")
        written = as_key(label.speaker or (top if slash else ONLY_SPEAKER))
        speaker = spellings.setdefault(folded(written), written)
        in_own_folder = slash and folded(as_key(top)) == folded(speaker)
        name = as_key(rest if in_own_folder else stem(places[video]))
        names[video] = speaker, f"{speaker}-{name}"
    uses, utterances = Counter(names.values()), {}
    for video, (speaker, name) in names.items():
        key = name if uses[speaker, name] == 1 else f"{name}-{fingerprint(video)[:8]}"
        path = str(folder.root / video)
        utterances[video] = Utterance(key, speaker, folder.labels[video].text, path, path)
    return utterances
