"""`lrkit kws search`: its speed on an hour of indexed video, and its hits in a talk.

    python benchmarks/keywords.py speed DATA WORK MODEL...
    python benchmarks/keywords.py talk VIDEO CTM MODEL... --keyword WORD...

DATA is a demo corpus of 1,000 words or more, whose clips are joined into WORK/joined.mp4. The times
are of whole commands, start-up included.
"""

import argparse
import json
import subprocess
import sys
import time
from itertools import accumulate, takewhile
from pathlib import Path

from lrkit.data.directory import read_data_dir
from lrkit.data.tables import read_table
from lrkit.media.video import FRAME_RATE

SLACK = 2 / FRAME_RATE


def search(video: Path, model: Path, *options: object) -> tuple[list[dict], float]:
    command = [sys.executable, "-m", "lrkit", "kws", "search", video, "--model", model, *options]
    began = time.perf_counter()
    run = subprocess.run([*map(str, command), "--json"], stdout=subprocess.PIPE, check=True)
    return json.loads(run.stdout), time.perf_counter() - began


def join_clips(data: Path, video: Path, seconds: int) -> None:
    clips, frames = read_data_dir(data / "train"), read_table(data / "train/utt2num_frames")
    ends = accumulate(int(frames[clip.id]) for clip in clips)
    count = 1 + len(list(takewhile(lambda end: end < seconds * FRAME_RATE, ends)))
    listing = video.with_suffix(".txt")
    listing.write_text(
        "".join(
            f"file '{c.video}'\nduration {int(frames[c.id]) / FRAME_RATE}\n" for c in clips[:count]
        )
    )
    joined = ["-f", "concat", "-safe", "0", "-i", listing, "-an", "-c", "copy", "-t", str(seconds)]
    subprocess.run(["ffmpeg", "-v", "error", *joined, video], check=True)


def speed(data: Path, work: Path, models: list[Path], minutes: int) -> None:
    work.mkdir(parents=True, exist_ok=True)
    if not (video := work / "joined.mp4").exists():
        join_clips(data, video, 60 * minutes)
    words = list(read_table(data / "lexicon.txt"))
    words = words[:: len(words) // 1000][:1000]
    (work / "keywords").write_text("\n".join(words))
    print("| Model | Indexing | Index | 1 keyword | 1,000 keywords | Hits |")
    print("|---|---|---|---|---|---|")
    for model in models:
        index = work / f"index_{model.name}"
        first, one = (search(video, model, "--index", index, "--keyword", words[0]) for _ in "12")
        hits, many = search(video, model, "--index", index, "--keywords", work / "keywords")
        size = sum(path.stat().st_size for path in index.rglob("*.shard")) / 1e6
        times = f"{first[1]:.0f} s | {size:.0f} MB | {one[1]:.1f} s | {many:.1f} s"
        print(f"| `{model.name}` | {times} | {len(hits)} |", flush=True)


def talk(video: Path, ctm: Path, models: list[Path], keywords: list[str]) -> None:
    """A hit is right inside its word, give or take two frames, and only once for each."""
    rows = [line.split() for line in ctm.read_text().splitlines()]
    spoken = [(r[4], float(r[2]), float(r[2]) + float(r[3])) for r in rows if r[4] in keywords]
    for model in models:
        hits, _ = search(video, model, *(part for k in keywords for part in ("--keyword", k)))
        found = {
            (word, start)
            for hit in hits
            for word, start, end in spoken
            if word == hit["keyword"] and start - SLACK <= hit["time"] <= end + SLACK
        }
        print(f"{model}: {len(found)} of {len(spoken)}, {len(hits) - len(found)} false alarms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["speed", "talk"])
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--keyword", nargs="+", default=["blue", "green", "red", "white"])
    parser.add_argument("--minutes", type=int, default=60)
    arguments = parser.parse_args()
    source, second, *chosen = arguments.paths
    if arguments.measure == "speed":
        speed(source, second, chosen, arguments.minutes)
    else:
        talk(source, second, chosen, arguments.keyword)
