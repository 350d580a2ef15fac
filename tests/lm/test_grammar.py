import numpy as np
import pytest

from lrkit.core.errors import LrkitError
from lrkit.lm.constraints import GrammarScorer
from lrkit.text.grammar import read_grammar
from lrkit.text.normalize import TextSettings
from lrkit.text.tokens import END, Tokenizer, TokenSettings

SENTENCES = {
    *(
        f"{please}{verb} {thing}"
        for please in ("", "please ")
        for verb in ("turn on", "stop")
        for thing in ("light", "lights")
    ),
    "stop",
}


def scorer_for(text, unit, tmp_path):
    path = tmp_path / "grammar"
    path.write_bytes(text.encode())
    tokenizer = Tokenizer.build(TokenSettings(unit=unit, size=25), sorted(SENTENCES))
    return GrammarScorer(read_grammar(path, TextSettings().normalize), tokenizer, path), tokenizer


def all_sequences(scorer, state, size, tokens=()):
    rows = np.zeros(size, int)
    for token in np.flatnonzero(scorer.score(state, rows, np.arange(size)) == 0).tolist():
        if token == END:
            yield tokens
        else:
            after = scorer.extend(state, rows[:1], np.array([token]))
            yield from all_sequences(scorer, after, size, (*tokens, token))


@pytest.mark.parametrize("unit", ["char", "word", "sentencepiece"])
def test_allows_exactly_its_sentences_each_as_training_spells_it(unit, tmp_path):
    text = "\ufeff# commands\r\n[Please]\t(turn on|STOP) light | lights\r\n\r\nStop!\r\nstop light"
    scorer, tokenizer = scorer_for(text, unit, tmp_path)
    expected = sorted(tuple(tokenizer.encode(sentence)) for sentence in SENTENCES)
    assert sorted(all_sequences(scorer, scorer.start(1), len(tokenizer))) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("stop\n(turn on", "grammar:2: unmatched"),
        ("stop|", "empty choice"),
        ("stop light,lights", "ambiguous"),
        ("# x", "no words"),
        ("stop zebra", "zebra"),
    ],
)
def test_faults_are_named(text, cause, tmp_path):
    with pytest.raises(LrkitError, match=cause):
        scorer_for(text, "word", tmp_path)
