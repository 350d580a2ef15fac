"""`lrkit score`, `lrkit report` and `lrkit results`."""

import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from lrkit.cli.options import Device, Grammar, Json, Lm, Overwrite, TestData
from lrkit.core.errors import UsageError

BY_NAME = "by the file's name, else text"


def score(
    reference: Annotated[
        Path | None,
        Argument(metavar="[REF]", help="Kaldi text, trn or stm; or alone, a decoding."),
    ] = None,
    hypotheses: Annotated[
        Path | None, Argument(metavar="[HYP]", help="Kaldi text, trn or ctm.")
    ] = None,
    unit: Annotated[
        Literal["word", "char"] | None,
        Option(show_default="char for Chinese and Japanese, else word"),
    ] = None,
    out: Annotated[
        Path | None, Option(help="Where reports go.", show_default="in the decoding")
    ] = None,
    data: Annotated[
        Path | None,
        Option(help="The data that the decoding is of.", show_default="where it was"),
    ] = None,
    against: Annotated[
        Path | None,
        Option(help="Another system's hypotheses or decoding: test if the difference is chance."),
    ] = None,
    show: Annotated[
        int, Option(min=0, metavar="N", help="Show the N alignments with most errors, in colour.")
    ] = 0,
    show_id: Annotated[
        list[str] | None, Option(metavar="ID", help="Show this utterance's alignment.")
    ] = None,
    ref_format: Annotated[
        Literal["text", "trn", "stm"] | None, Option(show_default=BY_NAME)
    ] = None,
    hyp_format: Annotated[
        Literal["text", "trn", "ctm"] | None, Option(show_default=BY_NAME)
    ] = None,
    markup: Annotated[
        Literal["all", "alternatives", "none"],
        Option(help="Which of { a / b } and (optional) to read in trn, stm and ctm."),
    ] = "all",
    as_json: Json = False,
    seed: Annotated[int, Option(min=0, help="For the bootstrap intervals.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Stage 7: count errors as sclite does. Without arguments, in the newest decoding in exp/."""
    from rich.console import Console

    from lrkit.scoring import files, summary

    if as_json and (show or show_id):
        raise UsageError("--json prints figures only; leave out --show and --show-id")
    if data and hypotheses:
        raise UsageError("--data is for a decoding; with REF and HYP, the references are REF")
    if reference is None or hypotheses is None:
        decoding = files.find_decoding(reference)
        files.update_references(decoding, data, overwrite)
        reference, hypotheses = decoding / files.REFERENCE, decoding / files.HYPOTHESES
        out = out or decoding / files.REPORTS / ("char" if unit == "char" else "")
    reading = files.Reading(ref_format, hyp_format, markup)
    result = files.evaluate(reference, hypotheses, unit, reading, against, seed)
    shown = summary.choose(result.score, show, show_id or ())
    if out:
        files.write_reports(result, out, overwrite)
    if as_json:
        print(json.dumps(result.figures))
        return
    console = Console(soft_wrap=True)
    for sentence in shown:
        console.print(*summary.coloured(sentence, console.width), sep="\n")
    lines = [*summary.overview(result.score, result.system, seed), *result.comparison]
    print(*map(summary.harmless, lines), sep="\n")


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
    distorted: Annotated[
        bool, Option("--distorted", help="Compare them under each of decode's distortions.")
    ] = False,
    device: Device = "auto",
) -> None:
    """Print models' test results as a Markdown table."""
    from lrkit.report import tables

    found = [tables.noise_table(models, snr, device)] if snr else []
    found += [tables.distortion_table(models, device)] if distorted else []
    print("\n\n".join(found) or tables.systems_table(models, device))
