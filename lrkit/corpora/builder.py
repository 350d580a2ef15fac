"""Collecting a licensed corpus's clips into splits, and measuring where its faces are."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

import numpy as np

from lrkit.core.errors import LrkitError, MediaError, some
from lrkit.core.log import log
from lrkit.corpora.writer import write_splits
from lrkit.data.directory import Utterance
from lrkit.media.crop import CorpusFace, mouth_poses
from lrkit.media.faces import load_face_finder
from lrkit.media.landmark_file import find_landmark_file
from lrkit.media.tracking import track_face
from lrkit.media.video import Video

HELD_OUT = ("dev", "test")
MIN_KEPT = 0.5
MEASURED_CLIPS, MEASURED_SECONDS = 60, 0.8
USUAL_MOUTH, USUAL_EYE_DISTANCE = (0.5, 0.57), 0.25
"""As shares of the frame's width. A crop of two eye distances is then the middle half."""


@dataclass
class CorpusBuilder:
    corpus: str
    root: Path
    splits: dict[str, list[Utterance]] = field(default_factory=lambda: defaultdict(list))
    rejected: dict[str, str] = field(default_factory=dict)
    clips: Counter[str] = field(default_factory=Counter)
    """How many were read for each split."""
    remarks: Counter[str] = field(default_factory=Counter)
    """How often something happened that users should know of."""
    _faults: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(
        self,
        split: str,
        name: str,
        video: str,
        read: Callable[[], Sequence[Utterance]],
        listed: bool = False,
    ) -> None:
        """Add the utterances that `read` makes of one clip. If `listed`, its video is there.

        Dev and test sets must not shrink: there a clip without video stays, to score as
        deletions, and one without a transcript is an error.
        """
        self.clips[split] += 1
        try:
            if not (listed or Path(video).is_file()):
                if split not in HELD_OUT:
                    raise LrkitError(f"{video}: no such file")
                self._faults[split].append(video)
            utterances = read()
            if split not in HELD_OUT and not any(u.text for u in utterances):
                raise LrkitError(f"{video}: its transcript has no words")
        except LrkitError as error:
            if split in HELD_OUT:
                raise LrkitError(f"{error}; the {split} set needs every transcript") from None
            self.rejected[name] = str(error)
            self._faults[split].append(str(error))
        else:
            self.splits[split] += utterances

    def write(
        self,
        out: Path,
        published: Mapping[str, int],
        settings: Mapping[str, object] = {},
        frame: int | None = None,
        found: Mapping[str, int] | None = None,
        overwrite: bool = False,
    ) -> None:
        """`published` and `found` count clips, by default in each split.

        `frame` is the size of face-centred video.
        """
        found = found or self.clips
        self._check_faults()
        for remark, count in (+self.remarks).items():
            log.info("%s: %d", remark, count)
        if other := [name for name in published if found[name] not in (0, published[name])]:
            counts = (f"{name} {found[name]:,}, not {published[name]:,}" for name in other)
            log.warning("this is not the published %s (clips in %s), so results cannot be compared",
                        self.corpus, "; ".join(counts))  # fmt: skip
        # With the dev clips, so that another dev split does not move the crop.
        seen = self.splits["train"] + self.splits["dev"]
        write_splits(
            out,
            {name: self.splits[name] for name in dict.fromkeys([*self.clips, "train", *HELD_OUT])},
            settings={"corpus": self.corpus.lower(), "source": str(self.root), **settings}
            | {"clips": found, "remarks": +self.remarks},
            rejected=self.rejected,
            face=measure_face(seen, frame).plain() if frame else None,
            overwrite=overwrite,
        )

    def _check_faults(self) -> None:
        for split, faults in self._faults.items():
            if len(faults) > (1 - MIN_KEPT) * self.clips[split]:
                raise LrkitError(
                    f"{self.root}: expected a video and a transcript for each of the "
                    f"{self.clips[split]} {split} clips, and found them for "
                    f"{self.clips[split] - len(faults)}. Missing or unusable: {some(faults, 1)}"
                )
            if split in HELD_OUT:
                log.warning("%s clips without video will score as deletions: %s",
                            split, some(faults))  # fmt: skip


def measure_face(utterances: Sequence[Utterance], frame: int) -> CorpusFace:
    """The median over some clips, for the clips in which no face is found, and for fixed crops."""
    sample = heapq.nsmallest(MEASURED_CLIPS, utterances, lambda u: sha256(u.id.encode()).digest())
    try:
        size, poses = _poses([Path(utterance.video or "") for utterance in sample])
    except LrkitError as error:
        log.warning("%s; taking the face to be in its usual place", error)
        shares = *USUAL_MOUTH, USUAL_EYE_DISTANCE
        across, down, eyes = (round(share * frame, 1) for share in shares)
        return CorpusFace(
            frame=(frame, frame), mouth=(across, down), eye_distance=eyes, fixed=False
        )
    across, down, eyes = ((2 * np.median(poses, 0)).round() / 2).tolist()
    log.info("in %d clips of %dx%d, the mouth is at (%g, %g) and the eyes are %g pixels apart",
             len(poses), *size, across, down, eyes)  # fmt: skip
    return CorpusFace(frame=size, mouth=(across, down), eye_distance=eyes, fixed=False)


def _poses(paths: Sequence[Path]) -> tuple[tuple[int, int], list[tuple[float, float, float]]]:
    """The commonest frame size, and the mouth's place and the eye distance in each such clip."""
    finder, found = load_face_finder(find_landmark_file(None)), defaultdict(list)
    for path in paths:
        with suppress(MediaError):
            video = Video(path, 0, MEASURED_SECONDS)
            mouth, eyes = (values.mean() for values in mouth_poses(track_face(video, finder)))
            found[video.size].append((mouth.real, mouth.imag, abs(eyes)))
    size = max(found, key=lambda size: len(found[size]), default=None)
    if size is None or len(found[size]) < len(paths) / 4:
        raise LrkitError(f"too few of {len(paths)} clips show a face that can be measured")
    return size, found[size]
