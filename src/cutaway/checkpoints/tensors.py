"""safetensors files: read in place through a memory map, and written by the safetensors library."""

import hashlib
import json
import math
import mmap
import os
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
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
class Tensor:
    """Where one tensor lies in its file. Nothing is read until it is asked for."""

    name: str
    file: OpenFile
    offset: int
    type: str
    shape: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.type not in TYPE_NAMES:
            raise CutawayError(
                f"{self.name} in {self.file.path} is stored as {self.type}. "
                "Cutaway reads float32, float16 and bfloat16."
            )
        if self.type == "BF16":
            from ml_dtypes import bfloat16  # imported late, so that other models start without it

            return cast(np.dtype[Any], np.dtype(bfloat16))
        return np.dtype(TYPE_NAMES[self.type])

    @property
    def origin(self) -> object:
        """What tells its values apart from those of any other tensor that the same files could give."""
        return self.name

    def array(self) -> Array:
        """A read-only view, which may not be aligned."""
        return np.frombuffer(self.file.contents, self.dtype, math.prod(self.shape), self.offset).reshape(
            self.shape
        )

    def rows(self, indices: Array) -> Array:
        """Some rows of a matrix."""
        size = self.shape[1] * self.dtype.itemsize
        data = b"".join([self.file.read(self.offset + index * size, size) for index in indices.tolist()])
        return np.frombuffer(data, self.dtype).reshape(len(indices), self.shape[1])

    def equals(self, other: "Tensor") -> bool:
        """Compared piece by piece, so that neither has to be held in memory."""
        starts = range(0, math.prod(self.shape), _CHUNK)
        return self.shape == other.shape and all(
            np.array_equal(self._piece(start), other._piece(start)) for start in starts
        )

    def _piece(self, start: int) -> Array:
        count, size = min(_CHUNK, math.prod(self.shape) - start), self.dtype.itemsize
        return widen(np.frombuffer(self.file.read(self.offset + start * size, count * size), self.dtype))


def open_tensors(path: Path) -> dict[str, Tensor]:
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
            name: Tensor(
                name, file, 8 + length + entry["data_offsets"][0], entry["dtype"], tuple(entry["shape"])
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
