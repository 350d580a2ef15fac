"""Batches for a recogniser: augmented clips, with their tokens and dense targets."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lrkit.data.directory import Utterance
from lrkit.experiment.config import Config
from lrkit.features.augment import (
    draw_moves,
    drop_and_double,
    mask_time,
    pad_clips,
    sample,
    sample_audio,
    sample_video,
    swap_words,
)
from lrkit.features.camera import through_camera
from lrkit.features.modality import Modality
from lrkit.features.noise import Noise
from lrkit.features.settings import AugmentSettings
from lrkit.features.shards import Record
from lrkit.features.spectra import SPECTRUM_SIZE, log_mel
from lrkit.features.store import FeatureSet
from lrkit.models.recognizer import SILENCE, state_of
from lrkit.tasks.curriculum import Example, Examples
from lrkit.tasks.transcripts import NO_TARGET, Transcript, shifted_pairs
from lrkit.text.tokens import Tokenizer

CACHED_SPECTRA = 2000
UNCHANGED = AugmentSettings(mirror=0)


class Batch(NamedTuple):
    """Clips, and the sentences to learn from them: one for each clip, then any recombinations."""

    clips: dict[Modality, Tensor]
    """For each modality, the padded clips that have it. Video may be stored features."""
    present: dict[Modality, Tensor]
    """(clips,) which those are."""
    clip_lengths: Tensor
    frames: Tensor
    """(sentences, time): each sentence's frames, numbered through the clips without padding."""
    lengths: Tensor
    inputs: Tensor
    targets: Tensor
    """(sentences, longest + 1): the tokens, then `END`, then `NO_TARGET`."""
    token_lengths: Tensor
    states: Tensor
    """(frames,) word-state classes; `NO_TARGET` without word times."""
    spectra: Tensor
    """(frames, `SPECTRUM_SIZE`); NaN without audio."""
    moves: Tensor | None = None
    """Of the video, to be made on the device."""
    member: int = 0
    """Which recogniser of the ensemble learns from it."""

    @property
    def on_host(self) -> tuple[str, ...]:
        return "present", "clip_lengths", "lengths", "token_lengths"


class Sentence(NamedTuple):
    text: str
    frames: np.ndarray


class RecognitionData:
    def __init__(
        self,
        features: FeatureSet,
        transcripts: list[Transcript],
        config: Config,
        tokenizer: Tokenizer,
        state_words: Tokenizer,
    ):
        self.features, self.examples = features, Examples(transcripts, config, tokenizer)
        self._config, self.tokenizer, self.state_words = config, tokenizer, state_words
        self._noise = Noise(features)
        self._spectra: dict[str, np.ndarray] = {}

    def load(
        self,
        examples: Sequence[Example],
        rng: np.random.Generator,
        augment: AugmentSettings = UNCHANGED,
        stored: Mapping[str, Record] | None = None,
    ) -> Batch:
        """With `stored` features of the visual front end, those take the video's place."""
        needed = [max(self.examples.frames_needed(example.text), 2) for example in examples]
        pairs = zip(examples, needed, strict=True)
        times = [drop_and_double(e.excerpt.times, least, augment, rng) for e, least in pairs]
        timed = zip(examples, times, strict=True)
        loaded = [self._clip(e.transcript.utterance, t, rng, augment, stored) for e, t in timed]
        clips = {
            modality: pad_clips(found)[0]
            for modality in self._config.model.modalities
            if (found := [clip[modality] for clip in loaded if modality in clip])
        }
        moves = draw_moves(clips["video"], augment, rng) if "video" in clips else None
        lengths = torch.tensor(list(map(len, times)))
        numbers = np.split(np.arange(int(lengths.sum())), lengths.cumsum(0).tolist()[:-1])
        sentences = [Sentence(e.text, own) for e, own in zip(examples, numbers, strict=True)]
        sentences += self._recombined(examples, times, numbers, augment, rng)
        tokens = [self.tokenizer.encode(sentence.text) for sentence in sentences]
        inputs, targets = shifted_pairs(tokens)
        return Batch(
            clips,
            {modality: torch.tensor([modality in clip for clip in loaded]) for modality in clips},
            lengths,
            pad_sequence([torch.from_numpy(sentence.frames) for sentence in sentences], True),
            torch.tensor([len(sentence.frames) for sentence in sentences]),
            inputs,
            targets,
            torch.tensor(list(map(len, tokens))),
            torch.cat(list(map(self._states, examples, times, strict=True))),
            torch.cat(list(map(self._audio_target, examples, times, strict=True))),
            moves,
        )

    def _clip(
        self,
        utterance: Utterance,
        times: np.ndarray,
        rng: np.random.Generator,
        augment: AugmentSettings,
        stored: Mapping[str, Record] | None,
    ) -> dict[Modality, Tensor]:
        features, noise = self.features, augment.noise
        modalities, shift = features.modalities(utterance), 0
        if len(modalities) > 1:
            shift = int(rng.integers(-augment.av_shift, augment.av_shift + 1))
            if rng.random() < augment.modality_dropout:
                modalities, shift = [modalities[rng.integers(len(modalities))]], 0
        clip: dict[Modality, Tensor] = {}
        if "video" in modalities:
            if stored:
                video = sample(stored[utterance.id].array(0), times - shift)
            else:
                video = sample_video(features, utterance, times - shift)
                video = through_camera(video, augment, rng)
            clip["video"] = mask_time(video, augment, rng)
        if "audio" in modalities:
            audio = features.audio_by_frame(utterance)
            if rng.random() < noise.chance:
                audio = self._noise.add(audio, utterance.id, noise.kind, rng.choice(noise.snr), rng)
            clip["audio"] = mask_time(sample_audio(audio, times), augment, rng)
        return clip

    def _recombined(
        self,
        examples: Sequence[Example],
        times: list[np.ndarray],
        numbers: list[np.ndarray],
        augment: AugmentSettings,
        rng: np.random.Generator,
    ) -> Iterator[Sentence]:
        """New sentences from the batch's words, so that no word is known by its neighbours."""
        pieces = []
        for example, shown, frames in zip(examples, times, numbers, strict=True):
            if augment.swapped_copies and (spans := example.transcript.spans) is not None:
                cuts = np.searchsorted(shown + 0.5, spans[example.words[1:], 0])
                parts = np.split(frames, cuts)
                pieces.append(list(map(Sentence, example.text.split(), parts, strict=False)))
        for _ in range(augment.swapped_copies if pieces else 0):
            for order in swap_words([len(words) for words in pieces], augment.swap_words, rng):
                words, spoken = zip(*(pieces[clip][word] for clip, word in order), strict=True)
                sentence = Sentence(" ".join(words), np.concatenate(spoken))
                if len(sentence.frames) >= self.examples.frames_needed(sentence.text):
                    yield sentence

    def _states(self, example: Example, times: np.ndarray) -> Tensor:
        """For each frame, the class of the word and the part of it that its middle falls in."""
        spans, parts = example.transcript.spans, self._config.model.word_states
        middles = times + 0.5
        if spans is None or not parts:
            return torch.full((len(middles),), NO_TARGET)
        word = (np.searchsorted(spans[:, 0], middles, "right") - 1).clip(min=0)
        start, end = spans[word].T
        through = (middles - start) / np.maximum(end - start, 1e-6)
        numbers = np.array(self.state_words.encode(example.transcript.text))[word]
        classes = state_of(numbers, (through * parts).astype(np.int64), parts)
        return torch.from_numpy(np.where((through >= 0) & (through < 1), classes, SILENCE))

    def _audio_target(self, example: Example, times: np.ndarray) -> Tensor:
        utterance = example.transcript.utterance
        if not self._config.train.loss.sound or not self.features.has_audio(utterance):
            return torch.full((len(times), SPECTRUM_SIZE), torch.nan)
        if (spectra := self._spectra.get(utterance.id)) is None:
            spectra = log_mel(self.features.audio(utterance))
            if len(self._spectra) < CACHED_SPECTRA:
                self._spectra[utterance.id] = spectra
        return sample(spectra, times)
