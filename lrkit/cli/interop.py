"""`lrkit import` and `lrkit export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lrkit.cli.options import Model, Overwrite, command_group

importing = command_group("Make a model directory from another toolkit's checkpoint.")


@importing.command("auto-avsr")
def auto_avsr(
    checkpoint: Annotated[Path, Argument(help="A lip-reading model: vsr_*.pth, or a .ckpt.")],
    units: Annotated[Path, Option(help="Its units file, such as unigram5000_units.txt.")],
    out: Annotated[Path, Option(help="The model directory to write.")],
    pieces: Annotated[
        Path | None,
        Option(
            help="Its SentencePiece model, which splits text for training.",
            show_default="any beside the units",
        ),
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a model there.")] = False,
) -> None:
    """Import a checkpoint of Auto-AVSR, without running any code in it."""
    from lrkit.interop.auto_avsr import import_auto_avsr

    import_auto_avsr(checkpoint, units, out, pieces=pieces, overwrite=overwrite)


def export(
    model: Model,
    out: Annotated[Path, Option(help="The file to write.")] = Path("model.onnx"),
    overwrite: Overwrite = False,
) -> None:
    """Write a model's CTC outputs as ONNX, and check them against torch."""
    from lrkit.interop.onnx_export import export_onnx

    export_onnx(model, out, overwrite=overwrite)
