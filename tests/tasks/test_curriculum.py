"""The curriculum, and what batches hold under each augmentation."""

from collections import Counter
from dataclasses import replace
from itertools import chain

import numpy as np
import pytest
import torch
from support import tiny_config

from lrkit.data.directory import Utterance
from lrkit.experiment.config import load_config
from lrkit.features.noise import Noise
from lrkit.features.store import FeatureSet
from lrkit.tasks.curriculum import CurriculumStage, Examples
from lrkit.tasks.recognition_data import RecognitionData
from lrkit.tasks.transcripts import Transcript, read_transcripts
from lrkit.text.tokens import Tokenizer, TokenSettings

STILL = "augment={shift: 0, rotate: 0, zoom: 0, speed: 0, trim: 0, swapped_copies: 0}"


def open_data(corpus, *changes):
    config = tiny_config(STILL, "model.modality=av", *changes)
    features = FeatureSet(corpus / "data/train", config.crop, "av")
    transcripts = read_transcripts(features, config.text)
    words = Tokenizer.build(config.tokens, [t.text for t in transcripts])
    return config, RecognitionData(features, transcripts, config, words, words)


def examples_of(config, data, epoch):
    batches = data.examples.draw(CurriculumStage.of(config, epoch), np.random.default_rng(epoch))
    return [example for batch in batches for example in batch]


def test_wlas_has_words_then_sampling_then_noise():
    config = load_config("wlas", changes=["train={epochs: 20, curriculum: {words: [1, 2, 4]}}"])
    lessons = [CurriculumStage.of(config, epoch) for epoch in range(1, 21)]
    assert [stage.words for stage in lessons] == [1, 1, 2, 2, 4, 4] + [None] * 14
    assert [x.sampling for x in lessons] == pytest.approx([0] * 6 + [*np.linspace(0, 0.25, 14)])
    assert [stage.augment.noise.chance > 0 for stage in lessons] == [False] * 15 + [True] * 5


@pytest.mark.parametrize(("epoch", "longest"), [(1, 1), (5, 2)])
def test_the_curriculum_shows_every_word_once_within_its_own_frames(corpus, epoch, longest):
    config, data = open_data(corpus, "train.curriculum={share: 0.5, words: [1, 2]}")
    examples = examples_of(config, data, epoch)
    assert max(len(example.words) for example in examples) == longest
    shown = Counter((e.transcript.utterance.id, word) for e in examples for word in e.words)
    transcripts = data.examples.transcripts
    assert shown == Counter((t.utterance.id, n) for t in transcripts for n in range(len(t.words)))
    for example in examples:
        middles, times = example.transcript.spans.mean(1), example.excerpt.times
        assert [*np.flatnonzero((times[0] <= middles) & (middles <= times[-1] + 1))] == [
            *example.words
        ]


def test_single_words_are_added_and_decay(corpus):
    config, data = open_data(corpus, "train.word_samples=0.5")
    words = sum(len(transcript.words) for transcript in data.examples.transcripts)
    added = [(len(examples_of(config, data, epoch)) - 60) / words for epoch in (1, 2, 3)]
    assert added == pytest.approx([1, 0.5, 0.25], abs=0.09)


def test_modality_dropout_gives_lips_audio_and_both_alike(corpus):
    config, data = open_data(corpus, "augment.modality_dropout=0.667")
    batch = data.load(examples_of(config, data, 1) * 5, np.random.default_rng(0), config.augment)
    kinds = Counter(zip(*(present.tolist() for present in batch.present.values()), strict=True))
    assert sorted(kinds) == [(False, True), (True, False), (True, True)]
    assert min(kinds.values()) > 80 and len(batch.clips["audio"]) == batch.present["audio"].sum()


def test_a_shift_moves_the_video_and_not_the_audio(corpus):
    config, data = open_data(corpus, "augment.av_shift=2")
    examples, rng = examples_of(config, data, 1)[:1] * 40, np.random.default_rng(0)
    plain, moved = (
        data.load(examples[:1], rng).clips,
        data.load(examples, rng, config.augment).clips,
    )
    assert (moved["audio"] == plain["audio"]).all()
    distances = torch.cdist(
        *(v.flatten(1).float() for v in (moved["video"][:, 12], plain["video"][0]))
    )
    assert set(distances.argmin(1).tolist()) == {10, 11, 12, 13, 14}


@pytest.mark.parametrize("kind", ["white", "babble"])
@pytest.mark.parametrize("snr", [-5, 10])
def test_noise_has_the_snr_that_was_asked(corpus, kind, snr):
    config, data = open_data(corpus, f"augment.noise={{kind: {kind}, snr: [{snr}], chance: 1}}")
    examples, rng = examples_of(config, data, 1)[:1], np.random.default_rng(0)
    clean, noisy = data.load(examples, rng), data.load(examples, rng, config.augment)
    speech, noise = clean.clips["audio"], noisy.clips["audio"] - clean.clips["audio"]
    assert 20 * (speech.norm() / noise.norm()).log10() == pytest.approx(snr, abs=0.01)
    assert torch.equal(clean.spectra, noisy.spectra)


def test_babble_is_made_of_other_utterances(corpus):
    features = open_data(corpus)[1].features
    first, second = features.kept = features.kept[:2]
    audio, other = features.audio(first), features.audio(second).astype(float)
    own = np.resize(audio, len(other)).astype(float)
    noisy = Noise(features).add(own, first.id, "babble", 0, np.random.default_rng(0))

    def likeness(voice):
        spectra = (np.log(abs(np.fft.rfft(x)) + 1) for x in (voice, noisy - own))
        return np.corrcoef(*spectra)[0, 1]

    assert likeness(other) > likeness(own) + 0.1


@pytest.mark.parametrize("unit", ["char", "word", "sentencepiece"])
def test_a_run_of_words_is_stretched_to_just_what_ctc_needs(unit):
    rng, config = np.random.default_rng(0), tiny_config(STILL, "augment.trim_margin=0")
    texts = [rng.choice(["aa", "a", "abba", "b", "éa"], 7).tolist() for _ in range(30)]
    spans = np.arange(7)[:, None] + np.array([0.0, 1])
    transcripts = [Transcript(Utterance(str(n), "s"), 99, t, spans) for n, t in enumerate(texts)]
    tokenizer = Tokenizer.build(TokenSettings(unit=unit), ["aa a abba b"] * 9)
    examples = Examples(transcripts, config, tokenizer)
    stage = replace(CurriculumStage.of(config, 1), words=4)
    for example in chain.from_iterable(examples.draw(stage, rng)):
        assert example.excerpt.length == max(examples.frames_needed(example.text), 2)
