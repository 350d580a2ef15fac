"""`lrkit import` and `lrkit export`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from lrkit.cli.options import Model, Overwrite, command_group

importing = command_group("Make a model directory from another toolkit's checkpoint.")

Out = Annotated[Path, Option(help="The model directory to write.")]
Pieces = Annotated[
    Path | None,
    Option(
        help="Its SentencePiece model, which splits text for training.",
        show_default="any beside the units",
    ),
]
Replace = Annotated[bool, Option("--overwrite", help="Replace a model there.")]


@importing.command("auto-avsr")
def auto_avsr(
    checkpoint: Annotated[Path, Argument(help="A vsr_, asr_ or avsr_*.pth, or a .ckpt.")],
    units: Annotated[Path, Option(help="Its units file, such as unigram5000_units.txt.")],
    out: Out,
    pieces: Pieces = None,
    attention: Annotated[
        Literal["latest", "legacy"] | None,
        Option(help="The rel_pos_type that it was trained with, if its files leave a doubt."),
    ] = None,
    overwrite: Replace = False,
) -> None:
    """Import a checkpoint of Auto-AVSR, without running any code in it."""
    from lrkit.interop.auto_avsr import import_auto_avsr

    import_auto_avsr(
        checkpoint, units, out, pieces=pieces, attention=attention, overwrite=overwrite
    )


@importing.command("vsr-multilingual")
def vsr_multilingual(
    folder: Annotated[Path, Argument(help="A model's folder, with model.json and model.pth.")],
    out: Out,
    lm: Annotated[Path | None, Option(help="Its language model's folder.")] = None,
    units: Annotated[
        Path | None,
        Option(
            help="For a model of subwords, unigram5000_units.txt.",
            show_default="that of the clone that holds the folder",
        ),
    ] = None,
    pieces: Pieces = None,
    ini: Annotated[
        Path | None,
        Option(
            help="A file of the repository's configs/, for the search settings.",
            show_default="those published for the folder's name",
        ),
    ] = None,
    overwrite: Replace = False,
) -> None:
    """Import a model of Visual Speech Recognition for Multiple Languages (non-commercial)."""
    from lrkit.interop.vsr_multilingual import import_vsr_multilingual

    import_vsr_multilingual(
        folder, out, lm=lm, units=units, pieces=pieces, ini=ini, overwrite=overwrite
    )


def export(
    model: Model,
    out: Annotated[Path, Option(help="The file to write.")] = Path("model.onnx"),
    overwrite: Overwrite = False,
) -> None:
    """Write a model's CTC outputs as ONNX, and check them against torch."""
    from lrkit.interop.onnx_export import export_onnx

    export_onnx(model, out, overwrite=overwrite)
