"""`lrkit score`."""

import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from lrkit.cli.options import Json, Overwrite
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

    from lrkit.scoring import decodings, files, reports, view

    if as_json and (show or show_id):
        raise UsageError("--json prints figures only; leave out --show and --show-id")
    if data and hypotheses:
        raise UsageError("--data is for a decoding; with REF and HYP, the references are REF")
    if reference is None or hypotheses is None:
        decoding = decodings.find_decoding(reference)
        decodings.update_references(decoding, data, overwrite)
        reference, hypotheses = decoding / files.REFERENCE, decoding / files.HYPOTHESES
        out = out or decoding / files.REPORTS / ("char" if unit == "char" else "")
    reading = files.Reading(ref_format, hyp_format, markup)
    result = files.evaluate(reference, hypotheses, unit, reading, against, seed)
    shown = view.choose(result.score, show, show_id or ())
    if out:
        files.write_reports(result, out, overwrite)
    if as_json:
        print(json.dumps(result.figures))
        return
    console = Console(soft_wrap=True)
    for sentence in shown:
        console.print(*view.coloured(sentence, console.width), sep="\n")
    lines = [*reports.overview(result.score, result.system, seed), *result.comparison]
    print(*map(view.harmless, lines), sep="\n")
