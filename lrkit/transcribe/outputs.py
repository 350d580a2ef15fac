"""`lrkit transcribe`: where the transcripts of several videos go."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Self, cast

from lrkit.core.errors import MediaError, UsageError, some
from lrkit.core.files import atomic
from lrkit.core.log import log
from lrkit.core.outputs import replacing, require_replaceable
from lrkit.transcribe.result import Stretch
from lrkit.transcribe.writers import LIVE_WRITERS, WRITERS, Format, recording_name

Read = Callable[[str], Iterator[Stretch]]


@dataclass
class Transcripts:
    form: Format
    live: bool
    files: dict[Path | None, list[str]]
    """The videos that go into each file. None is standard output."""
    overwrite: bool
    recorded: bool
    """Whether a later call may replace the file. A live transcript cannot be made again, and in a
    folder the name may be that of another video's."""
    failed: bool = False

    @classmethod
    def plan(
        cls,
        videos: Sequence[str],
        form: Format | None = None,
        out: Path | None = None,
        *,
        preview: Path | None = None,
        live: bool = False,
        overwrite: bool = False,
    ) -> Self:
        """Refuse a call that could not be finished, before any work is done."""
        if len(videos) > 1 and (live or preview):
            raise UsageError(f"{'--live' if live else '--preview'} takes one video")
        if "-" in videos and not live:
            raise UsageError("to read standard input, give --live")
        if preview and live:
            raise UsageError("--preview needs a file, and not --live")
        if preview and preview.suffix.lower() != ".mp4":
            raise UsageError(f"--preview {preview}: it writes MP4, so end the name with .mp4")
        folder = out if out and (out.is_dir() or not out.suffix) else None
        suffix = out.suffix[1:].lower() if out and not folder else ""
        form = form or cast(Format, suffix if suffix in WRITERS else "txt")
        if folder or form == "ctm":
            names = Counter(recording_name(video).casefold() for video in videos)
            if alike := [v for v in videos if names[recording_name(v).casefold()] > 1]:
                raise UsageError(f"{some(alike)} would get the same name; transcribe them apart")
        files: dict[Path | None, list[str]] = {out: list(videos)}
        if folder:
            files = {folder / f"{Path(video).stem}.{form}": [video] for video in videos}
        elif form in ("srt", "vtt") and len(videos) > 1:
            raise UsageError("each video needs a subtitle file of its own; give a folder as --out")
        if out and preview and out.resolve() == preview.resolve():
            raise UsageError(f"{out} is named as both --out and --preview")
        recorded = not (live or folder)
        for path in filter(None, files):
            require_free(path, overwrite or not recorded, videos, "transcribe")
            if path.exists() and not (recorded or overwrite):
                raise UsageError(f"{path} exists; choose another place, or give --overwrite")
        if preview:
            require_free(preview, overwrite, videos, "preview")
        return cls(form, live, files, overwrite, recorded)

    def write(self, read: Read) -> None:
        """A video that cannot be read is logged and sets `failed`. The others are still done."""
        for path, videos in self.files.items():
            texts = self._texts(videos, read)
            if path is None:
                for text in texts:
                    sys.stdout.write(text)
                    sys.stdout.flush()
            elif (first := next(texts, None)) is not None:
                own = replacing(path, "transcribe", self.overwrite)
                # A video's name may hold bytes that are not UTF-8.
                with (
                    own if self.recorded else atomic(path) as temporary,
                    temporary.open("w", 1, "utf-8", "surrogateescape", "\n") as file,
                ):
                    file.writelines(chain([first], texts))
                log.info("wrote %s", path)

    def _texts(self, videos: Sequence[str], read: Read) -> Iterator[str]:
        writer, several = (LIVE_WRITERS if self.live else WRITERS)[self.form], len(videos) > 1
        as_list, done = several and self.form == "json", 0
        for video in videos:
            stretches = self._while_readable(read(video))
            if (first := next(stretches, None)) is None:
                continue
            yield ""  # even a video without words gets its file
            if as_list:
                yield "," if done else "["
            elif several and self.form == "txt":
                yield f"{video}\t"
            yield from writer(video, chain([first], stretches))
            done += 1
        if as_list:
            yield "]\n" if done else "[]\n"

    def _while_readable(self, stretches: Iterable[Stretch]) -> Iterator[Stretch]:
        """What was read before a fault is kept, in a form that is still whole."""
        reached = 0.0
        try:
            for stretch in stretches:
                yield stretch
                reached = stretch.end
        except MediaError as error:
            log.error("%s%s", error, f"; the transcript ends at {reached:.1f} s" * bool(reached))
            self.failed = True


def require_free(
    out: Path, overwrite: bool, videos: Sequence[str | Path] = (), command: str = "export"
) -> None:
    if out.exists() and any(Path(video).exists() and out.samefile(video) for video in videos):
        raise UsageError(f"{out} is a video to be read; choose another name for the output")
    require_replaceable([out], command, overwrite)
