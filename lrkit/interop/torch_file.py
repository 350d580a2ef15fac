"""Reading the tensors of a file from `torch.save`, without running what it names.

torch's own safe loader refuses a whole Lightning file for its pickled hyper-parameters. Here
nothing is imported or called on the file's behalf: all but mappings and tensors become `_Ignored`.
"""

import pickle
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lrkit.core.errors import LrkitError
from lrkit.experiment.weights import read_tensors

HOLDERS = ("state_dict", "model_state_dict", "model")
"""Where a training checkpoint keeps the weights."""
STORAGES = {
    "FloatStorage": torch.float32, "HalfStorage": torch.float16, "DoubleStorage": torch.float64,
    "BFloat16Storage": torch.bfloat16, "LongStorage": torch.int64, "IntStorage": torch.int32,
    "ShortStorage": torch.int16, "CharStorage": torch.int8, "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}  # fmt: skip
MAX_INDEX_BYTES, MAX_TENSOR_BYTES = 64 << 20, 16 << 30


def read_state_dict(path: Path) -> dict[str, Tensor]:
    """An optimiser's state, which is most of a training checkpoint, is not read."""
    if not path.is_file():
        raise LrkitError(f"{path}: no such checkpoint file")
    with path.open("rb") as file:
        start = file.read(9)
    if start[8:] == b"{":  # safetensors, whose first bytes are a length and can be anything
        return read_tensors(path)[0]
    if start.startswith(b"PK"):
        with _as_damage(path), zipfile.ZipFile(path) as archive:
            return _read_archive(path, archive)
    if start.startswith(pickle.PROTO):  # as torch wrote before 1.6
        with _as_damage(path):
            return _weights_in(torch.load(path, "cpu", weights_only=True), Tensor)
    cause = "a web page, so download it again" if start.startswith(b"<") else "another kind of file"
    raise LrkitError(f"{path}: not a PyTorch checkpoint, but {cause}")


@contextmanager
def _as_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except LrkitError:
        raise
    except Exception:  # pickle's manual sets no bounds to what bad data raises
        raise LrkitError(
            f"{path}: damaged or cut short, or not a checkpoint from torch.save"
        ) from None


class _Ignored:
    """Takes whatever a pickle does to an object that it builds."""

    def __init__(self, *arguments: object, **named: object):
        pass

    def __call__(self, *arguments: object) -> _Ignored:
        return self

    __setstate__ = __setitem__ = append = extend = add = __call__


class _Mapping(dict):
    """Unlike a plain one, it takes the attributes of a state dict."""


class _View(NamedTuple):
    storage: tuple[str, torch.dtype, str, str, int]
    """A tag, the type, the name in the archive, the device and the size."""
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in STORAGES:
            return STORAGES[name]
        return {
            "collections.OrderedDict": _Mapping,
            "torch._utils._rebuild_tensor_v2": lambda *parts: _View(*parts[:4]),
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
        }.get(f"{module}.{name}", _Ignored)

    def persistent_load(self, storage: Any) -> Any:
        return storage


def _read_archive(path: Path, archive: zipfile.ZipFile) -> dict[str, Tensor]:
    folder = archive.namelist()[0].partition("/")[0]
    if archive.getinfo(index := f"{folder}/data.pkl").file_size > MAX_INDEX_BYTES:
        raise LrkitError(f"{path}: it has over {MAX_INDEX_BYTES >> 20} MB that are not tensors")
    with archive.open(index) as file:
        views = _weights_in(_Unpickler(file).load(), _View)
    records = {
        v.storage[2]: archive.getinfo(f"{folder}/data/{v.storage[2]}") for v in views.values()
    }
    if sum(record.file_size for record in records.values()) > MAX_TENSOR_BYTES:
        raise LrkitError(f"{path}: its weights take over {MAX_TENSOR_BYTES >> 30} GB")
    stored = {key: bytearray(archive.read(record)) for key, record in records.items()}
    return {
        name: torch.frombuffer(stored[key], dtype=dtype).as_strided(shape, strides, offset)
        for name, ((_, dtype, key, _, size), offset, shape, strides) in views.items()
        if size
    }


def _weights_in(saved: object, kind: type) -> dict[str, Any]:
    if not isinstance(saved, Mapping):
        return {}
    held = next((saved[key] for key in HOLDERS if isinstance(saved.get(key), Mapping)), saved)
    return {str(name): value for name, value in held.items() if isinstance(value, kind)}
