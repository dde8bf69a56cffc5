"""Runs packed steps on the C++ core."""

import os
import threading
from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np

from cutaway.architecture.description import Architecture
from cutaway.architecture.leaves import Lookup
from cutaway.architecture.shapes import KEYS, TOKENS, sizes
from cutaway.backends.native import _core
from cutaway.backends.native.cache import NativeCache, aligned
from cutaway.backends.native.fusing import fuse
from cutaway.backends.native.lowering import Lowering
from cutaway.backends.native.ops import Rows
from cutaway.backends.native.packing import Packing, round_up
from cutaway.backends.native.program import Program
from cutaway.backends.native.store import packed_block
from cutaway.backends.protocol import Floats, Span, Values
from cutaway.backends.step import Step
from cutaway.checkpoints.tensors import Array
from cutaway.checkpoints.weights import StoredWeights
from cutaway.errors import CutawayError, check_choice

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_core.forget_threads)

_LINE = 16  # floats in a cache line


class _Workspace(threading.local):
    """Memory that each of a thread's steps reuses, since fresh pages are slow to touch."""

    numbers = aligned(0)

    def take(self, counts: list[int]) -> list[Floats]:
        starts = list(accumulate((round_up(count, _LINE) for count in counts), initial=0))
        if len(self.numbers) < starts[-1]:
            self.numbers = aligned(starts[-1])
        return [self.numbers[start : start + count] for start, count in zip(starts, counts, strict=False)]


_workspace = _Workspace()


def instruction_set() -> str:
    """The fastest set of kernels that this CPU runs, unless CUTAWAY_ISA names another."""
    available = _core.instruction_sets()
    chosen = os.environ.get("CUTAWAY_ISA") or available[0]
    check_choice("On this CPU, CUTAWAY_ISA", chosen, available)
    return chosen


class NativeBackend:
    def __init__(
        self, architecture: Architecture, weights: Mapping[str, Array], precision: str, threads: int
    ) -> None:
        self.architecture = architecture
        self.threads = min(threads, _core.MAX_THREADS)
        self.instruction_set = instruction_set()
        self._weights = weights
        dtype = weights.dtype if isinstance(weights, StoredWeights) else lambda name: weights[name].dtype
        self.packing = Packing(architecture, dtype, precision)
        self._arrays = self.packing.views(packed_block(self.packing, weights))
        keys = [sizes(architecture.graph.boxes[site.key].shape, 1) for site in architecture.graph.attention]
        self._head_sizes = tuple(size for heads, _, size in keys for _ in range(2 * heads))
        self._widest_attention = max((2 * heads * size for heads, _, size in keys), default=0)
        table = (
            weights.table if isinstance(weights, StoredWeights) else lambda name: weights[name].__getitem__
        )
        lookups = [box.path for box in architecture.graph.boxes.values() if isinstance(box.leaf, Lookup)]
        self._tables = {path: table(f"{path}.weight") for path in lookups}
        self._programs: dict[object, Program] = {}

    def weights(self) -> Mapping[str, Array]:
        return self._weights

    def new_cache(self, capacity: int) -> NativeCache:
        return NativeCache(self._head_sizes, capacity)

    def run(self, spans: Sequence[Span], paths: Sequence[str]) -> list[Values]:
        step = Step(spans, self.architecture)
        program = self._program(step, paths)
        buffers, _ = self._execute(program, step, timed=False)
        results = [
            {path: self._share(program, buffers, step, index, path) for path in paths}
            for index in range(len(spans))
        ]
        step.advance()
        return results

    def profile(self, span: Span, paths: Sequence[str]) -> dict[tuple[str, ...], float]:
        step = Step([span], self.architecture)
        program = self._program(step, paths)
        seconds: dict[tuple[str, ...], float] = {}
        for op, spent in zip(program.ops, self._execute(program, step, timed=True)[1], strict=True):
            seconds[tuple(op.paths)] = seconds.get(tuple(op.paths), 0) + spent
        return seconds

    def _program(self, step: Step, paths: Sequence[str]) -> Program:
        picked, cached = len(step.picked) < len(step.tokens), any(span.cache for span in step.spans)
        key = tuple(paths), picked, cached
        if (program := self._programs.get(key)) is None:
            graph = self.architecture.graph
            lowering = Lowering(graph, self.packing, self._arrays, self._tables)
            lowering.lower({graph.box(path).path for path in paths}, picked, cached)
            results = {path: lowering.values[graph.box(path).path] for path in paths}
            program = Program(fuse(lowering.ops, {view.buffer for view in results.values()}), results)
            self._programs = dict([*self._programs.items()][-31:]) | {key: program}  # the latest few
        return program

    def _execute(self, program: Program, step: Step, timed: bool) -> tuple[list[Floats], list[float]]:
        starts = np.array([whole.start for whole in step.slices])
        selections = [
            np.arange(len(step.tokens)),
            step.picked,
            starts,
            np.array([whole.stop - 1 for whole in step.slices]),
        ]
        keys = round_up(max(span.start + len(span.ids) for span in step.spans), _LINE)
        shapes = [
            (len(selections[slot.rows]) * slot.copies, slot.width * (keys if slot.per_key else 1))
            for slot in program.slots
        ]
        # Rows an odd number of cache lines apart do not evict each other.
        strides = [(-(-width // _LINE) | 1) * _LINE for _, width in shapes]
        counts = [
            0 if index in program.result_slots else shapes[index][0] * stride
            for index, stride in enumerate(strides)
        ]
        rooms = [0 if span.cache else round_up(len(span.ids), _core.PANEL) for span in step.spans]
        spaces = _workspace.take(counts + [room * self._widest_attention for room in rooms])
        buffers = [
            np.empty(shape, np.float32)
            if index in program.result_slots
            else space.reshape(shape[0], stride)[:, : shape[1]]
            for index, (shape, stride, space) in enumerate(zip(shapes, strides, spaces, strict=False))
        ]
        for slot, buffer in zip(program.slots, buffers, strict=True):
            if slot.feed:
                buffer[...] = slot.feed(step, selections[slot.rows])
        sequences = [
            self._cached(span) if span.cache else (len(span.ids), 0, room, scratch, False)
            for span, room, scratch in zip(step.spans, rooms, spaces[len(counts) :], strict=True)
        ]
        run = program.core.run
        return buffers, run(
            self.instruction_set, self.threads, buffers, sequences, selections, 0, len(program.ops), timed
        )

    def _cached(self, span: Span) -> tuple[int, int, int, Floats, bool]:
        cache = span.cache
        if (
            not isinstance(cache, NativeCache)
            or cache.head_sizes != self._head_sizes
            or cache.length > cache.capacity
        ):
            raise CutawayError(
                f"This cache was not made and filled by {self.architecture.name} on the native engine."
            )
        cache.make_room(cache.length + len(span.ids))
        return len(span.ids), cache.length, cache.capacity, cache.numbers, True

    def _share(self, program: Program, buffers: list[Floats], step: Step, index: int, path: str) -> Floats:
        """One sequence's part of a buffer, in its box's shape."""
        view, shape, span = program.results[path], self.architecture.graph.box(path).shape, step.spans[index]
        packed = buffers[program.slot_of[view.buffer]]
        if view.width:
            packed = packed[:, view.column : view.column + view.width]
        if TOKENS not in shape:
            return packed[index]  # type: ignore[no-any-return]
        if view.buffer.copies > 1 or (len(shape) == 3 and shape[0] == TOKENS):
            packed = packed.reshape(-1, view.buffer.copies, packed.shape[1])
        picked = step.picked_slices[index]
        narrow = view.buffer.rows == Rows.ALL and len(step.picked) < len(step.tokens)
        rows = packed[step.picked[picked] if narrow else picked]
        if shape[0] == TOKENS:
            return rows
        heads = shape[0].size or 0
        by_head = rows.reshape(len(rows), heads, rows.shape[1] // heads).swapaxes(0, 1)
        return by_head[..., : span.start + len(span.ids)] if KEYS in shape else by_head
