"""What holds for every text format: how a file was saved does not matter, and damage is named."""

import random
import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import pytest

from lrkit.core import files
from lrkit.core.errors import LrkitError
from lrkit.core.plain_yaml import read_yaml
from lrkit.corpora import cmlr, grid, lrs
from lrkit.corpora.folder import read_held_list
from lrkit.corpora.folder_table import Table, VideoNames
from lrkit.corpora.layout import read_list
from lrkit.data.directory import Segment, TimedWord, Utterance, read_data_dir, write_data_dir
from lrkit.data.tables import read_table, write_table
from lrkit.decoding.setups import Index
from lrkit.experiment.config import Config
from lrkit.features.kaldi import rows_per_frame
from lrkit.interop.auto_avsr import _read_units
from lrkit.lm.constraints import read_lexicon
from lrkit.lm.corpus import read_sentences
from lrkit.lm.ngram import Ngram
from lrkit.media.crop import FacePosition
from lrkit.mining.subtitles import read_cues
from lrkit.scoring.formats import read_ctm, read_stm, read_trn
from lrkit.text.grammar import read_grammar
from lrkit.text.normalize import TextSettings
from lrkit.text.pronunciations import read_pronunciations, write_pronunciations
from lrkit.text.tokens import Tokenizer, TokenSettings

RULE = TextSettings()
LETTERS = Tokenizer.build(TokenSettings(), ["abcdefghijklmnopqrstuvwxyzé 2"])
VIDEOS = VideoNames(["ann/take 1.mp4", "ann/take2.mp4", "bob/café.mp4"])
CLIPS = [Utterance(f"s01-{stem}", "s01") for stem in ("srbk4s", "pgia1n")]


def sentences_of(path):
    grammar = read_grammar(path, RULE.normalize)

    def endings(position):
        if grammar.can_end(position):
            yield ()
        for word, after in grammar.choices(position).items():
            yield from ((word, *rest) for rest in endings(after))

    return set(endings(grammar.start))


def in_data_dir(path):
    segments = "a-1 rec 0 1\nb-1 rec 1 2"
    for name, rows in ("utt2spk", "a-1 a\nb-1 b"), ("wav.scp", "rec a.wav"), ("segments", segments):
        if not path.with_name(name).exists():
            path.with_name(name).write_text(rows)
    return read_data_dir(path.parent)


def ngram_of(path):
    lm = Ngram(path)
    return lm.vocabulary, lm.score(lm.start(), "café")[0]


class Format(NamedTuple):
    read: Callable
    sample: str
    free: str = ""
    """What else may change: the `order` of lines, their `case`, `tabs` for spaces, `gaps`."""


TABLE = "order tabs gaps"
FORMATS = {
    "text": Format(in_data_dir, "a-1 set red now\nb-1 café 你好\n", TABLE),
    "utt2spk": Format(in_data_dir, "a-1 a\nb-1 b\n", TABLE),
    "wav.scp": Format(in_data_dir, "rec été.wav\n", TABLE),
    "segments": Format(in_data_dir, "a-1 rec 0.5 1.25\nb-1 rec 2 3.5\n", TABLE),
    "words.ctm": Format(in_data_dir, "a-1 1 0.1 0.2 set\na-1 1 0.4 0.3 café 0.9\n", TABLE),
    "frame_shift": Format(lambda path: rows_per_frame(path.parent, []), "0.01\n", "gaps"),
    "face_position.json": Format(
        FacePosition.read, '{"frame": [160, 160],\n"mouth": [80.5, 91], "eye_distance": 40}\n',
        "tabs gaps",
    ),
    "index.json": Format(
        Index.read,
        '{"lm": "é",\n"tuned": {"a": {"search": {"beam": 8}, "dev_error": 1, "tuned_on": ""}}}',
        "tabs gaps",
    ),
    "config.yaml": Format(
        lambda path: Config.parse(read_yaml(path), path),
        "seed: 3  # é\ntrain:\n  optimizer: &a {learning_rate: 0.1}\npretrain:\n  optimizer: *a\n",
        "gaps",
    ),
    "tokens.txt": Format(
        lambda path: Tokenizer.load("char", path.parent).tokens, "<blank>\n<unk>\né\n▁\n", "gaps"
    ),
    "lm.arpa": Format(
        ngram_of,
        "\\data\\\nngram 1=4\nngram 2=1\n\n\\1-grams:\n-1\t<unk>\n-99\t<s>\t-0.3\n-0.5\t</s>\n"
        "-0.3\tcafé\n\n\\2-grams:\n-0.1\t<s> café\n\n\\end\\\n",
    ),
    "sentences": Format(
        lambda path: sorted(read_sentences(path, RULE)), "Set red.\nWe've a café\n", f"{TABLE} case"
    ),
    "grammar": Format(
        sentences_of, "# a\nset|lay red [now]\n(turn on|stop) café\n", f"{TABLE} case"
    ),
    "lexicon": Format(
        lambda path: read_lexicon(path, RULE.normalize, LETTERS), "set\ncafé k a\n", f"{TABLE} case"
    ),
    "pronunciations": Format(
        lambda path: read_pronunciations(path, RULE),
        ";;; a\nread R IY1 D\nread(2) R EH1 D\ncafé K EY1 # b\n", TABLE,
    ),
    "trn": Format(lambda path: read_trn(path, "all"), "é (a-1)\n(b) { c / @ } (a-2)\n", TABLE),
    "stm": Format(
        lambda path: read_stm(path, "all"),
        ";; a\nrec A s1 0.0 3.0 <O,NF> set { a / b }\nrec A s2 3.5 5 café\n", f"{TABLE} case",
    ),
    "ctm": Format(
        lambda path: read_ctm(path, "all", True),
        "r A 0.6 0.2 é 0.9\nr A * * <ALT_BEGIN>\nr A 1 1 a\nr A * * <ALT>\nr A * * <ALT_END>\n",
        "tabs gaps",
    ),
    "align": Format(
        lambda path: grid.read_alignment(path, ["set", "red"]),
        "0 15250 sil\n15250 21000 set\n21000 25750 red\n", f"{TABLE} case",
    ),
    "grid.list": Format(
        lambda path: grid._read_test_list(path, CLIPS), "s1/srbk4s\npgia1n.mpg\n", f"{TABLE} case"
    ),
    "lrs.list": Format(
        lambda path: read_list(path, lrs.parse_list_line, ""), "63/03 NF\n63/19 MV\n",
        f"{TABLE} case",
    ),
    "lrs.txt": Format(
        lambda path: lrs.read_transcript(path, Counter()),
        "Text:  SO {LG} TWO\nConf:  3\n\nWORD START END ASDSCORE\nSO 0.1 0.2 5\nTWO 0.2 0.5 6\n",
        "tabs gaps",
    ),
    "cmlr.csv": Format(
        lambda path: read_list(path, cmlr.parse_list_line, ""),
        "s5/20200101_section_2_010.40_012.96\ns2/20200102_section_11_-00.01_002.35\n",
        f"{TABLE} case",
    ),
    "cmlr.txt": Format(cmlr._read_sentence, "明天 有雨\n明天 0.00 0.42\n", "tabs gaps"),
    "held.list": Format(
        lambda path: read_held_list(path, "test", {}, VIDEOS, ""), "take 1\nbob/café.mp4\n",
        "order case gaps",
    ),
    "table.csv": Format(
        lambda path: [row[1:] for row in Table(path, VIDEOS).rows()],
        'file,text,speaker\ntake 1.mp4,"Yes, please",ann\nbob/café.mp4,Un café,bob\n', "gaps",
    ),
    "units": Format(_read_units, "<unk> 1\n▁A 2\nS 3\n", TABLE),
    "a.srt": Format(
        read_cues,
        "1\n00:00:01,000 --> 00:00:02,500\nA café\n\n2\n00:00:03,000 --> 00:00:04,000\n<i>So</i>\n",
        "tabs",
    ),
    "a.vtt": Format(
        read_cues, "WEBVTT\n\nNOTE a\n\nb\n00:01.000 --> 00:02.500 line:0\n<v Ann>A café\n", "tabs"
    ),
}  # fmt: skip
SPLINTERS = [
    *"\n\r\t ,;:|#\"'()[]{}<>/\\@*&!?-.0é你²٣\0\x1b\x85\xa0\u2028\ufeff",
    "nan", "-1", "1e999", "9" * 5000, "-->", "!!int ", "!!map ", "<<: ", "2024-13-01", "null",
]  # fmt: skip


def as_saved(text, free, rng):
    lines = text.splitlines()
    if "order" in free:
        rng.shuffle(lines)
    if "case" in free:
        lines = [rng.choice([str.upper, str.lower])(line) for line in lines]
    if "tabs" in free:
        lines = [re.sub(" ", lambda _: rng.choice([" ", "\t", "  "]), line) for line in lines]
    if "gaps" in free:
        lines.insert(rng.randrange(len(lines) + 1), rng.choice(["", "  "]))
    end = rng.choice(["", " "]) + rng.choice(["\n", "\r\n", "\r"])
    return rng.choice(["", "\ufeff"]) + end.join(lines) + end * rng.randrange(3)


def damaged(text, rng):
    content = text.encode()
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(content) + 1)
        end = start + rng.choice([0, 0, 1, 2, 10, len(content)])
        new = rng.choice([b"", content[start:end] * 2, *[rng.choice(SPLINTERS).encode()] * 3])
        content = content[:start] + new + content[end:]
    return content


def reading(name, folder, content):
    (folder / name).write_bytes(content)
    return FORMATS[name].read(folder / name)


@pytest.mark.parametrize("name", FORMATS)
def test_how_a_file_was_saved_does_not_matter(tmp_path, name):
    (_, sample, free), rng = FORMATS[name], random.Random(name)
    assert (clean := reading(name, tmp_path, sample.encode()))
    for _ in range(25):
        text = as_saved(sample, free.split(), rng)
        assert reading(name, tmp_path, text.encode()) == clean, text


@pytest.mark.parametrize("name", FORMATS)
def test_damage_gives_a_result_or_an_error_that_says_where(tmp_path, name):
    rng = random.Random(name)
    for _ in range(100):
        try:
            reading(name, tmp_path, damaged(FORMATS[name].sample, rng))
        except LrkitError as error:
            assert str(tmp_path) in str(error)


def random_words(rng, most):
    letters = "abcXYZéя你'.-_(#;1"
    return ["".join(rng.choices(letters, k=rng.randint(1, 5))) for _ in range(rng.randint(1, most))]


@pytest.mark.parametrize("seed", range(10))
def test_lines_and_their_numbers_do_not_depend_on_the_blocks(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(files, "BLOCK", rng.randint(1, 20))
    text = "".join(rng.choices(["a", "你", " ", "\n", "\r", "\r\n", "\u2028", "\x0c"], k=300))
    (tmp_path / "a").write_bytes(text.encode())
    lines = re.split("\r\n|\r|\n", text)
    assert files.read_text(tmp_path / "a") == "\n".join(lines)
    numbered = [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]
    assert list(files.read_lines(tmp_path / "a")) == numbered


@pytest.mark.parametrize("seed", range(5))
def test_what_is_written_is_read_back(tmp_path, seed):
    rng = random.Random(seed)
    table = {key: " ".join(random_words(rng, 4)[1:]) for key in random_words(rng, 20)}
    write_table(tmp_path / "table", table)
    assert read_table(tmp_path / "table") == table

    utterances = [
        Utterance(
            f"u{name}", rng.choice("ab"), text, f"my {name}.mp4", None,
            Segment(f"r{name}", start := rng.randrange(999) / 100, start + 9),
            tuple(TimedWord(word, n / 4, n / 4 + 0.125) for n, word in enumerate(text.split())),
            rng.choice([None, "NF"]), f"{name}.ark:{seed}", f"{name}.tracks:{seed}",
        )
        for name, text in sorted(table.items())
    ]  # fmt: skip
    write_data_dir(tmp_path / "data", utterances)
    assert read_data_dir(tmp_path / "data") == utterances

    words = RULE.normalize(" ".join(random_words(rng, 30))).split()
    lexicon = {word: tuple(rng.choices(["R", "EH1", "ʃ"], k=3)) for word in words}
    write_pronunciations(tmp_path / "lexicon", lexicon)
    assert read_pronunciations(tmp_path / "lexicon", RULE) == lexicon

    for unit in "char", "word":
        built = Tokenizer.build(TokenSettings(unit=unit), [*words, "\ufeff"])
        built.save(tmp_path)
        assert Tokenizer.load(unit, tmp_path).tokens == built.tokens


def test_files_that_were_joined_bring_their_byte_order_marks(tmp_path):
    (tmp_path / "text").write_bytes("\ufeffa one\n\ufeffb two\n".encode())
    assert read_table(tmp_path / "text") == {"a": "one", "b": "two"}


def test_a_list_may_come_from_a_spreadsheet(tmp_path):
    assert reading("lrs.list", tmp_path, b'"63/03";"NF";\n;;\n') == {"63/03": "NF"}


def test_a_lexicon_may_number_its_variants(tmp_path):
    assert reading("lexicon", tmp_path, b"read R IY1 D\nread(2) R EH1 D") == {"read"}


@pytest.mark.parametrize("name", ["grid.list", "cmlr.txt", "tokens.txt", "lm.arpa"])
def test_an_empty_file_is_refused(tmp_path, name):
    with pytest.raises(LrkitError, match=name):
        reading(name, tmp_path, b"")


def test_alignments_in_seconds_are_not_taken_for_samples(tmp_path):
    assert not reading("align", tmp_path, b"0.61 0.84 set\n0.84 1.03 red")


@pytest.mark.parametrize("content", [b"", b"not pieces"])
def test_a_damaged_model_of_pieces_is_named(tmp_path, content):
    LETTERS.save(tmp_path)
    (tmp_path / "tokens.model").write_bytes(content)
    with pytest.raises(LrkitError, match=r"tokens\.model: not a SentencePiece"):
        Tokenizer.load("sentencepiece", tmp_path)


def test_a_name_that_is_not_utf8_opens_an_lm_but_cannot_go_in_a_table(tmp_path):
    with pytest.raises(LrkitError, match=r"video\.scp: .*caf.* is not UTF-8"):
        write_table(tmp_path / "video.scp", {"a": "caf\udce9.mp4"})
    try:
        (path := tmp_path / "caf\udce9.arpa").write_bytes(FORMATS["lm.arpa"].sample.encode())
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    assert "café" in Ngram(path)
