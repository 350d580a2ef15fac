"""Every shipped system, on a few synthetic clips."""

import numpy as np
import pytest
import torch
from support import PUBLISHED, SYSTEMS, lrkit

from lrkit.decoding.recognizer import TrainedRecognizer
from lrkit.decoding.searcher import Searcher
from lrkit.decoding.setups import Language
from lrkit.experiment.config import load_config
from lrkit.experiment.model_dir import build_network
from lrkit.features.augment import Excerpt
from lrkit.features.extract import extract
from lrkit.features.store import FeatureSet
from lrkit.tasks.curriculum import Example
from lrkit.tasks.fitting import with_pixel_statistics
from lrkit.tasks.recognition import RecognitionTask
from lrkit.tasks.recognition_data import RecognitionData
from lrkit.tasks.transcripts import read_transcripts
from lrkit.text.tokens import Tokenizer, TokenSettings
from lrkit.training.optimizer import Optimizer


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    data = tmp_path_factory.mktemp("few")
    sizes = "--vocabulary", 4, "--talkers", 1, "--train", 3, "--dev", 1, "--test", 1
    lrkit("prep", "demo", data, *sizes, "--jobs", 1)
    return data


class InMemory(TrainedRecognizer):
    """A system with its task, so that the largest need not write gigabytes of checkpoints."""

    def __init__(self, config, directory):
        torch.manual_seed(0)
        self.rng = np.random.default_rng(0)
        extract(directory, config.crop, jobs=1)
        self.features = FeatureSet(directory, config.crop, config.model.modality)
        self.config = with_pixel_statistics(config, self.features)
        transcripts = read_transcripts(self.features, config.text)
        self.texts = [transcript.text for transcript in transcripts]
        self.tokenizer = Tokenizer.build(config.tokens, self.texts)
        words = Tokenizer.build(TokenSettings(unit="word"), self.texts)
        self.data = RecognitionData(self.features, transcripts, self.config, self.tokenizer, words)
        network = build_network("recognizer", self.config, self.tokenizer)
        self.task = RecognitionTask(network, self.config, self.data, self.data, directory)
        self.optimizer = Optimizer(self.task.network, config.train.optimizer)
        self.members, self.device, self.tta = network.recognizers, torch.device("cpu"), config.tta

    def step(self, batch):
        self.task.network.train().zero_grad()
        sum(self.task.losses(batch).values()).backward()
        self.optimizer.set_learning_rate(self.config.train.optimizer.learning_rate)
        for part in self.optimizer.parts:
            part.step()

    def read(self, example):
        frames = example.excerpt.times.astype(int)
        clip = {
            modality: x[frames]
            for modality, x in self.features.clip(example.transcript.utterance).items()
        }
        self.task.network.eval()
        return Searcher(self, Language()).search([self.encode(clip)], self.config.search)[0]


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_paper_size_takes_a_step_and_decodes(few, name):
    model = InMemory(load_config(name, "paper", ["tta.copies=1"]), few / "dev")
    ((example,),) = model.data.examples.whole()
    first_word = example._replace(words=range(1), excerpt=example.excerpt._replace(length=8))
    weights = dict(model.task.network.named_parameters())
    model.step(model.data.load([first_word], model.rng, model.config.augment))
    assert all(
        weight.grad.isfinite().all() and weight.isfinite().all() for weight in weights.values()
    )
    assert np.mean([bool(weight.grad.any()) for weight in weights.values()]) > 0.95
    results = model.read(first_word)
    assert results and np.isfinite(results[0].score)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        *((name, "model.modality=video") for name in SYSTEMS if name != "lipnet_v1"),
        *((name, "model.modality=av") for name in ("wlas", "tm_seq2seq")),
        ("conformer", "model.modality=audio"),
        ("lipnet_v1", "train.loss.intermediate_ctc=0.3"),
    ],
)
def test_overfits_a_few_clips(few, name, change):
    model = InMemory(
        load_config(name, "small", [change, "tta.copies=0", "search.beam=2"]), few / "train"
    )
    examples = []
    for transcript in model.data.examples.transcripts:
        excerpt = Excerpt.random(transcript.spans[0, 0], transcript.spans[1, 1], 2, 0, model.rng)
        examples.append(Example(transcript, range(2), excerpt))
    batch, texts = model.data.load(examples, model.rng), [e.text for e in examples]
    assert len(set(texts)) > 1
    for _ in range(30):
        for _ in range(8):
            model.step(batch)
        if (read := [model.tokenizer.decode(model.read(e)[0].tokens) for e in examples]) == texts:
            break
    assert read == texts
