"""The time and peak memory of every command, start-up included, on a small input and a large one.

    python benchmarks/commands.py WORK [--clips CLIPS] [--sizes small large]

The corpus is the demo's, which is synthetic: a fifth of its usual size, and ten times. Each network
trains for one epoch. With CLIPS, the real clips of docs/development.md, faces are tracked too.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
LRKIT = Path(sys.executable).with_name("lrkit")
SIZES = {"small": 0.2, "large": 10}
SENTENCES = {"train": 400, "dev": 40, "test": 60}
REAL_CLIPS = {"small": 8, "large": 80}
ONE_EPOCH = "pretrain.epochs=1", "train.epochs=1", "lm.epochs=1"
GROUPS = "prep", "data", "lm", "kws"
MODEL = "--model exp/lite"
SYSTEM = "--config lite --size small"
SETS = "--train data/train --dev data/dev"
COMMANDS = {
    "doctor": "doctor",
    "info": "info exp/lite",
    "data validate": "data validate data/train",
    "data fix": "data fix data/train",
    "data subset": "data subset data/train half --speaker t000 --speaker t001 --speaker t002",
    "data combine": "data combine all data/train data/dev data/test",
    "suggest": f"suggest {SYSTEM} --train data/train",
    "estimate": f"estimate {SYSTEM} --train data/train",
    "lm ppl": "lm ppl data/test --lm lm.arpa",
    "align": f"align {MODEL} --data data/test --out aligned.ctm",
    "transcribe": f"transcribe talk.mp4 {MODEL} --format srt",
    "extract, another crop": "extract data/train data/dev --config kws --size small",
    "kws train": f"kws train {SETS} --size small --lexicon data/lexicon.txt --out exp/kws "
    "--set 'kws={epochs: 1, split: null, test_phonemes: 4, phases: {second: {phonemes: 4}}}'",
    "kws eval": f"kws eval {MODEL}",
    "kws tune": f"kws tune {MODEL}",
    "kws search": f"kws search talk.mp4 {MODEL} --keywords keywords",
    "report": "report exp/lite",
    "results": "results exp/lite",
    "export": f"export {MODEL}",
}
REAL_COMMANDS = {
    "prep folder": "prep folder clips own",
    "extract, tracking": f"extract own/train own/dev own/test {SYSTEM}",
    "sync": "sync programme.mp4",
    "mine": "mine programme.mp4 --out mined",
}
CALLS = {
    "read_data_dir": "lrkit.read_data_dir('data/train')",
    "score": "from lrkit.data.tables import read_table as t; from pathlib import Path as P; "
    "lrkit.score(t(P('data/test/text')), t(P('exp/lite/decode_test/text')))",
    "transcribe": "lrkit.load_model('exp/lite').transcribe('talk.mp4')",
    "KeywordSearch": "lrkit.KeywordSearch('exp/lite', open('keywords').read().split())"
    ".find('talk.mp4')",
}


def timed(name, command, **options):
    """Notes the seconds, and the megabytes of its largest process."""
    began, process = time.perf_counter(), subprocess.Popen(command, **options)
    _, status, usage = os.wait4(process.pid, 0)
    with Path("times.jsonl").open("a") as times:
        print(json.dumps([name, time.perf_counter() - began, usage.ru_maxrss / 1024]), file=times)
    if status:
        sys.exit(f"{name} failed")


def run_recipe(scale):
    """Through a stand-in for `lrkit`, which times each call."""
    (stand_in := Path("bin/lrkit")).parent.mkdir()
    stand_in.write_text(
        f'#!/bin/sh\nexec {shlex.join([sys.executable, "-S", __file__])} call "$@"\n'
    )
    stand_in.chmod(0o755)
    options = [f"--{split}-sentences={round(scale * n)}" for split, n in SENTENCES.items()]
    options += [f"--set={change}" for change in ONE_EPOCH]
    path = {"PATH": f"{stand_in.parent.resolve()}:{os.environ['PATH']}"}
    recipe = ["bash", ROOT / "egs/demo/run.sh", "--work", ".", *options]
    for name in "The recipe", "The recipe again, with nothing to do":
        timed(name, recipe, env=os.environ | path, stdout=sys.stderr)
        path = {"PATH": f"{LRKIT.parent}:{os.environ['PATH']}"}


def join_test_clips():
    videos = (row.partition(" ")[2] for row in Path("data/test/video.scp").read_text().splitlines())
    Path("talk.txt").write_text("".join(f"file '{video}'\n" for video in videos))
    joined = "-f", "concat", "-safe", "0", "-i", "talk.txt", "-an", "-c", "copy", "talk.mp4"
    subprocess.run(["ffmpeg", "-v", "error", *joined], check=True)
    words = (line.split()[0] for line in Path("data/lexicon.txt").read_text().splitlines())
    Path("keywords").write_text("\n".join(words))


def lay_out_real_clips(root, count):
    """In another process, since the memory of this one would count towards its children's."""
    code = f"import mine, pathlib; mine.sample(pathlib.Path({str(root)!r}), {count})"
    path = {"PYTHONPATH": str(Path(__file__).resolve().parent)}
    subprocess.run([sys.executable, "-c", code], env=os.environ | path, check=True)


def measure(size, clips):
    run_recipe(SIZES[size])
    join_test_clips()
    if clips:
        lay_out_real_clips(clips, REAL_CLIPS[size])
    for name, line in (COMMANDS | (REAL_COMMANDS if clips else {})).items():
        timed(f"`{name}`", [LRKIT, *shlex.split(line)], stdout=subprocess.DEVNULL)
    for name, code in CALLS.items():
        timed(f"Python's `{name}`", [sys.executable, "-c", f"import lrkit; {code}"])


def print_table(folders):
    """Of a command that the recipe calls several times, the slowest call."""
    rows = {}
    for column, folder in enumerate(folders):
        for name, *figures in map(json.loads, (folder / "times.jsonl").read_text().splitlines()):
            row = rows.setdefault(name, [[0, 0]] * len(folders))
            row[column] = max(row[column], figures)
    print("| |", " | ".join(f"{folder.name}, s | MB" for folder in folders), "|")
    print("|---" * (1 + 2 * len(folders)) + "|")
    for name, row in rows.items():
        print(f"| {name} |", " | ".join(f"{s:.1f} | {mb:,.0f}" for s, mb in row), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=lambda name: Path(name).resolve())
    parser.add_argument("--clips", type=lambda name: Path(name).resolve())
    parser.add_argument("--sizes", nargs="*", choices=SIZES, default=list(SIZES))
    options = parser.parse_args()
    for size in options.sizes:
        shutil.rmtree(options.work / size, ignore_errors=True)
        (options.work / size).mkdir(parents=True)
        os.chdir(options.work / size)
        measure(size, options.clips)
    print_table([options.work / size for size in SIZES if (options.work / size).exists()])


if __name__ == "__main__":
    if sys.argv[1:2] == ["call"]:
        words = sys.argv[2 : 3 + (sys.argv[2] in GROUPS)]
        timed(f"`{' '.join(words)}`", [LRKIT, *sys.argv[2:]])
    else:
        main()
