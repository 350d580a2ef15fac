"""Both searches with n-grams, lexicons and hot words, against enumeration and a plain search."""

import gzip
import itertools
import math
import subprocess
from collections import defaultdict

import numpy as np
import pytest
import torch
from support import lrkit, program, random_log_posteriors, sentence_score, write_files

from lrkit.core.errors import UsageError
from lrkit.lm.constraints import HotWordScorer, LexiconScorer
from lrkit.lm.lstm import LanguageModel, LstmScorer
from lrkit.lm.ngram import Ngram
from lrkit.lm.ngram_scorer import NgramScorer, UnlistedNgramScorer
from lrkit.models.settings import LstmSettings
from lrkit.search.ctc import prefix_search
from lrkit.search.hypothesis import WeightedScorers
from lrkit.search.joint import joint_search
from lrkit.search.scorers import CtcPrefixScorer, LengthBonus
from lrkit.tasks.transcripts import shifted_pairs
from lrkit.text.tokens import SPECIAL_TOKENS, UNKNOWN, Tokenizer

kenlm = pytest.importorskip("kenlm", reason="needs KenLM; utils/kenlm.sh builds it")
TEXT = ["a ab b", "ab ab a", "bab a", "b a bab ab", "a"]
LEXICON, HOT = {"a", "ab", "bb"}, ["b a", "ab"]
UNITS = {"characters": ["a", "b", "▁"], "subwords": ["▁a", "b", "▁ba"]}


def tokenizer_of(units):
    return Tokenizer("char", [*SPECIAL_TOKENS, *UNITS[units]])


def posteriors(rng, frames):
    return np.insert(random_log_posteriors(rng, frames, 4), UNKNOWN, -200, 1).astype(np.float32)


def build_lm(folder, sentences, form="arpa"):
    write_files(folder, lines="\n".join(sentences))
    lrkit("lm", "ngram", folder / "lines", "--out", arpa := folder / "lm.arpa")
    if form == "gzip":
        (folder / "lm").write_bytes(gzip.compress(arpa.read_bytes()))
    elif form != "arpa":
        tool = program("build_binary", "KenLM (utils/references.sh builds it)")
        subprocess.run([tool, form, arpa, folder / "lm"], check=True, capture_output=True)
    return kenlm.Model(str(arpa)), Ngram(arpa if form == "arpa" else folder / "lm")


def all_outputs(frames):
    totals = defaultdict(lambda: -np.inf)
    for path in itertools.product([0, 2, 3, 4], repeat=len(frames)):
        output = tuple(token for token, _ in itertools.groupby(path) if token)
        totals[output] = np.logaddexp(
            totals[output], frames[range(len(frames)), path].sum(dtype=float)
        )
    return totals


def search(method, utterances, scorers, beam, **pruning):
    if method == "ctc":
        return prefix_search(utterances, WeightedScorers(scorers, 5), beam, **pruning)
    heard = {"ctc": (1, CtcPrefixScorer(utterances))}
    return joint_search(WeightedScorers(heard | scorers, 5), beam, list(map(len, utterances)))


@pytest.mark.parametrize("method", ["ctc", "joint"])
@pytest.mark.parametrize(
    ("units", "counted", "form", "extra"),
    [
        ("characters", "words", "arpa", None),
        ("characters", "words", "gzip", "lexicon"),
        ("characters", "tokens", "probing", "hot words"),
        ("subwords", "words", "trie", "lstm"),
        ("subwords", "words", "arpa", "lexicon"),
        ("characters", "words", "arpa", "lexicon in the LM"),
        ("subwords", "words", "trie", "lexicon in the LM"),
        ("subwords", "tokens", "arpa", "hot words"),
    ],
)
def test_a_wide_search_equals_enumeration(
    method, units, counted, form, extra, tmp_path, monkeypatch
):
    if units == "subwords":  # as with thousands of them
        monkeypatch.setattr("lrkit.lm.prefix_tree.LARGEST_TABLE", 0)
    rng, tokenizer = np.random.default_rng(len(form)), tokenizer_of(units)
    by_tokens = [" ".join(rng.choice(UNITS[units], 5)) for _ in range(9)]
    reference, ngram = build_lm(tmp_path, TEXT if counted == "words" else by_tokens, form)
    torch.manual_seed(0)
    lstm, letters = (
        LanguageModel(LstmSettings(width=8), 5).eval(),
        len(set("".join(tokenizer.spellings))),
    )

    def language(tokens):
        words = tokenizer.decode(tokens).split()
        seen = words if counted == "words" else [tokenizer.tokens[token] for token in tokens]
        unknown = sum(len(word) for word in seen if word not in reference) * math.log(letters)
        total = 0.6 * (reference.score(" ".join(seen)) * math.log(10) - unknown) - 0.3 * len(tokens)
        if extra == "lstm":
            inputs, targets = shifted_pairs([tokens])
            return (
                total
                + 2 * lstm(inputs)[0].log_softmax(-1).gather(2, targets[..., None]).sum().item()
            )
        if extra == "hot words":
            return total + 2 * (
                words.count("ab") + list(itertools.pairwise(words)).count(("b", "a"))
            )
        return total if extra is None or LEXICON.issuperset(words) else -np.inf

    scorers = {
        "lm": (
            0.6,
            NgramScorer(ngram, tokenizer, ["a"], LEXICON if extra == "lexicon in the LM" else ()),
        ),
        "length": (1, LengthBonus(-0.3)),
    }
    others = {
        "lexicon": LexiconScorer(LEXICON, tokenizer),
        "hot words": HotWordScorer(HOT, tokenizer),
        "lstm": LstmScorer(lstm),
    }
    scorers |= {extra: (2, others[extra])} if extra in others else {}
    utterances = [posteriors(rng, frames) for frames in (3, 5, 1)]
    for frames, results in zip(utterances, search(method, utterances, scorers, 1500), strict=True):
        expected = {said: score + language(said) for said, score in all_outputs(frames).items()}
        best = [
            score
            for score in sorted(expected.values(), reverse=True)[:4]
            if score > max(expected.values()) - 6
        ]
        assert [result.score for result in results[: len(best)]] == pytest.approx(best, abs=1e-4)
        for result in results:
            if UNKNOWN not in result.tokens:
                assert result.score == pytest.approx(expected[result.tokens], abs=1e-4)


def plain_prefix_search(frames, language, beam, token_beam, threshold):
    """Every extension of every prefix is scored, and only then are any dropped."""
    prefixes = {(): (0.0, -np.inf)}
    for frame in frames.astype(float):
        after, likely = (
            defaultdict(lambda: [-np.inf, -np.inf]),
            1 + np.argsort(-frame[1:])[:token_beam],
        )
        for said, (blank, token) in prefixes.items():
            after[said][0] = np.logaddexp(blank, token) + frame[0]
            if said:
                after[said][1] = np.logaddexp(after[said][1], token + frame[said[-1]])
            for new in range(1, len(frame)):
                if new in likely or (*said, new) in prefixes:
                    ready = blank if said[-1:] == (new,) else np.logaddexp(blank, token)
                    after[*said, new][1] = np.logaddexp(after[*said, new][1], ready + frame[new])
        totals = {said: np.logaddexp(*masses) + language(said) for said, masses in after.items()}
        kept = sorted(totals, key=totals.get, reverse=True)[:beam]
        prefixes = {s: after[s] for s in kept if totals[s] >= totals[kept[0]] - threshold}
    return {said: np.logaddexp(*masses) for said, masses in prefixes.items()}


@pytest.mark.parametrize(("beam", "token_beam", "threshold"), [(1, 4, 99), (7, 4, 99), (12, 2, 3)])
def test_skipping_hopeless_extensions_changes_nothing(beam, token_beam, threshold, tmp_path):
    rng, tokenizer = np.random.default_rng(beam), tokenizer_of("characters")
    scorer, row = NgramScorer(build_lm(tmp_path, TEXT)[1], tokenizer, ["a"]), np.zeros(1, int)
    known = {(): (0.0, scorer.start(1))}

    def language(said):
        if said not in known:
            (before, state), token = known[said[:-1]], np.array(said[-1:])
            gain = 0.5 * scorer.score(state, row, token)[0] + 0.7
            known[said] = before + gain, scorer.extend(state, row, token)
        return known[said][0]

    utterances = [posteriors(rng, frames) for frames in (25, 14, 30)]
    scorers = {"lm": (0.5, scorer), "length": (1, LengthBonus(0.7))}
    lists = search("ctc", utterances, scorers, beam, token_beam=token_beam, threshold=threshold)
    for frames, results in zip(utterances, lists, strict=True):
        expected = plain_prefix_search(frames, language, beam, token_beam, threshold)
        assert {r.tokens: r.shares["ctc"] for r in results} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("method", ["ctc", "joint"])
def test_a_batch_gives_what_each_utterance_gives_alone(method, tmp_path):
    rng, tokenizer = np.random.default_rng(0), tokenizer_of("subwords")
    scorers = {
        "lm": (0.4, NgramScorer(build_lm(tmp_path, TEXT)[1], tokenizer, ["a"])),
        "second_lm": (0.3, LstmScorer(LanguageModel(LstmSettings(width=8), 5))),
    }
    utterances = [posteriors(rng, frames) for frames in (12, 30, 12, 5)]
    for frames, together in zip(utterances, search(method, utterances, scorers, 4), strict=True):
        (alone,) = search(method, [frames], scorers, 4)
        assert {r.tokens: r.score for r in alone} == pytest.approx(
            {r.tokens: r.score for r in together}
        )


def test_a_hot_phrase_counts_only_as_whole_words():
    tokenizer = Tokenizer("char", [*SPECIAL_TOKENS, *"ab▁北京"])
    scorer = HotWordScorer(["a a b", "北京"], tokenizer)
    counts = {"a a a b": 1, "ba a b": 0, "a a bb": 0, "a a": 0, "a a b a a b": 2, "京北京北": 1}
    found = {text: sentence_score(scorer, tokenizer.encode(text)) for text in counts}
    assert found == pytest.approx(counts)


def test_a_hot_word_that_the_lm_lacks_pays_only_for_being_unknown(tmp_path):
    tokenizer, (reference, ngram) = tokenizer_of("characters"), build_lm(tmp_path, TEXT)
    scorer = NgramScorer(ngram, tokenizer, ["a"], hot_words=["a bbba"])
    expected = reference.score("b bbba") * math.log(10)
    assert sentence_score(scorer, tokenizer.encode("b bbba")) == pytest.approx(expected, abs=1e-4)


def test_a_binary_without_its_words_scores_the_same(tmp_path):
    tokenizer, (_, ngram) = tokenizer_of("subwords"), build_lm(tmp_path, TEXT)
    tool = program("build_binary", "KenLM (utils/references.sh builds it)")
    subprocess.run([tool, "-v", ngram.path, tmp_path / "bare"], check=True, capture_output=True)
    bare = Ngram(tmp_path / "bare")
    assert not bare.vocabulary
    scorers = NgramScorer(ngram, tokenizer, ["a"]), UnlistedNgramScorer(bare, tokenizer, ["a"])
    for tokens in np.random.default_rng(0).integers(2, 5, (10, 6)):
        listed, unlisted = (sentence_score(scorer, tokens) for scorer in scorers)
        assert listed == pytest.approx(unlisted, abs=1e-4)


def test_a_scorer_that_remembers_too_much_starts_afresh(monkeypatch):
    tokenizer = tokenizer_of("characters")
    scorer = HotWordScorer(HOT, tokenizer)
    monkeypatch.setattr("lrkit.lm.automaton.MOST_REMEMBERED", 1)
    for text, count in ("b a ab", 2), ("ab", 1), ("a b", 0), ("b a ab", 2):
        assert sentence_score(scorer, tokenizer.encode(text)) == pytest.approx(count)
    scorer.start(1)
    assert len(scorer._places) == 1


def test_one_token_can_end_a_hot_word_and_begin_another():
    scorer = HotWordScorer(["a", "bab"], tokenizer_of("subwords"))
    assert sentence_score(scorer, [2, 4, 3]) == pytest.approx(2)  # it checks the bounds too


def test_extreme_weights_and_nan_do_no_harm():
    frames = posteriors(np.random.default_rng(0), 9)
    with pytest.raises(UsageError, match="gains 710"):
        search("ctc", [frames], {"length": (1, LengthBonus(710))}, 3)
    assert search("ctc", [frames], {"length": (1, LengthBonus(-1e4))}, 3)[0][0].tokens == ()
    assert search("ctc", [frames * np.nan], {}, 3) == [[]]
