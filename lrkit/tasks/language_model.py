"""Stage 5's LSTM LM, over the tokens of the recogniser that it will help."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from lrkit.core.fingerprint import fingerprint
from lrkit.experiment.config import Config
from lrkit.experiment.device import to_device
from lrkit.experiment.model_dir import Card
from lrkit.features.batching import budget_batches
from lrkit.lm.corpus import read_sentences
from lrkit.tasks.transcripts import NO_TARGET, shifted_pairs
from lrkit.text.tokens import Tokenizer
from lrkit.training import distributed
from lrkit.training.run import Run
from lrkit.training.task import DevFigures

Sentences = Sequence[Sequence[int]]


class TextBatch(NamedTuple):
    inputs: Tensor
    targets: Tensor


def train_lstm(
    config: Config,
    tokenizer: Tokenizer,
    texts: Sequence[Path],
    dev: Path,
    run: Run,
    ids: bool | None = None,
) -> None:
    with run.stage("train"):
        training, held = (
            [tokenizer.encode(s) for path in paths for s in read_sentences(path, config.text, ids)]
            for paths in (texts, [dev])
        )
        inputs = {"train": fingerprint(tokenizer.tokens, training), "dev": fingerprint(held)}
        run.train(
            Card(kind="language_model", inputs=dict(inputs)), config, config.lm, tokenizer,
            lambda network: LanguageTask(network, training, held, config.lm.batch_frames),
        )  # fmt: skip


class LanguageTask:
    leaves_weights_out = False

    def __init__(self, network: nn.Module, train: Sentences, dev: Sentences, budget: int):
        self.network, self._train, self._dev, self._budget = network, train, dev, budget

    def plan_epoch(self, epoch: int, rng: np.random.Generator) -> list[Sentences]:
        return self._batches(self._train, rng)

    def _batches(self, sentences: Sentences, rng: np.random.Generator | None) -> list[Sentences]:
        return [*budget_batches(sentences, [len(s) + 1 for s in sentences], self._budget, rng)]

    def load(self, plan: Sentences, rng: np.random.Generator) -> TextBatch:
        return TextBatch(*shifted_pairs(plan))

    def losses(self, batch: TextBatch) -> dict[str, Tensor]:
        return {"token": F.cross_entropy(self.network(batch.inputs)[0].mT, batch.targets)}

    def evaluate(self) -> DevFigures:
        """The loss is the log of the perplexity; the error is that of guessing the next token."""
        device = next(self.network.parameters()).device
        loss = errors = 0.0
        for plan in distributed.share(self._batches(self._dev, None)):
            inputs, targets = to_device(TextBatch(*shifted_pairs(plan)), device)
            logits = self.network(inputs)[0]
            loss += F.cross_entropy(logits.mT, targets, reduction="sum").item()
            errors += ((logits.argmax(-1) != targets) & (targets != NO_TARGET)).sum().item()
        loss, errors = distributed.totals(loss, errors)
        tokens = sum(len(sentence) + 1 for sentence in self._dev)
        return DevFigures(loss / tokens, 100 * errors / tokens)
