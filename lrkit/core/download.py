"""Downloads that resume after an interruption and are checked before they are used."""

import errno
import json
import time
from collections.abc import Callable
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from http.client import HTTPException, IncompleteRead
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from lrkit.core.errors import LrkitError
from lrkit.core.fingerprint import file_digest
from lrkit.core.log import log, progress

TIMEOUT_SECONDS = 60
ATTEMPTS = 4
LONGEST_WAIT_SECONDS = 600
DISK_FAULTS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS


def fetch_json(url: str) -> Any:
    def read() -> bytes:
        with _open(url) as response:
            return response.read()

    try:
        return json.loads(_retrying(url, read))
    except ValueError as error:
        raise LrkitError(f"{url}: cannot read it: {error}") from None


def download(url: str, path: Path, checksum: str | None) -> None:
    """Fetch `url` to `path`, which appears only if it matches `checksum` ("md5:0a1b...")."""
    if path.is_file() and _matches(path, checksum):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.part")
    try:
        _retrying(url, lambda: _continue_download(url, partial))
    except OSError as error:
        raise LrkitError(f"{partial}: {error.strerror}; run it again to resume") from None
    if not _matches(partial, checksum):
        partial.unlink()
        raise LrkitError(f"{url}: the download does not match its checksum; try again")
    partial.replace(path)


def _open(url: str, start: int = 0) -> Any:
    # Some servers refuse Python's own User-Agent.
    request = Request(url, headers={"User-Agent": f"lrkit/{version('lrkit')}"})
    if start:
        request.add_header("Range", f"bytes={start}-")
    return urlopen(request, timeout=TIMEOUT_SECONDS)


def _retrying[T](url: str, fetch: Callable[[], T]) -> T:
    attempt = 1
    while True:
        try:
            return fetch()
        except (OSError, HTTPException) as error:
            if getattr(error, "errno", None) in DISK_FAULTS:
                raise
            wait = attempt**2 - 1.0
            if isinstance(error, HTTPError):
                error.close()
                if 400 <= error.code < 500 and error.code not in (408, 429):
                    raise LrkitError(f"{url}: {error}") from None
                wait = max(wait, _asked_wait(error.headers.get("Retry-After", "").strip()))
            if attempt == ATTEMPTS or wait > LONGEST_WAIT_SECONDS:
                when = f" in {wait / 60:.0f} minutes" if wait > LONGEST_WAIT_SECONDS else ""
                raise LrkitError(f"{url}: {error}; run the command again{when} to resume") from None
            log.warning("%s: %s; trying again in %.0f s", url, error, wait)
        time.sleep(wait)
        attempt += 1


def _asked_wait(retry_after: str) -> float:
    """The header has seconds or a date."""
    if retry_after.isdecimal():
        return float(retry_after)
    date = parsedate_tz(retry_after)
    return mktime_tz(date) - time.time() if date else 0


def _matches(path: Path, checksum: str | None) -> bool:
    algorithm, _, expected = (checksum or "").partition(":")
    return checksum is None or file_digest(path, algorithm) == expected


def _continue_download(url: str, partial: Path) -> None:
    have = partial.stat().st_size if partial.exists() else 0
    try:
        response = _open(url, have)
    except HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            error.close()
            return  # nothing is left to fetch
        raise
    if response.status != HTTPStatus.PARTIAL_CONTENT:
        have = 0
    with (
        response,
        partial.open("ab" if have else "wb") as out,
        progress(partial.stem, have + (response.length or 0), have) as advance,
    ):
        while block := response.read(1 << 20):
            out.write(block)
            advance(len(block))
        if response.length:  # read(n) ends quietly when the connection drops
            raise IncompleteRead(b"", response.length)
