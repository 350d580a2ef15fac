"""The sync networks that judge some footage: given ones, or ones that learn from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from lrkit.core.errors import UsageError
from lrkit.core.fingerprint import fingerprint
from lrkit.core.log import log
from lrkit.experiment.config import Config, load_config
from lrkit.experiment.device import choose_device
from lrkit.experiment.model_dir import Card, ModelDir
from lrkit.media.crop import CropSettings
from lrkit.mining.footage import Footage
from lrkit.mining.judging import Judges, judge, weigh, word_frames
from lrkit.mining.script import Line
from lrkit.models.sync import SyncEnsemble
from lrkit.tasks.synchronising import MARGIN, MIN_FRAMES, SyncClip, learn, sync_settings
from lrkit.training.run import Run

LIKELY = 4.0
"""The score, by the opening of the mouth alone, from which a line is learned from."""
LEAST_CLIPS, MOST_FRAMES = 6, 100_000


@dataclass(frozen=True)
class Syncing:
    config: Config
    device: str
    model: Path | None = None
    """Without one, the opening of the mouth is all there is to go by."""
    learned_here: bool = False

    @classmethod
    def choose(cls, model: Path | None, changes: Sequence[str], device: str) -> "Syncing":
        choose_device(device)
        if not model:
            return cls(load_config("syncnet", changes=changes), device)
        if changes:
            raise UsageError(f"{model} is a trained model, so --set cannot change it")
        ModelDir(model).load("sync_network")
        return cls(ModelDir(model).config, device, model)

    @property
    def crop(self) -> CropSettings:
        return self.config.crop.replace(mode="track")

    @property
    def version(self) -> str | None:
        return ModelDir(self.model).fingerprint if self.model else None

    def judges(self) -> Judges:
        """A network would know a line that it learned by heart, so another judges that."""
        if not self.model:
            return lambda line: []
        network = ModelDir(self.model).load("sync_network").to(choose_device(self.device))
        assert isinstance(network, SyncEnsemble)
        members = [network.member(number) for number in range(len(network.members))]
        return lambda line: [members[line % len(members)]] if self.learned_here else members

    def trained_on(self, spoken: Mapping[Footage, Sequence[Line]], out: Path) -> "Syncing":
        """Itself, if it has a model or the footage is too little."""
        if self.model:
            return self
        inputs = fingerprint([(footage.version, lines) for footage, lines in spoken.items()])
        trained, known = replace(self, model=out, learned_here=True), ModelDir(out)
        if known.finished and (known.card.inputs["train"], known.config) == (inputs, self.config):
            return trained
        clips, folds = self._likely_clips(spoken), sync_settings(self.config).members
        if len(clips) < LEAST_CLIPS or len({clip.fold for clip in clips}) < folds:
            log.warning("too little speech in view to train a sync network on; going by the "
                        "opening of the mouth, which is less sure than a --sync-model")  # fmt: skip
            return self
        log.info("training a sync network on %d sentences of the footage", len(clips))
        card = Card(kind="sync_network", inputs={"train": inputs})
        learn(self.config, card, clips, clips, Run(out, self.device, overwrite=True))
        return trained

    def _likely_clips(self, spoken: Mapping[Footage, Sequence[Line]]) -> list[SyncClip]:
        """From as many videos as it takes, in an order that favours none."""
        clips, folds, frames = [], sync_settings(self.config).members, 0
        share = MOST_FRAMES / len(spoken) if spoken else 0
        for number, (footage, lines) in enumerate(spoken.items(), 1):
            verdicts = judge(lines, weigh(footage, lines, self.judges()), LIKELY)
            for verdict in sorted(verdicts, key=lambda verdict: fingerprint(verdict.number)):
                if verdict.sighting is None or frames > number * share:
                    continue
                face, words = footage.faces.sightings[verdict.sighting], word_frames(verdict.line)
                start = max(words.min() - MARGIN, face.start + verdict.offset, 0)
                end = min(words.max() + MARGIN, face.end + verdict.offset, len(footage.sound))
                if end - start >= MIN_FRAMES:
                    read = partial(_read, footage, verdict.sighting, verdict.offset)
                    clips.append(
                        SyncClip(str(number), range(start, end), read, verdict.number % folds)
                    )
                    frames += end - start
        return clips


def _read(footage: Footage, sighting: int, offset: int, at: slice) -> tuple[np.ndarray, np.ndarray]:
    crops = footage.crops(sighting, slice(at.start - offset, at.stop - offset))
    return crops, footage.sound[at].copy()
