"""The ways of finding keywords. Each is a `Method`, in a module of its own."""

from collections.abc import Sequence
from pathlib import Path

from lrkit.core.errors import LrkitError, UsageError
from lrkit.experiment.model_dir import ModelDir
from lrkit.kws.methods.base import Method, MethodName


def open_method(directory: Path, name: str | None = None, device: str = "auto") -> Method:
    """By default a spotter's own, and for a recogniser `ctc` if it has such a head."""
    files = ModelDir(directory)
    if files.card.kind == "keyword_spotter":
        offered: list[MethodName] = ["spotter"]
    elif files.card.kind == "recognizer":
        offered = ["ctc", "nbest"] if files.config.model.ctc else ["nbest"]
    else:
        raise LrkitError(
            f"{directory}: this is a {files.card.kind.replace('_', ' ')}, "
            "and a keyword spotter or a recognizer is needed"
        )
    if (name := name or offered[0]) not in offered:
        raise UsageError(f"{directory} has no --method {name}; it has {' and '.join(offered)}")
    # Imported here, since numba takes a second.
    if name == "spotter":
        from lrkit.kws.methods.spotter import BySpotter

        return BySpotter(files, device)
    if name == "ctc":
        from lrkit.kws.methods.ctc import ByCtc

        return ByCtc(directory, device)
    from lrkit.kws.methods.nbest import ByNbest

    return ByNbest(directory, device)


def open_methods(directories: Sequence[Path], names: Sequence[str], device: str) -> list[Method]:
    """Each spotter once, and each recogniser with each of `names`."""
    return [
        open_method(directory, name, device)
        for directory in dict.fromkeys(directories)
        for name in (
            dict.fromkeys(names) if names and not ModelDir(directory).config.kws else [None]
        )
    ]
