"""Loading other people's speech models through `transformers`, without running their code."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from lrkit.core.errors import LrkitError, some
from lrkit.core.fingerprint import digest_in, file_version, fingerprint
from lrkit.experiment.device import choose_device
from lrkit.media.audio import SAMPLE_RATE


def require_extra() -> None:
    if not (find_spec("transformers") and find_spec("num2words")):
        raise LrkitError('mining needs transformers and num2words: pip install "lrkit[mine]"')


def model_version(name: str) -> str:
    """Changes with a folder's files. A repository is known by its name."""
    files = sorted(Path(name).iterdir()) if Path(name).is_dir() else []
    return fingerprint([(file.name, digest_in(file_version(file) or "")) for file in files] or name)


@cache
def load_tokenizer(name: str) -> Any:
    with _loading(name) as transformers:
        return transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)


@cache
def load_network(name: str, kind: str, device: str) -> tuple[Any, Any]:
    """A network of one of the `AutoModel` kinds, and what turns sound into its input."""
    with _loading(name) as transformers:
        features = transformers.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
        network, report = getattr(transformers, kind).from_pretrained(
            name, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
        )
    # That vector is used only in training.
    if missing := [key for key in report["missing_keys"] if "masked_spec_embed" not in key]:
        raise LrkitError(f"{name}: not a trained recogniser, as it lacks {some(missing)}")
    if features.sampling_rate != SAMPLE_RATE:
        raise LrkitError(f"{name}: it is not made for sound at {SAMPLE_RATE} Hz")
    return network.to(choose_device(device)).eval(), features


@contextmanager
def _loading(name: str) -> Iterator[Any]:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except Exception as error:  # they come from many libraries, and have no common base
        cause = str(error).strip().partition("\n")[0]
        source = "folder" if Path(name).is_dir() else "Hugging Face repository, and is no folder"
        raise LrkitError(f"{name}: it cannot be loaded as a {source}: {cause}") from None
