"""The features of a data directory: where they are, and whether they are current."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from lrkit.core.bulk import in_bulk
from lrkit.core.errors import LrkitError, UsageError, some
from lrkit.core.fingerprint import fingerprint
from lrkit.core.log import log
from lrkit.data.directory import FACE_POSITION, Utterance, read_data_dir
from lrkit.features.records import current_records, read_samples, read_video
from lrkit.features.senses import SENSES, Clip, Modality, Sense
from lrkit.features.shards import ALL
from lrkit.media.audio import SAMPLES_PER_FRAME
from lrkit.media.crop import CorpusFace, CropSettings, FacePosition
from lrkit.text.normalize import TextSettings

FORMAT_VERSION = 1


def resolve_crop(crop: CropSettings, directory: Path, modality: Modality = "video") -> CropSettings:
    """Settle the mode `auto` for a data directory."""
    only_features = (directory / "feats.scp").exists() and not (directory / "video.scp").exists()
    if crop.mode == "imported" or (crop.mode == "auto" and only_features and modality != "audio"):
        return CropSettings(mode="imported")
    if crop.mode not in ("auto", "fixed"):
        return crop
    if crop.face:
        return crop.replace(mode="fixed")
    face = _corpus_face(directory)
    if face and (face.fixed or crop.mode == "fixed"):
        return crop.replace(mode="fixed", face=face.position)
    if crop.mode == "fixed":
        raise UsageError(
            f"a fixed crop needs crop.face (its frame, mouth and eye_distance), or "
            f"{directory / FACE_POSITION}"
        )
    return crop.replace(mode="track")


def usual_face(directory: Path) -> FacePosition | None:
    """Where the face of a face-centred corpus is taken to be if none is found."""
    return face.position if (face := _corpus_face(directory)) else None


def _corpus_face(directory: Path) -> CorpusFace | None:
    return CorpusFace.read(path) if (path := directory / FACE_POSITION).exists() else None


def read_utterances(directory: Path, crop: CropSettings) -> list[Utterance]:
    """Imported features take the video's place."""
    utterances = read_data_dir(directory)
    if crop.mode != "imported":
        return utterances
    if not (directory / "feats.scp").exists():
        raise LrkitError(f"{directory}: it has no feats.scp, and crop.mode is imported")
    return [replace(utterance, video=utterance.matrix) for utterance in utterances]


def feature_dir(directory: Path, crop: CropSettings) -> Path:
    # Defaults are left out, so that a setting added later does not rename stored features.
    settings = crop.model_dump(mode="json", exclude_defaults=True)
    return directory / "feats" / fingerprint(FORMAT_VERSION, settings)


class FeatureSet:
    """The utterances of a data directory with their crops and sound.

    Those that have none of the modality's senses count as rejected.
    """

    @in_bulk()
    def __init__(self, directory: Path, crop: CropSettings, modality: Modality = "video"):
        self.directory, self._senses = directory, SENSES[modality]
        self.name = str(directory)
        self.crop = resolve_crop(crop, directory, modality)
        self.utterances = read_utterances(directory, self.crop)
        self._records = current_records(feature_dir(directory, self.crop), self.utterances)
        if "video" in self._senses:
            self._records = {k: r for k, r in self._records.items() if "uncropped" not in r.notes}
        if missing := [u.id for u in self.utterances if u.id not in self._records]:
            what = "features" if self.imported else f"{crop.width}x{crop.height} crops"
            raise LrkitError(
                f"{directory}: the {what} of {some(missing)} are missing, damaged or out of date; "
                f"run `lrkit extract {directory}` (stage 2) with this system's --config or --model"
            )
        counts = [(utterance, len(self.senses(utterance))) for utterance in self.utterances]
        self.rejected = {u.id: self._lack(u) for u, senses in counts if not senses}
        self.kept = [utterance for utterance, senses in counts if senses]
        if partial := [u.id for u, senses in counts if 0 < senses < len(self._senses)]:
            log.info("%s: only one of the two senses for %s", directory, some(partial))

    def add(self, other: FeatureSet) -> None:
        """Take in the utterances of another directory."""
        if shared := sorted(self._records.keys() & other._records.keys()):
            raise LrkitError(f"{self.name} and {other.name} both have {some(shared)}")
        self.require_like(other)
        self.name += f" + {other.name}"
        self.utterances, self.kept = self.utterances + other.utterances, self.kept + other.kept
        self._records |= other._records
        self.rejected |= other.rejected

    def require_like(self, other: FeatureSet) -> None:
        if self.columns != other.columns:
            kinds = [f"{f.columns} columns" if f.columns else "crops" for f in (self, other)]
            raise LrkitError(f"{self.name} has {kinds[0]} a frame, and {other.name} {kinds[1]}")

    @property
    def imported(self) -> bool:
        return self.crop.mode == "imported"

    @property
    def columns(self) -> int | None:
        """Of a frame of imported features. None for crops."""
        if not self.imported:
            return None
        found = {record.notes.get("columns") for record in self._records.values()} - {None}
        if len(found) > 1:
            raise LrkitError(f"{self.name}: the matrices of feats.scp differ in their columns")
        return next(iter(found), None)

    @property
    @in_bulk()
    def fingerprint(self) -> str:
        """Follows the content, so moving or re-extracting the same clips does not change it."""
        content = [(u.id, u.text, u.words, self._digests(u)) for u in self.utterances]
        compact = [key for key, record in self._records.items() if "compact" in record.notes]
        return fingerprint(content, sorted(compact)) if compact else fingerprint(content)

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
        has = {"video": self.has_video(utterance), "audio": self.has_sound(utterance)}
        return [sense for sense in self._senses if has[sense]]

    def having(self, sense: Sense) -> list[Utterance]:
        return [utterance for utterance in self.kept if sense in self.senses(utterance)]

    def frames(self, utterance: Utterance) -> int:
        notes = self._notes(utterance)
        return notes.get("frames") or notes["sound_frames"]

    def has_video(self, utterance: Utterance) -> bool:
        return "frames" in self._notes(utterance)

    def has_sound(self, utterance: Utterance) -> bool:
        notes = self._notes(utterance)
        return "sound_frames" in notes or ("frames" in notes and "no_sound" not in notes)

    def clip(self, utterance: Utterance) -> Clip:
        readers = {"video": self.video, "audio": self.sound_by_frame}
        return {sense: readers[sense](utterance) for sense in self.senses(utterance)}

    def video(self, utterance: Utterance, frames: slice = ALL) -> np.ndarray:
        """(time, height, width, channels) uint8 or, if imported, (time, columns) floats."""
        return read_video(self._records[utterance.id], frames)

    def sound(self, utterance: Utterance) -> np.ndarray:
        """int16 at 16 kHz, 640 samples a frame."""
        return read_samples(self._records[utterance.id])

    def sound_by_frame(self, utterance: Utterance) -> np.ndarray:
        return self.sound(utterance).reshape(-1, SAMPLES_PER_FRAME)

    def _notes(self, utterance: Utterance) -> dict:
        return self._records[utterance.id].notes

    def _digests(self, utterance: Utterance) -> list[str] | None:
        notes = self._notes(utterance)
        heard_alone = "audio" in self._senses and ("frames" not in notes or len(self._senses) == 1)
        if "sound_digest" in notes and heard_alone:
            return [notes["sound_digest"]]
        return notes.get("digests")

    def _lack(self, utterance: Utterance) -> str:
        notes = self._notes(utterance)
        causes = {"video": notes.get("no_picture"), "audio": notes.get("no_sound")}
        return "; ".join(
            dict.fromkeys(causes[sense] or notes["rejected"] for sense in self._senses)
        )
