"""The features of a data directory: where they are, and whether they are current."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lrkit.core.bulk import in_bulk
from lrkit.core.errors import LrkitError, UsageError, some
from lrkit.core.files import locked
from lrkit.core.fingerprint import fingerprint
from lrkit.core.log import log
from lrkit.data.directory import FACE_POSITION, Utterance, read_data_dir
from lrkit.data.tables import read_table
from lrkit.features.modality import MODALITIES, Clip, Modality, ModalitySetting
from lrkit.features.records import current_records, read_samples, read_video
from lrkit.features.shards import ALL, read_records
from lrkit.media.audio import SAMPLES_PER_FRAME
from lrkit.media.crop import CorpusFace, CropSettings, FacePosition
from lrkit.text.normalize import TextSettings

FORMAT_VERSION = 1


def resolve_crop(
    crop: CropSettings, directory: Path, modality: ModalitySetting = "video"
) -> CropSettings:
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
    """The utterances of a data directory with their crops and audio.

    Those that have none of what `modality` asks for count as rejected.
    """

    @in_bulk()
    def __init__(self, directory: Path, crop: CropSettings, modality: ModalitySetting = "video"):
        self.directory, self._modalities = directory, MODALITIES[modality]
        self.name = str(directory)
        self.crop = resolve_crop(crop, directory, modality)
        self.utterances = read_utterances(directory, self.crop)
        self._records = current_records(feature_dir(directory, self.crop), self.utterances)
        if "video" in self._modalities:
            self._records = {k: r for k, r in self._records.items() if "uncropped" not in r.notes}
        if missing := [u.id for u in self.utterances if u.id not in self._records]:
            what = "features" if self.imported else f"{crop.width}x{crop.height} crops"
            raise LrkitError(
                f"{directory}: the {what} of {some(missing)} are missing, damaged or out of date; "
                f"run `lrkit extract {directory}` (stage 2) with this system's --config or --model"
            )
        counts = [(utterance, len(self.modalities(utterance))) for utterance in self.utterances]
        self.rejected = {u.id: self._lack(u) for u, modalities in counts if not modalities}
        self.kept = [utterance for utterance, modalities in counts if modalities]
        if partial := [u.id for u, modalities in counts if 0 < modalities < len(self._modalities)]:
            log.info("%s: only one of the two modalities for %s", directory, some(partial))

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

    def modalities(self, utterance: Utterance) -> list[Modality]:
        """Those of the wanted modalities that the utterance has."""
        has = {"video": self.has_video(utterance), "audio": self.has_audio(utterance)}
        return [modality for modality in self._modalities if has[modality]]

    def having(self, modality: Modality) -> list[Utterance]:
        return [utterance for utterance in self.kept if modality in self.modalities(utterance)]

    def frames(self, utterance: Utterance) -> int:
        notes = self._notes(utterance)
        return notes.get("frames") or notes["sound_frames"]

    def has_video(self, utterance: Utterance) -> bool:
        return "frames" in self._notes(utterance)

    def has_audio(self, utterance: Utterance) -> bool:
        notes = self._notes(utterance)
        return "sound_frames" in notes or ("frames" in notes and "no_sound" not in notes)

    def clip(self, utterance: Utterance) -> Clip:
        readers = {"video": self.video, "audio": self.audio_by_frame}
        return {modality: readers[modality](utterance) for modality in self.modalities(utterance)}

    def video(self, utterance: Utterance, frames: slice = ALL) -> np.ndarray:
        """(time, height, width, channels) uint8 or, if imported, (time, columns) floats."""
        return read_video(self._records[utterance.id], frames)

    def audio(self, utterance: Utterance) -> np.ndarray:
        """int16 at 16 kHz, 640 samples a frame."""
        return read_samples(self._records[utterance.id])

    def audio_by_frame(self, utterance: Utterance) -> np.ndarray:
        return self.audio(utterance).reshape(-1, SAMPLES_PER_FRAME)

    def _notes(self, utterance: Utterance) -> dict:
        return self._records[utterance.id].notes

    def _digests(self, utterance: Utterance) -> list[str] | None:
        notes = self._notes(utterance)
        audio_only = "audio" in self._modalities and (
            "frames" not in notes or len(self._modalities) == 1
        )
        if "sound_digest" in notes and audio_only:
            return [notes["sound_digest"]]
        return notes.get("digests")

    def _lack(self, utterance: Utterance) -> str:
        notes = self._notes(utterance)
        causes = {"video": notes.get("no_picture"), "audio": notes.get("no_sound")}
        return "; ".join(
            dict.fromkeys(causes[modality] or notes["rejected"] for modality in self._modalities)
        )


def open_training_set(
    train: Sequence[Path], crop: CropSettings, modality: ModalitySetting
) -> FeatureSet:
    """Several directories as one. Each has its own face position, and the model the first's."""
    training, *others = (FeatureSet(directory, crop, modality) for directory in train)
    for other in others:
        other.require_transcripts()
        training.add(other)
    return training


def link_features(sources: Sequence[Path], target: Path) -> None:
    """Hard links, so that either directory can be deleted. Shards never change."""
    names = read_table(target / "utt2spk")
    stores = [store for source in sources for store in source.glob("feats/*/")]
    with locked(target):
        try:
            for store in stores:
                shards = {record.shard for key, record in read_records(store) if key in names}
                files = [path for shard in shards for path in (shard, shard.with_suffix(".index"))]
                for path in [*files, *store.glob("settings.json")]:
                    if not (link := target / "feats" / store.name / path.name).exists():
                        link.parent.mkdir(parents=True, exist_ok=True)
                        link.hardlink_to(path)
        except OSError as error:
            log.warning("%s: cannot link features there (%s); run extract", target, error.strerror)
