"""Joint CTC/attention search on one thread: lrkit against ESPnet's BatchBeamSearch.

    python benchmarks/joint_search.py [--model EXP]

Both sides have the same decoder weights, encodings and CTC posteriors, a CTC weight of 0.3, and
ESPnet's pruning. The synthetic cases have a random decoder that favours ten of the tokens, and
posteriors that spell sentences of those ten, so that the outputs have a realistic length.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from espnet_peer import copy_decoder, random_decoder, search_with_espnet, search_with_lrkit
from search_inputs import error_rate, print_header, print_row, real_task, spiky_posteriors

from lrkit.core.jobs import chunks
from lrkit.decoding.searcher import BATCH_ROW_STEPS

CTC_WEIGHT, SPOKEN = 0.3, np.arange(2, 12)
USUAL, AUTO_AVSR = (6, 256, 4, 2048), (6, 768, 12, 3072)
"""Layers, width, heads and feed-forward width."""
UNITS = {
    "characters": (30, 12),
    "1,000 subwords": (1000, 4),
    "5,000 subwords": (5000, 3),
    "3,500 Mandarin": (3500, 4),
}
"""How many tokens there are, and how many are said in a second."""


def synthetic_case(units, sizes, seconds, count):
    (tokens, rate), rng = UNITS[units], np.random.default_rng(seconds)
    torch.manual_seed(0)
    decoder = random_decoder(*sizes, tokens)
    decoder.output.bias.data[SPOKEN] += 8
    decoder.output.bias.data[0] += 6
    said = [rng.choice(SPOKEN, rate * seconds) for _ in range(count)]
    utterances = [
        (torch.randn(25 * seconds, sizes[1]), spiky_posteriors(ids, 25 * seconds, tokens, rng))
        for ids in said
    ]
    return decoder, utterances, [as_text(ids) for ids in said], as_text


def as_text(tokens):
    return " ".join(map(str, tokens))


def real_case(directory):
    model, task, encodings = real_task(directory)
    utterances = [(e.streams[0][0][0].hidden[0].clone(), e.ctc[0]) for e in encodings]
    return model.members[0].decoder, utterances, task.said, task.tokenizer.decode


def compare(name, beam, decoder, utterances, said, spell):
    peer, size = copy_decoder(decoder), BATCH_ROW_STEPS["joint"] // beam // len(utterances[0][0])
    began = time.process_time()
    ours = [
        results
        for batch in chunks(utterances, max(size, 1))
        for results in search_with_lrkit(decoder, batch, beam, CTC_WEIGHT, 0)
    ]
    middle = time.process_time()
    theirs = search_with_espnet(peer, utterances, beam, CTC_WEIGHT, 0)
    own, other = middle - began, time.process_time() - middle
    pairs = [pair for a, b in zip(ours, theirs, strict=True) for pair in zip(a, b, strict=True)]
    same = [abs(a[1] - b[1]) for a, b in pairs if a[0] == b[0]]
    rates = (error_rate(said, [spell(best[0][0]) for best in lists]) for lists in (ours, theirs))
    print_row(
        name, beam, f"{1000 * own / len(said):,.0f} / {1000 * other / len(said):,.0f}",
        f"**{other / own:.1f}**", " / ".join(f"{rate:.1f}" for rate in rates),
        f"{len(same)} of {len(pairs)}", f"{max(same):.0e}",
    )  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", type=Path, help="a `conformer` recogniser, for a real case")
    parser.add_argument("--seconds", type=int, nargs="*", default=[3, 30])
    options = parser.parse_args()
    torch.set_num_threads(1)
    print_header("Case", "Beam", "ms", "Ratio", "Errors %", "Equal n-best entries", "Score gap")
    if options.model:
        compare("real, small decoder", 10, *real_case(options.model))
    for seconds in options.seconds:
        for units in UNITS:
            case = synthetic_case(units, USUAL, seconds, 12 if seconds < 10 else 1)
            compare(f"{units}, {seconds} s", 10, *case)
    case = synthetic_case("5,000 subwords", AUTO_AVSR, 3, 1)
    compare("5,000 subwords, 3 s, Auto-AVSR's decoder", 40, *case)


if __name__ == "__main__":
    main()
