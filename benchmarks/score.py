"""`lrkit score` against sclite, whole process, on the same synthetic trn files.

    python benchmarks/score.py [--short 100000] [--long 3000]

Both write sys, raw and pra, which must be the same byte for byte: so are then all counts and
alignments. Only lrkit also writes dtl, which is slow in sclite, and its interval and BLEU.
"""

import argparse
import filecmp
import json
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from itertools import accumulate
from pathlib import Path

WORDS = [f"w{number}" for number in range(5000)]
CHARACTERS = [chr(0x4E00 + number) for number in range(3500)]
UTTERANCES_A_SPEAKER = 1000


def misread(rng, vocabulary, length):
    """Pairs with Zipf's frequencies, in which about three units in ten are wrong."""
    weights = list(accumulate(1 / rank for rank in range(1, len(vocabulary) + 1)))
    while True:
        size = rng.randint(length // 2, length * 3 // 2)
        said, others = (rng.choices(vocabulary, cum_weights=weights, k=size) for _ in range(2))
        heard = []
        for unit, other in zip(said, others, strict=True):
            luck = rng.random()
            heard += (
                [unit] if luck > 0.3 else [other] if luck > 0.1 else [unit, other] * (luck > 0.05)
            )
        yield said, heard


def tied(rng):
    """Unrelated pairs from two to four words, which have many best alignments."""
    while True:
        vocabulary = "abcd"[: rng.randint(2, 4)]
        yield [rng.choices(vocabulary, k=rng.randint(0, 16)) for _ in range(2)]


def run(command, folder):
    """Wall and CPU seconds."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compare(title, pairs, count, folder):
    """Print a row, and return whether the reports are the same."""
    mandarin = title.startswith("Mandarin")
    with (folder / "ref.trn").open("w") as ref, (folder / "hyp.trn").open("w") as hyp:
        for number in range(count):
            name = f"s{number // UTTERANCES_A_SPEAKER:04}-{number:07}"
            for file, units in zip((ref, hyp), next(pairs), strict=True):
                print(("" if mandarin else " ").join(units), f"({name})", file=file)
    options = "-e utf-8 -c NOASCII" if mandarin else ""
    sclite = f"sctk sclite -r ref.trn trn -h hyp.trn trn -i rm {options} -f 0 -o sum rsum pra"
    theirs = run(sclite.split(), folder)
    ours = run([sys.executable, "-m", "lrkit", "score", "ref.trn", "hyp.trn", "--out", "."], folder)
    same = all(
        filecmp.cmp(folder / f"result.{report}", folder / f"hyp.trn.{report}", shallow=False)
        for report in ("sys", "raw", "pra")
    )
    sums = re.findall(r"\d+", re.search(r"\| *Sum .*", (folder / "hyp.trn.raw").read_text())[0])
    our_rate = json.loads((folder / "result.json").read_text())["error_rate"]
    print(
        f"| {title} | {count:,} | {theirs[0]:.2f} | {ours[0]:.2f} | {theirs[0] / ours[0]:.1f} "
        f"| {theirs[1] / ours[1]:.1f} | {100 * int(sums[6]) / int(sums[1]):.2f} | {our_rate:.2f} "
        f"| {'same' if same else 'DIFFERENT'} |",
        flush=True,
    )
    return same


def time_one_long_utterance(rng, folder):
    """lrkit alone."""
    for name, words in zip(("ref", "hyp"), next(misread(rng, WORDS, 300_000)), strict=True):
        (folder / f"{name}.trn").write_text(" ".join(words[:100_000]) + " (a-1)\n")
    command = [sys.executable, "-m", "lrkit", "score", "ref.trn", "hyp.trn", "--out", "long"]
    print(f"One utterance of 100,000 words: {run(command, folder)[0]:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", type=int, default=100_000, help="utterances of 3 seconds")
    parser.add_argument("--long", type=int, default=3000, help="utterances of 30 seconds")
    options, rng = parser.parse_args(), random.Random(0)
    cases = (
        ("Tie-heavy, 0 to 16 words", tied(rng), options.short),
        ("Words, about 8", misread(rng, WORDS, 8), options.short),
        ("Mandarin, about 12 characters", misread(rng, CHARACTERS, 12), options.short),
        ("Words, about 80", misread(rng, WORDS, 80), options.long),
        ("Mandarin, about 120 characters", misread(rng, CHARACTERS, 120), options.long),
    )
    print(
        "| Utterances | Count | sclite, s | lrkit, s | Ratio | Ratio of CPU time "
        "| sclite's errors, % | lrkit's, % | Reports |\n|" + "---|" * 9
    )
    with tempfile.TemporaryDirectory() as folder:
        same = [compare(*case, Path(folder)) for case in cases]
        time_one_long_utterance(rng, Path(folder))
    sys.exit(0 if all(same) else "the reports differ from sclite's")


if __name__ == "__main__":
    main()
