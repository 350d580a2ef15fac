"""Kaldi's commands in place of files: `sox in.flac -t wav - |`. They run only on request."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from lrkit.core.errors import MediaError

KEPT_OUTPUTS = 2
"""A recording's picture and sound, which all its segments share."""


class Pipes:
    def __init__(self, scratch: Path):
        self._scratch, self._outputs, self._runs = scratch, dict[str, Path](), 0

    def output(self, command: str) -> Path:
        """A file with what the command writes."""
        if command not in self._outputs:
            if len(self._outputs) == KEPT_OUTPUTS:
                self._outputs.pop(next(iter(self._outputs))).unlink()
            self._runs += 1
            self._outputs[command] = _run(command, self._scratch / f"{self._runs}.out")
        return self._outputs[command]

    def explain(self, error: MediaError) -> str:
        """The message, with commands where it names their outputs."""
        message = str(error)
        for command, path in self._outputs.items():
            message = message.replace(str(path), f"the output of `{command}`")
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
