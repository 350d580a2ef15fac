"""Downloads that resume after an interruption and are checked before they are used."""

import json
import time
from http import HTTPStatus
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from lrkit.core.errors import LrkitError
from lrkit.core.fingerprint import file_digest
from lrkit.core.log import log, progress

TIMEOUT_SECONDS = 60
ATTEMPTS = 4


def fetch_json(url: str) -> Any:
    try:
        with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            return json.load(response)
    except (OSError, HTTPException, ValueError) as error:
        raise LrkitError(f"{url}: cannot read it: {error}") from None


def download(url: str, path: Path, checksum: str | None) -> None:
    """Fetch `url` to `path`, which appears only if it matches `checksum` ("md5:0a1b...")."""
    if path.is_file() and _matches(path, checksum):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.part")
    for attempt in range(1, ATTEMPTS + 1):
        try:
            _continue_download(url, partial)
            break
        except (OSError, HTTPException) as error:
            final = isinstance(error, HTTPError) and error.code in (403, 404, 410)
            if final or attempt == ATTEMPTS:
                raise LrkitError(f"{url}: {error}; run the command again to resume") from None
            log.warning("%s: %s; resuming", url, error)
            time.sleep(attempt**2 - 1)
    if not _matches(partial, checksum):
        partial.unlink()
        raise LrkitError(f"{url}: the download does not match its checksum; try again")
    partial.replace(path)


def _matches(path: Path, checksum: str | None) -> bool:
    algorithm, _, expected = (checksum or "").partition(":")
    return checksum is None or file_digest(path, algorithm) == expected


def _continue_download(url: str, partial: Path) -> None:
    have = partial.stat().st_size if partial.exists() else 0
    request = Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    try:
        response = urlopen(request, timeout=TIMEOUT_SECONDS)
    except HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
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
