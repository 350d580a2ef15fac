"""Auto-AVSR's outputs. Its units file numbers them; its SentencePiece model only splits text."""

from pathlib import Path

from lrkit.core.errors import LrkitError
from lrkit.core.files import read_lines, require_size
from lrkit.core.log import log
from lrkit.text.normalize import TextSettings
from lrkit.text.tokens import SPECIAL_TOKENS, UNKNOWN, UNUSED, Tokenizer

EXPECTED = "Auto-AVSR's units file is spm/unigram/unigram5000_units.txt in its repository"
MAX_BYTES = 50_000_000
LEAST_SHARED = 0.9
"""Of the units, how many a SentencePiece model has if it is theirs. Runs of digits differ."""


def read_tokenizer(units_file: Path, pieces_file: Path | None) -> Tokenizer:
    """Without `pieces_file`, the SentencePiece model is sought where Auto-AVSR keeps it."""
    units = _read_units(units_file)
    beside = units_file.with_name(f"{units_file.stem.removesuffix('_units')}.model")
    if pieces_file := pieces_file or (beside if beside.is_file() else None):
        scores = _read_scores(pieces_file)
        if sum(unit in scores for unit in units) < LEAST_SHARED * len(units):
            raise LrkitError(f"{pieces_file}: its pieces are not the units of {units_file}")
    else:
        scores = {}
        log.info("there is no %s, so text to train on will be split into the fewest units", beside)
    return Tokenizer.of_pieces([*SPECIAL_TOKENS, *units, UNUSED], scores)


def text_rule(tokenizer: Tokenizer) -> TextSettings:
    """The rule under which text is spelled as the units are."""
    letters = "".join(tokenizer.spellings[len(SPECIAL_TOKENS) :])
    rule = TextSettings(
        case="upper" if letters.isupper() else "lower" if letters.islower() else "keep",
        apostrophes="all",
    )
    is_punctuated = any(" " in rule.normalize(f"a{mark}a") for mark in set(letters) - {" "})
    return rule.replace(punctuation="keep" if is_punctuated else "strip")


def _read_units(path: Path) -> list[str]:
    """Those after <unk>, in the order of their numbers."""
    _require_small(path)
    if path.suffix == ".model":
        raise LrkitError(f"{path}: a SentencePiece model has other numbers; {EXPECTED}")
    numbers: dict[str, int] = {}
    for line, text in read_lines(path):
        fields = text.split()
        if len(fields) != 2 or not (fields[1].isdecimal() and len(fields[1]) < 10):
            raise LrkitError(f"{path}:{line}: expected a unit and its number; {EXPECTED}")
        if fields[0] in numbers:
            raise LrkitError(f"{path}:{line}: the unit {fields[0]} is repeated")
        numbers[fields[0]] = int(fields[1])
    if numbers.get(SPECIAL_TOKENS[UNKNOWN]) != UNKNOWN:
        raise LrkitError(f"{path}: it lacks the line `<unk> 1`; {EXPECTED}")
    if missing := set(range(1, len(numbers) + 1)) - set(numbers.values()):
        raise LrkitError(f"{path}: no unit has the number {min(missing)}; {EXPECTED}")
    return sorted(numbers, key=numbers.__getitem__)[1:]


def _read_scores(path: Path) -> dict[str, float]:
    import sentencepiece

    _require_small(path)
    try:
        model = sentencepiece.SentencePieceProcessor(model_file=str(path))
    except OSError, RuntimeError:
        raise LrkitError(f"{path}: not a SentencePiece model") from None
    return {model.id_to_piece(number): model.get_score(number) for number in range(len(model))}


def _require_small(path: Path) -> None:
    if not path.is_file():
        raise LrkitError(f"{path}: no such file")
    require_size(path, MAX_BYTES)
