"""The features of a data directory: where they are, and whether they are current."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lrkit.core.errors import LrkitError, some
from lrkit.core.fingerprint import file_version, fingerprint
from lrkit.core.log import log
from lrkit.data.directory import FACE_POSITION, Utterance, read_data_dir
from lrkit.features.senses import SENSES, Clip, Modality, Sense
from lrkit.features.shards import Record, read_records
from lrkit.media.audio import SAMPLES_PER_FRAME
from lrkit.media.crop import CropSettings, FacePosition
from lrkit.text.normalize import TextSettings

FORMAT_VERSION = 1


def resolve_crop(crop: CropSettings, directory: Path) -> CropSettings:
    """Settle the mode `auto` for a data directory."""
    if crop.mode != "auto":
        return crop
    face, path = crop.face, directory / FACE_POSITION
    if face is None and path.exists():
        face = FacePosition.read(path)
    return crop.replace(mode="fixed" if face else "track", face=face)


def feature_dir(directory: Path, crop: CropSettings) -> Path:
    # Defaults are left out, so that a setting added later does not rename stored features.
    settings = crop.model_dump(mode="json", exclude_defaults=True)
    return directory / "feats" / fingerprint(FORMAT_VERSION, settings)


def source_of(utterance: Utterance) -> dict[str, object]:
    """What a record must have been made from, to be this utterance's."""
    files = [utterance.video, utterance.audio]
    return {
        "files": files,
        "span": list(utterance.segment[1:]) if utterance.segment else None,
        "versions": [file_version(Path(file)) if file else None for file in files],
    }


def is_from(record: Record, source: dict) -> bool:
    """Features outlive their videos, so a file that is gone does not make them stale."""
    made_from = record.notes["source"]
    return (made_from["files"], made_from["span"]) == (source["files"], source["span"]) and all(
        now in (then, None)
        for then, now in zip(made_from["versions"], source["versions"], strict=True)
    )


def current_records(directory: Path, utterances: Sequence[Utterance]) -> dict[str, Record]:
    sources = {utterance.id: source_of(utterance) for utterance in utterances}
    records: dict[str, Record] = {}
    for key, record in read_records(directory):
        if key in sources and is_from(record, sources[key]):
            newest = records.get(key, record)
            records[key] = max(newest, record, key=lambda r: r.notes["time"])
    return records


class FeatureSet:
    """The utterances of a data directory with their crops and sound.

    Those that have none of the modality's senses count as rejected.
    """

    def __init__(self, directory: Path, crop: CropSettings, modality: Modality = "video"):
        self.directory, self._senses = directory, SENSES[modality]
        self.crop = resolve_crop(crop, directory)
        self.utterances = read_data_dir(directory)
        self._records = current_records(feature_dir(directory, self.crop), self.utterances)
        if missing := [u.id for u in self.utterances if u.id not in self._records]:
            raise LrkitError(
                f"{directory}: the {crop.width}x{crop.height} crops of {some(missing)} are "
                f"missing, damaged or out of date; run `lrkit extract {directory}` (stage 2) with "
                "this system's --config or --model"
            )
        self.rejected = {u.id: self._lack(u) for u in self.utterances if not self.senses(u)}
        self.kept = [u for u in self.utterances if u.id not in self.rejected]
        if partial := [u.id for u in self.kept if len(self.senses(u)) < len(self._senses)]:
            log.info("%s: only one of the two senses for %s", directory, some(partial))

    @property
    def fingerprint(self) -> str:
        """Follows the content, so moving or re-extracting the same clips does not change it."""
        return fingerprint([(u.id, u.text, u.words, self._digests(u)) for u in self.utterances])

    @property
    def clip_digests(self) -> dict[str, str]:
        """Equal for the same crops, whatever their id or file name."""
        return {u.id: digests[0] for u in self.kept if (digests := self._digests(u))}

    def references(self, rule: TextSettings) -> dict[str, str]:
        """The normalised transcripts of all utterances, rejected ones too."""
        return {u.id: rule.normalize(u.text) for u in self.utterances if u.text is not None}

    def require_transcripts(self) -> None:
        if self.utterances[0].text is None:
            raise LrkitError(f"{self.directory}: it has no text file, and this needs transcripts")

    def senses(self, utterance: Utterance) -> list[Sense]:
        """Those of the modality that the utterance has."""
        has = {"video": "frames" in self._notes(utterance), "audio": self.has_sound(utterance)}
        return [sense for sense in self._senses if has[sense]]

    def having(self, sense: Sense) -> list[Utterance]:
        return [utterance for utterance in self.kept if sense in self.senses(utterance)]

    def frames(self, utterance: Utterance) -> int:
        notes = self._notes(utterance)
        return notes.get("frames") or notes["sound_frames"]

    def has_sound(self, utterance: Utterance) -> bool:
        notes = self._notes(utterance)
        return "sound_frames" in notes or ("frames" in notes and "no_sound" not in notes)

    def clip(self, utterance: Utterance) -> Clip:
        readers = {"video": self.video, "audio": self.sound_by_frame}
        return {sense: readers[sense](utterance) for sense in self.senses(utterance)}

    def video(self, utterance: Utterance) -> np.ndarray:
        """(time, height, width, channels) uint8."""
        return self._records[utterance.id].arrays(1)[0]

    def sound(self, utterance: Utterance) -> np.ndarray:
        """int16 at 16 kHz, 640 samples a frame."""
        return self._records[utterance.id].arrays(2)[1]

    def sound_by_frame(self, utterance: Utterance) -> np.ndarray:
        return self.sound(utterance).reshape(-1, SAMPLES_PER_FRAME)

    def _notes(self, utterance: Utterance) -> dict:
        return self._records[utterance.id].notes

    def _digests(self, utterance: Utterance) -> list[str] | None:
        notes = self._notes(utterance)
        if "sound_digest" in notes and "audio" in self._senses:
            return [notes["sound_digest"]]
        return notes.get("digests")

    def _lack(self, utterance: Utterance) -> str:
        notes = self._notes(utterance)
        causes = {"video": notes.get("no_picture"), "audio": notes.get("no_sound")}
        return "; ".join(
            dict.fromkeys(causes[sense] or notes["rejected"] for sense in self._senses)
        )
