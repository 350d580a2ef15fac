"""`lrkit mine` and `lrkit sync`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from lrkit.cli.options import (
    Device,
    Json,
    LandmarkModel,
    Overwrite,
    Shards,
    model_directory,
    read_jobs,
)
from lrkit.core.errors import LrkitError, MediaError
from lrkit.core.log import log

MOST_VIDEOS = 100

if TYPE_CHECKING:
    from lrkit.sync.offset import Sync

SyncModel = Annotated[
    Path | None,
    Option(
        parser=model_directory,
        metavar="MODEL",
        help="A sync network: a model directory, or a Hugging Face repository.",
        show_default="the one that ships with lrkit",
    ),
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
    grammar: Annotated[
        Path | None,
        Option(help="What is said in those: a grammar, or a model directory that stores one."),
    ] = None,
    max_lag: Annotated[float, Option(help="Seconds to search round a sentence's time.")] = 20,
    max_characters: Annotated[int, Option(help="Of a sentence.")] = 100,
    max_seconds: Annotated[float, Option(help="Of a sentence.")] = 10,
    sync_model: SyncModel = None,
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
    from lrkit.experiment.device import choose_device
    from lrkit.mining import pipeline
    from lrkit.mining.grammar import read_patterns
    from lrkit.mining.settings import MiningSettings
    from lrkit.sync.model import load_sync_model

    choose_device(device)
    settings = MiningSettings().replace(
        language=language.lower(), aligner=aligner, transcriber=transcriber, max_lag=max_lag,
        max_characters=max_characters, max_seconds=max_seconds,
        grammar=read_patterns(grammar) if grammar else None,
    )  # fmt: skip
    summary = pipeline.mine(
        videos,
        out,
        settings,
        load_sync_model(sync_model, device),
        device=device,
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
    videos: Annotated[list[Path], Argument(help="Videos of any length.")],
    out: Annotated[
        Path | None, Option(help="Write a copy with the offset undone: a file, or a folder.")
    ] = None,
    model: SyncModel = None,
    as_json: Json = False,
    overwrite: Overwrite = False,
    landmark_model: LandmarkModel = None,
    device: Device = "auto",
) -> None:
    """Measure how late the audio of each video is, and correct that in a copy."""
    from lrkit.media.faces import load_face_finder
    from lrkit.media.landmark_file import find_landmark_file
    from lrkit.sync.model import load_sync_model
    from lrkit.sync.offset import copy_paths, find_offset, write_in_step

    videos, refused = list(dict.fromkeys(videos)), False
    copies = copy_paths(videos, out, overwrite) if out else {}
    network = load_sync_model(model, device)
    finder = load_face_finder(find_landmark_file(landmark_model))
    for video in videos:
        try:
            found = find_offset(video, network, finder)
            if as_json:
                stretches = {"stretches": [stretch._asdict() for stretch in found.stretches]}
                print(json.dumps({"video": str(video)} | found._asdict() | stretches), flush=True)
            else:
                lines = [f"{video}\t{line}" if videos[1:] else line for line in _sync_lines(found)]
                print(*lines, sep="\n", flush=True)
            if out:
                write_in_step(video, found, copies[video], overwrite)
                log.info("wrote %s", copies[video])
        except MediaError as error:
            log.error("%s", error)
            refused = True
    raise Exit(int(refused))


def _sync_lines(found: Sync) -> Iterator[str]:
    if found.offset is None:
        yield "offset      unknown (none fits well)"
    else:
        meaning = "in step" if not found.offset else "late" if found.offset > 0 else "early"
        yield f"offset      {found.offset:+.2f} s (the sound is {meaning})"
    yield f"confidence  {found.confidence:.2f}"
    yield f"a face in view speaks {found.in_step:.0%} of the sound"
    for start, end, offset in found.stretches if len(found.stretches) > 1 else ():
        yield f"from {start:.1f} to {end:.1f} s: {offset:+.2f} s"
