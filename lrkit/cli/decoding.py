"""`lrkit tune` and `lrkit decode`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from lrkit.cli.options import (
    Changes,
    Device,
    Grammar,
    HotWords,
    Lexicon,
    Lm,
    Model,
    Overwrite,
    OwnModel,
    SecondLm,
    Shards,
    TestData,
    read_jobs,
)
from lrkit.core.errors import UsageError

TUNED = "as tuned"


def tune(
    model: OwnModel,
    lm: Annotated[list[str] | None, Option(help="An LM to try, or none; repeatable.")] = None,
    grammar: Grammar = None,
    second_lm: SecondLm = None,
    data: Annotated[Path | None, Option(help="Dev data.", show_default="the model's")] = None,
    changes: Changes = None,
    default: Annotated[bool, Option(help="Make the best set-up the model's default.")] = True,
    inherit: Annotated[
        str | None, Option(help="Prefer the LM and grammar of this model, which it adapted.")
    ] = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Stage 6: choose search weights and calibrate confidences on dev. The model keeps both."""
    from lrkit.decoding import tune
    from lrkit.experiment.model_dir import find_model

    tune.tune(
        model,
        lm or (),
        grammar,
        second_lm=second_lm,
        data=data,
        device=device,
        changes=changes or (),
        make_default=default,
        inherit=find_model(inherit) if inherit else None,
        overwrite=overwrite,
    )


def decode(
    model: Model,
    lm: Lm = None,
    grammar: Grammar = None,
    second_lm: SecondLm = None,
    lexicon: Lexicon = None,
    hot_words: HotWords = None,
    nbest: Annotated[int, Option(min=0, help="List so many results with their scores.")] = 0,
    data: TestData = None,
    out: Annotated[Path | None, Option(show_default="MODEL/decode_<split>")] = None,
    search: Annotated[Literal["greedy", "ctc", "joint"] | None, Option(show_default=TUNED)] = None,
    beam: Annotated[int | None, Option(show_default=TUNED)] = None,
    token_beam: Annotated[
        int | None, Option(help="Tokens tried on a frame of --search ctc.")
    ] = None,
    threshold: Annotated[
        float | None, Option(help="--search ctc drops prefixes this far behind the best.")
    ] = None,
    as_espnet: Annotated[bool | None, Option(help="Prune --search joint as ESPnet does.")] = None,
    lm_weight: Annotated[float | None, Option(show_default=TUNED)] = None,
    second_lm_weight: Annotated[float | None, Option(show_default=TUNED)] = None,
    hot_word_bonus: Annotated[float | None, Option(show_default="the model's")] = None,
    ctc_weight: Annotated[float | None, Option(show_default=TUNED)] = None,
    state_weight: Annotated[float | None, Option(show_default=TUNED)] = None,
    length_bonus: Annotated[float | None, Option(show_default=TUNED)] = None,
    tta: Annotated[
        int | None, Option(help="Mirrored and shifted copies to add.", show_default="the model's")
    ] = None,
    modality: Annotated[
        Literal["video", "audio", "av"] | None, Option(help="Give the model only this.")
    ] = None,
    noise: Annotated[Literal["white", "babble"] | None, Option(help="Add it to the audio.")] = None,
    snr: Annotated[float | None, Option(help="Of the noise, in dB.")] = None,
    av_shift: Annotated[int, Option(help="Delay the video by so many frames.")] = 0,
    distort: Annotated[
        str | None,
        Option(metavar="NAME", help="Test on a changed copy of each video, such as `compressed`."),
    ] = None,
    seed: Annotated[int, Option(min=0, help="For the noise.")] = 0,
    boundaries: Annotated[
        bool | None, Option(help="Tell a word classifier which frames show the word.")
    ] = None,
    jobs: Shards = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Stage 6: transcribe a data directory. --lm or --grammar replaces the model's stored pair."""
    from lrkit.decoding import decode
    from lrkit.decoding.conditions import Conditions
    from lrkit.experiment.model_dir import ModelDir

    changes = {
        "method": search,
        "beam": beam,
        "token_beam": token_beam,
        "threshold": threshold,
        "as_espnet": as_espnet,
        "lm_weight": lm_weight,
        "second_lm_weight": second_lm_weight,
        "hot_word_bonus": hot_word_bonus,
        "ctc_weight": ctc_weight,
        "state_weight": state_weight,
        "length_bonus": length_bonus,
    }
    given: dict[str, object] = {"modality": modality, "distort": distort, "av_shift": av_shift}
    given |= {"noise": noise, "snr": snr, "seed": seed}
    if ModelDir(model).card.kind == "word_classifier":
        searching = (lm, grammar, tta, modality, noise, snr, av_shift or None, *changes.values())
        if distort:
            raise UsageError(f"--distort is for a recogniser, and {model} is a word classifier")
        if second_lm or lexicon or hot_words or nbest or any(x is not None for x in searching):
            raise UsageError(f"{model} is a word classifier, which has no search, LM or audio")
        decode.classify(
            model, data=data, out=out, device=device, boundaries=boundaries, jobs=read_jobs(jobs),
            overwrite=overwrite,
        )  # fmt: skip
        return
    if boundaries is not None:
        raise UsageError(f"--boundaries is for a word classifier, and {model} is not one")
    decode.decode(
        model, data=data, out=out, lm=lm, grammar=grammar, device=device, changes=changes,
        conditions=Conditions.parse(given, "options"), tta=tta, second_lm=second_lm,
        lexicon=lexicon, hot_words=hot_words or (), n_best=nbest, jobs=read_jobs(jobs),
        overwrite=overwrite,
    )  # fmt: skip
