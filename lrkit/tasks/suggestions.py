"""Changes that fit a system to a user's data: to its amount, its script and any model to adapt."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from lrkit.experiment.config import Config
from lrkit.experiment.model_dir import WEIGHTS, ModelDir
from lrkit.features.store import open_training_set
from lrkit.media.video import FRAME_RATE
from lrkit.text.normalize import is_unsegmented
from lrkit.text.tokens import SPECIAL_TOKENS, Tokenizer, Unit

MINUTE = 60 * FRAME_RATE
LITTLE, MUCH, LONGEST_WHOLE = 30 * MINUTE, 300 * MINUTE, MINUTE
"""In frames: of the training set, and of an utterance that is learned without word times."""
LEAST_STEPS, MOST_EPOCHS = 800, 80
"""A new model gets more epochs until it takes so many steps. A rule of thumb, as are the next."""
MOST_WORDS, SENTENCES_FOR_SUBWORDS = 1000, 20_000
"""The largest vocabulary that counts as closed, and the least text for subwords."""
ADAPTING_STEPS, LEAST_ADAPTING, MOST_ADAPTING = 150, 5, 30
"""The steps to aim at, and the limits of their epochs."""
CAMERAS = {
    "stretch": 0.06, "warp": 0.01, "gamma": 0.25, "exposure": 0.15, "shading": 0.15, "blur": 0.1,
    "pixel_noise": 0.1, "compression": 0.15, "frame_rate": 0.15,
}  # fmt: skip
"""For a model that has no such augmentation. A few clips show only one light and one camera."""
LARGE_WEIGHTS = 100e6
"""Bytes for each member."""


def suggest(config: Config, train: Sequence[Path], init: Path | None = None) -> list[str]:
    """As `--set` takes them."""
    features = open_training_set(train, config.crop, config.model.modality)
    features.require_transcripts()
    texts = list(features.references(config.text).values())
    lengths = [features.frames(utterance) for utterance in features.kept]
    frames, longest = max(sum(lengths), 1), min(max(lengths, default=0), LONGEST_WHOLE)
    start = ModelDir(init) if init else None
    if start and start.card.kind == "recognizer":
        changes = _for_adapting(config, texts, frames, start)
    else:
        changes = _from_nothing(config, texts, frames)
    return changes + [f"train.max_frames={longest}"] * (longest > config.train.max_frames)


def _from_nothing(config: Config, texts: Sequence[str], frames: int) -> list[str]:
    changes = _with_unit(config, _unit_for(config.tokens.unit, texts))
    epochs = _epochs_for(LEAST_STEPS, config.train.batch_frames, frames, MOST_EPOCHS)
    if epochs > config.train.epochs:
        changes.append(f"train.epochs={epochs}")
    if frames < LITTLE and not config.train.phases:
        changes += _choosing_late_epochs()
    if frames > MUCH and config.model.members > 1:  # an ensemble makes up for little data
        changes.append("model.members=1")
    return changes


def _for_adapting(config: Config, texts: Sequence[str], frames: int, start: ModelDir) -> list[str]:
    old, unit = start.tokenizer, config.tokens.unit
    if unit == old.unit and not _can_grow_into(old, texts):
        unit = "char"
    batch = 400 if frames < LITTLE else 1600
    epochs = max(_epochs_for(ADAPTING_STEPS, batch, frames, MOST_ADAPTING), LEAST_ADAPTING)
    large = (start.path / WEIGHTS).stat().st_size > LARGE_WEIGHTS * start.config.model.members
    kind, lr = ("adamw", 0.0001) if large else ("muon", 0.004)
    changes = [
        *_with_unit(config, unit),
        f"train={{keep_tokens: true, epochs: {epochs}, batch_frames: {batch}, average: 4}}",
        "train={phases: null, stop: null, curriculum: {share: 0}, word_samples: 0}",
        f"train.optimizer={{kind: {kind}, learning_rate: {lr}, warmup: 0.08, schedule: linear}}",
    ]
    if frames >= LITTLE:
        return changes
    if not any(getattr(config.augment, name) for name in CAMERAS):
        changes += [f"augment.{name}={value}" for name, value in CAMERAS.items()]
    same_tokens = unit == old.unit and not old.missing(texts)
    if not same_tokens or _heads(config) != _heads(start.config):
        return changes + _choosing_late_epochs()
    # A few sentences would teach the heads that the words which those lack are never said.
    heads = ["decoder"] * bool(config.model.decoder) + ["ctc_output"] * config.model.ctc
    return changes + _choosing_late_epochs(frozen=heads)


def _epochs_for(steps: int, batch_frames: int, frames: int, most: int) -> int:
    return min(math.ceil(steps * batch_frames / frames), most)


def _choosing_late_epochs(frozen: Sequence[str] = ()) -> list[str]:
    """On a few dev clips the loss rises with the model's confidence, while errors still fall."""
    freeze = f", freeze: [{', '.join(frozen)}]" * bool(frozen)
    shares = {"early": 0.85, "late": 0.15}
    return [f"train.phases.{name}={{share: {share}{freeze}}}" for name, share in shares.items()]


def _heads(config: Config) -> dict[str, object]:
    return config.model.model_dump(include={"modality", "width", "fusion", "ctc", "decoder"})


def _with_unit(config: Config, unit: Unit) -> list[str]:
    if unit == config.tokens.unit:
        return []
    size = 1000 if unit == "sentencepiece" else 10_000
    # A decoder that learned to spell from little text needs CTC to keep it to the video.
    return [f"tokens={{unit: {unit}, size: {size}}}", "search.ctc_weight=0.5"]


def _unit_for(wanted: Unit, texts: Sequence[str]) -> Unit:
    if wanted == "char" or (wanted == "word" and _is_closed(texts)):
        return wanted
    letters = {*"".join(texts)}
    enough = len(texts) >= SENTENCES_FOR_SUBWORDS and len(letters) < 500
    return "sentencepiece" if enough and not is_unsegmented(texts) else "char"


def _can_grow_into(tokenizer: Tokenizer, texts: Sequence[str]) -> bool:
    """Whether some more tokens will do. Subwords of another script are better replaced."""
    missing = {*tokenizer.missing(texts)}
    if tokenizer.unit == "word":
        return not missing or _is_closed(texts, tokenizer.tokens[len(SPECIAL_TOKENS) :])
    letters = "".join(texts).replace(" ", "")
    return 2 * sum(map(missing.__contains__, letters)) < len(letters)


def _is_closed(texts: Sequence[str], known: Sequence[str] = ()) -> bool:
    """Whether word tokens could write nearly all of a new sentence.

    By Good and Turing's estimate, new words will be as common as the words that were seen once.
    A few sentences may have more of them, since they would be too few to learn spelling from.

    >>> _is_closed(["lights on", "lights off"] * 9), _is_closed(["no two words are alike"])
    (True, False)
    """
    counts, have = Counter(word for text in texts for word in text.split()), set(known)
    new = [count for word, count in counts.most_common() if word not in have]
    unseen = new[:MOST_WORDS].count(1) + sum(new[MOST_WORDS:])
    return unseen <= min(max(10 / len(texts), 0.02), 0.25) * counts.total()
