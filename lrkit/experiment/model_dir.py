"""The model directory: all that a trained network needs, in files that run no code."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import yaml

from lrkit.core.errors import LrkitError, UsageError, some
from lrkit.core.files import open_tensors, read_json, read_lines, remove, write_json, write_lines
from lrkit.core.fingerprint import file_digest, fingerprint
from lrkit.core.outputs import adopt, is_own, is_recorded, replacing
from lrkit.core.settings import Settings
from lrkit.experiment.config import Config, Size, load_config
from lrkit.text.tokens import Tokenizer, Unit

if TYPE_CHECKING:  # torch is imported with the weights, so that all else is quick to read
    from torch import Tensor, nn

FORMAT_VERSION = 1
CARD, CONFIG, WEIGHTS = "model.json", "config.yaml", "model.safetensors"
CHECKPOINTS, DECODING, TRAINING_CLIPS = "checkpoints", "decoding", "training_clips"
LEXICON, KEYWORDS = "lexicon.txt", "keywords"
"""A keyword spotter's."""
STATISTICS = ".running_mean", ".running_var", ".num_batches_tracked"
"""Batch norm's, which are stored with the parameters."""
REPLACEMENT = ".replacement"
OWN_FILES = (
    WEIGHTS, CARD, CONFIG, TRAINING_CLIPS, "tokens.txt", "tokens.model", "history.json",
    "curves.png", "report.html", CHECKPOINTS, DECODING, "tensorboard",
)  # fmt: skip

Kind = Literal["recognizer", "word_classifier", "language_model", "keyword_spotter", "sync_network"]
REPOSITORY = re.compile(r"[a-z0-9][\w.-]*/\w[\w.-]*", re.ASCII | re.IGNORECASE)
USUAL_FOLDERS = {"exp", "egs", "data", "model", "models", "work", "tmp"}
"""A name that starts with one of these is a path, even when it is typed in the wrong place."""
FETCHED = [
    CARD, CONFIG, WEIGHTS, TRAINING_CLIPS, "tokens.txt", "tokens.model", f"{DECODING}/*",
    LEXICON, KEYWORDS,
]  # fmt: skip


class Card(Settings):
    """What a model is and what it was made from."""

    format: int = FORMAT_VERSION
    kind: Kind
    inputs: dict[str, str | None]
    """Fingerprints of the training data, the dev data and the starting weights."""
    data: dict[str, str] = {}
    """Where the training and dev data were, relative to the model."""
    common_words: list[str] = []
    chosen: dict[str, Any] = {}
    """The epochs that were averaged, and their dev figures."""


def build_network(kind: Kind, config: Config, tokenizer: Tokenizer) -> nn.Module:
    from lrkit.kws.network import KeywordSpotter
    from lrkit.lm.lstm import LanguageModel
    from lrkit.lm.transformer import TransformerLm
    from lrkit.models.recognizer import Ensemble
    from lrkit.models.word_classifier import WordClassifier
    from lrkit.sync.network import LandmarkSyncNetwork, PixelSyncNetwork, SyncEnsemble

    model, size = config.model, len(tokenizer)
    if kind == "recognizer":
        return Ensemble(model, config.crop, size, word_tokens=tokenizer.unit == "word")
    if kind == "word_classifier":
        backend, boundaries = config.pretrain.backend, config.pretrain.boundaries > 0
        return WordClassifier(model.frontend, backend, config.crop, model.width, size, boundaries)
    if kind == "keyword_spotter":
        assert config.kws
        return KeywordSpotter(
            config.kws.network, model.frontend.build(config.crop, model.width), size
        )
    if kind == "sync_network":
        assert config.sync
        return SyncEnsemble(
            LandmarkSyncNetwork(config.sync.network)
            if config.crop.mode == "landmarks"
            else PixelSyncNetwork(
                config.sync.network, model.frontend.build(config.crop, model.width)
            )
            for _ in range(config.sync.members)
        )
    lm = config.lm.network
    return LanguageModel(lm, size) if lm.kind == "lstm" else TransformerLm(lm, size)


class ModelDir:
    def __init__(self, path: Path):
        self.path = path

    @property
    def started(self) -> bool:
        return (self.path / CARD).exists()

    @property
    def finished(self) -> bool:
        return (self.path / WEIGHTS).exists()

    @cached_property
    def card(self) -> Card:
        if not self.started:
            raise LrkitError(
                f"{self.path}: not a model directory, as it has no {CARD}; "
                "`lrkit pretrain`, `train` and `lm lstm` (stages 3 to 5) make them"
            )
        values = read_json(self.path / CARD)
        if isinstance(values, dict) and values.get("format") != FORMAT_VERSION:
            raise LrkitError(f"{self.path}: it has format {values.get('format')}; upgrade lrkit")
        return Card.read(self.path / CARD)

    @cached_property
    def config(self) -> Config:
        self.card  # noqa: B018 - the card's format decides whether the rest can be read
        return load_config(self.path / CONFIG)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        fixed: dict[Kind, Unit] = {
            "word_classifier": "word", "keyword_spotter": "char", "sync_network": "char",
        }  # fmt: skip
        return Tokenizer.load(fixed.get(self.card.kind, self.config.tokens.unit), self.path)

    @cached_property
    def fingerprint(self) -> str:
        self._require_finished()
        return fingerprint(file_digest(self.path / WEIGHTS), self.tokenizer.tokens)

    def data_dir(self, split: str) -> Path:
        """The training or dev data that was used, or another split beside the training data."""
        if "train" not in self.card.data:
            raise LrkitError(
                f"{self.path} has no data of its own, as lrkit did not train it on a data "
                f"directory; name the {split} data with an option, such as --data"
            )
        if split in self.card.data:
            found = self.path.resolve() / self.card.data[split]
        else:
            found = (self.path.resolve() / self.card.data["train"]).parent / split
        found = found.resolve()
        if found.is_relative_to(Path.cwd()):
            found = found.relative_to(Path.cwd())
        if not found.is_dir():
            raise LrkitError(
                f"{self.path}: its {split} data is not at {found}; name it with an option"
            )
        return found

    def require(self, kind: Kind) -> None:
        """That it is of this kind, and whole."""
        if self.card.kind != kind:
            found, wanted = (name.replace("_", " ") for name in (self.card.kind, kind))
            raise LrkitError(f"{self.path}: this is a {found}, and a {wanted} is needed")
        self._shapes()

    @property
    def parameters(self) -> int:
        shapes = self._shapes().items()
        return sum(math.prod(shape) for name, shape in shapes if not name.endswith(STATISTICS))

    def _shapes(self) -> dict[str, list[int]]:
        """From the head of the weights' file, which also tells if that is damaged."""
        self._require_finished()
        with open_tensors(self.path / WEIGHTS, "numpy") as file:
            shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
            notes = file.metadata() or {}
        if notes.get("tokens") != fingerprint(self.tokenizer.tokens):
            raise LrkitError(f"{self.path / 'tokens.txt'}: not the tokens that the model learned")
        return shapes

    def weights(self) -> dict[str, Tensor]:
        from lrkit.experiment.weights import read_tensors

        self.require(self.card.kind)
        return read_tensors(self.path / WEIGHTS)[0]

    def load(self, kind: Kind) -> nn.Module:
        """The trained network, on the CPU and in evaluation mode."""
        from lrkit.experiment.weights import Uninitialised, load_into
        from lrkit.models.frontends.conv3d import convolve_directly

        self.require(kind)
        with Uninitialised():
            network = build_network(kind, self.config, self.tokenizer)
        load_into(network, self.weights(), self.path / WEIGHTS)
        convolve_directly(network)
        return network.eval()

    def training_clips(self) -> set[str]:
        """A line for each clip that it, or any model it started from, learned from."""
        return {line for _, line in read_lines(self.path / TRAINING_CLIPS)}

    @property
    def replacement(self) -> ModelDir:
        """Where a model is made that will take the place of this finished one."""
        return ModelDir(self.path / REPLACEMENT)

    def install_replacement(self) -> None:
        """Put a finished one in place. It only renames, and can be repeated after a kill."""
        new = self.path / REPLACEMENT
        if (new / CARD).exists():
            self._clear(self.replacement.card.kind)
            (new / CARD).replace(self.path / CARD)
        for name in (*OWN_FILES, LEXICON, KEYWORDS):
            if name != WEIGHTS and (new / name).exists():
                (new / name).replace(self.path / name)
        adopt(self.path / CONFIG, "train")
        (new / WEIGHTS).replace(self.path / WEIGHTS)  # last, as it marks a whole model
        remove(new)

    def _clear(self, kind: Kind) -> None:
        """Remove an earlier model, with its results."""
        claim = self.path / ".lrkit_model"
        own = OWN_FILES + (LEXICON, KEYWORDS) * (kind == "keyword_spotter")
        present = [self.path / name for name in own if (self.path / name).exists()]
        if present and not (self.started or claim.exists()):
            names = some([path.name for path in present])
            raise LrkitError(f"{self.path} has other files ({names}); choose another --out")
        self.path.mkdir(exist_ok=True)
        claim.touch()
        stamps = [*self.path.glob("decode_*/.stamp"), *self.path.glob("kws_*/.stamp")]
        for path in [*present, *(stamp.parent for stamp in stamps)]:
            remove(path)

    def begin(self, card: Card, config: Config, tokenizer: Tokenizer, clips: Iterable[str]) -> None:
        """Describe a new run, and remove what an earlier one left."""
        self._clear(card.kind)
        write_lines(self.path / TRAINING_CLIPS, sorted(clips))
        self.write_config(config, "train")
        tokenizer.save(self.path)
        write_json(self.path / CARD, card.plain())
        self.card, self.tokenizer = card, tokenizer

    @property
    def has_edited_config(self) -> bool:
        return is_recorded(self.path / CONFIG) and not is_own(self.path / CONFIG, "train")

    def write_config(self, config: Config, command: str = "tune") -> None:
        plain = yaml.safe_dump(config.plain(), sort_keys=False, default_flow_style=None)
        with replacing(self.path / CONFIG, command, overwrite=True) as temporary:
            temporary.write_bytes(plain.encode())
        self.config = config

    def finish(self, network: nn.Module, chosen: dict[str, Any]) -> None:
        from lrkit.experiment.weights import write_tensors

        self.card = self.card.replace(chosen=chosen)
        write_json(self.path / CARD, self.card.plain())
        notes = {"tokens": fingerprint(self.tokenizer.tokens)}
        write_tensors(self.path / WEIGHTS, network.state_dict(), notes)
        if (self.path / CHECKPOINTS).exists():
            remove(self.path / CHECKPOINTS)

    def _require_finished(self) -> None:
        if self.card and not self.finished:
            raise LrkitError(f"{self.path}: its training has not finished; run it again to resume")


def find_model(name: str | os.PathLike[str]) -> Path:
    """The model's directory. Only a string can name a repository, as `owner/name`."""
    path = Path(name)
    if path.exists():
        return path
    if not (isinstance(name, str) and REPOSITORY.fullmatch(name)):
        raise LrkitError(f"{name}: no such model directory")
    if path.parent.exists() or path.parent.name in USUAL_FOLDERS:
        raise LrkitError(f"{name}: no such model directory in {Path.cwd()}")
    # The card comes first, so that another toolkit's weights are not fetched in vain.
    found = ModelDir(_fetch(name, [CARD]))
    if not found.started:
        raise LrkitError(f"{name}: this Hugging Face repository is no lrkit model (no {CARD})")
    found.card  # noqa: B018 - refuses a format that this version cannot read
    return _fetch(name, FETCHED)


def _fetch(repository: str, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import RepositoryNotFoundError

    try:
        return Path(snapshot_download(repository, allow_patterns=patterns))
    except RepositoryNotFoundError:
        cause = "the Hugging Face Hub has no such model, or it needs `hf auth login`"
    except Exception as error:  # its HTTP client's errors come through, and have no stable base
        first_line = str(error).strip().partition("\n")[0]
        cause = f"fetching it from the Hugging Face Hub failed: {first_line}"
    raise LrkitError(f"{repository}: no such directory here, and {cause}")


def describe(name: str, size: Size = "paper", changes: Sequence[str] = ()) -> dict[str, Any]:
    """A system's parameters are counted at its published vocabulary, without auxiliary heads."""
    if (model := ModelDir(Path(name))).started:
        if changes:
            raise UsageError(f"{name} is a trained model, so --set cannot change it")
        config, kind, tokens = model.config, model.card.kind, len(model.tokenizer)
        parameters = model.parameters
    else:
        from lrkit.experiment.weights import Uninitialised, count_parameters

        config = load_config(name, size, changes)
        kind, tokens = config.kind, config.tokens.published or config.tokens.size
        with Uninitialised():
            network = build_network(kind, config, Tokenizer(config.tokens.unit, [""] * tokens))
        parameters = count_parameters(network)
    vocabulary = {} if kind == "sync_network" else {"tokens": tokens}
    return {"kind": kind, "parameters": parameters, **vocabulary, "config": config.plain()}
