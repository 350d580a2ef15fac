"""`lrkit mine` and `lrkit sync`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lrkit.cli.options import Device, Json, LandmarkModel, Shards, model_directory, read_jobs
from lrkit.core.errors import LrkitError
from lrkit.core.log import log

MOST_VIDEOS = 100

SyncModel = Annotated[
    Path | None,
    Option(
        parser=model_directory,
        metavar="MODEL",
        help="A sync network: a model directory, or a Hugging Face repository.",
        show_default="one that learns from the footage",
    ),
]
SyncChanges = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change how that learns, as in sync.epochs=4."),
]


def mine(
    videos: Annotated[list[Path], Argument(help="Videos of any length, or folders of them.")],
    out: Annotated[Path, Option(help="The data directory to write.")],
    subtitles: Annotated[
        list[Path] | None,
        Option(help="SRT or WebVTT; one for each video.", show_default="those beside each"),
    ] = None,
    language: Annotated[str, Option(help="The code of the spoken language.")] = "en",
    aligner: Annotated[
        str | None,
        Option(help="A CTC recogniser of it.", show_default="facebook/wav2vec2-base-960h"),
    ] = None,
    transcriber: Annotated[
        str | None,
        Option(help="Whisper, for videos without subtitles.", show_default="openai/whisper-small"),
    ] = None,
    max_lag: Annotated[float, Option(help="Seconds to search round a sentence's time.")] = 20,
    max_characters: Annotated[int, Option(help="Of a sentence.")] = 100,
    max_seconds: Annotated[float, Option(help="Of a sentence.")] = 10,
    sync_model: SyncModel = None,
    changes: SyncChanges = None,
    dev_list: Annotated[Path | None, Option(help="The videos for dev, one on each line.")] = None,
    test_list: Annotated[Path | None, Option(help="Those for test.")] = None,
    min_kept: Annotated[
        float, Option(min=0, max=1, help="Fail if less than this share of the videos can be used.")
    ] = 0.5,
    jobs: Shards = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace tables that were made from other videos.")
    ] = False,
    landmark_model: LandmarkModel = None,
    device: Device = "auto",
) -> None:
    """Build a corpus from raw footage: sentences, word times and the face that speaks."""
    from lrkit.mining import pipeline
    from lrkit.mining.self_training import Syncing
    from lrkit.mining.settings import MiningSettings

    settings = MiningSettings().replace(
        language=language.lower(), aligner=aligner, transcriber=transcriber, max_lag=max_lag,
        max_characters=max_characters, max_seconds=max_seconds,
    )  # fmt: skip
    summary = pipeline.mine(
        videos,
        out,
        settings,
        Syncing.choose(sync_model, changes or (), device),
        subtitles=subtitles or (),
        lists={"dev": dev_list, "test": test_list},
        min_kept=min_kept,
        jobs=read_jobs(jobs),
        landmark_model=landmark_model,
        overwrite=overwrite,
    )
    print(*summary.lines(MOST_VIDEOS), sep="\n")
    log.info("review the sentences in %s", out / "review.html")
    if not summary.totals["kept"]["count"] + summary.totals["audio_only"]["count"]:
        raise LrkitError(f"{out}: no sentence was kept; {out / 'rejected'} has the reasons")


def sync(
    video: Path,
    model: SyncModel = None,
    changes: SyncChanges = None,
    as_json: Json = False,
    landmark_model: LandmarkModel = None,
    device: Device = "auto",
) -> None:
    """Say how far a video's sound is from its lips, and how sure that is."""
    from lrkit.mining.offset import find_offset
    from lrkit.mining.self_training import Syncing

    found = find_offset(video, Syncing.choose(model, changes or (), device), landmark_model)
    if as_json:
        stretches = [stretch._asdict() for stretch in found.stretches]
        figures = {"offset": found.seconds, "confidence": found.confidence}
        print(json.dumps(figures | {"in_step": found.in_step, "stretches": stretches}))
        return
    meaning = "in step" if not found.seconds else "late" if found.seconds > 0 else "early"
    verdict = (
        f"the sound is {meaning}" if found.confidence >= 0.5 else "a guess: no offset fits well"
    )
    print(f"offset      {found.seconds:+.2f} s ({verdict})")
    print(f"confidence  {found.confidence:.2f}")
    print(f"a face in view speaks {found.in_step:.0%} of the sound")
    for start, end, offset in found.stretches if len(found.stretches) > 1 else ():
        print(f"from {start:.1f} to {end:.1f} s: {offset:+.2f} s")
