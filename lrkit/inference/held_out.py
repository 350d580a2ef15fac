"""Opening dev or test data for a trained model."""

from pathlib import Path

from lrkit.core.errors import LrkitError, some
from lrkit.core.log import log
from lrkit.experiment.model_dir import ModelDir
from lrkit.features.copies import find_described
from lrkit.features.senses import Modality
from lrkit.features.store import FeatureSet

TOLERATED_SHARE = 0.005
"""Of clips that were trained on. Published splits of broadcast video can repeat a few."""


def features_for(model: ModelDir, directory: Path, modality: Modality) -> FeatureSet:
    features = FeatureSet(directory, model.config.crop, modality)
    columns = getattr(model.config.model.frontend, "columns", None)
    if features.columns not in (None, columns):
        raise LrkitError(
            f"{features.directory}: expected features of {columns} columns a frame, as "
            f"{model.path} was trained on; found {features.columns}"
        )
    return features


def held_out_data(
    model: ModelDir, given: Path | None, split: str, modality: Modality
) -> FeatureSet:
    """The given data or else the model's own `split`, checked against the training clips."""
    features = features_for(model, given or model.data_dir(split), modality)
    if seen := find_described(features, model.training_clips()):
        leak = f"{features.directory}: {model.path} was trained on {some(seen)}, or on copies"
        if not given and len(seen) > TOLERATED_SHARE * len(features.utterances):
            raise LrkitError(f"{leak}; train it again, or use this data anyway with --data")
        log.warning("%s, so its results there are too good", leak)
    return features
