"""Lexicons, keyword lists, pronunciations and grammars, as people type them."""

import pytest

from lrkit.core.errors import LrkitError
from lrkit.kws.search import written_keywords
from lrkit.lm.constraints import read_lexicon, spell_hot_words
from lrkit.lm.corpus import read_sentences
from lrkit.text.grammar import read_grammar
from lrkit.text.lists import read_phrases
from lrkit.text.normalize import TextSettings
from lrkit.text.pronunciations import read_pronunciations
from lrkit.text.tokens import Tokenizer, TokenSettings

RULE = TextSettings()
LETTERS = Tokenizer.build(TokenSettings(), ["abcdefghijklmnopqrstuvwxyz 123"])
READERS = {
    "lexicon": lambda path: read_lexicon(path, RULE.normalize, LETTERS),
    "keywords": lambda path: set(written_keywords(read_phrases(path), RULE)),
    "grammar": lambda path: read_grammar(path, RULE.normalize).words,
}


@pytest.fixture
def file(tmp_path):
    def write(content):
        (tmp_path / "list").write_bytes(content.encode())
        return tmp_path / "list"

    return write


@pytest.mark.parametrize("kind", READERS)
def test_titles_comments_and_numbering_are_no_entries(file, kind):
    titles = "keyword", "Words", "My word list\n", "Colours:", "Farben\n===", "# a, b", "word,count"
    for content in (
        *(f"{title}\nblue\nsoon\nseven" for title in titles),
        "Mine\n- blue\n- soon\n- seven",
        "1. blue\n2) soon\n3.seven",
        "1\tblue\n2\tsoon\n3\tseven",
        '"blue",\n"soon",  # a, b\nDigits:\nse\u00adv\u200ben;;',
    ):
        assert READERS[kind](file(content)) == {"blue", "soon", "seven"}, content


@pytest.mark.parametrize("kind", READERS)
def test_an_ordinary_first_word_is_an_entry(file, kind):
    for content in "word\nblue\nsoon", "Words\nBlue\nSoon", "London\nblue\nkeyword":
        assert READERS[kind](file(content)) == set(content.lower().split())


@pytest.mark.parametrize("kind", READERS)
def test_several_entries_on_a_line_are_refused(file, kind):
    for line in "blue, soon", "blue;soon", '["blue", "soon"]', "blue,12", "blue ; soon":
        with pytest.raises(LrkitError, match=r"list:2: '[,;]'"):
            READERS[kind](file(f"red\n{line}"))


def test_a_lexicon_may_have_spellings_but_not_all_its_words_on_one_line(file):
    read = READERS["lexicon"]
    assert read(file("lexicon L EH1 K S\nbin b i n |\nred\t/ɹɛd/, /ɹed/")) == {
        "lexicon",
        "bin",
        "red",
    }
    assert read(file("1 W AH1 N\n2 T UW1")) == {"1", "2"}
    for line in "bin blue at", "bin\tblue\tat":
        with pytest.raises(LrkitError, match="one word on each line"):
            read(file(line))


def test_phrases_stay_whole_and_a_list_in_one_option_is_refused(file):
    assert read_phrases(file("last words\n\nSet red.\n1,000")) == [
        "last words",
        "Set red.",
        "1,000",
    ]
    with pytest.raises(LrkitError, match="repeat --keyword"):
        written_keywords(["blue, soon"], RULE)
    with pytest.raises(LrkitError, match="repeat --hot-word"):
        spell_hot_words(["blue/soon"], RULE.normalize, LETTERS)


def test_pronunciations_have_a_header_or_numbers_but_only_spaces_between_them(file):
    clean = {"see": ("s", "i:"), "word": ("W", "ER1", "D")}
    for content in (
        "word W ER1 D\nsee s i:",
        "word\tpronunciation\nword\tW ER1 D\nsee\ts i:",
        "Word Phonemes\n1. see s i:\n2. word W ER1 D",
    ):
        assert read_pronunciations(file(content), RULE) == clean
    for line in "red,R EH1 D", "red R,EH1,D", "red - R EH1 D", "red /ɹɛd/", "new york N UW1 Y":
        with pytest.raises(LrkitError, match="list:2: "):
            read_pronunciations(file(f"a EY1\n{line}"), RULE)


@pytest.mark.parametrize(
    "line",
    ["set a/b", "a // b", "[a-z]", "{turn on|off}", '"turn on"|off', "(a b)? c", "a* b", "c: a|b"],
)
def test_a_grammar_in_another_notation_is_refused_unless_a_model_has_stored_it(file, line):
    with pytest.raises(LrkitError, match=r"list:1: .* is ambiguous"):
        read_grammar(file(line), RULE.normalize)
    assert read_grammar(file(line), RULE.normalize, stored=True).words


def test_a_grammar_may_have_ordinary_punctuation(file):
    words = READERS["grammar"](file('Is it well-lit?\nit\'s (on!|off?) now. #c\n"on"|"off";'))
    assert words == {"is", "it", "well", "lit", "it's", "on", "off", "now"}


def test_lm_text_whose_name_misleads_about_ids_needs_an_option(tmp_path):
    for name, text, ids in ("a.txt", "u1 set red\nu2 lay", True), ("text", "set red\nlay", False):
        (path := tmp_path / name).write_text(text)
        with pytest.raises(LrkitError, match="--no-ids"):
            read_sentences(path, RULE)
        assert read_sentences(path, RULE, ids) == ["set red", "lay"]


def test_invisible_characters_go_and_joiners_that_are_spelling_stay(file):
    kept = "می\u200cروم क्\u200dष അവന്\u200d"
    text = f"se\u00adt\u00a0r\u200be\u200dd \u200e e\u2060\u0301\n{kept}"
    assert read_sentences(file(text), RULE) == ["set red é", kept]
