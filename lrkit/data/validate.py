"""Checking a data directory against Kaldi's rules and ours. Nothing is changed."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from lrkit.core.errors import LrkitError, some
from lrkit.data.directory import Utterance, read_complete_utterances, speaker_table
from lrkit.data.tables import read_rows, read_table

TABLES = (
    "utt2spk", "spk2utt", "text", "video.scp", "wav.scp", "segments", "utt2subset",
    "utt2num_frames",
)  # fmt: skip
RESERVED_WORDS = frozenset({"<s>", "</s>", "#0"})


def validate(directory: Path) -> int:
    """Return the number of utterances, or raise an error that lists every problem."""
    utterances, incomplete = read_complete_utterances(directory)
    problems = [*_table_problems(directory), *_content_problems(utterances)]
    for cause in dict.fromkeys(incomplete.values()):
        problems.append(
            f"{some([name for name in incomplete if incomplete[name] == cause])} {cause}"
        )
    if not (directory / "spk2utt").exists():
        problems.append("spk2utt is missing")
    elif not incomplete:
        listed = read_table(directory / "spk2utt")
        if {key: " ".join(listed[key].split()) for key in listed} != speaker_table(utterances):
            problems.append("spk2utt is not the inverse of utt2spk")
    if problems:
        listing = "".join(f"\n  {problem}" for problem in problems)
        raise LrkitError(
            f"{directory} is not valid:{listing}\n"
            "`lrkit data fix` mends the order and spk2utt, and drops incomplete utterances"
        )
    return len(utterances)


def missing_media(utterance: Utterance) -> str | None:
    """The first of the utterance's files that does not exist."""
    files = dict.fromkeys(filter(None, (utterance.video, utterance.audio)))
    return next((f for f in files if not f.endswith("|") and not Path(f).is_file()), None)


def _table_problems(directory: Path) -> Iterator[str]:
    for name in TABLES:
        if not (directory / name).exists():
            continue
        for (_, before, _), (number, key, _) in pairwise(read_rows(directory / name)):
            if key <= before:
                fault = "is repeated" if key == before else "is out of byte order"
                yield f"{name}:{number}: {key} {fault}"
                break


def _content_problems(utterances: list[Utterance]) -> Iterator[str]:
    if not utterances:
        yield "there are no complete utterances"
    for before, after in pairwise(utterances):
        if after.speaker < before.speaker:
            yield (
                f"utt2spk: {before.id} and {after.id} sort in another order than their speakers; "
                "start each id with its speaker and a hyphen"
            )
            break
    faults = {
        "files do not exist": [path for u in utterances if (path := missing_media(u))],
        "text uses <s>, </s> or #0": [
            u.id for u in utterances if RESERVED_WORDS.intersection((u.text or "").split())
        ],
        "words.ctm has other words than text": [
            u.id
            for u in utterances
            if u.words and u.text and [w.word.lower() for w in u.words] != u.text.lower().split()
        ],
    }
    yield from (f"{fault}: {some(names)}" for fault, names in faults.items() if names)
