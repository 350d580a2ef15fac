"""Training and joint decoding on a GPU, beside their plain float32 eager form.

    python benchmarks/gpu.py DATA [--model EXP]

DATA has train, dev and test, as `lrkit prep demo DATA` writes. EXP is a trained recogniser with a
decoder. To try the script on a CPU, give --device cpu --size small.
"""

import argparse
import tempfile
import time
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from lrkit.decoding.recognizer import TrainedRecognizer
from lrkit.decoding.searcher import Searcher
from lrkit.decoding.setups import StoredSetups
from lrkit.experiment.config import load_config
from lrkit.experiment.device import to_device
from lrkit.features.augment import moved
from lrkit.features.extract import extract
from lrkit.tasks.recognition import train
from lrkit.training.run import Run
from lrkit.training.step import MicroBatch, TrainStep
from lrkit.training.task import load_batches

END_TO_END = "train={phases: null, curriculum: {share: 0}}"


class Measured(Exception):
    """Ends a run once its steps have been timed."""


def clock():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def own_steps(task, settings, plans, device):
    train_step = TrainStep(task, settings, device)
    train_step.optimizer.set_learning_rate(1e-4)
    train_step.begin_epoch(())
    for batch in load_batches(task, plans, range(len(plans)), [0], device):
        train_step.step([MicroBatch(0, 1)], [batch])
        yield int(batch.clip_lengths.sum())


def plain_steps(task, settings, plans, device):
    network = task.network.to(device, memory_format=torch.contiguous_format).train()
    optimizer, rng = torch.optim.AdamW(network.parameters(), 1e-4), np.random.default_rng(0)
    for plan in plans:
        batch = task.load(plan, rng)
        video = moved(batch.clips["video"], batch.moves)
        batch = to_device(batch._replace(clips=batch.clips | {"video": video}, moves=None), device)
        optimizer.zero_grad()
        sum(task.losses(batch).values()).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), settings.optimizer.clip_norm)
        optimizer.step()
        yield int(batch.clip_lengths.sum())


def frames_a_second(steps, config, options):
    """After as many steps again, in which kernels are chosen and compiled."""
    rates = []

    def measure(task, settings, directory, device, *rest):
        plans = cycle(task.plan_epoch(1, np.random.default_rng(0)))
        frames = steps(task, settings, list(islice(plans, 2 * options.steps)), device)
        sum(islice(frames, options.steps))
        began = clock()
        rates.append(sum(frames) / (clock() - began))
        raise Measured

    data = options.data
    with tempfile.TemporaryDirectory() as out, patch("lrkit.training.run.Trainer", measure):  # noqa: SIM117
        with suppress(Measured):
            train(config, [data / "train"], data / "dev", Run(Path(out), options.device))
    return rates[0]


def compare_training(name, options):
    config = partial(load_config, name, options.size)
    for split in "train", "dev":
        extract(options.data / split, config().crop)
    plain = frames_a_second(plain_steps, config([END_TO_END]), options)
    for compiled in False, *[True] * options.compile:
        own = frames_a_second(own_steps, config([END_TO_END, f"train.compile={compiled}"]), options)
        label = f"Training `{name}`" + ", compiled" * compiled
        print(f"| {label} | {plain:,.0f} | {own:,.0f} | {own / plain:.2f} |", flush=True)


def compare_decoding(options):
    model = TrainedRecognizer(options.model, options.device)
    extract(options.data / "test", model.config.crop)
    features = model.held_out_data(options.data / "test", "test")
    language, settings = StoredSetups(model.files).choose("none", "none", None, None, ())
    searcher, settings = Searcher(model, language), settings.replace(method="joint")

    def singly(encodings):
        return [searcher.search([encoding], settings, 1) for _, encoding in encodings]

    def batched(encodings):
        return list(searcher.search_all(encodings, settings, 1))

    def rate(search):
        search(islice(model.encode_all(features, "warming up"), 4))
        began = clock()
        search(model.encode_all(features, "decoding"))
        return sum(map(features.frames, features.kept)) / (clock() - began)

    plain, own = rate(singly), rate(batched)
    print(
        f"| Joint decoding, beam {settings.beam} | {plain:,.0f} | {own:,.0f} | {own / plain:.2f} |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--size", default="paper")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False
    print("| Frames a second | Plain | lrkit | Ratio |\n|---|---|---|---|")
    for system in "conformer", "tm_seq2seq":
        compare_training(system, arguments)
    if arguments.model:
        compare_decoding(arguments)
