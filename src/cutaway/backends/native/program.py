"""Assigns each buffer a slot of memory, reusing slots that are free, and passes the ops to the C++ core."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from cutaway.backends.native import _core
from cutaway.backends.native.ops import Buffer, Op, Pause, View


class Program:
    def __init__(self, ops: list[Op], results: Mapping[str, View]) -> None:
        self.ops = ops
        self.results = results
        self.slots: list[Buffer] = []  # for each slot, the first buffer to have it
        self.slot_of: dict[Buffer, int] = {}
        kept = dict.fromkeys(view.buffer for view in results.values())
        self.result_count = len(kept)  # the results take the first slots
        self._assign_slots(kept)
        # The core runs the ops between one pause and the next, all over the same slots.
        self.pauses = [op for op in ops if op.kind is Pause]
        self.cores = [_core.Program()]
        for op in ops:
            if op.kind is Pause:
                self.cores.append(_core.Program())
            else:
                self.cores[-1].add(self._compiled(op))

    def _assign_slots(self, kept: Collection[Buffer]) -> None:
        # Results must outlast the step, and feeds are filled before it starts.
        last_use = {view.buffer: index for index, op in enumerate(self.ops) for view in op.views()}
        for buffer in (*kept, *last_use):
            if (buffer in kept or buffer.feed) and buffer not in self.slot_of:
                self._new_slot(buffer)
        free: dict[object, list[int]] = defaultdict(list)
        for index, op in enumerate(self.ops):
            buffers = dict.fromkeys(view.buffer for view in op.views())
            for buffer in buffers:
                if buffer in self.slot_of:
                    continue
                if spare := free[_form(buffer)]:
                    self.slot_of[buffer] = spare.pop()
                else:
                    self._new_slot(buffer)
            for buffer in buffers:
                if last_use[buffer] == index and buffer not in kept:
                    free[_form(buffer)].append(self.slot_of[buffer])

    def _new_slot(self, buffer: Buffer) -> None:
        self.slot_of[buffer] = len(self.slots)
        self.slots.append(buffer)

    def _view(self, view: View) -> _core.View:
        return _core.View(self.slot_of[view.buffer], view.column, view.width)

    def _compiled(self, op: Op) -> "_core._Op":
        views = [*op.inputs, *filter(None, [op.output])]
        compiled: _core.Linear = op.kind(*map(self._view, views), *op.settings)
        for part in op.absorbed:
            if part.kind is _core.Norm:
                compiled.norm = self._compiled(part)
            elif part.kind is _core.Activate:
                compiled.function = part.settings[0]
            elif part.kind is _core.Scale:
                compiled.factor = part.settings[0]
            else:
                compiled.other, compiled.multiply = self._view(part.inputs[0]), part.settings[0]
        return compiled


def _form(buffer: Buffer) -> object:
    return buffer.rows, buffer.width, buffer.copies, buffer.per_key
