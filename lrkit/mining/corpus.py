"""Writing what was mined as data directories: all of it, and splits by source."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

from lrkit.core.errors import LrkitError, some
from lrkit.core.files import read_lines, remove, write_lines
from lrkit.core.fingerprint import file_digest
from lrkit.core.log import log
from lrkit.corpora.folder import HELD_SHARE, read_held_list, split_videos
from lrkit.corpora.folder_table import VideoNames
from lrkit.corpora.layout import rejection_rows
from lrkit.corpora.writer import write_splits
from lrkit.data.directory import TABLES, write_data_dir
from lrkit.data.tables import split_entry, write_table
from lrkit.media.video import FRAME_RATE
from lrkit.mining.results import REASONS, Mined
from lrkit.mining.sources import Source

SPLITS = "train", "dev", "test"


def held_videos(sources: Sequence[Source], lists: Mapping[str, Path | None]) -> dict[str, str]:
    held = dict[str, str]()
    for split, path in lists.items():
        if path and sources:
            names = VideoNames([str(source.video) for source in sources])
            held |= read_held_list(path, split, held, names, "the footage")
    return held


def require_held(mined: Sequence[Mined], held: Mapping[str, str]) -> None:
    giving = {held.get(str(video.source.video)) for video in mined if video.result.clips}
    for split in {*held.values()} - giving:
        videos = some([video for video in held if held[video] == split])
        raise LrkitError(f"the {split} list names {videos}, where no sentence has a speaking face")


def table_digests(out: Path) -> dict[str, str]:
    """Of what a user may correct."""
    folders = [
        folder / inner
        for folder in (out, *map(out.joinpath, SPLITS))
        for inner in ("", "audio_only")
    ]
    files = (folder / name for folder in folders for name in (*TABLES, "words.ctm", "lm_text"))
    return {str(path.relative_to(out)): file_digest(path) for path in files if path.is_file()}


def write_corpus(
    out: Path, mined: Sequence[Mined], refused: Mapping[Path, str], held: Mapping[str, str]
) -> None:
    rejected = rejection_rows({str(video): why for video, why in refused.items()})
    for video in mined:
        for start, end, text, reason, *_ in video.result.dropped:
            key = video.key(start, end)
            while key in rejected:
                key += "+"
            rejected[key] = f"{REASONS[reason]}: {text}"
    write_data_dir(out, [u for video in mined for u in video.utterances()])
    _write_extras(out, mined)
    write_table(out / "rejected", rejected)
    write_table(out / "cuts", {m.source.name: _times(m.result.cuts) for m in mined})
    offsets = {
        utterance.id: f"{_times([clip.offset])} {clip.score}"
        for video in mined
        for utterance, clip in zip(video.utterances(), video.result.clips, strict=True)
    }
    write_table(out / "utt2sync", offsets)
    _write_splits(out, mined, held, rejected)


def _times(frames: Sequence[int]) -> str:
    return " ".join(f"{frame / FRAME_RATE:.2f}" for frame in frames)


def _write_extras(directory: Path, mined: Sequence[Mined]) -> None:
    faceless = [utterance for video in mined for utterance in video.audio_only()]
    if faceless or (directory / "audio_only").exists():
        write_data_dir(directory / "audio_only", faceless)
    write_lines(directory / "lm_text", (s for video in mined for s in video.result.sentences))


def _write_splits(
    out: Path, mined: Sequence[Mined], held: Mapping[str, str], rejected: Mapping[str, str]
) -> None:
    parts = _split(out, mined, held)
    if not all(any(video.result.clips for video in own) for own in parts.values()):
        log.info("%s has no train, dev and test, as each needs a sentence with a face", out)
        if (out / "prep.json").exists():
            for split in SPLITS:  # they name clips that may be gone
                write_data_dir(out / split, [])
            remove(out / "prep.json")
        return
    for split, own in parts.items():
        _write_extras(out / split, own)
    write_splits(
        out,
        {split: [u for video in own for u in video.utterances()] for split, own in parts.items()},
        settings={"corpus": "footage"},
        rejected=rejected,
        overwrite=True,  # `mine` has asked about edits already
    )


def _split(out: Path, mined: Sequence[Mined], held: Mapping[str, str]) -> dict[str, list[Mined]]:
    """A video with no face in it adds its audio and its text to train, unless it is held out."""
    videos = {str(video.source.video): video for video in mined}
    splits = split_videos([name for name, video in videos.items() if video.result.clips], held)
    chosen = {name: split for split, names in splits.items() for name in names}
    placed = {**(chosen if all(splits.values()) else {}), **held}
    parts = {s: [videos[n] for n in sorted(videos) if placed.get(n, "train") == s] for s in SPLITS}
    for split in "test", "dev":
        video = max(parts["train"], key=_count, default=None)
        if not parts[split] and video and _count(video) > 1:
            total = sum(map(_count, mined))
            cut = _count(video) - max(min(round(HELD_SHARE * total), _count(video) // 3), 1)
            parts["train"][parts["train"].index(video)] = video.part(slice(cut), faceless=True)
            parts[split] = [video.part(slice(cut, None), faceless=False)]
            log.info("too few videos to hold one out, so %s is cut from the end of %s",
                     out / split, video.source.video.name)  # fmt: skip
    return parts


def _count(video: Mined) -> int:
    return len(video.result.clips)


def remove_unused(out: Path, mined: Sequence[Mined], listed: Collection[str] | None) -> None:
    """What `mine` stored for clips that are gone, and for videos that are no longer `listed`."""
    ours = {stamp.parent.name for stamp in out.glob("work/*/.*.wav.stamp")}
    gone = [] if listed is None else sorted(ours - set(listed))
    names, unused = {*gone, *(video.source.name for video in mined)}, set[Path]()
    for pattern in "sound/*.wav", "tracks/*.tracks":
        unused |= {path for path in out.glob(pattern) if path.name.partition(".")[0] in names}
    for video in mined:
        unused -= {video.audio, video.audio_in_step, video.tracks_file}
    if unused:
        unused -= _files_in_use(out)
    for path in unused:
        remove(path)
        stamp = out / "work" / path.name.partition(".")[0] / f".{path.name}.stamp"
        stamp.unlink(missing_ok=True)
    for name in gone:
        remove(out / "work" / name)
    if gone:
        log.info("removed the work files of %s", some(gone))


def _files_in_use(out: Path) -> set[Path]:
    """By the data directories in `out` and beside it, such as its subsets and copies."""
    used = set[str]()
    for depth, name in product(range(4), ("wav.scp", "tracks.scp")):
        for table in out.parent.glob("*/" * depth + name):
            with suppress(LrkitError, OSError):  # somebody else's, or not a table
                used |= {split_entry(line.split(None, 1)[-1])[0] for _, line in read_lines(table)}
    return set(map(Path, used))
