"""Finding dlib's 68-point landmark model, or fetching it."""

import bz2
import hashlib
import os
from pathlib import Path

from lrkit.core.download import download
from lrkit.core.errors import LrkitError
from lrkit.core.files import locked, write_bytes
from lrkit.core.log import log

NAME = "shape_predictor_68_face_landmarks.dat"
DEBIAN_PATH = Path("/usr/share/dlib") / NAME
URL = f"https://dlib.net/files/{NAME}.bz2"
SHA256 = "fbdc2cb80eb9aa7a758672cbfdda32ba6300efe9b6e6c7a299ff7e736b11b92f"


def find_landmark_file(given: Path | None = None) -> Path:
    """It is fetched if need be."""
    if not (path := landmark_path(given)).is_file():
        with locked(path.parent):
            _fetch(path)
    return path


def landmark_path(given: Path | None = None) -> Path:
    """The given file, $LRKIT_LANDMARK_MODEL, Debian's copy, or the place of a download."""
    if chosen := given or os.environ.get("LRKIT_LANDMARK_MODEL"):
        if not Path(chosen).is_file():
            raise LrkitError(f"{chosen}: no such landmark model")
        return Path(chosen)
    if DEBIAN_PATH.is_file():
        return DEBIAN_PATH
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lrkit" / NAME


def _fetch(path: Path) -> None:
    log.info("fetching dlib's landmark model (64 MB); its training data bars commercial use")
    archive = path.with_name(f"{NAME}.bz2")
    try:
        download(URL, archive, checksum=None)
    except LrkitError as error:
        raise LrkitError(
            f"face tracking needs {NAME}: install Debian's libdlib-data or give "
            f"--landmark-model. Fetching it failed: {error}"
        ) from None
    try:
        content = bz2.decompress(archive.read_bytes())
    except OSError, ValueError:
        content = b""
    archive.unlink()
    if hashlib.sha256(content).hexdigest() != SHA256:
        raise LrkitError(f"{URL}: the download does not match its checksum; try again")
    write_bytes(path, content)
