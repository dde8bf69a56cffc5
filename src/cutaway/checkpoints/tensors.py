"""A checkpoint's tensors: those of safetensors files, read in place, and those of a model in memory."""

import hashlib
import json
import math
import mmap
import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from cutaway.errors import CutawayError

Array = NDArray[Any]

TYPE_NAMES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}  # by their codes in a file's header
_CHUNK = 1 << 20

_open_files: "weakref.WeakSet[OpenFile]" = weakref.WeakSet()


def widen(array: Array) -> NDArray[np.float32]:
    """A contiguous copy in float32, whatever the stored type."""
    return array.astype(np.float32, order="C")


class OpenFile:
    """A file that is open and memory-mapped, so it can still be read if another is saved in its place."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        self._close = weakref.finalize(self, os.close, self._descriptor)
        self.contents: mmap.mmap | bytes = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
        self._last_status = os.fstat(self._descriptor)
        _open_files.add(self)

    def status(self) -> os.stat_result:
        return os.fstat(self._descriptor) if self._close.alive else self._last_status

    def read_into_memory(self) -> None:
        """Keep a copy of the contents, and close the file."""
        self._last_status, self.contents = self.status(), bytes(self.contents)
        self._close()

    def digest(self) -> str:
        digest, size = hashlib.sha256(), len(self.contents)
        for start in range(0, size, _CHUNK):
            digest.update(self.read(start, min(_CHUNK, size - start)))
        return digest.hexdigest()

    def read(self, offset: int, size: int) -> bytes:
        """A copy of some bytes. Reading the map instead would bring up to 2 MB around them into memory."""
        if not (self._close.alive and hasattr(os, "pread")):
            return self.contents[offset : offset + size]
        if len(data := os.pread(self._descriptor, size, offset)) < size:
            raise CutawayError(f"{self.path} was cut short after it was opened. Load the model again.")
        return data


def stop_mapping(path: Path) -> None:
    """Make the models that were loaded from a file independent of it, at the cost of its size in memory."""
    for file in list(_open_files):
        if os.path.samestat(file.status(), path.stat()):
            file.read_into_memory()


@dataclass(frozen=True)
class Tensor(ABC):
    """One of a checkpoint's tensors. Nothing is read until it is asked for."""

    name: str
    shape: tuple[int, ...]

    @property
    @abstractmethod
    def dtype(self) -> np.dtype[Any]: ...

    @abstractmethod
    def array(self) -> Array:
        """Its values, which must not be changed, and may not be aligned."""

    @property
    def origin(self) -> object:
        """What tells its values apart from those of any other tensor that the same files could give."""
        return self.name

    def rows(self, indices: Array) -> Array:
        """Some rows of a matrix."""
        return np.take(self.array(), indices, axis=0)

    def equals(self, other: "Tensor") -> bool:
        """Compared piece by piece, so that neither has to be held in memory."""
        return self.shape == other.shape and all(map(np.array_equal, self._pieces(), other._pieces()))

    def _pieces(self) -> Iterator[Array]:
        values = self.array().reshape(-1)
        return (widen(values[start : start + _CHUNK]) for start in range(0, len(values), _CHUNK))


def _numpy_type(name: str, place: str) -> np.dtype[Any]:
    if name not in TYPE_NAMES.values():
        raise CutawayError(f"{place} is stored as {name}. Cutaway reads float32, float16 and bfloat16.")
    if name == "bfloat16":
        from ml_dtypes import bfloat16  # imported late, so that other models start without it

        return cast(np.dtype[Any], np.dtype(bfloat16))
    return np.dtype(name)


@dataclass(frozen=True)
class FileTensor(Tensor):
    """Where a tensor lies in its file. `type` is its code in the file's header."""

    file: OpenFile
    offset: int
    type: str

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return _numpy_type(TYPE_NAMES.get(self.type, self.type), f"{self.name} in {self.file.path}")

    def array(self) -> Array:
        return np.frombuffer(self.file.contents, self.dtype, math.prod(self.shape), self.offset).reshape(
            self.shape
        )

    def rows(self, indices: Array) -> Array:
        size = self.shape[1] * self.dtype.itemsize
        data = b"".join([self.file.read(self.offset + index * size, size) for index in indices.tolist()])
        return np.frombuffer(data, self.dtype).reshape(len(indices), self.shape[1])

    def _pieces(self) -> Iterator[Array]:
        total, size = math.prod(self.shape), self.dtype.itemsize
        for start in range(0, total, _CHUNK):
            data = self.file.read(self.offset + start * size, min(_CHUNK, total - start) * size)
            yield widen(np.frombuffer(data, self.dtype))


@dataclass(frozen=True)
class HeldTensor(Tensor):
    """A PyTorch tensor, on any device. Its array may share memory with it."""

    value: Any

    @property
    def dtype(self) -> np.dtype[Any]:
        name = str(self.value.dtype).removeprefix("torch.")
        return _numpy_type("float32" if name == "float64" else name, self.name)

    def array(self) -> Array:
        if self.value.is_meta:
            raise CutawayError(
                f"{self.name} is on the meta device, where it has no values. Load all of the model's "
                "weights, or name its folder."
            )
        # NumPy cannot take bfloat16 from PyTorch, and float32 holds each such number exactly.
        return np.asarray(self.value.detach().cpu().float(), self.dtype)


def open_tensors(path: Path) -> dict[str, FileTensor]:
    try:
        # The library checks the file. Its NumPy reader is not used, since it copies each tensor.
        with safe_open(path, "numpy"):
            file = OpenFile(path)
        length = int.from_bytes(file.read(0, 8), "little")
        header = json.loads(file.read(8, length))
    except (SafetensorError, ValueError, RecursionError) as error:
        raise CutawayError(_damage(path, error)) from None
    except OSError as error:
        reason = error.strerror if os.path.exists(path) else "it is missing"
        raise CutawayError(f"Cannot read the weights {path}: {reason or error}.") from None
    header.pop("__metadata__", None)
    try:
        return {
            name: FileTensor(
                name, tuple(entry["shape"]), file, 8 + length + entry["data_offsets"][0], entry["dtype"]
            )
            for name, entry in header.items()
        }
    except TypeError:  # the library also takes an entry's fields as a list
        raise CutawayError(_damage(path, "its header does not name each tensor's fields")) from None


def write_tensors(path: Path, tensors: Mapping[str, Array]) -> None:
    # The library writes an array's memory as it lies, whatever its strides.
    contiguous = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    path.touch()
    mode = path.stat().st_mode  # what the user's umask gives; the library always uses 600
    try:
        save_file(contiguous, path, metadata={"format": "pt"})
    except SafetensorError as error:
        raise OSError(str(error)) from None
    path.chmod(mode)


def _damage(path: Path, error: object) -> str:
    with path.open("rb") as file:
        if file.read(24).startswith(b"version https://git-lfs"):
            return f"{path} is a Git LFS pointer, not the weights. Run: git lfs pull"
    size = path.stat().st_size
    return f"{path} is truncated or damaged ({size:,} bytes; {error}). Delete it, and fetch it again."
