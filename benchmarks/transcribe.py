"""Accuracy, speed, memory and live delay of `transcribe`, on a talk joined from a corpus's clips.

    python benchmarks/transcribe.py join DATA TALK [--every 3 --clips 40]
    python benchmarks/transcribe.py accuracy|speed|memory|live MODEL TALK

`join` needs word times, and writes the folder TALK: talk.mp4, truth.ctm and a list of the clips.
It and `memory` need the ffmpeg program.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

import av
import numpy as np

import lrkit
from lrkit.media.video import FRAME_RATE, Video
from lrkit.scoring.align import CORRECT, SUBSTITUTION

FFMPEG = ["ffmpeg", "-nostdin", "-v", "error", "-y"]
TRANSCRIBE = [sys.executable, "-m", "lrkit", "transcribe"]
TOLERANCE = 2 / FRAME_RATE


def join(options: argparse.Namespace) -> None:
    chosen = lrkit.read_data_dir(options.data)[options.every - 1 :: options.every][: options.clips]
    inputs, graph, truth, now = [], "", [], 0.0
    for n, utterance in enumerate(chosen):
        frames = sum(1 for _ in Video(Path(utterance.video)))
        first = max(round((utterance.words[0].start - options.margin) * FRAME_RATE), 0)
        stop = min(round((utterance.words[-1].end + options.margin) * FRAME_RATE), frames)
        held = round(options.hold * FRAME_RATE)
        start, seconds = first / FRAME_RATE, (stop - first + held) / FRAME_RATE
        inputs += ["-i", utterance.video]
        graph += (
            f"[{n}:v]trim=start_frame={first}:end_frame={stop},setpts=PTS-STARTPTS,"
            f"tpad=stop={held}:stop_mode=clone[v{n}];"
            f"[{n}:a]atrim={start},asetpts=PTS-STARTPTS,apad,atrim=end={seconds}[a{n}];"
        )
        truth += [
            f"talk 1 {now + w.start - start:.3f} {w.end - w.start:.3f} {w.word}\n"
            for w in utterance.words
        ]
        now += seconds
    graph += "".join(f"[v{n}][a{n}]" for n in range(len(chosen))) + f"concat={len(chosen)}:1:1"
    options.talk.mkdir(parents=True, exist_ok=True)
    coding = ["-r", options.rate, "-preset", "veryfast", "-crf", "18", "-pix_fmt", "yuv420p"]
    command = [*FFMPEG, *inputs, "-filter_complex", graph, *coding, options.talk / "talk.mp4"]
    subprocess.run(command, check=True)
    (options.talk / "truth.ctm").write_text("".join(truth))
    (options.talk / "clips").write_text("".join(f"{u.video}\n" for u in chosen))


def read_truth(talk: Path) -> list[lrkit.TimedWord]:
    rows = (line.split()[2:5] for line in (talk / "truth.ctm").read_text().splitlines())
    return [lrkit.TimedWord(w, float(t), float(t) + float(length)) for t, length, w in rows]


def accuracy(options: argparse.Namespace) -> None:
    model, truth = lrkit.load_model(options.model, min_confidence=0), read_truth(options.talk)
    said = {"talk": " ".join(word.word for word in truth)}
    result = model.transcribe(options.talk / "talk.mp4")
    scored = lrkit.score(said, {"talk": result.text})
    # A word is paired with the true one that scoring aligns it to. An inserted one is a miss.
    true_words, words, inside = iter(truth), iter(result.words), 0
    for operation, is_said, is_read in zip(*scored.aligned.columns.values, strict=True):
        true, word = is_said and next(true_words), is_read and next(words)
        if operation in (CORRECT, SUBSTITUTION):
            inside += true.start - TOLERANCE <= (word.start + word.end) / 2 <= true.end + TOLERANCE
    print(f"talk: {len(result.utterances)} utterances, {scored.total.error_rate:.2f}% WER")
    print(f"midpoints inside the true word ±2 frames: {inside} of {len(result.words)}")
    if not options.skip_clips:
        clips = (options.talk / "clips").read_text().splitlines()
        singly = {"talk": " ".join(model.transcribe(clip).text for clip in clips)}
        print(f"{len(clips)} clips singly: {lrkit.score(said, singly).total.error_rate:.2f}% WER")


def speed(options: argparse.Namespace) -> None:
    model = lrkit.load_model(options.model)
    next(model.stream(options.talk / "talk.mp4"))  # loads the landmark file
    for _ in range(options.runs):
        began, used = time.perf_counter(), time.process_time()
        seconds = model.transcribe(options.talk / "talk.mp4").seconds
        wall, cpu = time.perf_counter() - began, time.process_time() - used
        print(f"{seconds:.0f} s in {wall:.2f} s ({cpu:.2f} s of CPU): {seconds / wall:.1f} times")


def memory(options: argparse.Namespace) -> None:
    for minutes in options.minutes:
        with tempfile.TemporaryDirectory() as folder:
            video, out = Path(folder, "long.mp4"), Path(folder, "long.json")
            looped = ["-stream_loop", "-1", "-i", options.talk / "talk.mp4"]
            subprocess.run(
                [*FFMPEG, *looped, "-t", f"{60 * minutes}", "-c", "copy", video], check=True
            )
            began = time.perf_counter()
            process = subprocess.Popen([*TRANSCRIBE, video, "--model", options.model, "--out", out])
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit("transcribe failed")
            count, wall = (
                len(json.loads(out.read_text())["utterances"]),
                time.perf_counter() - began,
            )
        print(f"{minutes:g} min: {usage.ru_maxrss / 1024:.0f} MB, {wall:.0f} s, {count} utterances")


def play(video: Path, seconds: float, pipe: IO[bytes], began: float) -> None:
    """No frame is sent before a camera would have it."""
    with (
        pipe,
        av.open(video) as source,
        av.open(pipe, "w", "nut", {"flush_packets": "1"}) as sent,
    ):
        copies = [sent.add_stream_from_template(stream) for stream in source.streams]
        for packet in source.demux():
            if packet.dts is None or packet.dts * packet.time_base > seconds:
                break
            due = float((packet.pts + packet.duration) * packet.time_base)
            time.sleep(max(began + due - time.perf_counter(), 0))
            packet.stream = copies[packet.stream.index]
            sent.mux(packet)


def live(options: argparse.Namespace) -> None:
    """The delay from the true end of an utterance's last word until its line is printed."""
    command = [*TRANSCRIBE, "-", "--live", "--format", "json", "--model", options.model]
    reader = subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    time.sleep(options.loading)
    truth = [word for word in read_truth(options.talk) if word.end <= options.seconds]
    ends, delays, texts = np.array([word.end for word in truth]), [], []
    with ThreadPoolExecutor() as pool:
        began = time.perf_counter()
        played = pool.submit(play, options.talk / "talk.mp4", options.seconds, reader.stdin, began)
        for line in reader.stdout:
            now, utterance = time.perf_counter() - began, json.loads(line)
            if not utterance["unsure"]:
                delays.append(now - ends[np.abs(ends - utterance["words"][-1]["end"]).argmin()])
                texts.append(utterance["text"])
    if reader.wait():
        sys.exit("transcribe failed")
    played.result()
    said = " ".join(word.word for word in truth)
    errors = lrkit.score({"talk": said}, {"talk": " ".join(texts)}).total.error_rate
    print(f"{len(delays)} utterances, {errors:.2f}% WER")
    print(f"median delay {np.median(delays):.2f} s, at most {max(delays):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    commands, parsers = parser.add_subparsers(required=True), {}
    for command in join, accuracy, speed, memory, live:
        parsers[command] = sub = commands.add_parser(command.__name__)
        sub.set_defaults(command=command)
        sub.add_argument("data" if command is join else "model")
        sub.add_argument("talk", type=Path)
    parsers[join].add_argument("--every", type=int, default=1)
    parsers[join].add_argument("--clips", type=int, default=40)
    parsers[join].add_argument("--margin", type=float, default=60, help="Silence kept, in seconds.")
    parsers[join].add_argument("--hold", type=float, default=0, help="Freeze each clip's end.")
    parsers[join].add_argument("--rate", default="25")
    parsers[accuracy].add_argument("--skip-clips", action="store_true")
    parsers[speed].add_argument("--runs", type=int, default=3)
    parsers[memory].add_argument("--minutes", type=float, nargs="+", default=[2, 60])
    parsers[live].add_argument("--seconds", type=float, default=60)
    parsers[live].add_argument("--loading", type=float, default=10, help="Seconds to allow for it.")
    options = parser.parse_args()
    options.command(options)


if __name__ == "__main__":
    main()
