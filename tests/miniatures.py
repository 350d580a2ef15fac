"""The synthetic corpus, laid out as LRS2, LRS3, LRW and CMLR are shipped."""

import itertools
import wave
from pathlib import Path

import numpy as np

from lrkit.corpora import talking_face
from lrkit.corpora.builder import USUAL_EYE_DISTANCE, USUAL_MOUTH
from lrkit.data.directory import read_data_dir
from lrkit.media.audio import read_audio
from lrkit.media.display import warp
from lrkit.media.encode import write_video
from lrkit.media.video import Video

SIZES = {"train": 18, "dev": 3, "test": 4}
PAUSE = 25


def sentences(data):
    return {split: read_data_dir(data / split)[:size] for split, size in SIZES.items()}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def centred(utterance, size):
    """The frames, with the face where such a corpus has it, and the audio."""
    step = talking_face.EYE_DISTANCE / (USUAL_EYE_DISTANCE * size)
    centre = (
        complex(*talking_face.MOUTH_CENTRE) + (0.5 + 0.5j - complex(*USUAL_MOUTH)) * size * step
    )
    video = Video(Path(utterance.video))
    frames = np.stack([warp(frame.pixels(True), centre, step, (size, size)) for frame in video])
    return frames, read_audio(video.path, len(frames))


def sentence(utterance, size, stem):
    write_video(Path(f"{stem}.mp4"), *centred(utterance, size))
    write(Path(f"{stem}.txt"), f"Text:  {utterance.text.upper()}\nConf:  4\n")


def passage(utterances, size, stem):
    """Sentences with a second of laughter between them."""
    frames, sounds, rows = [], [], []
    for utterance in utterances:
        image, audio = centred(utterance, size)
        start, end = len(frames) / 25, (len(frames) + len(image)) / 25
        rows += [(word.upper(), start + a, start + b) for word, a, b in utterance.words]
        rows.append(("{LG}", end, end + 1))
        frames += [*image, *[image[-1]] * PAUSE]
        sounds += [audio, np.zeros(PAUSE * 640, np.int16)]
    write_video(Path(f"{stem}.mp4"), np.stack(frames), np.concatenate(sounds))
    table = "".join(f"{word} {start:.2f} {end:.2f} 6.0\n" for word, start, end in rows)
    text = " ".join(word for word, _, _ in rows)
    write(Path(f"{stem}.txt"), f"Text:  {text}\nConf:  3\n\nWORD START END ASDSCORE\n{table}")


def lrs2(data, root):
    splits = sentences(data)
    timed, splits["train"] = splits["train"][:12], splits["train"][12:]
    names = [f"55{n // 3:017}/{n % 3:05}" for n in range(6)]
    for n, name in enumerate(names):
        passage(timed[2 * n : 2 * n + 2], 160, root / "mvlrs_v1/pretrain" / name)
    write(root / "pretrain.txt", "".join(f"{name}\n" for name in names))
    for split, listed, first in ("train", "train", 55), ("dev", "val", 62), ("test", "test", 63):
        lines = ""
        for n, utterance in enumerate(splits[split]):
            name = f"{first}{n // 3:017}/{n % 3:05}"
            sentence(utterance, 160, root / "mvlrs_v1/main" / name)
            lines += name + (" MV", " NF")[n > 0] * (split == "test") + "\n"
        write(root / f"{listed}.txt", lines)


def lrs3(data, root):
    splits, talks = sentences(data), [f"aB3-Ef_h{n}Sk" for n in range(4)]
    for n, talk in enumerate(talks):
        passage(splits["train"][3 * n : 3 * n + 3], 224, root / "pretrain" / talk / "00001")
    for n, utterance in enumerate([*splits["train"][12:], *splits["dev"][:2]]):
        sentence(utterance, 224, root / "trainval" / talks[n // 2] / f"5000{n % 2 + 1}")
    for n, utterance in enumerate(splits["test"]):
        sentence(utterance, 224, root / "test/Zy9xWvUtS0q" / f"0000{n + 1}")


def lrw(data, root):
    for (split, utterances), folder in zip(
        sentences(data).items(), ("train", "val", "test"), strict=True
    ):
        numbers = itertools.count(1)
        for utterance in utterances[:10]:
            frames, audio = centred(utterance, 256)
            for word, start, end in utterance.words[:3]:
                taken = (np.arange(29) + round((start + end) * 12.5 - 14.5)).clip(
                    0, len(frames) - 1
                )
                stem = (
                    f"{root}/lipread_mp4/{word.upper()}/{folder}/{word.upper()}_{next(numbers):05}"
                )
                write_video(
                    Path(f"{stem}.mp4"), frames[taken], audio.reshape(-1, 640)[taken].ravel()
                )
                write(
                    Path(f"{stem}.txt"), f"Channel: {split}\nDuration: {end - start:.2f} seconds\n"
                )


def in_characters(text):
    return "".join(chr(0x4E00 + 7 * ord(letter)) for letter in text if letter != " ")


def cmlr(data, root):
    tails = itertools.cycle(["", "\n今天 0.00 0.42\n", "\r\n\r\n0.1\t0.2\r\n"])
    for day, (utterances, listed) in enumerate(
        zip(sentences(data).values(), ("train", "val", "test"), strict=True)
    ):
        lines = ""
        for n, utterance in enumerate(utterances):
            folder, stem = (
                f"s{(1, 10, 2)[n % 3]}/2014031{day}",
                f"section_{n}_{n - 0.01:06.2f}_012.96",
            )
            frames = np.stack([frame.pixels(True) for frame in Video(Path(utterance.video))])
            write_video(root / f"video/{folder}/{stem}.mp4", frames)
            (root / "audio" / folder).mkdir(parents=True, exist_ok=True)
            with wave.open(f"{root}/audio/{folder}/{stem}.wav", "wb") as audio:
                audio.setparams((2, 2, 32_000, 0, "NONE", ""))
                audio.writeframes(read_audio(Path(utterance.audio), len(frames)).repeat(4))
            write(root / f"text/{folder}/{stem}.txt", in_characters(utterance.text) + next(tails))
            lines += f"{folder}_{stem}\n"
        write(root / f"{listed}.csv", lines)
