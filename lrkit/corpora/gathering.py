"""Collecting a licensed corpus's clips into splits, with a reason for each that is left out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lrkit.core.errors import LrkitError, some
from lrkit.core.log import log
from lrkit.corpora.face_position import measure_face
from lrkit.corpora.splits import write_splits
from lrkit.data.directory import Utterance

HELD_OUT = ("dev", "test")
MIN_KEPT = 0.5


@dataclass
class Gathering:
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
