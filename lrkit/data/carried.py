"""Kaldi's other tables. lrkit does not read them, but keeps them in step with the utterances."""

from collections.abc import Sequence
from pathlib import Path

from lrkit.core.errors import some
from lrkit.core.log import log
from lrkit.data.tables import read_table, write_table

CARRIED = {
    **dict.fromkeys(
        ("utt2dur", "utt2num_frames", "utt2num_samples", "utt2lang", "utt2uniq", "vad.scp"), "id"
    ),
    **dict.fromkeys(("spk2gender", "cmvn.scp"), "speaker"),
    **dict.fromkeys(("reco2dur", "reco2file_and_channel"), "recording"),
}
"""Each table, and the attribute of an utterance that is its key."""


def carry(sources: Sequence[Path], target: Path, utterances: Sequence[object]) -> None:
    """Write the rows of `utterances`. A table that would lack some is left out."""
    for name, attribute in CARRIED.items():
        paths = [path for source in sources if (path := source / name).exists()]
        rows = {key: value for path in paths for key, value in read_table(path).items()}
        keys = {getattr(utterance, attribute) for utterance in utterances} if rows else set()
        if keys and keys <= rows.keys():
            write_table(target / name, {key: rows[key] for key in keys})
            continue
        (target / name).unlink(missing_ok=True)
        if lacking := sorted(keys - rows.keys()):
            log.warning("%s is left out, as it would lack %s", target / name, some(lacking))
