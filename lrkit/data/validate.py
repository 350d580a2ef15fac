"""Checking a data directory against Kaldi's rules and ours. Nothing is changed."""

import os
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path

from lrkit.core.bulk import in_bulk
from lrkit.core.errors import LrkitError, some
from lrkit.core.files import INVISIBLE, read_lines
from lrkit.data.directory import (
    CARRIED,
    TABLES,
    Utterance,
    is_command,
    read_complete_utterances,
    speaker_table,
)
from lrkit.data.tables import is_inside_ark, read_rows, read_table, split_entry

KEYED_FILES = (*TABLES, "spk2utt", *CARRIED)
UNSEEN = re.compile(rf"[^\S\x00-\x7f]|{INVISIBLE.pattern}")
RESERVED_WORDS = frozenset({"<s>", "</s>", "#0"})


@in_bulk()
def validate(directory: Path) -> int:
    """Return the number of utterances, or raise an error that lists every problem."""
    utterances, incomplete = read_complete_utterances(directory)
    mendable = list(_table_problems(directory))
    others = list(_content_problems(utterances))
    if not incomplete:
        for name, extra, lacking in _other_keys(directory, utterances):
            if name == "feats.scp":  # there a missing line makes an utterance incomplete
                extra, lacking = extra + lacking, []
            if extra:
                mendable.append(f"{name} and utt2spk disagree about {some(extra)}")
            if lacking:
                others.append(
                    f"{name} and utt2spk disagree about {some(lacking)}; add their lines to {name}"
                )
    for cause in dict.fromkeys(incomplete.values()):
        (mendable if utterances else others).append(
            f"{some([name for name in incomplete if incomplete[name] == cause])} {cause}"
        )
    if not (directory / "spk2utt").exists():
        mendable.append("spk2utt is missing")
    elif not incomplete:
        wanted, listed = speaker_table(utterances), read_table(directory / "spk2utt")
        if len(wanted) != len(listed) or any(
            listed.get(speaker, "").split() != names.split() for speaker, names in wanted.items()
        ):
            mendable.append("spk2utt is not the inverse of utt2spk")
    if mendable or others:
        lines = [f"{directory} is not valid:", *(f"  {problem}" for problem in others)]
        if mendable and utterances:
            lines.append("`lrkit data fix` mends these, dropping any incomplete utterances:")
        raise LrkitError("\n".join(lines + [f"  {problem}" for problem in mendable]))
    return len(utterances)


def _missing_files(utterances: list[Utterance]) -> list[str]:
    files = {entry for u in utterances for entry in (u.video, u.audio) if entry}
    files -= (arks := {u.audio for u in utterances if u.audio and is_inside_ark(u.audio)})
    files |= {split_entry(entry)[0] for entry in arks}
    files |= {split_entry(e)[0] for u in utterances for e in (u.matrix, u.track) if e}
    return sorted(f for f in files if not is_command(f) and not os.path.isfile(f))  # noqa: PTH113


def _other_keys(
    directory: Path, utterances: list[Utterance]
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each other table, with the keys that it has too many and those that it lacks."""
    for name, attribute in (CARRIED | {"feats.scp": "id"}).items():
        if (directory / name).exists():
            keys = {key for _, key, _ in read_rows(directory / name)}
            wanted = {getattr(utterance, attribute) for utterance in utterances}
            yield name, sorted(keys - wanted), sorted(wanted - keys)


def _table_problems(directory: Path) -> Iterator[str]:
    for name in KEYED_FILES:
        if not (directory / name).exists():
            continue
        for (_, before, _), (number, key, _) in pairwise(read_rows(directory / name)):
            if key <= before:
                fault = "is repeated" if key == before else "is out of byte order"
                yield f"{name}:{number}: {key} {fault}"
                break
    for name in (*KEYED_FILES, "words.ctm"):
        if (directory / name).exists():
            yield from islice(_unseen_characters(directory / name), 1)


def _unseen_characters(path: Path) -> Iterator[str]:
    """Kaldi splits at spaces and tabs alone, so that it would read other ids and words."""
    for number, line in read_lines(path):
        if line.isascii() or not (found := UNSEEN.search(line)):
            continue
        # A file's name may have any character.
        if path.suffix != ".scp" or not re.search(r"\S\s", line[: found.start()]):
            name = unicodedata.name(found[0], "a line break").lower()
            yield f"{path.name}:{number}: it has U+{ord(found[0]):04X} ({name})"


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
    missing = _missing_files(utterances)
    faults = {
        "files do not exist": missing,
        "text uses <s>, </s> or #0": [
            u.id for u in utterances if RESERVED_WORDS.intersection((u.text or "").split())
        ],
        "words.ctm has other words than text; correct or delete the lines of": [
            u.id
            for u in utterances
            if u.words and u.text and [w.word.lower() for w in u.words] != u.text.lower().split()
        ],
    }
    yield from (f"{fault}: {some(names)}" for fault, names in faults.items() if names)
    if not all(Path(file).is_absolute() for file in missing[:1]):
        yield f"as in Kaldi, relative paths start at the current directory, {Path.cwd()}"
