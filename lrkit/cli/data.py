"""`lrkit data`, `lrkit extract` and `lrkit crop`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

from lrkit.cli.options import (
    Changes,
    Jobs,
    LandmarkModel,
    Overwrite,
    Shards,
    Size,
    command_group,
    read_config,
    read_jobs,
)
from lrkit.core.errors import UsageError

if TYPE_CHECKING:
    from lrkit.experiment.config import Config

app = command_group("Check, repair, cut and join data directories.")

Face = Annotated[
    int | None,
    Option(min=0, help="Of several faces, read this one, counted from the left. 0: the speaker."),
]


@app.command()
def validate(directory: Path) -> None:
    """Check a directory against Kaldi's rules, and that its files exist."""
    from lrkit.data import validate

    print(f"{directory} is valid: {validate.validate(directory)} utterances")


@app.command()
def fix(directory: Path) -> None:
    """Sort the tables and drop incomplete utterances. The old tables are kept in .backup."""
    from lrkit.data import operations

    operations.fix(directory)


@app.command()
def subset(
    source: Path,
    target: Path,
    utt_list: Annotated[Path | None, Option(help="Keep the ids that start its lines.")] = None,
    speaker: Annotated[list[str] | None, Option(help="Keep this speaker; repeatable.")] = None,
    count: Annotated[int | None, Option(min=1, help="Keep so many, at random.")] = None,
    seed: int = 0,
    overwrite: Overwrite = False,
) -> None:
    """Copy some of the utterances to a new directory."""
    from lrkit.data import operations
    from lrkit.features.store import link_features

    operations.subset(
        source, target, utterance_list=utt_list, speakers=speaker or (), count=count, seed=seed,
        overwrite=overwrite,
    )  # fmt: skip
    link_features([source], target)


@app.command()
def combine(target: Path, sources: list[Path], overwrite: Overwrite = False) -> None:
    """Join directories into a new one."""
    from lrkit.data import operations
    from lrkit.features.store import link_features

    operations.combine(target, sources, overwrite)
    link_features(sources, target)


def extract(
    directories: Annotated[list[Path], Argument(help="Data directories.")],
    config: Annotated[str | None, Option(help="Crop for this system or YAML file.")] = None,
    model: Annotated[str | None, Option(help="Crop as this model was trained.")] = None,
    size: Size = "paper",
    changes: Changes = None,
    jobs: Shards = None,
    landmark_model: LandmarkModel = None,
    landmarks: Annotated[
        Path | None,
        Option(help="A folder of Auto-AVSR's or AV-HuBERT's .pkl landmarks, in place of tracking."),
    ] = None,
    face: Face = None,
    min_kept: Annotated[float, Option(min=0, max=1, help="Fail if less is usable.")] = 0.5,
    store: Annotated[
        Literal["lossless", "compact"] | None,
        Option(help="compact is lossy and far smaller.", show_default="as stored, or lossless"),
    ] = None,
    allow_pipes: Annotated[
        bool, Option("--allow-pipes", help="Run the shell commands in wav.scp and video.scp.")
    ] = False,
) -> None:
    """Stage 2: track faces, and store mouth crops and audio."""
    if (config is None) == (model is None) or (model and changes):
        raise UsageError("give either --config, with any --set, or --model")
    from lrkit.features import extract
    from lrkit.sync.detection import SpeakerScorer

    system = _system(config, model, size, changes)
    for directory in directories:
        extract.extract(
            directory, system.crop, jobs=read_jobs(jobs), landmark_model=landmark_model,
            min_kept=min_kept, modality=system.model.modality, form=store,
            allow_pipes=allow_pipes, face=face, landmarks=landmarks, make_scorer=SpeakerScorer,
        )  # fmt: skip


def crop(
    videos: Annotated[list[Path], Argument(help="Videos of any length.")],
    out: Annotated[Path, Option(help="The folder for each video's NAME.mp4 and NAME.tsv.")],
    config: Annotated[str | None, Option(help="Crop for this system or YAML file.")] = None,
    model: Annotated[str | None, Option(help="Crop as this model was trained.")] = None,
    size: Size = "paper",
    changes: Changes = None,
    face: Face = None,
    landmark_model: LandmarkModel = None,
    jobs: Jobs = None,
    overwrite: Overwrite = False,
) -> None:
    """Write videos of the mouth alone, by default at 96x96 as other lip-reading tools take them."""
    if (config and model) or (changes and not config):
        raise UsageError("give either --config, with any --set, or --model")
    from lrkit.media.crop import STANDARD_CROP
    from lrkit.media.mouth_video import crop_videos
    from lrkit.sync.detection import SpeakerScorer

    settings = _system(config, model, size, changes).crop if config or model else STANDARD_CROP
    refused = crop_videos(
        videos, out, settings, face=face, landmark_model=landmark_model, overwrite=overwrite,
        jobs=jobs, make_scorer=SpeakerScorer,
    )  # fmt: skip
    raise Exit(int(bool(refused)))


def _system(config: str | None, model: str | None, size: Size, changes: Changes) -> Config:
    if not model:
        return read_config(str(config), size, changes)
    from lrkit.experiment.model_dir import ModelDir, find_model

    return ModelDir(find_model(model)).config
