"""safetensors files: read in place through a memory map, and written whole or not at all."""

import json
import math
import mmap
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from cutaway.errors import CutawayError
from cutaway.files import replacing

Array = NDArray[Any]

# NumPy has no bfloat16. As two opaque bytes it can be moved about, and only `widen` makes numbers of it.
BFLOAT16 = np.dtype("V2")
DTYPES: dict[str, np.dtype[Any]] = {
    "F32": np.dtype(np.float32),
    "F16": np.dtype(np.float16),
    "BF16": BFLOAT16,
}
_CHUNK = 1 << 20


def type_name(dtype: np.dtype[Any]) -> str:
    return "bfloat16" if dtype == BFLOAT16 else dtype.name


def widen(array: Array) -> NDArray[np.float32]:
    """A copy in float32, whatever the stored type."""
    if array.dtype == BFLOAT16:  # the upper half of a float32
        return np.left_shift(array.view(np.uint16), 16, dtype=np.uint32, order="C").view(np.float32)
    return array.astype(np.float32, order="C")


@dataclass(frozen=True)
class Tensor:
    """Where one tensor lies. Nothing is read until it is asked for."""

    name: str
    path: Path
    mapped: mmap.mmap
    offset: int
    type: str
    shape: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.type not in DTYPES:
            raise CutawayError(
                f"{self.name} in {self.path} is stored as {self.type}. "
                "Cutaway reads float32, float16 and bfloat16."
            )
        return DTYPES[self.type]

    def array(self) -> Array:
        """A read-only view, which may not be aligned."""
        return np.frombuffer(self.mapped, self.dtype, math.prod(self.shape), self.offset).reshape(self.shape)

    def equals(self, other: "Tensor") -> bool:
        """Compared piece by piece from the files, so that neither becomes resident."""
        if self.shape != other.shape:
            return False
        starts = range(0, math.prod(self.shape), _CHUNK)
        return all(np.array_equal(self._piece(start), other._piece(start)) for start in starts)

    def _piece(self, start: int) -> Array:
        count = min(_CHUNK, math.prod(self.shape) - start)
        return widen(
            np.fromfile(self.path, self.dtype, count, offset=self.offset + start * self.dtype.itemsize)
        )


def open_tensors(path: Path) -> dict[str, Tensor]:
    try:
        # The library checks the file. Its NumPy reader is not used, since it copies each tensor.
        with safe_open(path, "numpy"), path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(length))
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except SafetensorError as error:
        raise CutawayError(_damage(path, error)) from None
    except OSError as error:
        reason = error.strerror if os.path.exists(path) else "it is missing"
        raise CutawayError(f"Cannot read the weights {path}: {reason or error}.") from None
    header.pop("__metadata__", None)
    return {
        name: Tensor(
            name, path, mapped, 8 + length + entry["data_offsets"][0], entry["dtype"], tuple(entry["shape"])
        )
        for name, entry in header.items()
    }


def write_tensors(path: Path, tensors: Mapping[str, Array]) -> None:
    """Written here, since the library's NumPy writer has no bfloat16."""
    names = sorted(tensors, key=lambda name: -tensors[name].itemsize)  # which keeps each one aligned
    codes, end = {dtype: code for code, dtype in DTYPES.items()}, 0
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    for name in names:
        array, start, end = tensors[name], end, end + tensors[name].nbytes
        header[name] = {"dtype": codes[array.dtype], "shape": array.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in names:
            file.write(np.ascontiguousarray(tensors[name]).view(np.uint8).data)


def _damage(path: Path, error: SafetensorError) -> str:
    with path.open("rb") as file:
        if file.read(24).startswith(b"version https://git-lfs"):
            return f"{path} is a Git LFS pointer, not the weights. Run: git lfs pull"
    size = path.stat().st_size
    return f"{path} is truncated or damaged ({size:,} bytes; {error}). Delete it, and fetch it again."
