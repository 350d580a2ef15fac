"""Kaldi's entries in place of files: `wav.ark:14`, and commands such as `sox in.flac -t wav - |`.

Commands run only on request.
"""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from lrkit.core.errors import MediaError
from lrkit.data.directory import is_command
from lrkit.data.tables import split_entry
from lrkit.media.container import require_file

KEPT_OUTPUTS = 2
"""A recording's picture and sound, which all its segments share."""


class Pipes:
    def __init__(self, scratch: Path):
        self._scratch, self._outputs, self._runs = scratch, dict[str, Path](), 0

    def output(self, entry: str) -> Path:
        """A file with what a command writes, or with the recording at a place in an ark file."""
        if entry not in self._outputs:
            if len(self._outputs) == KEPT_OUTPUTS:
                self._outputs.pop(next(iter(self._outputs))).unlink()
            self._runs += 1
            write = _run if is_command(entry) else _copy_from_ark
            self._outputs[entry] = write(entry, self._scratch / f"{self._runs}.out")
        return self._outputs[entry]

    def explain(self, error: MediaError) -> str:
        """The message, with entries where it names their files."""
        message = str(error)
        for entry, path in self._outputs.items():
            name = f"the output of `{entry}`" if is_command(entry) else entry
            message = message.replace(str(path), name)
        return message


@contextmanager
def open_pipes() -> Iterator[Pipes]:
    with TemporaryDirectory(prefix="lrkit-") as scratch:
        yield Pipes(Path(scratch))


def _run(command: str, path: Path) -> Path:
    shell = ["bash", "-o", "pipefail", "-c", command.removesuffix("|")]
    with path.open("wb") as out:
        ran = subprocess.run(shell, stdin=subprocess.DEVNULL, stdout=out, stderr=subprocess.PIPE)
    if ran.returncode:
        path.unlink()
        said = " ".join(ran.stderr.decode(errors="replace").split())[-200:]
        raise MediaError(f"`{command}` failed with status {ran.returncode}: {said}")
    return path


def _copy_from_ark(entry: str, path: Path) -> Path:
    """Kaldi stores a WAV file as it is. ESPnet puts `AUDIO` and a size before WAV or FLAC."""
    name, place = split_entry(entry)
    require_file(ark := Path(name))
    try:
        with ark.open("rb") as file:
            file.seek(start := min(int(place[1:]), end := ark.stat().st_size))
            header, size = file.read(16).ljust(16), 0
            if header.startswith(b"RIFF"):
                size = 8 + int.from_bytes(header[4:8], "little")
            elif header.startswith(b"AUDIO"):
                start += 6 + header[5]
                size = int.from_bytes(header[6 : 6 + header[5]], "little")
            if not 0 < size <= end - start:
                raise MediaError(f"{entry}: expected a recording there, and found none whole")
            file.seek(start)
            sound = file.read(size)
    except OSError as error:
        raise MediaError(f"{entry}: cannot be read ({error.strerror})") from None
    path.write_bytes(sound)
    return path
