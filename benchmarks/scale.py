"""Time and memory of `prep`, `data validate` and the start of training, at a corpus's real size.

    python benchmarks/scale.py lrs2|lrw WORK --clip CLIP.mp4

The tree is synthetic: the published numbers of clips and hours, with invented transcripts, and
with one real face-centred clip linked under every name. Its feature store has a full index but no
pictures, since only the index is read before the first batch.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lrkit.corpora import lrs2, lrw

LINKS_PER_FILE = 30_000
WORDS_PER_SECOND = 2.9
PRETRAIN_SECONDS, MAIN_SECONDS = 7.3, 2.2


def lrs2_files(root: Path, rng: np.random.Generator) -> Iterator[tuple[Path, str]]:
    vocabulary = np.array([f"W{number}" for number in range(40_000)])
    for first, (split, count) in enumerate(lrs2.PUBLISHED.items(), 55):
        names = [f"{first * 10**17 + n // 25}/{n % 25:05}" for n in range(count)]
        listed = "".join(f"{name}{' NF' * (split == 'test')}\n" for name in names)
        (root / f"{lrs2.LISTS.get(split, split)}.txt").write_text(listed)
        part, seconds = ("pretrain", PRETRAIN_SECONDS) if first == 55 else ("main", MAIN_SECONDS)
        for name in names:
            length = 1 + round(rng.exponential(seconds * WORDS_PER_SECOND - 1))
            words = vocabulary[rng.zipf(1.3, length) % len(vocabulary)]
            text = f"Text:  {' '.join(words)}\nConf:  4\n"
            if part == "pretrain":
                ends = np.cumsum(rng.uniform(0.25, 2 / WORDS_PER_SECOND - 0.25, length))
                rows = (
                    f"{w} {e - 0.24:.2f} {e:.2f} 6.0\n" for w, e in zip(words, ends, strict=True)
                )
                text += f"\nWORD START END ASDSCORE\n{''.join(rows)}"
            yield root / "mvlrs_v1" / part / name, text


def lrw_files(root: Path, rng: np.random.Generator) -> Iterator[tuple[Path, str]]:
    for split, count in lrw.PUBLISHED.items():
        for n in range(count):
            word = f"WORD{n % 500:03}"
            stem = root / "lipread_mp4" / word / lrw.FOLDERS[split] / f"{word}_{n // 500 + 1:05}"
            yield stem, f"Channel: One\nDuration: {rng.uniform(0.2, 0.7):.2f} seconds\n"


def write_tree(corpus: str, root: Path, clip: Path) -> None:
    root.mkdir(parents=True)
    files = {"lrs2": lrs2_files, "lrw": lrw_files}[corpus](root, np.random.default_rng(0))
    for number, (stem, text) in enumerate(files):
        stem.parent.mkdir(parents=True, exist_ok=True)
        stem.with_suffix(".txt").write_text(text)
        if number % LINKS_PER_FILE == 0:
            linked = shutil.copyfile(clip, stem.with_suffix(".mp4"))
        else:
            stem.with_suffix(".mp4").hardlink_to(linked)


def write_index(directory: Path) -> None:
    from lrkit.core.jobs import chunks
    from lrkit.data.directory import read_data_dir
    from lrkit.experiment.config import load_config
    from lrkit.features.records import source_of
    from lrkit.features.shards import new_shard
    from lrkit.features.store import feature_dir, resolve_crop

    store = feature_dir(directory, resolve_crop(load_config("tm_ctc").crop, directory))
    for utterances in chunks(read_data_dir(directory), 1000):
        with new_shard(store) as add:
            for u in utterances:
                seconds = u.segment.end - u.segment.start if u.segment else 0
                frames = round(25 * seconds) or 29 + 9 * (len(u.text.split()) - 1)
                notes = {"source": source_of(u), "landmarks": None, "time": time.time()}
                digests = [f"{hash((u.id, modality)) % 2**64:016x}" for modality in "va"]
                add(u.id, notes | {"bridged_frames": 0, "frames": frames, "digests": digests}, [])


def start_training(corpus: str, data: Path) -> None:
    """What `train`, or for LRW `pretrain`, does before its first batch."""
    from lrkit.experiment.config import load_config
    from lrkit.tasks.curriculum import CurriculumStage, Examples
    from lrkit.tasks.transcripts import open_training_data, read_transcripts
    from lrkit.tasks.word_classification import WordTask, word_data
    from lrkit.text.tokens import Tokenizer

    began, rng = time.perf_counter(), np.random.default_rng(0)
    train = [path for name in ("train", "pretrain") if (path := data / name).exists()]
    config = load_config("tm_ctc", changes=["pretrain.context=1"])
    config, training, held = open_training_data(train, data / "dev", config, "video")
    _ = training.fingerprint, training.clip_digests
    if corpus == "lrw":
        task = WordTask(None, config, *word_data(config, training, held)[1:])
        samplers = {"an epoch": lambda: task.plan_epoch(1, rng)}
    else:
        transcripts = read_transcripts(training, config.text)
        tokenizer = Tokenizer.build(config.tokens, [t.text for t in transcripts])
        examples = Examples(transcripts, config, tokenizer)
        samplers = {
            "an epoch": lambda: examples.draw(CurriculumStage.of(config, config.train.epochs), rng),
            "an epoch of single words": lambda: examples.draw(CurriculumStage.of(config, 1), rng),
        }
    print(f"  opening the data: {time.perf_counter() - began:.1f} s")
    for name, sampler in samplers.items():
        began = time.perf_counter()
        print(f"  planning {name}: {len(sampler())} batches, {time.perf_counter() - began:.1f} s")


def measure(name: str, *command: object) -> None:
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, command)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{name} failed")
    print(
        f"{name}: {time.perf_counter() - began:.1f} s, {usage.ru_maxrss / 1024:.0f} MB", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("corpus", choices=["lrs2", "lrw"])
    parser.add_argument("work", type=Path)
    parser.add_argument("--clip", type=Path, required=True)
    parser.add_argument("--part", choices=["index", "start"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    corpus, root, data = options.corpus, options.work / options.corpus, options.work / "data"
    if options.part == "start":
        return start_training(corpus, data)
    if options.part == "index":
        for table in data.glob("*/utt2spk"):
            write_index(table.parent)
        return None
    if not root.exists():
        write_tree(corpus, root, options.clip)
    shutil.rmtree(data, ignore_errors=True)
    measure("prep", "-m", "lrkit", "prep", corpus, root, data)
    largest = data / ("pretrain" if corpus == "lrs2" else "train")
    measure("data validate", "-m", "lrkit", "data", "validate", largest)
    subprocess.run([sys.executable, *sys.argv, "--part", "index"], check=True)
    return measure("start of training", *sys.argv, "--part", "start")


if __name__ == "__main__":
    main()
