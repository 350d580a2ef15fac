"""The sync networks that judge some footage: given ones, or ones that learn from it."""

from collections.abc import Iterator, Mapping, Sequence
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
from lrkit.mining.results import Line
from lrkit.sync.network import SyncEnsemble
from lrkit.sync.training import MARGIN, MIN_FRAMES, SyncClip, learn, sync_settings
from lrkit.training.run import Run

LIKELY = 4.0
"""The score, by the opening of the mouth alone, from which a line is learned from."""
LEAST_CLIPS, MOST_FRAMES = 6, 100_000
MOST_LINES, LEAST_LINES = 1500, 10
"""To be tried in all videos together, and in any that is tried."""
FOLD_SECONDS = 3
KNOWN_SHARE = 0.6
"""Of the lines, what must come from the videos that a network was trained for."""


@dataclass(frozen=True)
class Syncing:
    config: Config
    device: str
    model: Path | None = None
    """Without one, the opening of the mouth is all there is to go by."""
    learned_here: bool = False

    @classmethod
    def choose(cls, model: Path | None, changes: Sequence[str], device: str) -> Syncing:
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

    def judges(self, footage: Footage) -> Judges:
        """A network would know a line that it learned by heart, so another judges that."""
        if not self.model:
            return lambda line: []
        network = ModelDir(self.model).load("sync_network").to(choose_device(self.device))
        assert isinstance(network, SyncEnsemble)
        members = [network.member(number) for number in range(len(network.members))]
        return lambda line: [members[self._fold(footage, line)]] if self.learned_here else members

    def _fold(self, footage: Footage, line: Line) -> int:
        """By its time, so that it stays when other lines come or go."""
        turn = sum(footage.work.name.encode()) + int(line.words[0].start / FOLD_SECONDS)
        return turn % sync_settings(self.config).members

    def trained_on(self, spoken: Mapping[Footage, Sequence[Line]], out: Path) -> Syncing:
        """Itself, if it has a model or the footage is too little."""
        if self.model:
            return self
        trained = replace(self, model=out, learned_here=True)
        if self._still_serves(ModelDir(out), spoken):
            return trained
        clips = list(self._likely_clips(spoken))
        if len(clips) < LEAST_CLIPS or len({clip.fold for clip in clips}) < 2:
            log.warning("too little speech in view to train a sync network on; going by the "
                        "opening of the mouth, which is less sure than a --sync-model")  # fmt: skip
            return self
        log.info("training a sync network on %d sentences of the footage", len(clips))
        inputs = {_key(footage): str(len(lines)) for footage, lines in spoken.items()}
        card = Card(
            kind="sync_network", inputs={**inputs, "train": fingerprint([*spoken.values()])}
        )
        learn(self.config, card, clips, clips, Run(out, self.device, overwrite=True))
        return trained

    def _still_serves(self, known: ModelDir, spoken: Mapping[Footage, Sequence[Line]]) -> bool:
        """A new network would judge every video again, and so move clips that are in use."""
        if not known.finished or known.config != self.config:
            return False
        had = (min(int(known.card.inputs.get(_key(f)) or 0), len(own)) for f, own in spoken.items())
        return sum(had) >= KNOWN_SHARE * sum(map(len, spoken.values()))

    def _likely_clips(self, spoken: Mapping[Footage, Sequence[Line]]) -> Iterator[SyncClip]:
        """From the middle of as many videos as it takes, in an order that favours none."""
        frames, each = 0, max(MOST_LINES // len(spoken), LEAST_LINES)
        for footage in sorted(spoken, key=lambda footage: fingerprint(footage.work.name)):
            lines = spoken[footage][max(len(spoken[footage]) - each, 0) // 2 :][:each]
            for verdict in judge(lines, weigh(footage, lines, self.judges(footage)), LIKELY):
                if verdict.sighting is None:
                    continue
                face, words = footage.faces.sightings[verdict.sighting], word_frames(verdict.line)
                start = max(words.min() - MARGIN, face.start + verdict.offset, 0)
                end = min(words.max() + MARGIN, face.end + verdict.offset, len(footage.audio))
                if end - start >= MIN_FRAMES:
                    read = partial(_read, footage, verdict.sighting, verdict.offset)
                    fold = self._fold(footage, lines[verdict.number])
                    yield SyncClip(footage.work.name, range(start, end), read, fold)
                    if (frames := frames + end - start) >= MOST_FRAMES:
                        return


def _key(footage: Footage) -> str:
    return f"{footage.work.name} {footage.version}"


def _read(footage: Footage, sighting: int, offset: int, at: slice) -> tuple[np.ndarray, np.ndarray]:
    crops = footage.crops(sighting, slice(at.start - offset, at.stop - offset))
    return crops, footage.audio[at].copy()
