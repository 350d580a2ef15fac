"""N-gram estimation: `lrkit lm ngram` against KenLM's lmplz, as whole processes on the same text.

    python benchmarks/ngram.py [--words 1000000] [--orders 2 3 5] [--repeats 3]
    python benchmarks/ngram.py --words 26000000 --orders 6 --alone

The text is Debian's bible-kjv-text and fortunes, less every fiftieth line, on which perplexity is
measured. Where more words are asked for than those have, the rest is synthetic: it is sampled from
their bigrams. Both sides get the same normalised file and all cores. Times are the best of the
repeats. The largest difference is over the log10 probabilities and backoffs of all n-grams.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from array import array
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import kenlm
import numpy as np

from lrkit.core.files import write_lines
from lrkit.lm.corpus import NumberedText
from lrkit.text.normalize import TextSettings

FORTUNES = Path("/usr/share/games/fortunes")
LRKIT = [sys.executable, "-m", "lrkit", "lm", "ngram"]
UNIGRAM_SHARE = 0.1


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float


def english():
    verses = subprocess.check_output(["bible", "-f", "gen1:1-rev22:21"], text=True).splitlines()
    lines = [verse.partition(" ")[2] for verse in verses]
    for path in sorted(path for path in FORTUNES.iterdir() if not path.suffix):
        lines += [line for line in path.read_text(errors="replace").split("\n") if line != "%"]
    return NumberedText.of(lines).respelled(TextSettings().normalize).sentences()


def synthetic(sentences, words, rng):
    """Chains in which each word is what follows a random occurrence of the word before."""
    text = NumberedText.of(sentences)
    followers = np.roll(text.stream, -1)[text.stream.argsort(kind="stable")]
    counts = np.bincount(text.stream)
    firsts, chains = counts.cumsum() - counts, [np.zeros(words // 800 + 1, np.int32)]
    for _ in range(1000):
        last = chains[-1]
        following = followers[firsts[last] + rng.integers(counts[last])]
        unrelated = rng.choice(text.stream, len(last))
        chains.append(np.where(rng.random(len(last)) < UNIGRAM_SHARE, unrelated, following))
    stream = np.append(np.transpose(chains), 0)
    return NumberedText(text.vocabulary, stream).respelled(str).sentences()


def write_texts(work, words):
    """Returns how many words are real, and how many there are."""
    sentences = english()
    write_lines(work / "words.held", held := sentences[::50])
    del sentences[::50]
    real = sum(len(sentence.split()) for sentence in sentences)
    if words > real:
        sentences += synthetic(sentences, words - real, np.random.default_rng(0))
    totals = np.cumsum([sentence.count(" ") + 1 for sentence in sentences])
    sentences = sentences[: np.searchsorted(totals, words) + 1]
    write_lines(work / "words", sentences)
    for name, lines in ("letters", sentences[:8000]), ("letters.held", held):
        write_lines(work / name, (" ".join(s.replace("'", "").replace(" ", "▁")) for s in lines))
    return min(real, totals[len(sentences) - 1]), totals[len(sentences) - 1]


def measure(command):
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True)
    messages = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(messages)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Cost(time.perf_counter() - start, cpu_seconds, usage.ru_maxrss * 1024 / 1e9)


def entries(path):
    """The hashes of an ARPA file's n-grams, in order, and their probabilities and backoffs."""
    hashes, values = array("q"), array("f")
    with path.open("rb") as file:
        for line in file:
            if len(fields := line.rstrip().split(b"\t")) > 1:
                hashes.append(hash(fields[1]))
                values.append(0 if fields[1] == b"<s>" else float(fields[0]))  # never predicted
                values.append(float(fields[2]) if len(fields) > 2 else 0)
    order = np.argsort(hashes)
    return np.asarray(hashes)[order], np.asarray(values).reshape(-1, 2)[order]


def perplexity(path, sentences):
    config = kenlm.Config()
    config.show_progress, config.arpa_complain = False, kenlm.ARPALoadComplain.NONE
    model = kenlm.Model(str(path), config)
    return 10 ** -np.mean([score for s in sentences for score, _, _ in model.full_scores(s)])


def compare(ours, theirs, held):
    (our_grams, our_values), (their_grams, their_values) = entries(ours), entries(theirs)
    if not np.array_equal(our_grams, their_grams):
        sys.exit("the two files have different n-grams")
    sentences = held.read_text().splitlines()
    perplexities = " / ".join(f"{perplexity(path, sentences):.3f}" for path in (ours, theirs))
    return f"{len(our_grams):,}", f"{np.abs(our_values - their_values).max():.0e}", perplexities


def elsewhere(function, *arguments):
    """Keeps this process small, because a child's peak memory starts at its parent's."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def row(text, order, prune, options):
    ours, theirs, costs = text.with_name("ours.arpa"), text.with_name("theirs.arpa"), []
    shared = ["--order", order, *(["--prune", *prune.split()] if prune else [])]
    lrkit = [*LRKIT, text, "--out", ours]
    lmplz = ["lmplz", "--text", text, "--arpa", theirs, "-S", options.memory, "-T", text.parent]
    for _ in range(options.repeats):
        ours.unlink(missing_ok=True)
        costs.append([measure(lrkit + shared), measure([*lmplz, "--discount_fallback", *shared])])
    our, their = (Cost(*side) for side in np.min(costs, 0))
    return [
        f"{text.name}, order {order}" + f", `--prune {prune}`" * bool(prune),
        f"{our.seconds:.2f} / {their.seconds:.2f}",
        f"{our.seconds / their.seconds:.2f}",
        f"{our.cpu_seconds / their.cpu_seconds:.2f}",
        f"{our.gigabytes:.2f} / {their.gigabytes:.2f}",
        *elsewhere(compare, ours, theirs, text.with_suffix(".held")),
    ]


def print_table(work, options):
    print("| Model | Seconds, lrkit / lmplz | Ratio | CPU ratio | Peak GB | N-grams "
          "| Largest difference | Perplexity |\n" + "|---" * 8 + "|")  # fmt: skip
    plain = [("words", order, "") for order in options.orders]
    for name, order, prune in [*plain, ("words", 4, "0 0 1"), ("letters", 6, "")]:
        print(f"| {' | '.join(row(work / name, order, prune, options))} |", flush=True)


def print_own_costs(work, options):
    for order in options.orders:
        cost = measure([*LRKIT, work / "words", "--order", order, "--out", work / "ours.arpa"])
        with (work / "ours.arpa").open() as file:
            grams = sum(int(line.partition("=")[2]) for line in islice(file, 1, order + 1))
        print(f"order {order}: {grams:,} n-grams, {cost.cpu_seconds:.0f} CPU seconds, "
              f"{cost.gigabytes:.2f} GB at the peak")  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--words", type=int, default=1_000_000)
    parser.add_argument("--orders", type=int, nargs="+", default=[2, 3, 5])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--memory", default="100M", help="lmplz's -S; more slows a small text")
    parser.add_argument("--alone", action="store_true", help="only lrkit's time and memory")
    options = parser.parse_args()
    if not (shutil.which("lmplz") and shutil.which("bible") and FORTUNES.is_dir()):
        sys.exit("needs lmplz (utils/references.sh), and Debian's bible-kjv-text and fortunes")

    with tempfile.TemporaryDirectory() as folder:
        real, total = elsewhere(write_texts, Path(folder), options.words)
        print(f"{total:,} words, {total - real:,} of them synthetic.\n")
        (print_own_costs if options.alone else print_table)(Path(folder), options)


if __name__ == "__main__":
    main()
