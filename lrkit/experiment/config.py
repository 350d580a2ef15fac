"""A system's config: one YAML file that names parts, composed of each part's own settings."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import Field, NonNegativeFloat, PositiveInt

from lrkit.core.errors import LrkitError, UsageError
from lrkit.core.files import read_text
from lrkit.core.settings import Settings
from lrkit.experiment.training_settings import TrainingSettings
from lrkit.features.augment import AugmentSettings
from lrkit.media.crop import CropSettings
from lrkit.models.encoders import EncoderSettings
from lrkit.models.language_model import LstmSettings
from lrkit.models.recognizer import RecognizerSettings
from lrkit.search.settings import SearchSettings
from lrkit.text.normalize import TextSettings
from lrkit.text.tokens import TokenSettings

Size = Literal["paper", "small"]

_PACKAGE = Path(__file__).parents[1]
# A wheel has the recipes inside the package, and a checkout has them beside it.
RECIPES = next(
    path for path in (_PACKAGE / "recipes", _PACKAGE.parent / "recipes") if path.is_dir()
)


class LossSettings(Settings):
    ctc: NonNegativeFloat = 0.3
    attention: NonNegativeFloat = 0.7
    label_smoothing: float = Field(0.1, ge=0, lt=1)
    word_states: NonNegativeFloat = 1.0
    sound: NonNegativeFloat = 0.0
    """Of predicting the clip's log-mel spectra from the lips. Only training needs the sound."""


class PretrainSettings(TrainingSettings):
    words: int = Field(500, ge=2)
    """The commonest so many words are the classes."""
    context: NonNegativeFloat = 0.08
    """Seconds kept on either side of a word."""
    backend: EncoderSettings = EncoderSettings(layers=2)


class TrainSettings(TrainingSettings):
    loss: LossSettings = LossSettings()
    max_frames: PositiveInt = 600
    """Of a longer utterance, each epoch takes a run of whole words that fits."""


class LmSettings(TrainingSettings):
    network: LstmSettings = LstmSettings()


class Config(Settings):
    seed: int = Field(0, ge=0, lt=2**63)
    crop: CropSettings = CropSettings()
    text: TextSettings = TextSettings()
    tokens: TokenSettings = TokenSettings()
    model: RecognizerSettings = RecognizerSettings()
    augment: AugmentSettings = AugmentSettings()
    pretrain: PretrainSettings = PretrainSettings()
    train: TrainSettings = TrainSettings()
    lm: LmSettings = LmSettings()
    search: SearchSettings = SearchSettings()


def load_config(name: str | Path, size: Size = "paper", changes: Sequence[str] = ()) -> Config:
    """Read a shipped system by name, or a YAML file, and apply `key.subkey=value` changes."""
    path = _find(str(name))
    values = _parse_yaml(read_text(path), path)
    small = (values.pop("small", None) or {}) if isinstance(values, dict) else None
    if not isinstance(small, dict):
        raise LrkitError(f"{path}: a config is a mapping of keys to settings")
    config = Config.parse(_merge(values, small) if size == "small" else values, path)
    if not changes:
        return config
    values = config.plain()
    for change in changes:
        key, equals, text = change.partition("=")
        if not equals:
            raise UsageError(f"--set {change}: expected key=value, such as train.epochs=10")
        value = _parse_yaml(text, f"--set {change}")
        for part in reversed(key.strip().split(".")):
            value = {part: value}
        values = _merge(values, value)
    return Config.parse(values, "--set")


def differences(old: Any, new: Any, key: str = "") -> list[str]:
    """What differs between two plain configs, for a message."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            line
            for name in old | new
            for line in differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
        ]
    return [] if old == new else [f"{key} was {old}, not {new}"]


def _find(name: str) -> Path:
    shipped = {path.stem: path for path in sorted(RECIPES.glob("*.yaml"))}
    if name.lower() in shipped:
        return shipped[name.lower()]
    if not Path(name).is_file():
        raise UsageError(f"{name}: neither a config file nor a system ({', '.join(shipped)})")
    return Path(name)


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML would let a repeated key drop the earlier one in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        names = [key.value for key, _ in node.value]
        for number, (key, _) in enumerate(node.value):
            if key.value in names[:number]:
                raise yaml.MarkedYAMLError(None, None, f"'{key.value}' is repeated", key.start_mark)
        return super().construct_mapping(node, deep)


def _parse_yaml(text: str, source: object) -> Any:
    try:
        return yaml.load(text, _UniqueKeyLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{source}:{mark.line + 1}" if mark else source
        raise UsageError(f"{where}: not valid YAML: {getattr(error, 'problem', error)}") from None


def _merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merge(merged[key], value) if nested else value
    return merged
