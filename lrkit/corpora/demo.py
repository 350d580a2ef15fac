"""A synthetic corpus, written as ordinary video files: drawn talkers who say random sentences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import Field

from lrkit.core.errors import LrkitError, UsageError
from lrkit.core.files import locked
from lrkit.core.fingerprint import fingerprint
from lrkit.core.jobs import chunks, run_jobs
from lrkit.core.log import log, progress, stage_log
from lrkit.core.settings import Settings
from lrkit.corpora import talking_face
from lrkit.corpora.talking_face import CONSONANTS, PHONES, REST, VOWELS, Phone, Talker, articulate
from lrkit.corpora.writer import write_splits
from lrkit.data.directory import TimedWord, Utterance
from lrkit.media.encode import write_video
from lrkit.text.normalize import TextSettings
from lrkit.text.pronunciations import Pronunciations, read_pronunciations, write_pronunciations

SENTENCE_LENGTHS = range(3, 7)
SUCCESSORS = 6
"""Each word favours this many next words, which gives a language model something to learn."""
ZIPF_OFFSET, ZIPF_POWER = 30, 0.75
WORD_LENGTHS = range(4, 10)
"""In phonemes, of the words that are taken from a lexicon."""
PHONEMES = {
    "a": "AA1", "e": "EH1", "i": "IY1", "o": "AO1", "u": "UW1",
    "m": "M", "f": "F", "l": "L", "s": "S", "j": "JH", "k": "K",
}  # fmt: skip
"""The letters of invented words, in CMUdict's symbols."""

Sounds = list[tuple[Phone, float]]
"""Each with its seconds."""


class DemoSettings(Settings):
    vocabulary: int = Field(ge=2, le=100_000)
    talkers: int = Field(ge=1, le=999)
    train: int = Field(ge=1, le=1_000_000)
    dev: int = Field(ge=1, le=100_000)
    test: int = Field(ge=1, le=100_000)
    seed: int = Field(0, ge=0)
    lexicon: str | None = None
    """Take the words from it, and do not invent them."""


@dataclass(frozen=True)
class Clip:
    path: Path
    talker: Talker
    sounds: Sounds
    seed: int


def prepare(
    out: Path, settings: DemoSettings, jobs: int | None = None, overwrite: bool = False
) -> None:
    """Write the videos under `out`/media, `out`/lexicon.txt, and `out`/train, dev and test."""
    rng = np.random.default_rng(settings.seed)
    lexicon, spoken = (_choose_words if settings.lexicon else _invent_words)(settings, rng)
    described = settings.model_dump(mode="json", exclude={"lexicon"})
    if settings.lexicon:
        described["words"] = fingerprint(lexicon)
    talkers = [Talker.random(rng) for _ in range(settings.talkers)]
    sizes = {"train": settings.train, "dev": settings.dev, "test": settings.test}
    compose = _draw_sentences if settings.lexicon else _invent_sentences
    sentences = iter(compose(list(lexicon), _checked(sum(sizes.values()), len(lexicon)), rng))
    media = out.resolve() / "media" / fingerprint(described)
    splits: dict[str, list[Utterance]] = {}
    clips: list[Clip] = []
    for split, size in sizes.items():
        splits[split] = []
        for number in range(size):
            speaker, talker = f"t{number % len(talkers):03}", talkers[number % len(talkers)]
            name, sentence = f"{speaker}-{split}{number:06}", next(sentences)
            sounds, words = _time_sentence(sentence, spoken, talker.pace, rng)
            clips.append(Clip(media / f"{name}.mp4", talker, sounds, len(clips)))
            file = str(clips[-1].path)
            splits[split].append(
                Utterance(name, speaker, " ".join(sentence), file, file, words=words)
            )
    face = {
        "frame": talking_face.FRAME_SIZE,
        "mouth": talking_face.MOUTH_CENTRE,
        "eye_distance": talking_face.EYE_DISTANCE,
    }
    with locked(out), stage_log(out / "log" / "prep.log"):
        write_splits(
            out, splits, settings={"corpus": "demo", **described}, rejected={}, face=face,
            files={"lexicon.txt": lambda path: write_pronunciations(path, lexicon)},
            overwrite=overwrite, before_writing=lambda: _draw_missing(clips, jobs),
        )  # fmt: skip


def _draw_missing(clips: Sequence[Clip], jobs: int | None) -> None:
    if missing := [clip for clip in clips if not clip.path.exists()]:
        log.info("drawing %d synthetic clips", len(missing))
        with progress("drawing", len(missing)) as advance:
            for count in run_jobs(_render, chunks(missing, 20), jobs):
                advance(count)


def _invent_words(
    settings: DemoSettings, rng: np.random.Generator
) -> tuple[Pronunciations, Mapping[str, Sounds]]:
    """Words of consonant-vowel syllables, each letter one phone."""
    syllables = [consonant + vowel for consonant in CONSONANTS for vowel in VOWELS]
    length = 2
    while len(syllables) ** length < 4 * settings.vocabulary:
        length += 1
    spoken: dict[str, Sounds] = {}
    while len(spoken) < settings.vocabulary:
        word = "".join(rng.choice(syllables, length))
        spoken[word] = [(PHONES[letter], 0.12 if letter in VOWELS else 0.08) for letter in word]
    return {word: tuple(PHONEMES[letter] for letter in word) for word in spoken}, spoken


def _choose_words(
    settings: DemoSettings, rng: np.random.Generator
) -> tuple[Pronunciations, Mapping[str, Sounds]]:
    say, lexicon = talking_face.say, read_pronunciations(str(settings.lexicon), TextSettings())
    usable = [
        word
        for word, phonemes in lexicon.items()
        if word.isalpha() and len(phonemes) in WORD_LENGTHS and all(map(say, phonemes))
    ]
    if len(usable) < settings.vocabulary:
        raise LrkitError(
            f"{settings.lexicon}: it has {len(usable)} words of {WORD_LENGTHS[0]} to "
            f"{WORD_LENGTHS[-1]} of CMUdict's phonemes, and {settings.vocabulary} are needed"
        )
    chosen = [usable[n] for n in rng.choice(len(usable), settings.vocabulary, replace=False)]
    spoken = {word: [phone for p in lexicon[word] for phone in say(p)] for word in chosen}
    return {word: lexicon[word] for word in chosen}, spoken


def _checked(sentences: int, words: int) -> int:
    if 2 * sentences > sum(words**length for length in SENTENCE_LENGTHS):
        raise UsageError(f"{words} words are too few for {sentences} different sentences")
    return sentences


def _draw_sentences(vocabulary: list[str], count: int, rng: np.random.Generator) -> list[list[str]]:
    """Distinct sentences in which, as in speech, a few words are common and most are rare."""
    reach = np.cumsum((np.arange(len(vocabulary)) + ZIPF_OFFSET) ** -ZIPF_POWER)
    sentences: dict[tuple[int, ...], None] = {}
    while len(sentences) < count:
        draws = rng.uniform(0, reach[-1], rng.choice(SENTENCE_LENGTHS))
        sentences[tuple(np.searchsorted(reach, draws).tolist())] = None
    return [[vocabulary[word] for word in words] for words in sentences]


def _invent_sentences(
    vocabulary: list[str], count: int, rng: np.random.Generator
) -> list[list[str]]:
    """Distinct sentences. The first of them use every word in turn, so that training has all."""
    size = len(vocabulary)
    successors = rng.integers(size, size=(size, SUCCESSORS))
    unused = list(range(size))
    sentences: dict[tuple[int, ...], None] = {}
    while len(sentences) < count:
        words: list[int] = []
        for _ in range(rng.choice(SENTENCE_LENGTHS)):
            if unused:
                words.append(unused.pop())
            elif words and rng.random() < 0.8:
                words.append(int(rng.choice(successors[words[-1]])))
            else:
                words.append(int(rng.integers(size)))
        sentences[tuple(words)] = None
    return [[vocabulary[word] for word in words] for words in sentences]


def _time_sentence(
    sentence: list[str], spoken: Mapping[str, Sounds], pace: float, rng: np.random.Generator
) -> tuple[Sounds, tuple[TimedWord, ...]]:
    now = rng.uniform(0.15, 0.35)
    sounds, words = [(REST, now)], []
    for word in sentence:
        start = now
        for phone, seconds in spoken[word]:
            sounds.append((phone, seconds * rng.uniform(0.85, 1.2) / pace))
            now += sounds[-1][1]
        words.append(TimedWord(word, start, now))
        sounds.append((REST, rng.uniform(0, 0.08)))
        now += sounds[-1][1]
    return [*sounds, (REST, rng.uniform(0.15, 0.35))], tuple(words)


def _render(clips: Sequence[Clip]) -> int:
    for clip in clips:
        rng = np.random.default_rng(clip.seed)
        movement = articulate(*zip(*clip.sounds, strict=True))
        write_video(clip.path, clip.talker.draw(movement, rng), clip.talker.speak(movement, rng))
    return len(clips)
