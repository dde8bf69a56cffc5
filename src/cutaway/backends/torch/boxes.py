"""The PyTorch module for each kind of leaf. A value has a batch axis, followed by its box's shape."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from cutaway.architecture import leaves
from cutaway.architecture.graph import Box
from cutaway.backends.torch.context import Context
from cutaway.errors import CutawayError

L = TypeVar("L", bound=leaves.Leaf)

_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu-tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "quick-gelu": lambda x: x * (1.702 * x).sigmoid(),
    "squared-relu": lambda x: functional.relu(x).square(),
    "sigmoid": torch.sigmoid,
    "silu": functional.silu,
    "tanh": torch.tanh,
}
_MODULES: dict[str, Callable[[Box], nn.Module]] = {}


class BoxModule(nn.Module, Generic[L]):
    """The base class of the leaves' modules. It holds the parameters that its leaf declares.

    A subclass is registered by its class name, which must be that of the kind of leaf that it computes.
    """

    leaf: L
    weight: Tensor
    bias: Tensor | None
    # The module whose weight it shares, if any. It is in a list, so that the weight is registered once and
    # stays tied through casts and moves.
    table: Sequence["BoxModule[Any]"] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _MODULES.setdefault(cls.__name__, cls)

    def __init__(self, box: Box) -> None:
        super().__init__()
        self.leaf = box.leaf  # type: ignore[assignment]
        self.box = box
        for name, parameter in box.parameters().items():
            initial = torch.empty(parameter.shape)
            if not initial.is_meta:  # there it would only import the compiler, which takes a second
                initial.normal_(parameter.mean, parameter.std)
            if parameter.learned:
                self.register_parameter(name.rpartition(".")[2], nn.Parameter(initial))
            else:
                self.register_buffer(name.rpartition(".")[2], initial)
        if not hasattr(self, "bias"):
            self.register_parameter("bias", None)

    def matrix(self) -> Tensor:
        """Returns its weight, or the one that it is tied to."""
        return self.table[0].weight if self.table else self.weight

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in vars(self.leaf).items() if name != "name")


class Lookup(BoxModule[leaves.Lookup]):
    def forward(self, context: Context) -> Tensor:
        return functional.embedding(getattr(context, self.leaf.source) + self.leaf.offset, self.matrix())


def _angles(positions: Tensor, frequencies: list[float]) -> Tensor:
    """Returns position × frequency, always in float32, so that casting the model cannot lose precision."""
    return positions[..., None] * torch.tensor(frequencies, dtype=torch.float32, device=positions.device)


class Sinusoid(BoxModule[leaves.Sinusoid]):
    def forward(self, context: Context) -> Tensor:
        angles = _angles(context.positions, self.leaf.frequencies())
        waves = torch.stack([angles.sin(), angles.cos()], dim=-1 if self.leaf.interleaved else -2)
        return waves.flatten(-2)[..., : self.leaf.width]


class Linear(BoxModule[leaves.Linear]):
    def forward(self, context: Context, x: Tensor) -> Tensor:
        if self.box.experts is None:
            return functional.linear(x, self.weight, self.bias)
        # Sort the rows by expert, so that each expert multiplies its own rows and no others.
        chosen = context.chosen.flatten()
        order = chosen.argsort(stable=True)
        groups = x.flatten(0, 2)[order].split(chosen.bincount(minlength=len(self.weight)).tolist())  # type: ignore[no-untyped-call]
        products = [
            functional.linear(rows, weight) for rows, weight in zip(groups, self.weight.unbind(), strict=True)
        ]
        y = torch.cat(products)[order.argsort()].unflatten(0, x.shape[:3])  # type: ignore[no-untyped-call]
        # Indexing would sum the bias's gradient in an order that varies between runs.
        return y if self.bias is None else y + functional.embedding(context.chosen, self.bias)  # type: ignore[no-any-return]


class Unembed(BoxModule[leaves.Unembed]):
    def forward(self, context: Context, x: Tensor) -> Tensor:
        return functional.linear(x, self.matrix(), self.bias)


class Pick(BoxModule[leaves.Pick]):
    def forward(self, context: Context, x: Tensor) -> Tensor:
        if self.leaf.token == "mean":
            return _mean_of_each_text(context, x)
        if context.picks:
            return x.flatten(0, 1)[context.picks[self.leaf.token]]
        first = self.leaf.token == "first"
        if context.spans:
            return x[0, [span.start if first else span.stop - 1 for span, _ in context.spans]]
        if first or context.documents is None:
            return x[:, 0 if first else -1]
        # A padded row's text is its first document.
        return x[torch.arange(len(x)), (context.documents == context.documents[:, :1]).sum(1) - 1]


def _mean_of_each_text(context: Context, x: Tensor) -> Tensor:
    if context.spans:
        return torch.stack([x[0, span].mean(0) for span, _ in context.spans])
    if context.picks:
        x, first, last = x.flatten(0, 1), context.picks["first"][:, None], context.picks["last"][:, None]
        index = torch.arange(len(x), device=x.device)
        return ((index >= first) & (index <= last)).to(x.dtype) @ x / (last - first + 1)
    if context.documents is None:
        return x.mean(1)
    own = (context.documents == context.documents[:, :1])[..., None]
    return (x * own).sum(1) / own.sum(1)


class L2Norm(BoxModule[leaves.L2Norm]):
    def forward(self, context: Context, x: Tensor) -> Tensor:
        return x * (x.square().sum(-1, keepdim=True) + self.leaf.epsilon).rsqrt()


class RMSNorm(BoxModule[leaves.RMSNorm]):
    def forward(self, context: Context, x: Tensor) -> Tensor:
        gain = None if self.leaf.gain == "none" else self.weight
        if self.leaf.gain == "one-plus":  # in 16 bits, adding 1 would round most of the weight away
            normed = functional.rms_norm(x.float(), [self.leaf.width], None, self.leaf.epsilon)
            return (normed * (1 + self.weight.float())).to(x.dtype)
        exact = x if gain is None else x.to(gain.dtype)  # under autocast, a projection's output is narrower
        return functional.rms_norm(exact, [self.leaf.width], gain, self.leaf.epsilon)


class LayerNorm(BoxModule[leaves.LayerNorm]):
    def forward(self, context: Context, x: Tensor) -> Tensor:
        return functional.layer_norm(x, [self.leaf.width], self.weight, self.bias, self.leaf.epsilon)


class Activation(BoxModule[leaves.Activation]):
    def forward(self, context: Context, x: Tensor) -> Tensor:
        return _FUNCTIONS[self.leaf.function](x)


class Scale(BoxModule[leaves.Scale]):
    def forward(self, context: Context, x: Tensor) -> Tensor:
        return x * self.leaf.factor


class Shift(BoxModule[leaves.Shift]):
    def forward(self, context: Context, x: Tensor) -> Tensor:
        return x + self.leaf.amount


class Clamp(BoxModule[leaves.Clamp]):
    def forward(self, context: Context, x: Tensor) -> Tensor:
        return x.clamp(-self.leaf.limit if self.leaf.both_ends else None, self.leaf.limit)


class SoftCap(BoxModule[leaves.SoftCap]):
    def forward(self, context: Context, x: Tensor) -> Tensor:
        return (x / self.leaf.limit).tanh() * self.leaf.limit


class Dropout(BoxModule[leaves.Dropout]):
    def forward(self, context: Context, x: Tensor) -> Tensor:
        dropped = round(self.leaf.rate * 2**16)
        if not (self.training and x.is_cpu and 0 < dropped < 2**16) or torch.compiler.is_compiling():
            return functional.dropout(x, self.leaf.rate, self.training)
        # On a CPU, PyTorch's dropout spends most of its time drawing random numbers. Here each 64-bit draw
        # decides four elements.
        draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        kept = draws.view(torch.int16)[: x.numel()].view(x.shape) >= dropped - 2**15
        return x.where(kept, 0).mul_(2**16 / (2**16 - dropped))


class Add(BoxModule[leaves.Add]):
    def forward(self, context: Context, *terms: Tensor) -> Tensor:
        return reduce(torch.add, terms)


class Multiply(BoxModule[leaves.Multiply]):
    def forward(self, context: Context, *factors: Tensor) -> Tensor:
        return reduce(torch.mul, factors)


class SplitHeads(BoxModule[leaves.SplitHeads]):
    def forward(self, context: Context, x: Tensor) -> Tensor:
        columns = x.narrow(-1, self.leaf.start, self.leaf.heads * self.leaf.size)
        return columns.view(*x.shape[:2], self.leaf.heads, self.leaf.size).transpose(1, 2)


class Columns(BoxModule[leaves.Columns]):
    def forward(self, context: Context, x: Tensor) -> Tensor:
        return x.narrow(-1, self.leaf.start, self.leaf.size)


class AppendKey(BoxModule[leaves.AppendKey]):
    def forward(self, context: Context, key: Tensor, shared: Tensor) -> Tensor:
        return torch.cat([key, shared[:, None].expand(-1, key.shape[1], -1, -1)], dim=-1)


class MergeHeads(BoxModule[leaves.MergeHeads]):
    def forward(self, context: Context, x: Tensor) -> Tensor:
        return x.transpose(1, 2).flatten(2)


class Rope(BoxModule[leaves.Rope]):
    def __init__(self, box: Box) -> None:
        super().__init__(box)
        self._short, self._long = (
            self.leaf.rotation.frequencies(self.leaf.turned, long) for long in (False, True)
        )

    def forward(self, context: Context, x: Tensor) -> Tensor:
        leaf, rotation = self.leaf, self.leaf.rotation
        angles = _angles(context.positions, self._short)
        if rotation.switch_length:
            is_long = context.lengths()[..., None] > rotation.switch_length
            angles = torch.where(is_long, _angles(context.positions, self._long), angles)
        angles = angles[:, None] if x.ndim == 4 else angles
        cos, sin = angles.cos() * rotation.gain, angles.sin() * rotation.gain
        turning = x.narrow(-1, leaf.start, leaf.turned)
        left, right = (
            (turning[..., 0::2], turning[..., 1::2]) if rotation.interleaved else turning.chunk(2, -1)
        )
        pairs = [left * cos - right * sin, right * cos + left * sin]
        turned = torch.stack(pairs, dim=-1 if rotation.interleaved else -2).flatten(-2).to(x.dtype)
        if leaf.turned == leaf.size:
            return turned
        return torch.cat([x[..., : leaf.start], turned, x[..., leaf.start + leaf.turned :]], dim=-1)


class PositionScale(BoxModule[leaves.PositionScale]):
    def forward(self, context: Context, x: Tensor) -> Tensor:
        steps = (context.positions + 1) // self.leaf.period
        return (x * (1 + self.leaf.strength * steps.log1p())[:, None, :, None]).to(x.dtype)


def for_each_query(shared: Tensor, heads: int) -> Tensor:
    """Repeats each key or value head once for each of the query heads that share it."""
    return shared if shared.shape[1] == heads else shared.repeat_interleave(heads // shared.shape[1], dim=1)


def distances(queries: int, keys: int, device: torch.device) -> Tensor:
    """Returns how far each key is behind each query. The queries are the last tokens among the keys."""
    return torch.arange(keys - queries, keys, device=device)[:, None] - torch.arange(keys, device=device)


def visible(mask: leaves.Mask, context: Context, queries: int, keys: int, device: torch.device) -> Tensor:
    """Returns True where a query sees a key. Its last axes are queries × keys."""
    behind, window = distances(queries, keys, device), min(mask.window or keys, 2**62)
    if mask.span == "two-sided":
        return behind.abs() < window
    if mask.span == "chunks":  # a cache gives the keys from the start of a chunk
        positions = behind[:, :1] if context.spans else context.positions[:, None, :, None]
        return (behind >= 0) & (behind <= positions % window)
    return (behind >= 0) & (behind < window)


class Scores(BoxModule[leaves.Scores]):
    def forward(self, context: Context, query: Tensor, key: Tensor) -> Tensor:
        return query @ for_each_query(key, query.shape[1]).mT * self.leaf.scale


class ScoreBias(BoxModule[L]):
    """The base class of stages that add a bias to the scores, which fused attention can do."""

    def term(self, heads: int, queries: int, keys: int, device: torch.device) -> Tensor:
        """Returns the bias, as heads × queries × keys."""
        raise NotImplementedError

    def forward(self, context: Context, scores: Tensor) -> Tensor:
        _, heads, queries, keys = scores.shape
        return (scores + self.term(heads, queries, keys, scores.device)).to(scores.dtype)


class Alibi(ScoreBias[leaves.Alibi]):
    def term(self, heads: int, queries: int, keys: int, device: torch.device) -> Tensor:
        slopes = torch.tensor(self.leaf.slopes(heads), dtype=torch.float32, device=device)
        return -slopes[:, None, None] * distances(queries, keys, device).abs()


class RelativeBias(ScoreBias[leaves.RelativeBias]):
    def __init__(self, box: Box) -> None:
        super().__init__(box)
        self._buckets = self.leaf.bucket_by_offset()

    def term(self, heads: int, queries: int, keys: int, device: torch.device) -> Tensor:
        farthest = self.leaf.max_distance
        offsets = (farthest - distances(queries, keys, device)).clamp(0, 2 * farthest)
        buckets = torch.tensor(self._buckets, device=device)[offsets]
        return functional.embedding(buckets, self.matrix()).permute(2, 0, 1)


class Mask(BoxModule[leaves.Mask]):
    def forward(self, context: Context, scores: Tensor) -> Tensor:
        seen = visible(self.leaf, context, scores.shape[2], scores.shape[3], scores.device)
        return scores.masked_fill(~seen, -torch.inf)


class Softmax(BoxModule[leaves.Softmax]):
    def forward(self, context: Context, scores: Tensor) -> Tensor:
        return _within_documents(context, self.box, scores).softmax(-1)


class SinkSoftmax(BoxModule[leaves.SinkSoftmax]):
    sinks: Tensor

    def forward(self, context: Context, scores: Tensor) -> Tensor:
        sinks = self.sinks[:, None, None].expand(*scores.shape[:-1], 1).to(scores.dtype)
        return torch.cat([_within_documents(context, self.box, scores), sinks], dim=-1).softmax(-1)[..., :-1]


def _within_documents(context: Context, box: Box, scores: Tensor) -> Tensor:
    same = context.same_document(box.shape)
    return scores if same is None else scores.masked_fill(~same, -torch.inf)


class Mix(BoxModule[leaves.Mix]):
    def forward(self, context: Context, weights: Tensor, value: Tensor) -> Tensor:
        return weights @ for_each_query(value, weights.shape[1])


def _heaviest(weights: Tensor, count: int) -> Tensor:
    """Returns the experts with the largest weights. Ties go to the first, as in the native engine."""
    return weights.argsort(dim=-1, descending=True, stable=True)[..., :count]


class Route(BoxModule[leaves.Route]):
    def forward(self, context: Context, logits: Tensor) -> Tensor:
        leaf, exact = self.leaf, logits.float()
        shares = exact.sigmoid() if leaf.scoring == "sigmoid" else exact.softmax(-1)
        merits = shares if self.bias is None else shares + self.bias
        if leaf.active_groups < leaf.groups:
            merits = self._in_best_groups(merits)
        elif leaf.scoring == "sigmoid" and self.bias is None:
            merits = exact  # the sigmoids of large logits all round to 1
        chosen = _heaviest(merits, leaf.active)
        kept = torch.zeros_like(shares).scatter(-1, chosen, shares.gather(-1, chosen))
        kept = kept / (kept.sum(-1, keepdim=True) + 1e-20) if leaf.normalize else kept
        return (kept * leaf.scale).to(logits.dtype)

    def _in_best_groups(self, merits: Tensor) -> Tensor:
        """Returns the merits with −∞ for every expert outside the best groups."""
        grouped = merits.reshape(*merits.shape[:-1], self.leaf.groups, -1)
        totals = grouped.topk(min(self.leaf.judged_by, grouped.shape[-1])).values.sum(-1)
        is_best = torch.zeros_like(totals, dtype=torch.bool).scatter(
            -1, _heaviest(totals, self.leaf.active_groups), True
        )
        return grouped.masked_fill(~is_best[..., None], -torch.inf).flatten(-2)


class Dispatch(BoxModule[leaves.Dispatch]):
    def forward(self, context: Context, x: Tensor, route: Tensor) -> Tensor:
        context.chosen = _heaviest(route, self.leaf.active)
        copies = x[:, :, None].expand(-1, -1, self.leaf.active, -1)
        return _weighted(context, copies, route) if self.leaf.weighted else copies


class Combine(BoxModule[leaves.Combine]):
    def forward(self, context: Context, outputs: Tensor, route: Tensor) -> Tensor:
        return (_weighted(context, outputs, route) if self.leaf.weighted else outputs).sum(2)


def _weighted(context: Context, rows: Tensor, route: Tensor) -> Tensor:
    return rows * route.gather(-1, context.chosen)[..., None]


def module_for(box: Box) -> nn.Module:
    if (kind := type(box.leaf).__name__) not in _MODULES:
        raise CutawayError(
            f"The torch backend cannot run {box.path}, which is a {kind}. "
            "Add a BoxModule of that name to backends/torch/boxes.py."
        )
    return _MODULES[kind](box)
