"""Reading text, and writing files so that a reader sees the old one or the new one, whole."""

import json
import math
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lrkit.core.errors import LrkitError

MAX_LINE = 50_000_000
"""In characters. One line of a spk2utt may name a million utterances."""
MAX_WHOLE_BYTES = 500_000_000
BLOCK = 1 << 16
SEARCHED_FOR_LEFTOVERS = 500
INVISIBLE = re.compile(
    "[\u00ad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff]"
    "|(?<![\u0590-\U0010ffff])[\u200c\u200d](?![\u0590-\U0010ffff])"
)
"""Soft hyphens, zero-width spaces and direction marks. Joiners are spelling in Persian and Indic
scripts, so they count only among Latin, Greek or Cyrillic letters."""


def require_size(path: Path, most_bytes: float) -> None:
    if path.stat().st_size > most_bytes:
        most = f"{most_bytes / 1e6:g} MB" if most_bytes >= 1e6 else f"{most_bytes / 1e3:g} kB"
        raise LrkitError(f"{path}: too large; such a file can have at most {most}")


def _blocks(path: Path, most_bytes: float) -> Iterator[str]:
    """Many whole lines at a time, so that the checks cost nothing for each."""
    try:
        require_size(path, most_bytes)
        with path.open(encoding="utf-8-sig") as file:
            while block := file.read(BLOCK):
                if "\0" in block:
                    raise UnicodeError
                room = MAX_LINE - len(block.rpartition("\n")[2])
                if len(rest := file.readline(room + 1)) > room and not rest.endswith("\n"):
                    raise LrkitError(f"{path}: a line has more than {MAX_LINE:,} characters")
                if "\0" in rest:
                    raise UnicodeError
                yield block + rest
    except UnicodeError:
        raise LrkitError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise LrkitError(f"{path}: {error.strerror}") from None


def read_text(path: Path, most_bytes: float = MAX_WHOLE_BYTES) -> str:
    return "".join(_blocks(path, most_bytes))


def read_lines(path: Path, most_bytes: float = math.inf) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, stripped, with its number."""
    number = 0
    for block in _blocks(path, most_bytes):
        # Files that were joined with `cat` each bring their byte order mark.
        unmarked = block.removeprefix("\ufeff").replace("\n\ufeff", "\n")
        for line in unmarked.removesuffix("\n").split("\n"):
            number += 1
            if stripped := line.strip():
                yield number, stripped


def read_json(path: Path, most_bytes: float = MAX_WHOLE_BYTES) -> Any:
    try:
        return json.loads(read_text(path, most_bytes))
    except json.JSONDecodeError as error:
        raise LrkitError(f"{path}:{error.lineno}: damaged JSON ({error.msg})") from None
    except ValueError:
        raise LrkitError(f"{path}: damaged JSON (a number has too many digits)") from None
    except RecursionError:
        raise LrkitError(f"{path}: damaged JSON (nested too deeply)") from None


@contextmanager
def open_tensors(path: Path, framework: str) -> Iterator[Any]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, framework) as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise LrkitError(f"{path}: missing or damaged ({error})") from None


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = temporary_name(path)
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
        remove_leftovers(path)
    except OSError as error:
        raise LrkitError(f"{path}: cannot write it: {error.strerror or error}") from None
    except UnicodeEncodeError as error:
        raise LrkitError(f"{path}: cannot write it: {error.object[:200]!a} is not UTF-8") from None
    finally:
        temporary.unlink(missing_ok=True)


def temporary_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}.tmp")


def remove_leftovers(path: Path) -> None:
    """Of processes that were killed while writing it. A huge folder is not searched to its end."""
    with os.scandir(path.parent) as entries:
        names = [entry.name for entry in islice(entries, SEARCHED_FOR_LEFTOVERS)]
    # An atomic writer that is given a temporary path makes a temporary name from that.
    pattern = re.compile(rf"\.+{re.escape(path.name)}\.(\d+)(\.tmp\.\d+)?\.tmp")
    for name in names:
        if (found := pattern.fullmatch(name)) and _has_ended(int(found[1])):
            with suppress(FileNotFoundError):
                remove(path.with_name(name))


def _has_ended(process: int) -> bool:
    try:
        if os.name == "posix":  # elsewhere this would not only ask
            os.kill(process, 0)
    except (OSError, OverflowError) as error:
        return isinstance(error, ProcessLookupError)
    return False


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as temporary:
        temporary.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with atomic(path) as temporary, temporary.open("w", encoding="utf-8", newline="\n") as out:
        out.writelines(f"{line}\n" for line in lines)


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def copy_file(source: Path, target: Path) -> None:
    with atomic(target) as temporary:
        shutil.copyfile(source, temporary)


def remove(path: Path) -> None:
    """Delete a file, or a directory with all that is in it."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Be the only writer of `directory`. The lock dies with the process."""
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise LrkitError(f"{directory}: another lrkit command is writing here") from None
    try:
        yield
    finally:
        lock.release()


def visible(text: str) -> str:
    return text if text.isascii() else INVISIBLE.sub("", text)
