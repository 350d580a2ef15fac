"""The `lrkit` command."""

import logging
import os
import re
import sys
from typing import Annotated

import typer

from lrkit.cli import (
    corpora,
    data,
    decoding,
    doctor,
    interop,
    keywords,
    mining,
    scoring,
    training,
    transcription,
)
from lrkit.cli.options import command_group
from lrkit.core.bulk import collect_seldom
from lrkit.core.errors import LrkitError, UsageError
from lrkit.core.log import ConsoleHandler, log

app = command_group("Lip reading, from raw video to a scored transcript.")
app.add_typer(corpora.download, name="download", rich_help_panel="Data")
app.command(rich_help_panel="Data")(corpora.unpack)
app.add_typer(corpora.prep, name="prep", rich_help_panel="Data")
app.command(rich_help_panel="Data")(mining.mine)
app.command(rich_help_panel="Data")(mining.sync)
app.add_typer(data.app, name="data", rich_help_panel="Data")
app.command(rich_help_panel="Data")(data.extract)
app.command(rich_help_panel="Data")(data.crop)
app.command(rich_help_panel="Training")(training.pretrain)
app.command(rich_help_panel="Training")(training.train)
app.add_typer(training.lm, name="lm", rich_help_panel="Training")
app.command(rich_help_panel="Training")(training.suggest)
app.command(rich_help_panel="Training")(training.estimate)
app.command(rich_help_panel="Training")(training.info)
app.command(rich_help_panel="Training")(training.fingerprint)
for command in (decoding.tune, decoding.decode, scoring.score, transcription.transcribe):
    app.command(rich_help_panel="Reading lips")(command)
app.command(rich_help_panel="Reading lips")(transcription.align)
app.add_typer(keywords.app, name="kws", rich_help_panel="Reading lips")
app.add_typer(interop.importing, name="import", rich_help_panel="Other toolkits")
app.command(rich_help_panel="Other toolkits")(interop.export)
app.command(rich_help_panel="Analysis")(scoring.report)
app.command(rich_help_panel="Analysis")(scoring.results)
app.command(rich_help_panel="Analysis")(doctor.doctor)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"lrkit {version('lrkit')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def _shortened(message: str) -> str:
    """It may quote a line of any length."""
    return re.sub(r"(?m)^(.{1000}).{200,}(.{300})$", r"\1 ... \2", message)


def _set_up_process() -> None:
    if sys.getfilesystemencoding() == "ascii":  # tables are UTF-8, and so are the names in them
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    collect_seldom()


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        _set_up_process()
    log.setLevel(logging.DEBUG)
    log.handlers, log.propagate = [ConsoleHandler()], False
    try:
        app(arguments, prog_name="lrkit")
    except LrkitError as error:
        log.error("%s", _shortened(str(error)))
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        log.error("%s", f"{error.filename}: {error.strerror}" if error.filename else error)
        sys.exit(1)
