"""Finding a model by its name: a directory here, or a repository of the Hugging Face Hub."""

import os
import re
from pathlib import Path

from lrkit.core.errors import LrkitError
from lrkit.experiment.model_dir import (
    CARD,
    CONFIG,
    DECODING,
    KEYWORDS,
    LEXICON,
    TRAINING_CLIPS,
    WEIGHTS,
    ModelDir,
)

REPOSITORY = re.compile(r"[a-z0-9][\w.-]*/\w[\w.-]*", re.ASCII | re.IGNORECASE)
USUAL_FOLDERS = {"exp", "egs", "data", "model", "models", "work", "tmp"}
"""A name that starts with one of these is a path, even when it is typed in the wrong place."""
FETCHED = [
    CARD, CONFIG, WEIGHTS, TRAINING_CLIPS, "tokens.txt", "tokens.model", f"{DECODING}/*",
    LEXICON, KEYWORDS,
]  # fmt: skip


def find_model(name: str | os.PathLike[str]) -> Path:
    """The model's directory. Only a string can name a repository, as `owner/name`."""
    path = Path(name)
    if path.exists():
        return path
    if not (isinstance(name, str) and REPOSITORY.fullmatch(name)):
        raise LrkitError(f"{name}: no such model directory")
    if path.parent.exists() or path.parent.name in USUAL_FOLDERS:
        raise LrkitError(f"{name}: no such model directory in {Path.cwd()}")
    # The card comes first, so that another toolkit's weights are not fetched in vain.
    found = ModelDir(_fetch(name, [CARD]))
    if not found.started:
        raise LrkitError(f"{name}: this Hugging Face repository is no lrkit model (no {CARD})")
    found.card  # noqa: B018 - refuses a format that this version cannot read
    return _fetch(name, FETCHED)


def _fetch(repository: str, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import RepositoryNotFoundError

    try:
        return Path(snapshot_download(repository, allow_patterns=patterns))
    except RepositoryNotFoundError:
        cause = "the Hugging Face Hub has no such model, or it needs `hf auth login`"
    except Exception as error:  # its HTTP client's errors come through, and have no stable base
        first_line = str(error).strip().partition("\n")[0]
        cause = f"fetching it from the Hugging Face Hub failed: {first_line}"
    raise LrkitError(f"{repository}: no such directory here, and {cause}")
