"""`lrkit score`."""

import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from lrkit.cli.options import Json


def score(
    reference: Annotated[
        Path | None, Argument(metavar="[REF]", help="A Kaldi text file, or alone, a decoding.")
    ] = None,
    hypotheses: Annotated[Path | None, Argument(metavar="[HYP]", help="A Kaldi text file.")] = None,
    unit: Annotated[
        Literal["word", "char"] | None,
        Option(show_default="char for Chinese and Japanese, else word"),
    ] = None,
    out: Annotated[
        Path | None, Option(help="Where reports go.", show_default="in the decoding")
    ] = None,
    as_json: Json = False,
    seed: Annotated[int, Option(min=0, help="For the bootstrap interval.")] = 0,
) -> None:
    """Stage 7: count errors as sclite does. Without arguments, in the newest decoding in exp/."""
    from lrkit.scoring import files, reports

    if reference is None or hypotheses is None:
        decoding = files.find_decoding(reference)
        reference, hypotheses = decoding / files.REFERENCE, decoding / files.HYPOTHESES
        out = out or decoding / files.REPORTS / ("char" if unit == "char" else "")
    result = files.score_files(reference, hypotheses, unit)
    if out:
        files.write_reports(result, str(hypotheses), out, seed)
    if as_json:
        print(json.dumps(files.figures(result, seed)))
    else:
        print(*reports.overview(result, str(hypotheses), seed), sep="\n")
