"""`lrkit pretrain`, `train`, `suggest`, `estimate`, `info`, `fingerprint` and `lm`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option

from lrkit.cli.options import (
    Changes,
    ConfigName,
    Device,
    Json,
    Overwrite,
    OverwriteModel,
    Seed,
    Size,
    command_group,
    read_config,
)
from lrkit.core.errors import UsageError

lm = command_group("Stage 5: language models.")

Train = Annotated[list[Path], Option(help="A training data directory; repeatable.")]
Dev = Annotated[Path, Option(help="Held-out data, on which epochs are chosen.")]
Out = Annotated[Path, Option(help="The model directory to write, or to resume.")]
Init = Annotated[Path | None, Option(help="Start from this model's layers.")]
Start = Annotated[
    str | None, Option("--init", help="Start from this model: a directory or a Hugging Face id.")
]
System = Annotated[
    str | None,
    Option("--config", help="A system's name or a YAML file.", show_default="that of --init"),
]
Texts = Annotated[
    list[Path], Argument(help="Data directories, their `text` files, or files of plain sentences.")
]
Ids = Annotated[
    bool | None,
    Option(help="Whether each line starts with an id.", show_default="if the file is named text"),
]


def _system_and_start(config: str | None, init: str | None) -> tuple[str, Path | None]:
    from lrkit.experiment.model_dir import CONFIG, ModelDir, find_model

    start = find_model(init) if init else None
    if start and ModelDir(start).card and not config:
        config = str(start / CONFIG)
    if not config:
        raise UsageError("give a system as --config, or a model to adapt as --init")
    return config, start


def _training_command(task: Literal["pretrain", "train"], summary: str) -> Callable[..., None]:
    def command(
        train: Train,
        dev: Dev,
        out: Out,
        config: System = None,
        init: Start = None,
        size: Size = "paper",
        changes: Changes = None,
        seed: Seed = None,
        device: Device = "auto",
        overwrite: OverwriteModel = False,
    ) -> None:
        from lrkit.sync import training
        from lrkit.tasks import recognition, suggestions, word_classification
        from lrkit.training.run import Run

        name, start = _system_and_start(config, init)
        system = read_config(name, size, changes, seed)
        if task == "train" and not config and not system.sync:
            suggested = suggestions.suggest(system, train, start)
            system = read_config(name, size, [*suggested, *(changes or ())], seed)
        learn = training.train_sync if system.sync else recognition.train
        if task == "pretrain":
            learn = word_classification.pretrain
        learn(system, train, dev, Run(out, device, start, overwrite))

    command.__name__, command.__doc__ = task, summary
    return command


pretrain = _training_command("pretrain", "Stage 3: train a word classifier, for its front end.")
train = _training_command(
    "train", "Stage 4: train a recogniser or a sync network, or adapt --init."
)


def suggest(
    train: Train,
    config: System = None,
    init: Start = None,
    size: Size = "paper",
    changes: Changes = None,
) -> None:
    """Print the settings that suit this data, for a new model or for adapting that of --init."""
    from lrkit.tasks import suggestions

    name, start = _system_and_start(config, init)
    for change in suggestions.suggest(read_config(name, size, changes), train, start):
        print(change)


def estimate(
    config: ConfigName,
    train: Train,
    init: Init = None,
    size: Size = "paper",
    changes: Changes = None,
    only_words: Annotated[bool, Option("--only-words", help="Count `pretrain` alone.")] = False,
) -> None:
    """Say roughly how long stages 3 and 4 would take without a GPU. With one, say nothing."""
    import torch

    from lrkit.tasks.estimate import estimate, roughly

    if not torch.cuda.is_available():
        system = read_config(config, size, changes)
        found = estimate(system, train, pretrains=only_words or not init, trains=not only_words)
        print(
            f"There is no GPU. On this CPU, the {size} size would train for roughly "
            f"{roughly(found.seconds)}, and need at least {found.memory / 1e9:.0f} GB of memory."
        )


def info(
    name: Annotated[str, Argument(help="A system's name, a YAML file or a model directory.")],
    size: Size = "paper",
    changes: Changes = None,
    as_json: Json = False,
) -> None:
    """Show the size and all the settings of a system or a model."""
    import yaml

    from lrkit.experiment.model_dir import describe

    facts = describe(name, size, changes or ())
    print(
        json.dumps(facts)
        if as_json
        else yaml.safe_dump(facts, sort_keys=False, default_flow_style=None)
    )


def fingerprint(
    paths: Annotated[list[Path], Argument(help="Files and folders. Logs do not count.")],
    config: Annotated[str | None, Option(help="A system, whose settings count too.")] = None,
    size: Size = "paper",
    changes: Changes = None,
) -> None:
    """Print a name that changes when a file is edited, added or removed. Recipes rerun by it."""
    from lrkit.core.fingerprint import fingerprint, tree_state

    system = read_config(config, size, changes) if config else None
    if system:
        paths += [Path(__file__).parents[1], *([Path(system.kws.lexicon)] if system.kws else [])]
    print(fingerprint(system and system.plain(), list(map(tree_state, paths))))


@lm.command()
def ngram(
    texts: Texts,
    out: Annotated[Path, Option(help="The ARPA file to write.")],
    order: Annotated[int, Option(min=2, max=6)] = 3,
    prune: Annotated[
        str | None,
        Option(
            metavar="COUNTS",
            help="For each order, drop n-grams seen at most so often, as in 0 0 1. "
            "The last count holds for higher orders.",
        ),
    ] = None,
    config: Annotated[str | None, Option(help="Normalise the text as this system does.")] = None,
    model: Annotated[str | None, Option(help="Count this model's tokens, not words.")] = None,
    changes: Changes = None,
    ids: Ids = None,
    overwrite: Overwrite = False,
) -> None:
    """An n-gram with modified Kneser-Ney smoothing."""
    from lrkit.lm.arpa_writer import build_arpa
    from lrkit.text.normalize import TextSettings

    if changes and not config:
        raise UsageError("--set needs a --config to change")
    if config and model:
        raise UsageError("give --config or --model, not both")
    rule, tokenizer = read_config(config, changes=changes).text if config else TextSettings(), None
    if model:
        from lrkit.experiment.model_dir import ModelDir, find_model

        recognizer = ModelDir(find_model(model))
        rule, tokenizer = recognizer.config.text, recognizer.tokenizer
    files, thresholds = _files_and_counts(texts, prune)
    build_arpa(files, out, order, rule, ids, tokenizer, thresholds, overwrite)


def _files_and_counts(arguments: list[Path], prune: str | None) -> tuple[list[Path], list[int]]:
    """An option has one value, so the rest of lmplz's `--prune 0 0 1` arrives among the files."""
    if prune is None:
        return arguments, []
    files = [path for path in arguments if not str(path).isdecimal()]
    counts = prune.replace(",", " ").split() + [str(a) for a in arguments if a not in files]
    if not (files and counts and all(map(str.isdecimal, counts))):
        raise UsageError("give a text, and whole numbers to --prune, as in --prune 0 0 1")
    return files, list(map(int, counts))


@lm.command("transformer", help="A Transformer LM over a recogniser's tokens.")
@lm.command("lstm", help="An LSTM LM over a recogniser's tokens.")
def neural(
    context: Context,
    texts: Texts,
    model: Annotated[str, Option(help="The recogniser whose tokens and `lm` settings it takes.")],
    out: Out,
    dev: Annotated[Path | None, Option(help="Held-out text.", show_default="the model's")] = None,
    changes: Changes = None,
    ids: Ids = None,
    seed: Seed = None,
    device: Device = "auto",
    overwrite: OverwriteModel = False,
) -> None:
    from lrkit.experiment.model_dir import CONFIG, ModelDir, find_model
    from lrkit.tasks.language_model import train_lstm
    from lrkit.training.run import Run

    recognizer = ModelDir(find_model(model))
    tokenizer, held = recognizer.tokenizer, dev or recognizer.data_dir("dev")
    changes = [f"lm.network.kind={context.info_name}", *(changes or ())]
    config = read_config(str(recognizer.path / CONFIG), changes=changes, seed=seed)
    train_lstm(config, tokenizer, texts, held, Run(out, device, overwrite=overwrite), ids)


@lm.command()
def ppl(
    text: Annotated[Path, Argument(help="A data directory, its `text`, or plain sentences.")],
    model: Annotated[Path, Option("--lm", help="An ARPA or KenLM file, or a neural LM.")],
    ids: Ids = None,
    device: Device = "auto",
) -> None:
    """An LM's perplexity on a text."""
    from lrkit.decoding.perplexity import perplexity

    print(perplexity(model, text, ids, device))
