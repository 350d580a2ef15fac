"""`lrkit download`, `lrkit unpack` and `lrkit prep`."""

from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from lrkit.cli.options import Jobs, command_group

download = command_group("Stage 0: fetch a corpus.")
prep = command_group("Stage 1: write a corpus as train, dev and test data directories.")

Data = Annotated[Path, Argument(help="Where train, dev and test are written.")]
Source = Annotated[Path, Argument(help="The unpacked corpus. Nothing is written there.")]
Pretrain = Annotated[bool, Option(help="Write the pretrain set too, cut into segments.")]
MaxSeconds = Annotated[float, Option(min=1, max=600, help="Of a pretrain segment.")]
Column = Annotated[
    str | None,
    Option(help="The table's column, by heading or number from 1.", show_default="by its heading"),
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Discard corrections, and replace others' data directories.")
]
SPEAKERS_HELP = "Talkers, such as 1,2,20-22, or all."


@download.command("grid")
def download_grid(
    out: Annotated[Path, Argument(help="Where the corpus is unpacked.")],
    speakers: Annotated[str, Option(help=SPEAKERS_HELP)] = "1",
    record_url: Annotated[
        str | None, Option(envvar="LRKIT_GRID_RECORD", help="A mirror of the Zenodo record.")
    ] = None,
) -> None:
    """GRID's video and alignments, from Zenodo record 3625687."""
    from lrkit.corpora import grid

    talkers = grid.parse_talkers(speakers)
    grid.download_grid(out, talkers, record_url or grid.RECORD_URL)


def unpack(
    corpus: Literal["lrs2", "lrs3", "lrw", "cmlr"],
    source: Annotated[Path, Argument(help="The folder of downloaded archives and lists.")],
    out: Annotated[Path, Argument(help="Where the corpus is unpacked.")],
    overwrite: Annotated[bool, Option("--overwrite", help="Replace edited files too.")] = False,
) -> None:
    """Stage 0: unpack a licensed corpus, or say where to apply for it."""
    from lrkit.corpora import licensed

    licensed.unpack(import_module(f"lrkit.corpora.{corpus}").ARCHIVES, source, out, overwrite)


@prep.command("grid")
def prep_grid(
    source: Annotated[Path, Argument(help="The corpus, as Zenodo or Sheffield packs it.")],
    data: Data,
    protocol: Annotated[
        Literal["overlapped", "unseen"],
        Option(help="Test on other sentences of each talker, or on talkers 1, 2, 20 and 22."),
    ] = "overlapped",
    speakers: Annotated[str | None, Option(help=SPEAKERS_HELP, show_default="those found")] = None,
    test_list: Annotated[Path | None, Option(help="The test clips, one s1/bbaf2n a line.")] = None,
    dev_fraction: Annotated[float, Option(min=0, max=0.9, help="Cut from train.")] = 0.05,
    seed: Annotated[int, Option(help="Chooses the dev set; the test set is fixed.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """The GRID corpus."""
    from lrkit.corpora import grid

    grid.prepare(
        source,
        data,
        protocol=protocol,
        talkers=grid.parse_talkers(speakers) if speakers else None,
        test_list=test_list,
        dev_fraction=dev_fraction,
        seed=seed,
        overwrite=overwrite,
    )


@prep.command("lrs2")
def prep_lrs2(
    source: Source,
    data: Data,
    pretrain: Pretrain = True,
    max_seconds: MaxSeconds = 15,
    overwrite: Overwrite = False,
) -> None:
    """LRS2, with the test set's NF and MV subsets."""
    from lrkit.corpora import lrs2

    lrs2.prepare(source, data, pretrain=pretrain, max_seconds=max_seconds, overwrite=overwrite)


@prep.command("lrs3")
def prep_lrs3(
    source: Source,
    data: Data,
    pretrain: Pretrain = True,
    max_seconds: MaxSeconds = 15,
    dev_fraction: Annotated[float, Option(min=0, max=0.9, help="Of trainval's talks.")] = 0.04,
    dev_list: Annotated[Path | None, Option(help="Take these trainval clips instead.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """LRS3, with a dev set of whole talks."""
    from lrkit.corpora import lrs3

    lrs3.prepare(
        source, data, pretrain=pretrain, max_seconds=max_seconds, dev_fraction=dev_fraction,
        dev_list=dev_list, overwrite=overwrite,
    )  # fmt: skip


@prep.command("lrw")
def prep_lrw(source: Source, data: Data, overwrite: Overwrite = False) -> None:
    """LRW's word clips, with their word boundaries."""
    from lrkit.corpora import lrw

    lrw.prepare(source, data, overwrite=overwrite)


@prep.command("cmlr")
def prep_cmlr(source: Source, data: Data, overwrite: Overwrite = False) -> None:
    """CMLR's Mandarin sentences."""
    from lrkit.corpora import cmlr

    cmlr.prepare(source, data, overwrite=overwrite)


@prep.command("folder")
def prep_folder(
    source: Annotated[Path, Argument(help="Videos and transcripts. Nothing is written there.")],
    data: Data,
    table: Annotated[
        Path | None, Option(help="A CSV or TSV of transcripts.", show_default="the folder's")
    ] = None,
    file_column: Column = None,
    text_column: Column = None,
    speaker_column: Column = None,
    split_column: Column = None,
    test_list: Annotated[
        Path | None, Option(help="The test clips, one a line.", show_default="any test.list")
    ] = None,
    dev_list: Annotated[
        Path | None, Option(help="The dev clips, one a line.", show_default="any dev.list")
    ] = None,
    min_kept: Annotated[float, Option(min=0, max=1, help="Fail if less has a transcript.")] = 0.5,
    overwrite: Overwrite = False,
) -> None:
    """Your own videos, each with a .txt beside it or a row in one table."""
    from lrkit.corpora import folder

    named = {"file": file_column, "text": text_column}
    named |= {"speaker": speaker_column, "split": split_column}
    folder.prepare(
        source, data, table=table, columns={role: name for role, name in named.items() if name},
        test_list=test_list, dev_list=dev_list, min_kept=min_kept, overwrite=overwrite,
    )  # fmt: skip


@prep.command("demo")
def prep_demo(
    data: Data,
    vocabulary: Annotated[int, Option(help="How many words.")] = 30,
    lexicon: Annotated[
        str | None, Option(help="Take them from this file, or cmudict.", show_default="invented")
    ] = None,
    talkers: Annotated[int, Option(help="How many talkers to draw.")] = 6,
    train: Annotated[int, Option(help="Training sentences.")] = 400,
    dev: Annotated[int, Option(help="Dev sentences.")] = 40,
    test: Annotated[int, Option(help="Test sentences.")] = 60,
    seed: int = 0,
    jobs: Jobs = None,
    overwrite: Overwrite = False,
) -> None:
    """A synthetic corpus of drawn mouths with audio and word times."""
    from lrkit.corpora import demo

    sizes = {"vocabulary": vocabulary, "talkers": talkers, "train": train, "dev": dev, "test": test}
    settings = demo.DemoSettings.parse(sizes | {"seed": seed, "lexicon": lexicon}, "prep demo")
    demo.prepare(data, settings, jobs, overwrite)
