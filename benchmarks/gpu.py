"""Training and joint decoding on a GPU, beside their plain float32 eager form.

    python benchmarks/gpu.py DATA [--model EXP]

DATA has train, dev and test, as `lrkit prep demo DATA` writes. EXP is a trained recogniser with a
decoder. To try the script on a CPU, give --device cpu --size small.

The plain form has the same network and loading workers. It trains in float32 without TF32, in
torch's default layout and with its default AdamW, and it decodes one clip at a time.
"""

import argparse
import tempfile
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import torch

from lrkit.decoding.recognizer import TrainedRecognizer
from lrkit.decoding.searcher import Searcher
from lrkit.decoding.setups import StoredSetups
from lrkit.experiment.config import load_config
from lrkit.experiment.device import to_device
from lrkit.features.extract import extract
from lrkit.tasks.recognition import train
from lrkit.training.loading import Loader
from lrkit.training.run import Run
from lrkit.training.step import TrainStep

END_TO_END = "train={phases: null, curriculum: {share: 0}}"


class Measured(Exception):
    """Ends a run once its steps have been timed."""


def clock():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def without_tf32():
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)


def own_steps(task, settings, batches, device):
    train_step = TrainStep(task, settings, device)
    train_step.optimizer.set_learning_rate(1e-4)
    train_step.begin_epoch(())
    for batch in batches:
        train_step.step(range(1), [batch])
        yield int(batch.clip_lengths.sum())


def plain_steps(task, settings, batches, device):
    network = task.network.to(device, memory_format=torch.contiguous_format).train()
    optimizer = torch.optim.AdamW(network.parameters(), 1e-4)
    with without_tf32():
        for batch in batches:
            optimizer.zero_grad()
            loss = sum(task.losses(to_device(batch, device)).values())
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), settings.optimizer.clip_norm)
            optimizer.step()
            loss.item()
            yield int(batch.clip_lengths.sum())


def measure_training(steps, config, options):
    """Frames a second and peak gigabytes. The batches have been seen once, to choose kernels."""
    figures = []

    def measure(task, settings, directory, device, *rest):
        loader = Loader(task, 0, device, settings.workers)
        numbers = list(range(min(loader.plan(1), options.steps)))
        torch.cuda.is_available() and torch.cuda.reset_peak_memory_stats()
        frames = steps(task, settings, loader.load(2 * numbers), device)
        sum(islice(frames, len(numbers)))
        began = clock()
        figures.extend([sum(frames) / (clock() - began), torch.cuda.max_memory_allocated() / 1e9])
        raise Measured

    data, timed = options.data, patch("lrkit.training.run.Trainer", measure)
    with tempfile.TemporaryDirectory() as out, timed, suppress(Measured):
        train(config, [data / "train"], data / "dev", Run(Path(out), options.device))
    return figures


def compare_training(name, options):
    def config(*changes):
        return load_config(name, options.size, [END_TO_END, *options.set, *changes])

    for split in "train", "dev":
        extract(options.data / split, config().crop)
    plain, plain_memory = measure_training(plain_steps, config(), options)
    for variant in "", *options.also:
        own, memory = measure_training(own_steps, config(*filter(None, [variant])), options)
        label = f"Training `{name}`, {config().train.batch_frames:,} frames {variant}".strip()
        print(f"| {label} | {plain:,.0f} | {own:,.0f} | {own / plain:.1f} | "
              f"{plain_memory:.1f} / {memory:.1f} |", flush=True)  # fmt: skip


def compare_decoding(options):
    model = TrainedRecognizer(options.model, options.device)
    extract(options.data / "test", model.config.crop)
    features = model.held_out_data(options.data / "test", "test")
    language, settings = StoredSetups(model.files).choose("none", "none", None, None, ())
    searcher, settings = Searcher(model, language), settings.replace(method="joint")

    def singly(utterances):
        with without_tf32():
            return [
                searcher.best_text(model.encode(features.clip(u)), settings) for u in utterances
            ]

    def batched(utterances):
        encodings = model.encode_all(features, "decoding", only={u.id for u in utterances})
        return [searcher.text(found) for *_, found in searcher.search_all(encodings, settings, 1)]

    def measure(decode):
        decode(features.kept[:4])
        began = clock()
        texts = decode(features.kept)
        return sum(map(features.frames, features.kept)) / (clock() - began), texts

    (plain, expected), (own, texts) = measure(singly), measure(batched)
    same = f"{sum(map(str.__eq__, texts, expected, strict=True))} of {len(texts)} texts equal"
    label = f"Joint decoding, beam {settings.beam}"
    print(f"| {label} | {plain:,.0f} | {own:,.0f} | {own / plain:.1f} | {same} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--systems", nargs="*", default=["conformer", "tm_seq2seq", "tm_ctc"])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--size", default="paper")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--set", action="append", default=[], help="a setting for both forms")
    parser.add_argument("--also", action="append", default=[], help="a setting to try in lrkit's")
    arguments = parser.parse_args()
    print("| Frames a second | Plain | lrkit | Ratio | Peak GB |\n|---|---|---|---|---|")
    for system in arguments.systems:
        compare_training(system, arguments)
    if arguments.model:
        compare_decoding(arguments)
