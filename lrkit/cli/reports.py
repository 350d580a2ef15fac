"""`lrkit report` and `lrkit results`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lrkit.cli.options import Device, Grammar, Lm, Overwrite, TestData


def report(
    model: Annotated[Path, Argument(metavar="EXP", help="A model directory.")],
    data: TestData = None,
    out: Annotated[Path | None, Option(show_default="EXP/report.html")] = None,
    lm: Lm = None,
    grammar: Grammar = None,
    sample: Annotated[
        int, Option(min=1, help="Utterances on which beams, noise and shifts are tried.")
    ] = 200,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Analyse a recogniser's training, errors and attention, in one HTML file."""
    from lrkit.report.page import write_report

    page = write_report(
        model, data=data, out=out, lm=lm, grammar=grammar, sample=sample, device=device,
        overwrite=overwrite,
    )  # fmt: skip
    print(page)


def results(
    models: Annotated[list[Path], Argument(metavar="EXP...", help="Model directories.")],
    snr: Annotated[
        list[float] | None, Option(help="Compare them in babble at this many dB; repeatable.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Print models' test results as a Markdown table."""
    from lrkit.report import tables

    print(tables.noise_table(models, snr, device) if snr else tables.systems_table(models, device))
