"""Recognition as a task for the trainer."""

from functools import reduce
from itertools import zip_longest
from operator import or_
from pathlib import Path
from statistics import fmean

import numpy as np
from torch import Tensor, nn

from lrkit.experiment.config import Config
from lrkit.experiment.device import to_device
from lrkit.features.shards import Record
from lrkit.models.recognizer import Ensemble
from lrkit.scoring.score import score
from lrkit.search.ctc import greedy_search
from lrkit.tasks.lessons import Lesson
from lrkit.tasks.recognition_data import Batch, RecognitionData
from lrkit.tasks.recognition_examples import Example
from lrkit.tasks.recognition_loss import RecognitionLoss
from lrkit.tasks.stored_features import store_features
from lrkit.tasks.teacher_forcing import NO_TARGET
from lrkit.training import ranks
from lrkit.training.task import DevFigures


class RecognitionTask:
    """The members of an ensemble take turns, each with its own order and augmentation."""

    def __init__(
        self,
        ensemble: Ensemble,
        config: Config,
        train: RecognitionData,
        dev: RecognitionData,
        scratch: Path,
    ):
        self._config, self._train, self._dev, self._scratch = config, train, dev, scratch
        sizes = len(train.tokenizer), len(train.state_words)
        self._members = [RecognitionLoss(r, config, *sizes) for r in ensemble.recognizers]
        self.network = nn.ModuleList(self._members)
        self._lesson = Lesson.of(config, 1)
        self._stored: dict[int, dict[str, Record]] = {}

    def plan_epoch(self, epoch: int, rng: np.random.Generator) -> list[tuple[int, list[Example]]]:
        self._lesson, self._stored = Lesson.of(self._config, epoch), {}
        if self._lesson.stored_features:
            first_epoch = self._config.train.phase_at(epoch)[1].start
            for number, member in enumerate(self._members):
                directory = self._scratch / f"features{first_epoch}.{number}"
                self._stored[number] = store_features(
                    member.recognizer, self._train.features, directory
                )
        rounds = zip_longest(*(self._train.examples.draw(self._lesson, rng) for _ in self._members))
        return [(member, batch) for turns in rounds for member, batch in enumerate(turns) if batch]

    def load(self, plan: tuple[int, list[Example]], rng: np.random.Generator) -> Batch:
        member, examples = plan
        batch = self._train.load(examples, rng, self._lesson.augment, self._stored.get(member))
        return batch._replace(member=member)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return self._members[batch.member](batch, self._lesson.sampling, bool(self._stored))

    def evaluate(self) -> DevFigures:
        """The members' mean. The error is the WER of greedy CTC, or of teacher-forced guesses."""
        device, unused = next(self.network.parameters()).device, np.random.default_rng(0)
        guesses: list[dict[str, str]] = [{} for _ in self._members]
        total = tokens = 0.0
        for examples in ranks.share(self._dev.examples.whole()):
            batch = to_device(self._dev.load(examples, unused), device)
            sizes = (batch.targets != NO_TARGET).sum(1).tolist()
            for member, guessed in zip(self._members, guesses, strict=True):
                loss, logits = member.measure(batch)
                total, tokens = total + loss * sum(sizes), tokens + sum(sizes)
                for example, row, size in zip(examples, logits.cpu().numpy(), sizes, strict=True):
                    guessed[example.transcript.utterance.id] = self._guess(example, row, size)
        total, tokens = ranks.totals(total, tokens)
        guesses = [reduce(or_, ranks.gather(guessed)) for guessed in guesses]
        references = self._dev.features.references(self._config.text)
        errors = (score(references, guessed).total.error_rate for guessed in guesses)
        return DevFigures(total / tokens, fmean(errors))

    def _guess(self, example: Example, logits: np.ndarray, tokens: int) -> str:
        model, decode = self._config.model, self._dev.tokenizer.decode
        if not model.ctc:
            return decode(logits[:tokens].argmax(1))
        return decode(
            greedy_search(logits[: example.excerpt.length * model.steps_per_frame])[0].tokens
        )
