"""Telling the speakers of one video apart.

No face recogniser is used, and one person looks very different from scene to scene. So two faces
are one speaker unless there is evidence: they are in view together, or the video keeps returning
to each of them and they look different in the same pose.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lrkit.media.display import Frame
from lrkit.media.faces import NOSE_AND_EYES, eye_line
from lrkit.media.tracker import SAME_PERSON
from lrkit.media.tracking import FaceTrack
from lrkit.media.video import FRAME_RATE, Video
from lrkit.mining.results import Clip

NOSE_TIP, SAME_POSE = 30, 0.12
"""In eye distances, how far the nose may be to one side of another's."""
SEEK_FRAMES = 10 * FRAME_RATE


@dataclass
class Person:
    """Some face tracks that are taken to be one person's."""

    tracks: list[int]
    identities: set[int]
    frames: set[int]
    """On which they were looked at."""
    looks: np.ndarray
    """(tracks, pixels): aligned faces, as unit vectors."""
    poses: list[float]

    def likeness(self, other: Person) -> float:
        if self.identities & other.identities:
            return 1
        return float((self.looks @ other.looks.T).max())

    def add(self, other: Person) -> None:
        self.tracks, self.poses = self.tracks + other.tracks, self.poses + other.poses
        self.identities |= other.identities
        self.frames |= other.frames
        self.looks = np.concatenate([self.looks[-100:], other.looks])


def with_speakers(video: Path, tracks: Sequence[FaceTrack], clips: Sequence[Clip]) -> list[Clip]:
    """The clips with their speakers' numbers. Whoever speaks most is 0."""
    if len({tracks[clip.face].identity for clip in clips}) < 2:
        return list(clips)
    speech, middles = Counter[int](), dict[int, int]()
    for clip in clips:
        speech[clip.face] += clip.end - clip.start
        middles.setdefault(clip.face, (clip.start + clip.end) // 2)
    people, extents = dict[int, Person](), np.array([(t.start, t.end) for t in tracks])
    for number, frame in frames_at(video, sorted({*middles.values()})):
        for index in np.flatnonzero((extents[:, 0] <= number) & (number < extents[:, 1])).tolist():
            if len((track := tracks[index]).fitted):
                if index not in people:
                    people[index] = _person(index, track, number, frame)
                if track.seen[number - track.start]:
                    people[index].frames.add(number)
    speakers = speaker_numbers(list(people.values()), speech)
    return [clip._replace(speaker=speakers.get(clip.face, 0)) for clip in clips]


def speaker_numbers(people: Sequence[Person], speech: Counter[int]) -> dict[int, int]:
    """For each track, given the frames for which it speaks."""

    def spoken(person: Person) -> int:
        return sum(speech[track] for track in person.tracks)

    def differ(a: Person, b: Person) -> bool:
        same_pose = abs(np.median(a.poses) - np.median(b.poses)) < SAME_POSE
        return a.tracks[0] in recurring and b.tracks[0] in recurring and bool(same_pose)

    alike = _merged(people, lambda a, b: a.likeness(b) >= SAME_PERSON)
    recurring = {person.tracks[0] for person in alike if len(person.tracks) > 1}
    speaking = sorted(filter(spoken, alike), key=spoken, reverse=True)
    speakers = sorted(_merged(speaking, lambda a, b: not differ(a, b)), key=spoken, reverse=True)
    return {track: number for number, person in enumerate(speakers) for track in person.tracks}


def _merged(people: Sequence[Person], may_be: Callable[[Person, Person], bool]) -> list[Person]:
    """Each joins the likest of those before it that it may be, and is never seen with."""
    merged = list[Person]()
    for person in people:
        if possible := [p for p in merged if not p.frames & person.frames and may_be(p, person)]:
            max(possible, key=person.likeness).add(person)
        else:
            merged.append(person)
    return merged


def _person(index: int, track: FaceTrack, number: int, frame: Frame) -> Person:
    nearest = abs(track.fitted - number).argmin()
    points = track.landmarks[nearest]
    centre, eyes = points[NOSE_AND_EYES].mean(), eye_line(points, track.depth[nearest])
    patch = frame.patch(complex(centre + 0.1j * eyes), complex(eyes / 12), (28, 40), colour=True)
    look = (patch - patch.mean((0, 1))).astype(np.float32).reshape(1, -1)
    pose = float(((points[NOSE_TIP] - centre) / eyes).real)
    return Person([index], {track.identity}, set(), look / (np.linalg.norm(look) + 1e-6), [pose])


def frames_at(path: Path, numbers: Sequence[int]) -> Iterator[tuple[int, Frame]]:
    """For rising frame numbers. It seeks only where that is quicker than decoding on."""
    for run in np.split(numbers, 1 + np.flatnonzero(np.diff(numbers) > SEEK_FRAMES)):
        own, video = set(run.tolist()), Video(path, run[0] / FRAME_RATE, max_seconds=np.inf)
        for number, frame in zip(range(run[0], run[-1] + 1), video.frames(), strict=False):
            if number in own:
                yield number, frame
