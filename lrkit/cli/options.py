"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from lrkit.core.slurm import Cluster
    from lrkit.experiment.config import Config

Option = typer.Option


def model_directory(name: str) -> Path:
    from lrkit.experiment.model_dir import find_model

    return find_model(name)


ConfigName = Annotated[
    str, Option("--config", help="A system's name, such as lite, or a YAML file.")
]
Size = Annotated[Literal["paper", "small"], Option(help="The system's full or reduced size.")]
Changes = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting, as in train.epochs=10."),
]
Seed = Annotated[int | None, Option(min=0, help="Replaces the config's seed.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Jobs = Annotated[int | None, Option(min=1, help="Parallel processes.", show_default="all cores")]
Shards = Annotated[
    str | None,
    Option(
        "--jobs",
        metavar="N|slurm:N[,OPTION=VALUE]...",
        help="So many processes here, or Slurm tasks at a time.",
    ),
]
Overwrite = Annotated[
    bool,
    Option("--overwrite", help="Also replace files that were edited, or not written by this."),
]
OverwriteModel = Annotated[
    bool, Option("--overwrite", help="Replace a model that has other data or settings.")
]
Model = Annotated[
    Path,
    Option(
        parser=model_directory,
        metavar="MODEL",
        help="A model directory, or a Hugging Face repository.",
    ),
]
OwnModel = Annotated[Path, Option(help="A model directory.")]
LandmarkModel = Annotated[
    Path | None,
    Option(
        help="A folder with MediaPipe's face models; dlib's 68-point file; or dlib.",
        show_default="MediaPipe's",
    ),
]
MinConfidence = Annotated[
    float | None,
    Option(
        help="Leave out utterances that the model is less sure of; 0 keeps all.",
        show_default="0.45",
    ),
]
Cropped = Annotated[bool, Option("--cropped", help="The video shows only the mouth.")]
Lm = Annotated[
    str | None,
    Option(
        help="An ARPA or KenLM file, a neural LM's directory, or none.", show_default="the model's"
    ),
]
SecondLm = Annotated[
    str | None, Option(help="Another LM to use with --lm, as an LSTM with an n-gram.")
]
Lexicon = Annotated[Path | None, Option(help="Allow only the words that start its lines.")]
HotWords = Annotated[
    list[str] | None, Option("--hot-word", help="Favour this word or phrase; repeatable.")
]
Grammar = Annotated[
    str | None, Option(help="A file of allowed sentences, or none.", show_default="the model's")
]
TestData = Annotated[
    Path | None, Option("--data", show_default="the test set beside the training data")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def command_group(summary: str) -> typer.Typer:
    return typer.Typer(
        help=summary, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )


def read_jobs(text: Shards) -> int | Cluster | None:
    from lrkit.core.slurm import Cluster

    if text is None or (text.isdecimal() and int(text)):
        return int(text) if text else None
    return Cluster.parse(text)


def read_config(
    name: str, size: Size = "paper", changes: Changes = None, seed: Seed = None
) -> Config:
    from lrkit.experiment.config import load_config

    return load_config(name, size, changes or ()).replace(seed=seed)
