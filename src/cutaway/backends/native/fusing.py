"""Fuses a Linear op with the norm before it, and with the activation, the join and the scale after it.

A value that the caller wants to see is never fused away.
"""

from collections import Counter
from collections.abc import Collection

from cutaway.backends.native import _core
from cutaway.backends.native.ops import Buffer, Op

_ENDINGS = (_core.Activate, _core.Join, _core.Scale)


def fuse(ops: list[Op], observed: Collection[Buffer]) -> list[Op]:
    readers = Counter(view.buffer for op in ops for view in op.inputs)
    fused: list[Op] = []
    for op in ops:
        before = fused[-1] if fused else None
        if before is None or before.output is None or before.output not in op.inputs:
            fused.append(op)
        elif before.kind is _core.Norm and op.kind is _core.Linear:
            # A fused norm still writes its output, so it can be fused even if it is observed.
            op.absorbed.append(fused.pop())
            op.paths = before.paths + op.paths
            fused.append(op)
        elif (
            _can_finish(before, op)
            and readers[before.output.buffer] == 1
            and before.output.buffer not in observed
        ):
            op.inputs.remove(before.output)
            before.absorbed.append(op)
            before.output, op.output = op.output, None
            before.paths += op.paths
        else:
            fused.append(op)
    return fused


def _can_finish(linear: Op, op: Op) -> bool:
    """Whether `op` can be fused onto the end of `linear`, which takes each of the endings once, in order."""
    if linear.kind is not _core.Linear or op.kind not in _ENDINGS:
        return False
    return not any(absorbed.kind in _ENDINGS[_ENDINGS.index(op.kind) :] for absorbed in linear.absorbed)
