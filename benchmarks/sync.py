"""`lrkit sync` and `lrkit mine`'s choice of faces, on real clips of one speaker each.

    python benchmarks/sync.py CLIPS WORK

CLIPS is a folder of videos, such as some of LRS2 or LRS3. Those that have their text beside them,
in the first line of NAME.txt, are mined: as they are, and dubbed with another's audio and text.
"""

import argparse
import random
import subprocess
import sys
from pathlib import Path

import numpy as np

from lrkit.data.tables import read_table
from lrkit.media.audio import SAMPLE_RATE, SAMPLES_PER_FRAME, read_audio_alone
from lrkit.media.encode import write_video
from lrkit.media.faces import load_face_finder
from lrkit.media.landmark_file import find_landmark_file
from lrkit.media.video import FRAME_RATE, Video
from lrkit.sync.model import pretrained_model
from lrkit.sync.offset import find_offset

LEAST_SECONDS, SHIFTS = 3, 3


def write_with_audio(path: Path, clip: Path, audio: np.ndarray, shift: int = 0) -> Path:
    frames = np.array([frame.pixels(colour=True) for frame in Video(clip)])
    length = len(frames) * SAMPLES_PER_FRAME
    padded = np.pad(audio, (SAMPLE_RATE, length + SAMPLE_RATE))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_video(path, frames, padded[SAMPLE_RATE - shift * SAMPLES_PER_FRAME :][:length])
    return path


def measure_offsets(audios: dict[Path, np.ndarray], work: Path) -> None:
    """A clip's own offset is what is found in it before it is shifted, or else 0."""
    finder, rng, right, unknown = load_face_finder(find_landmark_file()), random.Random(0), [], 0

    def found(clip: Path, shift: int) -> float | None:
        path = write_with_audio(work / "shifted.mp4", clip, audios[clip], shift)
        return find_offset(path, pretrained_model(), finder).offset

    for clip in (c for c, audio in audios.items() if len(audio) >= LEAST_SECONDS * SAMPLE_RATE):
        own = found(clip, 0) or 0
        for shift in (rng.randint(-FRAME_RATE, FRAME_RATE) for _ in range(SHIFTS)):
            unknown += (offset := found(clip, shift)) is None
            right.append(offset is not None and abs((offset - own) * FRAME_RATE - shift) < 2.5)
    print(f"offsets within 2 frames: {sum(right)} of {len(right)}, and {unknown} unknown")


def measure_mining(audios: dict[Path, np.ndarray], texts: dict[Path, str], work: Path) -> None:
    by_length = sorted(texts, key=lambda clip: len(audios[clip]))
    dubs = dict(zip(by_length, [*by_length[1:], by_length[-2]], strict=True))
    for name, voices in ("true", {clip: clip for clip in texts}), ("dubbed", dubs):
        (folder := work / name).mkdir(parents=True, exist_ok=True)
        for clip, voice in voices.items():
            path = folder / (clip.name if voice == clip else f"{clip.stem}.mp4")
            if not path.exists() and voice == clip:
                path.symlink_to(clip.resolve())
            elif not path.exists():
                write_with_audio(path, clip, audios[voice])
            end = f"00:00:{len(audios[voice]) / SAMPLE_RATE:06.3f}".replace(".", ",")
            path.with_suffix(".srt").write_text(f"1\n00:00:00,000 --> {end}\n{texts[voice]}\n")
        out = work / f"{name}_mined"
        subprocess.run([sys.executable, "-m", "lrkit", "mine", folder, "--out", out], check=False)
        kept = sum(len(text.split()) for text in read_table(out / "text").values())
        words = sum(len(texts[voice].split()) for voice in voices.values())
        print(f"{name}: {kept} of {words} words ({kept / words:.1%}) are kept with a face")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path)
    parser.add_argument("work", type=Path)
    arguments = parser.parse_args()
    clips = sorted(path for path in arguments.clips.iterdir() if path.suffix != ".txt")
    audios = {clip: read_audio_alone(clip) for clip in clips}
    texts = {
        clip: file.read_text().splitlines()[0].removeprefix("Text:").strip()
        for clip in clips
        if (file := clip.with_suffix(".txt")).exists()
    }
    measure_mining(audios, texts, arguments.work)
    measure_offsets(audios, arguments.work)
