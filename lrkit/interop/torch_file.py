"""Reading the tensors of a file from `torch.save`, without running what it names.

torch 2.16's safe loader refuses files from before 1.6, pickle protocol 4, and Lightning's
hyper-parameters unless each class is allowed. Here all but mappings and tensors is left inert.
"""

import os
import pickle
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import torch
from torch import Tensor

from lrkit.core.errors import LrkitError
from lrkit.core.pickles import DataUnpickler, Inert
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
    if start.startswith(pickle.PROTO):
        with _as_damage(path), path.open("rb") as file:
            return _read_pickles(path, file)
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


class _Mapping(dict):
    """Unlike a plain one, it takes the attributes of a state dict."""


class _Storage(NamedTuple):
    dtype: torch.dtype
    key: str
    size: int


class _View(NamedTuple):
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


STAND_INS = {
    "collections.OrderedDict": _Mapping,
    "torch._utils._rebuild_tensor_v2": lambda *parts: _View(*parts[:4]),
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
} | {f"torch.{name}": dtype for name, dtype in STORAGES.items()}


class _Unpickler(DataUnpickler):
    def __init__(self, file: IO[bytes]):
        super().__init__(file, lambda name: STAND_INS.get(name, Inert))
        self.storages = dict[str, _Storage]()

    def persistent_load(self, reference: tuple) -> Any:
        if reference[0] == "module":  # before 1.6, the class of a whole network
            return Inert
        _, dtype, key, _, size, *_ = reference
        self.storages.setdefault(key, storage := _Storage(dtype, key, size))
        return storage


def _read_archive(path: Path, archive: zipfile.ZipFile) -> dict[str, Tensor]:
    folder = archive.namelist()[0].partition("/")[0]
    if archive.getinfo(index := f"{folder}/data.pkl").file_size > MAX_INDEX_BYTES:
        raise LrkitError(f"{path}: it has over {MAX_INDEX_BYTES >> 20} MB that are not tensors")
    with archive.open(index) as file:
        views = _weights_in(_Unpickler(file).load())
    keys = {view.storage.key for view in views.values()}
    records = {key: archive.getinfo(f"{folder}/data/{key}") for key in keys}
    _check_size(path, sum(record.file_size for record in records.values()))
    return _tensors(views, {key: bytearray(archive.read(r)) for key, r in records.items()})


def _read_pickles(path: Path, file: IO[bytes]) -> dict[str, Tensor]:
    """Before 1.6: three pickles of header, the object, its storages' keys, and then each storage
    after its length."""
    magic, _, _ = (_Unpickler(file).load() for _ in range(3))
    if magic != torch.serialization.MAGIC_NUMBER:
        raise ValueError
    index = _Unpickler(file)
    views = _weights_in(index.load())
    storages = [index.storages[key] for key in _Unpickler(file).load()]
    sizes = {storage.key: storage.size * storage.dtype.itemsize for storage in storages}
    keys = {view.storage.key for view in views.values()}
    _check_size(path, sum(sizes[key] for key in keys))
    if file.tell() + sum(8 + size for size in sizes.values()) > path.stat().st_size:
        raise EOFError
    stored = {}
    for storage in storages:
        if int.from_bytes(file.read(8), "little") != storage.size:
            raise ValueError
        if storage.key in keys:
            stored[storage.key] = bytearray(file.read(sizes[storage.key]))
        else:
            file.seek(sizes[storage.key], os.SEEK_CUR)
    return _tensors(views, stored)


def _check_size(path: Path, size: int) -> None:
    if size > MAX_TENSOR_BYTES:
        raise LrkitError(f"{path}: its weights take over {MAX_TENSOR_BYTES >> 30} GB")


def _weights_in(saved: object) -> dict[str, _View]:
    if not isinstance(saved, Mapping):
        return {}
    held = next((saved[key] for key in HOLDERS if isinstance(saved.get(key), Mapping)), saved)
    return {str(name): value for name, value in held.items() if isinstance(value, _View)}


def _tensors(views: Mapping[str, _View], stored: Mapping[str, bytearray]) -> dict[str, Tensor]:
    return {
        name: torch.frombuffer(stored[key], dtype=dtype).as_strided(shape, strides, offset)
        for name, ((dtype, key, size), offset, shape, strides) in views.items()
        if size
    }
