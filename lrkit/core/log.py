"""Messages and progress bars on standard error, with a copy of the messages in a stage's log."""

import logging
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.console import Console

from lrkit.core.errors import LrkitError

log = logging.getLogger("lrkit")
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class ConsoleHandler(logging.Handler):
    """Prints through the console, which keeps messages clear of a live progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR:
            console.print(f"error: {record.getMessage()}", style="red")
        elif record.levelno >= logging.WARNING:
            console.print(f"warning: {record.getMessage()}", style="yellow")
        elif record.levelno >= logging.INFO:
            console.print(record.getMessage())


class _LogFile(logging.FileHandler):
    """On a full disk, the error to report is that of the stage's own files."""

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def stage_log(path: Path) -> Iterator[None]:
    """Append the command line, and then all messages of the block, to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = _LogFile(path, encoding="utf-8", errors="backslashreplace")
    handler.stream.write(f"# {shlex.join([Path(sys.argv[0]).name, *sys.argv[1:]])}\n")  # type: ignore[union-attr]
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    try:
        yield
    except LrkitError as error:
        log.debug("failed: %s", error)
        raise
    finally:
        log.removeHandler(handler)
        handler.close()


@contextmanager
def silenced() -> Iterator[None]:
    before, console.quiet = console.quiet, True
    try:
        yield
    finally:
        console.quiet = before


@contextmanager
def progress(description: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Show a bar on a terminal. Yields the function that advances it."""
    from rich.progress import Progress

    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=total, completed=done)
        yield lambda amount: bar.advance(task, amount)
