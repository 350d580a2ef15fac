"""CTC prefix search with KenLM, at beam 100 and on one thread: lrkit against flashlight-text.

    python benchmarks/ctc_search.py [--model EXP]

Both sides get the same posteriors, 4-gram, LM weight, token beam and threshold. Loading the LM and
building the word tree are outside the time on both; lrkit starts with nothing remembered.
"""

import argparse
import math
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
from flashlight.lib.text import decoder as peer
from flashlight.lib.text.decoder.kenlm import KenLM
from flashlight.lib.text.dictionary import Dictionary
from search_inputs import UNITS, print_header, print_row, real_task, synthetic_task

from lrkit.core.jobs import chunks
from lrkit.decoding.searcher import BATCH_SCORES, BATCH_STEPS
from lrkit.lm.arpa_writer import build_arpa
from lrkit.lm.ngram import Ngram
from lrkit.lm.ngram_scorer import NgramScorer
from lrkit.search.ctc import prefix_search
from lrkit.search.hypothesis import WeightedScorers
from lrkit.text.normalize import TextSettings
from lrkit.text.tokens import BLANK, UNKNOWN, WORD_START

BEAM, LM_WEIGHT = 100, 0.5
PRUNINGS = {"wide": (64, 50), "tight": (10, 10)}
"""The token beam and the threshold."""
MINUTES = dict.fromkeys(UNITS, 2) | {"characters": 10}
"""Of each synthetic set. flashlight is slow with many tokens."""
SCRATCH = tempfile.TemporaryDirectory()


@cache
def build_lm(sentences, tokenizer):
    folder = Path(tempfile.mkdtemp(dir=SCRATCH.name))
    (folder / "lines").write_text("\n".join(sentences))
    build_arpa([folder / "lines"], folder / "lm.arpa", 4, TextSettings(), False, tokenizer)
    return folder / "lm.arpa"


def with_lrkit(task, arpa, words, lexicon, token_beam, threshold):
    tokenizer, longest = task.tokenizer, max(map(len, task.posteriors))
    scorers = {"lm": (LM_WEIGHT, NgramScorer(Ngram(arpa), tokenizer, words[:100], words * lexicon))}
    size = min(BATCH_STEPS, BATCH_SCORES // len(tokenizer)) // longest
    weighted, read, began = WeightedScorers(scorers, len(tokenizer)), [], time.process_time()
    for batch in chunks(task.posteriors, size):
        lists = prefix_search(
            batch, weighted, BEAM, token_beam=token_beam, threshold=threshold, most=1
        )
        read += [tokenizer.decode(results[0].tokens) if results else "" for results in lists]
    return time.process_time() - began, read


def flashlight_decoder(tokenizer, arpa, words, token_beam, threshold):
    """With a lexicon of `words`, or with none for an LM of tokens."""
    silence = tokenizer.tokens.index(WORD_START) if WORD_START in tokenizer.tokens else UNKNOWN
    common = {"beam_size": BEAM, "beam_size_token": token_beam, "beam_threshold": threshold}
    common |= {"lm_weight": LM_WEIGHT * math.log(10), "sil_score": 0, "log_add": False}
    common["criterion_type"] = peer.CriterionType.CTC
    if not words:
        lm = KenLM(str(arpa), Dictionary(tokenizer.tokens))
        options = peer.LexiconFreeDecoderOptions(**common)
        return peer.LexiconFreeDecoder(options, lm, silence, BLANK, []), lm
    lm, trie = KenLM(str(arpa), Dictionary([*words, "<unk>"])), peer.Trie(len(tokenizer), silence)
    for number, word in enumerate(words):
        spelling = tokenizer.encode(word + " " * (tokenizer.unit == "char"))
        trie.insert(spelling, number, lm.score(lm.start(True), number)[1])
    trie.smear(peer.SmearingMode.MAX)
    options = peer.LexiconDecoderOptions(**common, word_score=0, unk_score=-math.inf)
    return peer.LexiconDecoder(options, trie, lm, silence, BLANK, len(words), [], False), lm


def with_flashlight(task, arpa, words, token_beam, threshold):
    decoder, _lm = flashlight_decoder(task.tokenizer, arpa, words, token_beam, threshold)
    paths, began = [], time.process_time()
    for frames in task.posteriors:
        decoder.decode_begin()
        decoder.decode_step(frames.ctypes.data, *frames.shape)
        decoder.decode_end()
        paths.append(decoder.get_best_hypothesis(0).tokens[1:-1])
    seconds = time.process_time() - began
    collapsed = (np.array(path)[np.diff(path, prepend=BLANK) != 0] for path in paths)
    return seconds, [task.tokenizer.decode(path[path > UNKNOWN]) for path in collapsed]


def compare(name, task, kinds):
    words = list(dict.fromkeys(" ".join(task.lm_text).split()))
    for kind in kinds:
        arpa = build_lm(tuple(task.lm_text), task.tokenizer if kind == "tokens" else None)
        cells = []
        for pruning in PRUNINGS.values():
            own, read = with_lrkit(task, arpa, words, kind == "words, lexicon", *pruning)
            other, theirs = with_flashlight(task, arpa, words * (kind != "tokens"), *pruning)
            cells.append(f"{1000 * own / len(read):.1f} / {1000 * other / len(read):.1f}")
            cells.append(f"**{other / own:.1f}**")
            cells.append(f"{task.error_rate(read):.1f} / {task.error_rate(theirs):.1f}")
        print_row(name, kind, *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "--model", type=Path, help="a recogniser of characters, for real posteriors"
    )
    parser.add_argument("--units", choices=UNITS, nargs="*", default=UNITS)
    options = parser.parse_args()
    warming = synthetic_task("characters", 3, 1)
    with_lrkit(warming, build_lm(("a b",), None), ["a"], True, 1, 1)  # loads the compiled kernels
    columns = [f"{name}: {what}" for name in PRUNINGS for what in ("ms", "ratio", "errors %")]
    print_header("Posteriors", "LM", *columns)
    every_kind = "words, lexicon", "words", "tokens"
    if options.model:
        task = real_task(options.model)[1]
        closing = np.full((1, len(task.tokenizer)), -30, np.float32)
        closing[0, task.tokenizer.encode(" ")] = 0  # flashlight's lexicon ends words with a space
        closed = [np.vstack([frames, closing]) for frames in task.posteriors]
        compare("real characters", task._replace(posteriors=closed), every_kind[:2])
        compare("real characters", task, every_kind[2:])
    for units in options.units:
        for seconds in 3, 30:
            task = synthetic_task(units, seconds, 60 * MINUTES[units] // seconds)
            compare(f"{units}, {seconds} s", task, every_kind[2 * ("Mandarin" in units) :])


if __name__ == "__main__":
    main()
