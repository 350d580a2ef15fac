"""Fetching GRID from its Zenodo record, which gives each archive's checksum."""

from collections.abc import Iterable
from pathlib import Path

from lrkit.core.download import download, fetch_json
from lrkit.core.errors import LrkitError, some
from lrkit.core.files import locked, read_lines, write_lines
from lrkit.core.log import log, stage_log
from lrkit.core.unpacking import unpack_archive

RECORD_URL = "https://zenodo.org/api/records/3625687"


def download_grid(out: Path, talkers: Iterable[int], record_url: str = RECORD_URL) -> None:
    """Unpack the alignments and the talkers' video in `out`. The sound is in the video."""
    archives = ["alignments.zip", *(f"s{talker}.zip" for talker in talkers)]
    with locked(out), stage_log(out / "log" / "download.log"):
        wanted = [name for name in archives if not _is_unpacked(out, name)]
        if not wanted:
            log.info("%s is up to date", out)
            return
        files = _list_files(record_url)
        if absent := [name for name in wanted if name not in files]:
            raise LrkitError(f"{record_url}: the record has no {some(absent)}")
        log.info("GRID is by Cooke, Barker, Cunningham and Shao (2006), under CC BY 4.0")
        for name in wanted:
            url, checksum = files[name]
            download(url, out / name, checksum)
            _unpack(out / name)
            log.info("%s: verified and unpacked", name)


def _list_files(record_url: str) -> dict[str, tuple[str, str]]:
    try:
        files = fetch_json(record_url)["files"]
        return {file["key"]: (file["links"]["self"], file["checksum"]) for file in files}
    except KeyError, TypeError:
        raise LrkitError(f"{record_url}: not a Zenodo record") from None


def _manifest(out: Path, archive: str) -> Path:
    return out / ".unpacked" / archive


def _is_unpacked(out: Path, archive: str) -> bool:
    manifest = _manifest(out, archive)
    return manifest.exists() and all((out / name).exists() for _, name in read_lines(manifest))


def _unpack(archive: Path) -> None:
    out = archive.parent
    _manifest(out, archive.name).unlink(missing_ok=True)
    write_lines(_manifest(out, archive.name), unpack_archive([archive], out))
    archive.unlink()
