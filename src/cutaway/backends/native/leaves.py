"""How each kind of leaf runs on the native engine: as ops of the C++ core, or as a view of its input.

Each function is registered for exactly the kinds that it names, so a new kind, even a subclass of an old
one, is refused until it has an entry here.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np

from cutaway.architecture import leaves
from cutaway.architecture.graph import Box
from cutaway.backends.native import _core
from cutaway.backends.native.builder import Builder
from cutaway.backends.native.ops import Rows, View
from cutaway.backends.native.packing import norm_gain
from cutaway.backends.protocol import Floats, Ids
from cutaway.backends.step import Step
from cutaway.checkpoints.tensors import Array, widen
from cutaway.errors import CutawayError

Function = TypeVar("Function", bound=Callable[..., Any])

# By kind of leaf: a function of (builder, leaf, box, rows) that returns the view holding the box's value.
LOWERINGS: dict[type, Callable[[Builder, Any, Box, Rows], View]] = {}
# By kind of leaf, for those that run inside the attention kernel: a function of (builder, leaf, box) that
# returns the kernel's stage.
STAGES: dict[type, Callable[[Builder, Any, Box], "_core._Stage"]] = {}


def _register(table: dict[type, Any], *kinds: type[leaves.Leaf]) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        table.update(dict.fromkeys(kinds, function))
        return function

    return register


lowers = partial(_register, LOWERINGS)
stage = partial(_register, STAGES)


def check_supported(box: Box) -> None:
    kind = type(box.leaf)
    if kind not in LOWERINGS and kind not in STAGES and kind not in (leaves.Scores, leaves.Mix):
        raise CutawayError(
            f"The native engine cannot run {box.path}, which is a {kind.__name__}. "
            "Add a lowering for it to backends/native/leaves.py."
        )


# Inputs, which Python fills in before each step


@lowers(leaves.Lookup)
def _lookup(builder: Builder, leaf: leaves.Lookup, box: Box, rows: Rows) -> View:
    return builder.buffer(box, rows, partial(_table_rows, leaf, builder.tables[box.weight_name]))


def _table_rows(leaf: leaves.Lookup, table: Callable[[Ids], Array], step: Step, rows: Ids) -> Floats:
    return widen(table(getattr(step, leaf.source)[rows] + leaf.offset))


@lowers(leaves.Sinusoid)
def _sinusoid(builder: Builder, leaf: leaves.Sinusoid, box: Box, rows: Rows) -> View:
    return builder.buffer(box, rows, partial(_sinusoids, leaf))


def _sinusoids(leaf: leaves.Sinusoid, step: Step, rows: Ids) -> Floats:
    cos, sin = np.split(_cos_and_sin(np.array(leaf.frequencies(), np.float32), step, rows), 2, axis=1)
    waves = np.stack([sin, cos], axis=-1 if leaf.interleaved else -2)
    return waves.reshape(len(rows), 2 * sin.shape[1])[:, : leaf.width]


def _cos_and_sin(frequencies: Floats, step: Step, rows: Ids) -> Floats:
    angles = step.positions[rows, None].astype(np.float32) * frequencies
    return np.concatenate([np.cos(angles), np.sin(angles)], axis=1)


def _turns(leaf: leaves.Rope, short: Floats, long: Floats, step: Step, rows: Ids) -> Floats:
    switch, frequencies = leaf.rotation.switch_length, short
    if switch:
        frequencies = np.where(step.whole_lengths[rows, None] > switch, long, short)
    return _cos_and_sin(frequencies, step, rows) * np.float32(leaf.rotation.gain)


def _position_factors(leaf: leaves.PositionScale, step: Step, rows: Ids) -> Floats:
    return (1 + leaf.strength * np.log1p((step.positions[rows, None] + 1) // leaf.period)).astype(np.float32)


# Views, which compute nothing


@lowers(leaves.Dropout, leaves.MergeHeads)
def _unchanged(builder: Builder, leaf: leaves.Leaf, box: Box, rows: Rows) -> View:
    """Returns the input: dropout does nothing at inference, and heads are already stored side by side."""
    return builder.value(box.inputs[0], rows)


@lowers(leaves.SplitHeads)
def _split_heads(builder: Builder, leaf: leaves.SplitHeads, box: Box, rows: Rows) -> View:
    whole = builder.value(box.inputs[0], rows)
    return View(whole.buffer, whole.column + leaf.start, leaf.heads * leaf.size)


@lowers(leaves.Columns)
def _columns(builder: Builder, leaf: leaves.Columns, box: Box, rows: Rows) -> View:
    whole = builder.value(box.inputs[0], rows)
    return View(whole.buffer, whole.column + leaf.start, leaf.size)


@lowers(leaves.Pick)
def _pick(builder: Builder, leaf: leaves.Pick, box: Box, rows: Rows) -> View:
    if leaf.token == "mean":
        return builder.op(_core.Average, box, rows, inputs=builder.inputs(box, Rows.ALL))
    return builder.value(box.inputs[0], Rows[leaf.token.upper()])


# Ops


@lowers(leaves.Linear, leaves.Unembed)
def _linear(builder: Builder, leaf: leaves.Leaf, box: Box, rows: Rows) -> View:
    return builder.op(_core.Linear, box, rows, builder.packing.linear_weights(builder.arrays, box.path))


@lowers(leaves.LayerNorm, leaves.RMSNorm)
def _norm(builder: Builder, leaf: leaves.Norm, box: Box, rows: Rows) -> View:
    gain, bias = norm_gain(box, builder.arrays), builder.arrays.get(f"{box.path}.bias")
    centre = isinstance(leaf, leaves.LayerNorm)
    return builder.op(_core.Norm, box, rows, gain, bias, leaf.width, leaf.epsilon, centre)


@lowers(leaves.L2Norm)
def _l2_norm(builder: Builder, leaf: leaves.L2Norm, box: Box, rows: Rows) -> View:
    """A vector's length is √width times its root mean square."""
    gain = np.full(leaf.width, leaf.width**-0.5, np.float32)
    return builder.op(_core.Norm, box, rows, gain, None, leaf.width, leaf.epsilon / leaf.width, False)


@lowers(leaves.Activation)
def _activation(builder: Builder, leaf: leaves.Activation, box: Box, rows: Rows) -> View:
    return builder.op(_core.Activate, box, rows, _core.Function[leaf.function.replace("-", "_")])


@lowers(leaves.Scale)
def _scale(builder: Builder, leaf: leaves.Scale, box: Box, rows: Rows) -> View:
    return builder.op(_core.Scale, box, rows, leaf.factor)


@lowers(leaves.Shift)
def _shift(builder: Builder, leaf: leaves.Shift, box: Box, rows: Rows) -> View:
    return builder.op(_core.Clamp, box, rows, -np.inf, np.inf, leaf.amount)


@lowers(leaves.Clamp)
def _clamp(builder: Builder, leaf: leaves.Clamp, box: Box, rows: Rows) -> View:
    return builder.op(_core.Clamp, box, rows, -leaf.limit if leaf.both_ends else -np.inf, leaf.limit, 0)


@lowers(leaves.SoftCap)
def _soft_cap(builder: Builder, leaf: leaves.SoftCap, box: Box, rows: Rows) -> View:
    scaled = builder.op(_core.Scale, box, rows, 1 / leaf.limit)
    bent = builder.op(_core.Activate, box, rows, _core.Function.tanh, inputs=[scaled])
    return builder.op(_core.Scale, box, rows, leaf.limit, inputs=[bent])


@lowers(leaves.Add, leaves.Multiply)
def _join(builder: Builder, leaf: leaves.Join, box: Box, rows: Rows) -> View:
    if builder.graph.boxes[box.inputs[1]].shape[-1].size == 1 != box.shape[-1].size:
        return builder.op(_core.ScaleRows, box, rows)
    total, *terms = builder.inputs(box, rows)
    for term in terms:
        total = builder.op(_core.Join, box, rows, isinstance(leaf, leaves.Multiply), inputs=[total, term])
    return total


@lowers(leaves.Rope)
def _rope(builder: Builder, leaf: leaves.Rope, box: Box, rows: Rows) -> View:
    short, long = (_frequencies(leaf.rotation, leaf.turned, long) for long in (False, True))
    turns = builder.table((leaf.rotation, leaf.turned), rows, leaf.turned, partial(_turns, leaf, short, long))
    settings = leaf.size, leaf.start, leaf.rotation.interleaved
    return builder.op(_core.Rotate, box, rows, *settings, inputs=[*builder.inputs(box, rows), turns])


@lru_cache(maxsize=8)  # every block asks
def _frequencies(rotation: leaves.Rotation, size: int, long: bool) -> Floats:
    return np.array(rotation.frequencies(size, long), np.float32)


@lowers(leaves.PositionScale)
def _position_scale(builder: Builder, leaf: leaves.PositionScale, box: Box, rows: Rows) -> View:
    factors = builder.table(leaf, rows, 1, partial(_position_factors, leaf))
    return builder.op(_core.ScaleRows, box, rows, inputs=[*builder.inputs(box, rows), factors])


@lowers(leaves.AppendKey)
def _append_key(builder: Builder, leaf: leaves.AppendKey, box: Box, rows: Rows) -> View:
    return builder.op(_core.Append, box, rows, box.shape[0].size)


@lowers(leaves.Route)
def _route(builder: Builder, leaf: leaves.Route, box: Box, rows: Rows) -> View:
    bias = builder.arrays[f"{box.path}.bias"].tolist() if leaf.biases else []
    scoring = leaf.active, leaf.normalize, leaf.scoring == "sigmoid", leaf.scale
    return builder.op(_core.Route, box, rows, *scoring, leaf.groups, leaf.active_groups, leaf.judged_by, bias)


@lowers(leaves.Dispatch)
def _dispatch(builder: Builder, leaf: leaves.Dispatch, box: Box, rows: Rows) -> View:
    return builder.op(_core.Dispatch, box, rows, leaf.active, leaf.weighted)


@lowers(leaves.Combine)
def _combine(builder: Builder, leaf: leaves.Combine, box: Box, rows: Rows) -> View:
    inputs = builder.inputs(box, rows)
    return builder.op(_core.Combine, box, rows, inputs[0].buffer.copies, leaf.weighted, inputs=inputs)


@lowers(leaves.Convolution)
def _convolution(builder: Builder, leaf: leaves.Convolution, box: Box, rows: Rows) -> View:
    weight = np.ascontiguousarray(builder.arrays[box.weight_name].T)
    return builder.op(_core.Convolve, box, rows, weight, leaf.size, builder.place(box.path))


@lowers(leaves.Decay)
def _decay(builder: Builder, leaf: leaves.Decay, box: Box, rows: Rows) -> View:
    rate, bias = (builder.arrays[f"{box.path}.{name}"].tolist() for name in ("rate", "bias"))
    return builder.op(_core.Decay, box, rows, rate, bias)


@lowers(leaves.DeltaRule)
def _delta_rule(builder: Builder, leaf: leaves.DeltaRule, box: Box, rows: Rows) -> View:
    key_heads = builder.graph.boxes[box.inputs[1]].shape[0].size
    return builder.op(_core.DeltaRule, box, rows, key_heads, leaf.scale, builder.place(box.path))


# Stages of the attention kernel


@stage(leaves.Alibi)
def _alibi(builder: Builder, leaf: leaves.Alibi, box: Box) -> "_core._Stage":
    return _core.Alibi(leaf.slopes(box.shape[0].size or 0))


@stage(leaves.RelativeBias)
def _relative_bias(builder: Builder, leaf: leaves.RelativeBias, box: Box) -> "_core._Stage":
    by_offset = builder.arrays[box.weight_name][_bucket_by_offset(leaf)]
    return _core.OffsetBias(by_offset.T.ravel().tolist(), leaf.max_distance)


_bucket_by_offset = lru_cache(maxsize=8)(leaves.RelativeBias.bucket_by_offset)  # every block asks


@stage(leaves.Mask)
def _mask(builder: Builder, leaf: leaves.Mask, box: Box) -> "_core._Stage":
    return _core.Mask(min(leaf.window or 0, 2**31 - 1), leaf.span == "chunks", leaf.span == "two-sided")


@stage(leaves.SoftCap)
def _capped_scores(builder: Builder, leaf: leaves.SoftCap, box: Box) -> "_core._Stage":
    return _core.SoftCap(leaf.limit)


@stage(leaves.Softmax, leaves.SinkSoftmax)
def _softmax(builder: Builder, leaf: leaves.Softmax, box: Box) -> "_core._Stage":
    return _core.Softmax(builder.arrays[f"{box.path}.sinks"].tolist() if leaf.parameters() else [])
