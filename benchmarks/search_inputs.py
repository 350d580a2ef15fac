"""Inputs for the search benchmarks: a real model's outputs, and synthetic ones for English text.

The text is from Debian's bible-kjv-text. Its Mandarin is synthetic too: a character for each word.
"""

import subprocess
import zlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lrkit.decoding.recognizer import TrainedRecognizer
from lrkit.scoring.score import score
from lrkit.text.normalize import TextSettings
from lrkit.text.tokens import BLANK, Tokenizer, TokenSettings

UNITS = {
    "characters": TokenSettings(unit="char"),
    "1,000 subwords": TokenSettings(unit="sentencepiece", size=1000),
    "5,000 subwords": TokenSettings(unit="sentencepiece", size=5000),
    "3,500 Mandarin": TokenSettings(unit="char", size=3502),
}
WORDS_PER_SECOND, TRAINING_VERSES = 2.5, 12_000


class Task(NamedTuple):
    tokenizer: Tokenizer
    lm_text: list[str]
    said: list[str]
    posteriors: list[np.ndarray]

    def error_rate(self, read):
        return error_rate(self.said, read)


def error_rate(said, read):
    references, hypotheses = ({f"s-{n}": text for n, text in enumerate(x)} for x in (said, read))
    return score(references, hypotheses).total.error_rate


@cache
def language(units):
    """The tokenizer, the sentences that it and the LMs learn from, and held-out words."""
    printed = subprocess.run(["bible", "-f", "Gen1:1-Rev22:21"], capture_output=True, check=True)
    lines = (line.partition(" ")[2] for line in printed.stdout.decode().splitlines())
    verses = list(map(TextSettings().normalize, lines))
    if "Mandarin" in units:
        verses = [
            "".join(chr(0x4E00 + zlib.crc32(word.encode()) % 3500) for word in verse.split())
            for verse in verses
        ]
    np.random.default_rng(0).shuffle(verses)
    training, held = verses[:TRAINING_VERSES], verses[-3000:]
    words = list("".join(held)) if "Mandarin" in units else " ".join(held).split()
    return Tokenizer.build(UNITS[units], verses), training, words


def spiky_posteriors(tokens, frames, size, rng):
    """A spike for each token, a quarter of them with a rival as high, over a floor of noise."""
    logits = rng.normal(-np.log(size), 2, (frames, size))
    logits[:, BLANK] = rng.normal(9, 1.5, frames)
    places = np.linspace(0, frames - 1, len(tokens) + 2)[1:-1].round().astype(int)
    logits[places, BLANK] -= 7
    logits[places, tokens] = rng.normal(9, 1, len(tokens))
    for height in np.where(rng.random(len(tokens)) < 0.25, 9, 5), 4, 3:
        rivals = rng.choice(tokens, len(tokens))
        heights = rng.normal(height, 1, len(tokens))
        logits[places, rivals] = np.where(rivals == tokens, logits[places, tokens], heights)
    return (logits - np.logaddexp.reduce(logits, 1, keepdims=True)).astype(np.float32)


def synthetic_task(units, seconds, count):
    (tokenizer, training, words), rng = language(units), np.random.default_rng(seconds)
    length, space = round(WORDS_PER_SECOND * seconds), "" if "Mandarin" in units else " "
    said = [space.join(words[n * length : (n + 1) * length]) for n in range(count)]
    # flashlight's lexicon needs the space after the last word too.
    spelled = [tokenizer.encode(text + " " * (units == "characters")) for text in said]
    posteriors = [spiky_posteriors(np.array(t), 25 * seconds, len(tokenizer), rng) for t in spelled]
    return Task(tokenizer, training, said, posteriors)


def real_task(directory: Path):
    """The model, its task on its dev set, and that set's encodings."""
    model = TrainedRecognizer(directory, "cpu")
    features, rule = model.held_out_data(None, "dev"), model.config.text
    encodings, references = dict(model.encode_all(features, "encoding")), features.references(rule)
    texts = model.files.data_dir("train").parent.glob("*train/text")
    lines = [line for path in texts for line in path.read_text().splitlines()]
    lm_text = [rule.normalize(line.partition(" ")[2]) for line in lines]
    said, posteriors = [references[n] for n in encodings], [e.ctc[0] for e in encodings.values()]
    return model, Task(model.tokenizer, lm_text, said, posteriors), list(encodings.values())


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))
