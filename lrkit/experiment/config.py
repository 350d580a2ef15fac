"""A system's config: one YAML file that names parts, composed of each part's own settings."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from lrkit.core.errors import LrkitError, UsageError
from lrkit.core.plain_yaml import parse_yaml, read_yaml
from lrkit.core.settings import Settings, explain, merge
from lrkit.experiment.settings import LmSettings, PretrainSettings, SyncSettings, TrainSettings
from lrkit.features.settings import AugmentSettings, TtaSettings
from lrkit.kws.settings import KeywordSettings
from lrkit.media.crop import CropSettings
from lrkit.models.settings import RecognizerSettings
from lrkit.search.settings import SearchSettings
from lrkit.text.normalize import TextSettings
from lrkit.text.tokens import TokenSettings

Size = Literal["paper", "small"]

_PACKAGE = Path(__file__).parents[1]
# A wheel has the recipes inside the package, and a checkout has them beside it.
RECIPES = next(
    path for path in (_PACKAGE / "recipes", _PACKAGE.parent / "recipes") if path.is_dir()
)
_merge = partial(
    merge, parts={"frontend", "audio_frontend", "encoder", "decoder", "backend", "network"}
)


class Config(Settings):
    seed: int = Field(0, ge=0, lt=2**63)
    """`--seed` replaces it."""
    crop: CropSettings = CropSettings()
    text: TextSettings = TextSettings()
    tokens: TokenSettings = TokenSettings()
    model: RecognizerSettings = RecognizerSettings()
    augment: AugmentSettings = AugmentSettings()
    pretrain: PretrainSettings = PretrainSettings()
    """Stage 3: the front end learns to classify word clips."""
    train: TrainSettings = TrainSettings()
    """Stage 4: the recogniser."""
    kws: KeywordSettings | None = None
    """With it, the system is a keyword spotter, which takes only the front end from `model`."""
    sync: SyncSettings | None = None
    """With it, the system is a sync network, which also takes only that."""
    lm: LmSettings = LmSettings()
    """Stage 5: the neural LM."""
    search: SearchSettings = SearchSettings()
    """Where tuning starts, and what an untuned LM gets."""
    tta: TtaSettings = TtaSettings()

    @property
    def kind(self) -> Literal["recognizer", "keyword_spotter", "sync_network"]:
        """What stage 4 trains."""
        return "sync_network" if self.sync else "keyword_spotter" if self.kws else "recognizer"

    @model_validator(mode="after")
    def _changes_to_augment_are_valid(self) -> Self:
        phases = {f"train.phases.{name}": p for name, p in (self.train.phases or {}).items()}
        for key, section in (phases | {"pretrain": self.pretrain}).items():
            try:
                self.augment.changed(section.augment)
            except ValidationError as error:
                raise ValueError(f"{key}.augment: {explain(error)}") from None
        return self

    @model_validator(mode="after")
    def _landmarks_are_for_sync(self) -> Self:
        if self.crop.mode == "landmarks" and not self.sync:
            raise ValueError("crop.mode: only a sync network reads `landmarks`")
        return self

    @model_validator(mode="after")
    def _pixels_fit_the_crop(self) -> Self:
        pixels = self.model.frontend.pixels
        colours = 1 if isinstance(pixels, str) else max(len(pixels.mean), len(pixels.deviation))
        if colours > self.crop.channels:
            raise ValueError("model.frontend.pixels: three values need crop.colour")
        return self


def load_config(name: str | Path, size: Size = "paper", changes: Sequence[str] = ()) -> Config:
    """Read a shipped system by name, or a YAML file, and apply `key.subkey=value` changes."""
    path = _find(str(name))
    values, small = _read_sections(path, ())
    config = Config.parse(_merge(values, small) if size == "small" else values, path)
    if not changes:
        return config
    values = config.plain()
    for change in changes:
        key, equals, text = change.partition("=")
        if not equals:
            raise UsageError(f"--set {change}: expected key=value, such as train.epochs=10")
        value = parse_yaml(text, f"--set {change}")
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


def _read_sections(path: Path, heirs: Sequence[Path]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A file's settings and its `small` section, each over that of the file's `base`."""
    if path.resolve() in heirs:
        raise LrkitError(f"{path}: it is its own `base`")
    values = read_yaml(path)
    small = (values.pop("small", None) or {}) if isinstance(values, dict) else None
    if not isinstance(small, dict):
        raise LrkitError(f"{path}: a config is a mapping of keys to settings")
    if "base" not in values:
        return values, small
    if not (base := values.pop("base")):
        raise LrkitError(f"{path}: `base` is empty; name a system or a file")
    inherited = _read_sections(_find(str(base), path), [*heirs, path.resolve()])
    return _merge(inherited[0], values), _merge(inherited[1], small)


def _find(name: str, heir: Path | None = None) -> Path:
    shipped = {path.stem: path for path in sorted(RECIPES.glob("*.yaml"))}
    if name.lower() in shipped:
        return shipped[name.lower()]
    path, where = (heir.parent / name, f"{heir}: base ") if heir else (Path(name), "")
    if not os.path.isfile(path):  # noqa: PTH113 - Path's raises on a name that is too long
        raise UsageError(
            f"{where}{name}: neither a config file nor a system ({', '.join(shipped)})"
        )
    return path
