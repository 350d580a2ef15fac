"""An LSTM LM in both searches, on one thread: with kept states, and each hypothesis from scratch.

    python benchmarks/lstm_fusion.py [--model EXP]

The plain form runs the LSTM over all the tokens of each new hypothesis. In brackets is the ratio
to a better one, which puts a step's hypotheses in one batch. The LSTM has random weights and two
layers of 256. The beam is 10.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from ctc_search import build_lm
from search_inputs import UNITS, print_header, print_row, real_task, synthetic_task

from lrkit.lm.lstm import LanguageModel, LstmScorer
from lrkit.lm.ngram import Ngram
from lrkit.lm.ngram_scorer import NgramScorer
from lrkit.models.scorer import Scorer, State
from lrkit.models.settings import LstmSettings
from lrkit.search.ctc import prefix_search
from lrkit.search.hypothesis import WeightedScorers
from lrkit.search.joint import joint_search
from lrkit.search.scorers import CtcPrefixScorer
from lrkit.tasks.transcripts import shifted_pairs
from lrkit.text.tokens import BLANK

BEAM = 10


class FromScratch(Scorer):
    def __init__(self, network, together):
        self._network, self._together = network, together

    def start(self, utterances):
        return State(self._scores([()] * utterances), [()] * utterances)

    def extend(self, state, rows, tokens):
        pairs = zip(rows, tokens.tolist(), strict=True)
        said = [state.memory[row] + (token,) * (token != BLANK) for row, token in pairs]
        scores, grown = state.bounds[rows], np.flatnonzero(tokens != BLANK)
        if len(grown):
            scores[grown] = self._scores([said[n] for n in grown])
        return State(scores, said)

    @torch.inference_mode()
    def _scores(self, sentences):
        if len(sentences) > 1 and not self._together:
            return np.concatenate([self._scores([sentence]) for sentence in sentences])
        network = self._network
        hidden = network.lstm(network.embedding(shifted_pairs(sentences)[0]))[0]
        last = hidden[range(len(sentences)), list(map(len, sentences))]
        return network.output(last).log_softmax(-1).numpy()


def search(method, task, scorers):
    began, size = time.process_time(), len(task.tokenizer)
    if method == "ctc":
        lists = prefix_search(
            task.posteriors, WeightedScorers(scorers, size), BEAM, token_beam=64, most=1
        )
    else:
        heard = {"ctc": (1, CtcPrefixScorer(task.posteriors))}
        lists = joint_search(
            WeightedScorers(heard | scorers, size), BEAM, list(map(len, task.posteriors))
        )
    return time.process_time() - began, [results[0] for results in lists]


def compare(name, task):
    torch.manual_seed(0)
    network, cells = LanguageModel(LstmSettings(), len(task.tokenizer)).eval(), []
    arpa, gap = build_lm(tuple(task.lm_text), None), 0
    for method in "ctc", "joint":
        for with_ngram in False, True:
            found = []
            for lstm in (
                LstmScorer(network),
                FromScratch(network, False),
                FromScratch(network, True),
            ):
                scorers = {"lstm": (0.1, lstm)}
                if with_ngram:
                    words = task.lm_text[0].split()
                    scorers["ngram"] = 0.3, NgramScorer(Ngram(arpa), task.tokenizer, words)
                found.append(search(method, task, scorers))
            (own, ours), (plain, theirs), (batched, _) = found
            gap = max(gap, *(abs(a.score - b.score) for a, b in zip(ours, theirs, strict=True)))
            cells.append(f"**{plain / own:.1f}** ({batched / own:.1f})")
    rates = (task.error_rate([task.tokenizer.decode(r.tokens) for r in x]) for x in (ours, theirs))
    print_row(name, *cells, " / ".join(f"{rate:.1f}" for rate in rates), f"{gap:.0e}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", type=Path, help="a recogniser with CTC, for real posteriors")
    parser.add_argument("--seconds", type=int, nargs="*", default=[3, 30])
    options = parser.parse_args()
    torch.set_num_threads(1)
    warming = synthetic_task("characters", 3, 1)  # loads the compiled kernels
    ngram = NgramScorer(Ngram(build_lm(("a b",), None)), warming.tokenizer, ["a"])
    search("ctc", warming, {"ngram": (1, ngram)})
    searches = "CTC", "CTC, with a 4-gram", "Joint", "Joint, with a 4-gram"
    print_header("Posteriors", *searches, "Errors % of the last", "Score gap")
    if options.model:
        compare("real characters", real_task(options.model)[1])
    for seconds in options.seconds:
        for units in UNITS:
            compare(
                f"{units}, {seconds} s", synthetic_task(units, seconds, 20 if seconds < 10 else 1)
            )


if __name__ == "__main__":
    main()
