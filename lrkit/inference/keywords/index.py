"""Keeping what a method saw in videos, so that they are searched again without being read."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from lrkit.core.errors import LrkitError
from lrkit.core.files import locked
from lrkit.core.fingerprint import content_name, fingerprint
from lrkit.features.shards import Record, new_shard, read_records, remove_unused
from lrkit.inference.keywords.method import Evidence, Method

FORMAT_VERSION = 1
END = "end"
"""The key of a video's last record, which says which version of the file was read."""

Watched = Iterable[tuple[str, Evidence]]


class Index:
    """A folder for each video, model and method. A video that has changed is read again."""

    def __init__(self, directory: Path, method: Method, face: int | str | None):
        if directory.exists() and not directory.is_dir():
            raise LrkitError(f"{directory}: this is a file, and an index is a directory")
        files = method.files
        self._directory = directory
        self._reader = fingerprint(
            FORMAT_VERSION, files.fingerprint, files.config.plain(), method.name, face
        )

    def find(self, video: Path) -> Watched | None:
        folder, version = self._folder(video), self._version(video)
        stored = list(read_records(folder))
        ends = (r for key, r in stored if key == END and r.notes["version"] == version)
        if not (end := next(ends, None)):
            return None
        return ((key, _evidence(r)) for key, r in stored if r.shard == end.shard and key != END)

    def keep(self, video: Path, watched: Watched) -> Iterator[tuple[str, Evidence]]:
        """Passes all on. It is kept only if the video is read to its end."""
        folder, version = self._folder(video), self._version(video)
        with locked(folder):
            remove_unused(folder, [])
            with new_shard(folder) as add:
                for key, evidence in watched:
                    sizes = {"frames": evidence.frames, "arrays": len(evidence.arrays)}
                    add(key, sizes, evidence.arrays)
                    yield key, evidence
                add(END, {"video": str(video.resolve()), "version": version}, [])

    def _version(self, video: Path) -> str | None:
        return content_name(video, self._folder(video) / "version")

    def _folder(self, video: Path) -> Path:
        return self._directory / fingerprint(self._reader, video.resolve())


def _evidence(record: Record) -> Evidence:
    try:
        return Evidence(record.notes["frames"], [*map(record.array, range(record.notes["arrays"]))])
    except LrkitError:
        raise LrkitError(f"{record.shard}: damaged; delete it and search again") from None
