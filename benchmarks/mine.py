"""`lrkit mine` on programmes whose truth is known.

    python benchmarks/mine.py programmes CLIPS WORK [--dev] [-- OPTIONS OF lrkit mine]
    python benchmarks/mine.py speed CLIPS WORK
    python benchmarks/mine.py join CLIPS WORK

CLIPS is the folder of real clips that docs/development.md describes. `programmes` assembles its
test clips, or with --dev some training clips, mines them and scores that. `speed` does so afresh
for only two. `join` writes all of talker 1's training clips as ten videos with late subtitles.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
from programmes import (
    FRAMES,
    SPOKEN,
    WIDTH,
    Scene,
    on_the_right,
    random_scenes,
    sentence,
    word_times,
    write_programme,
)

from lrkit.data.directory import Utterance, read_complete_utterances
from lrkit.data.tables import read_table
from lrkit.features.tracks import read_track
from lrkit.media.video import FRAME_RATE, Video

SECONDS, SCENES = FRAMES / FRAME_RATE, 29


def clips_of(root: Path, held: bool) -> tuple[list[Path], list[Path]]:
    """Talker 1's, and the other talkers'."""

    def chosen(folder: Path, listing: Path) -> list[Path]:
        listed = {Path(line).stem for line in listing.read_text().split()}
        return [clip for clip in sorted(folder.glob("*.mp*")) if (clip.stem in listed) == held]

    others = chosen(root / "talker4", root / "talker4/test.list")
    others += sorted(root.glob("faces/*.mpg")) * held
    return chosen(root / "grid/s1", root / "grid/test.list"), others


def plan(root: Path, dev: bool) -> dict[str, list[Scene]]:
    rng, (first, others) = random.Random(int(dev)), clips_of(root, not dev)
    clips = (first[::14] if dev else first) + others
    rng.shuffle(clips)
    count = len(clips) // SCENES
    return {f"programme{n}": random_scenes(clips[n::count], clips, rng) for n in range(count)}


def by_scene(directory: Path, heard: bool, programmes: dict) -> dict[tuple[str, int], Utterance]:
    found = {}
    for u in read_complete_utterances(directory)[0] if directory.exists() else ():
        middle = u.segment.start + (u.words[0].start + u.words[-1].end) / 2
        name = u.speaker.partition(".")[0]
        offsets = np.array([scene.offset for scene in programmes[name]]) / FRAME_RATE
        centres = SECONDS * (np.arange(len(offsets)) + 0.45) + offsets * heard
        found[name, int(abs(centres - middle).argmin())] = u
    return found


def score(out: Path, programmes: dict[str, list[Scene]]) -> dict[str, tuple[int, int] | float]:
    kept, faceless = (
        by_scene(out, False, programmes),
        by_scene(out / "audio_only", True, programmes),
    )
    cuts, syncs = read_table(out / "cuts"), read_table(out / "utt2sync")
    right, of, errors = Counter(), Counter(), []

    def count(row: str, is_right: bool) -> None:
        right[row], of[row] = right[row] + bool(is_right), of[row] + 1

    for name, scenes in programmes.items():
        found = np.array(cuts[name].split(), float) * FRAME_RATE
        for frame in found:
            count("reported cuts that are real", abs(frame - FRAMES * round(frame / FRAMES)) < 1.5)
        for number, scene in enumerate(scenes):
            if number:
                count("cuts found", (abs(found - number * FRAMES) < 1.5).any())
            u = kept.get((name, number))
            if scene.kind in SPOKEN:
                whole = u and u.text == sentence(scene.clip)
                count(
                    "good sentences kept, with the right face", whole and _face_is_right(u, scene)
                )
                if u:
                    offset = float(syncs[u.id].split()[0]) * FRAME_RATE
                    count("offsets within a frame", abs(offset - scene.offset) < 1.5)
                if whole and (truth := word_times(scene.clip)):
                    times = np.array([word[1:] for word in u.words]) + u.segment.start
                    errors += list(abs(times - number * SECONDS - truth).ravel())
            elif scene.kind == "faceless":
                count("faceless sentences kept as audio", (name, number) in faceless and not u)
            elif scene.kind != "pause":
                row = f"{scene.kind.replace('_line', ' line').replace('_', '-')}s dropped"
                count(row, not u and (name, number) not in faceless)
    return {row: (right[row], of[row]) for row in sorted(of)} | {"error": np.median(errors)}


def _face_is_right(utterance: Utterance, scene: Scene) -> bool:
    video = Video(Path(utterance.video), *utterance.segment[1:])
    on_right = read_track(utterance.track, video).landmarks.real.mean() > WIDTH
    return video.size[0] == WIDTH or on_right == on_the_right(scene)


def measure(programmes: dict[str, list[Scene]], work: Path, options: list[str]) -> None:
    footage = work / "footage"
    for seed, (name, scenes) in enumerate(programmes.items()):
        if not (footage / f"{name}.mp4").exists():
            footage.mkdir(parents=True, exist_ok=True)
            write_programme(footage / f"{name}.mp4", scenes, seed, lag=1.5 + seed)
    began = time.perf_counter()
    command = [sys.executable, "-m", "lrkit", "mine", "--out", work / "mined", *options]
    subprocess.run(command + [footage / f"{name}.mp4" for name in programmes], check=True)
    taken, length = time.perf_counter() - began, SECONDS * sum(map(len, programmes.values()))
    figures = score(work / "mined", programmes)
    print(f"median word-boundary error: {1000 * figures.pop('error'):.0f} ms")
    for row, (right, total) in figures.items():
        print(f"{row}: {right} of {total} ({right / total:.1%})")
    print(f"{length:.0f} s of video in {taken:.0f} s: {length / taken:.1f} times real time")
    print(f"{sum(os.times()[2:4]):.0f} s of CPU time")


def join(root: Path, work: Path) -> None:
    clips, _ = clips_of(root, held=False)
    random.Random(0).shuffle(clips)
    work.mkdir(parents=True, exist_ok=True)
    for number in range(10):
        scenes = [Scene("alone", clip) for clip in clips[number::10]]
        write_programme(work / f"part{number}.mp4", scenes, number)


def sample(root: Path, count: int) -> None:
    """Some training clips, in the current folder: with transcripts, and as a programme."""
    clips = clips_of(root, held=False)[0][5::9][:count]
    Path("clips").mkdir()
    for clip in clips:
        Path("clips", clip.name).symlink_to(clip)
        Path("clips", f"{clip.stem}.txt").write_text(sentence(clip))
    write_programme(Path("programme.mp4"), [Scene("alone", clip, 5) for clip in clips])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["programmes", "speed", "join"])
    parser.add_argument("clips", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--dev", action="store_true")
    arguments, passed_on = parser.parse_known_args()
    if arguments.measure == "join":
        join(arguments.clips, arguments.work)
    else:
        planned = plan(arguments.clips, arguments.dev)
        if arguments.measure == "speed":
            planned = dict(list(planned.items())[:2])
            shutil.rmtree(arguments.work / "mined", ignore_errors=True)
        measure(planned, arguments.work, [option for option in passed_on if option != "--"])
