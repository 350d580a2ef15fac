"""The features of a data directory: where they are, and whether they are current."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lrkit.core.errors import LrkitError, some
from lrkit.core.fingerprint import file_version, fingerprint
from lrkit.data.directory import FACE_POSITION, Utterance, read_data_dir
from lrkit.features.shards import Record, read_records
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
    """The utterances of a data directory with their crops and sound."""

    def __init__(self, directory: Path, crop: CropSettings):
        self.directory = directory
        self.crop = resolve_crop(crop, directory)
        self.utterances = read_data_dir(directory)
        self._records = current_records(feature_dir(directory, self.crop), self.utterances)
        if missing := [u.id for u in self.utterances if u.id not in self._records]:
            raise LrkitError(
                f"{directory}: the {crop.width}x{crop.height} crops of {some(missing)} are "
                f"missing, damaged or out of date; run `lrkit extract {directory}` (stage 2) with "
                "this system's --config or --model"
            )
        self.rejected: dict[str, str] = {
            key: r.notes["rejected"] for key, r in self._records.items() if "rejected" in r.notes
        }
        self.kept = [u for u in self.utterances if u.id not in self.rejected]

    @property
    def fingerprint(self) -> str:
        """Follows the content, so moving or re-extracting the same clips does not change it."""
        return fingerprint(
            [
                (u.id, u.text, u.words, self._records[u.id].notes.get("digests"))
                for u in self.utterances
            ]
        )

    @property
    def clip_digests(self) -> dict[str, str]:
        """Equal for the same crops, whatever their id or file name."""
        return {u.id: self._records[u.id].notes["digests"][0] for u in self.kept}

    def references(self, rule: TextSettings) -> dict[str, str]:
        """The normalised transcripts of all utterances, rejected ones too."""
        return {u.id: rule.normalize(u.text) for u in self.utterances if u.text is not None}

    def require_transcripts(self) -> None:
        if self.utterances[0].text is None:
            raise LrkitError(f"{self.directory}: it has no text file, and this needs transcripts")

    def frames(self, utterance: Utterance) -> int:
        return self._records[utterance.id].notes["frames"]

    def has_sound(self, utterance: Utterance) -> bool:
        return "no_sound" not in self._records[utterance.id].notes

    def video(self, utterance: Utterance) -> np.ndarray:
        """(time, height, width, channels) uint8."""
        return self._records[utterance.id].arrays(1)[0]

    def sound(self, utterance: Utterance) -> np.ndarray:
        """int16 at 16 kHz, 640 samples a frame."""
        return self._records[utterance.id].arrays(2)[1]
