"""The feature store's two forms at 96x96 grey: size, speed of reading, and dev WER.

    python benchmarks/store.py DATA WORK [--seeds 4]

DATA has the data directories train and dev. For each seed, one `lite` recogniser is trained on
each form, and decodes the dev set in both without an LM. What is finished in WORK is reused.
"""

import argparse
import shutil
import statistics
import time
from itertools import product
from pathlib import Path

import numpy as np

from lrkit.decoding.decode import decode
from lrkit.experiment.config import load_config
from lrkit.features.extract import extract
from lrkit.features.store import FeatureSet, feature_dir
from lrkit.scoring.files import score_files
from lrkit.tasks.recognition import train
from lrkit.training.run import Run

FORMS = "lossless", "compact"
CONFIG = load_config(
    "lite",
    changes=[
        "crop={width: 96, height: 96, span: 1.8}",
        "model={members: 1, frontend: {layers: [[32, 12, 8], [64, 3, 2], [96, 3, 2]]}}",
    ],
)


def store_both_forms(data: Path, work: Path) -> None:
    for split in "train", "dev":
        source = data / split
        for form in FORMS:
            if not (directory := work / form / split).exists():
                shutil.copytree(source, directory)
            extract(directory, CONFIG.crop, form=form)
            source = directory  # so that its face tracks are used again


def compare_reading(work: Path) -> None:
    sets = {form: FeatureSet(work / form / "train", CONFIG.crop) for form in FORMS}
    print(
        "| Form | MB an hour | of which crops | PSNR | Clips, frames/s | Half seconds, frames/s |"
    )
    for form, features in sets.items():
        clips, store = features.kept, feature_dir(features.directory, features.crop)
        hours = sum(map(features.frames, clips)) / 25 / 3600
        size = sum(path.stat().st_size for path in store.iterdir() if path.suffix != ".png") / 1e6
        audio = 16_000 * 3600 * (2 if form == "lossless" else 1) / 1e6
        noise = np.mean(
            [
                np.square(features.video(u) - sets["lossless"].video(u).astype("f")).mean()
                for u in clips
            ]
        )
        rng, speeds = np.random.default_rng(0), []
        starts = [int(rng.integers(max(features.frames(u) - 12, 1))) for u in clips]
        for parts in [slice(None)] * len(clips), [slice(start, start + 12) for start in starts]:
            began = time.perf_counter()
            frames = sum(map(len, map(features.video, clips, parts, strict=True)))
            speeds.append(f"{frames / (time.perf_counter() - began):,.0f}")
        quality = f"{10 * np.log10(255**2 / noise):.1f} dB" if noise else "exact"
        sizes = f"{size / hours:.0f} | {size / hours - audio:.0f}"
        print(f"| {form} | {sizes} | {quality} | {' | '.join(speeds)} |", flush=True)


def compare_errors(work: Path, seeds: int) -> None:
    rates = {forms: [] for forms in product(FORMS, repeat=2)}
    for seed, (learned, read) in product(range(seeds), rates):
        model, data = work / learned / f"seed{seed}", work / learned
        train(CONFIG.replace(seed=seed), [data / "train"], data / "dev", Run(model))
        out = decode(model, data=work / read / "dev", out=model / f"decode_{read}")
        rates[learned, read].append(score_files(out / "ref", out / "text").total.error_rate)
    print(
        "| Trained on | Decoded | Mean dev WER % | Against lossless, ± standard error | Each seed |"
    )
    for (learned, read), found in rates.items():
        changes = np.subtract(found, rates["lossless", "lossless"])
        change = f"{changes.mean():+.2f} ± {statistics.stdev(changes) / seeds**0.5:.2f}"
        each = " ".join(f"{rate:.2f}" for rate in found)
        print(f"| {learned} | {read} | {statistics.fmean(found):.2f} | {change} | {each} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seeds", type=int, default=4, help="fewer than 2 for no training")
    options = parser.parse_args()
    store_both_forms(options.data, options.work)
    compare_reading(options.work)
    if options.seeds > 1:
        compare_errors(options.work, options.seeds)


if __name__ == "__main__":
    main()
