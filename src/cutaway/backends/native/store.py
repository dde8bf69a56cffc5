"""Packed weights kept on disk and memory-mapped, so that a second start has nothing to convert.

Everything here is safe to delete. If the folder cannot be written, each start packs in memory.
"""

import hashlib
import mmap
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from cutaway.backends.native.packing import FORMAT_VERSION, Packing
from cutaway.checkpoints.tensors import Array
from cutaway.checkpoints.weights import StoredWeights
from cutaway.errors import CutawayError
from cutaway.files import replacing

SMALLEST_STORED = 16 << 20  # bytes; anything less packs in a moment
LARGEST_TOTAL = 20 * 10**9  # bytes; beyond it, the entries that were used longest ago are removed
_SETTLED = 2.0  # seconds after which a further write to a file must change its timestamps


def cache_folder() -> Path:
    shared = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(os.environ.get("CUTAWAY_CACHE") or os.path.join(shared, "cutaway")))


def packed_block(packing: Packing, weights: Mapping[str, Array]) -> Array:
    if not isinstance(weights, StoredWeights) or packing.size < SMALLEST_STORED:
        return _pack(packing, weights)
    contents = [_content_digest(path) for path in weights.files.paths]
    key = _digest(FORMAT_VERSION, contents, weights.origins(), packing.matrices, packing.parts)
    path = cache_folder() / f"{key}.weights"
    if (block := _mapped(path, packing.size)) is not None:
        with suppress(OSError):
            os.utime(path)
        return block
    block = _pack(packing, weights)
    _make_room(packing.size)
    _try_to_write(path, block.tofile)
    return block


def _make_room(size: int) -> None:
    with suppress(OSError):  # another process may be doing the same
        for entry in sorted(cache_folder().glob("*.weights"), key=lambda entry: -entry.stat().st_mtime):
            size += entry.stat().st_size
            if size > LARGEST_TOTAL:
                entry.unlink()


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _content_digest(path: Path) -> str:
    """Hashing a checkpoint is slow, so the result is noted for as long as the file is untouched."""
    status = path.stat()
    identity = _digest(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    note = cache_folder() / f"{identity}.digest"
    with suppress(OSError):
        if len(known := note.read_bytes()) == hashlib.sha256().digest_size:
            return known.hex()
    settled = time.time() - status.st_ctime > _SETTLED
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    if settled:
        _try_to_write(note, lambda draft: draft.write_bytes(digest))
    return digest.hex()


def _try_to_write(path: Path, write: Callable[[Path], object]) -> None:
    with suppress(OSError, CutawayError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            write(draft)


def _pack(packing: Packing, weights: Mapping[str, Array]) -> Array:
    private = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}
    block = _with_huge_pages(mmap.mmap(-1, max(packing.size, 1), **private))
    packing.fill(block, weights)
    return block


def _mapped(path: Path, size: int) -> Array | None:
    with suppress(OSError), path.open("rb") as file:
        if os.fstat(file.fileno()).st_size == size:
            return _with_huge_pages(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return None


def _with_huge_pages(mapped: mmap.mmap) -> Array:
    """Decoding sweeps every weight for each token, which small pages slow down."""
    with suppress(AttributeError, OSError):
        mapped.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(mapped, np.uint8)
