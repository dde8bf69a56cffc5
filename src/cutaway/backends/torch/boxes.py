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
            initial = torch.empty(parameter.shape).normal_(parameter.mean, parameter.std)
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
        if context.picks:
            return x.flatten(0, 1)[context.picks[self.leaf.token]]
        first = self.leaf.token == "first"
        if context.spans:
            return x[0, [span.start if first else span.stop - 1 for span, _ in context.spans]]
        if first or context.documents is None:
            return x[:, 0 if first else -1]
        # A padded row's text is its first document.
        return x[torch.arange(len(x)), (context.documents == context.documents[:, :1]).sum(1) - 1]


class RMSNorm(BoxModule[leaves.RMSNorm]):
    def forward(self, context: Context, x: Tensor) -> Tensor:
        return functional.rms_norm(x, [self.leaf.width], self.weight, self.leaf.epsilon)


class LayerNorm(BoxModule[leaves.LayerNorm]):
    def forward(self, context: Context, x: Tensor) -> Tensor:
        return functional.layer_norm(x, [self.leaf.width], self.weight, self.bias, self.leaf.epsilon)


class Activation(BoxModule[leaves.Activation]):
    def forward(self, context: Context, x: Tensor) -> Tensor:
        return _FUNCTIONS[self.leaf.function](x)


class Scale(BoxModule[leaves.Scale]):
    def forward(self, context: Context, x: Tensor) -> Tensor:
        return x * self.leaf.factor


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


class MergeHeads(BoxModule[leaves.MergeHeads]):
    def forward(self, context: Context, x: Tensor) -> Tensor:
        return x.transpose(1, 2).flatten(2)


class Rope(BoxModule[leaves.Rope]):
    def forward(self, context: Context, x: Tensor) -> Tensor:
        angles = _angles(context.positions[:, None], self.leaf.rotation.frequencies(self.leaf.size))
        cos, sin = angles.cos(), angles.sin()
        left, right = x.chunk(2, dim=-1)
        return torch.cat([left * cos - right * sin, right * cos + left * sin], dim=-1).to(x.dtype)


def for_each_query(shared: Tensor, heads: int) -> Tensor:
    """Repeats each key or value head once for each of the query heads that share it."""
    return shared if shared.shape[1] == heads else shared.repeat_interleave(heads // shared.shape[1], dim=1)


def distances(queries: int, keys: int, device: torch.device) -> Tensor:
    """Returns how far each key is behind each query. The queries are the last tokens among the keys."""
    return torch.arange(keys - queries, keys, device=device)[:, None] - torch.arange(keys, device=device)


def visible(queries: int, keys: int, window: int | None, device: torch.device) -> Tensor:
    """Returns the causal mask, as queries × keys, with True where the query sees the key."""
    behind = distances(queries, keys, device)
    return (behind >= 0) & (behind < (window or keys))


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
        seen = visible(scores.shape[2], scores.shape[3], self.leaf.window, scores.device)
        return scores.masked_fill(~seen, -torch.inf)


class Softmax(BoxModule[leaves.Softmax]):
    def forward(self, context: Context, scores: Tensor) -> Tensor:
        if (same := context.same_document(self.box.shape)) is not None:
            scores = scores.masked_fill(~same, -torch.inf)
        return scores.softmax(-1)


class Mix(BoxModule[leaves.Mix]):
    def forward(self, context: Context, weights: Tensor, value: Tensor) -> Tensor:
        return weights @ for_each_query(value, weights.shape[1])


def _heaviest(weights: Tensor, count: int) -> Tensor:
    """Returns the experts with the largest weights. Ties go to the first, as in the native engine."""
    return weights.argsort(dim=-1, descending=True, stable=True)[..., :count]


class Route(BoxModule[leaves.Route]):
    def forward(self, context: Context, logits: Tensor) -> Tensor:
        shares = logits.float().softmax(-1)
        chosen = _heaviest(shares, self.leaf.active)
        kept = torch.zeros_like(shares).scatter(-1, chosen, shares.gather(-1, chosen))
        return (kept / kept.sum(-1, keepdim=True) if self.leaf.normalize else kept).to(logits.dtype)


class Dispatch(BoxModule[leaves.Dispatch]):
    def forward(self, context: Context, x: Tensor, route: Tensor) -> Tensor:
        context.chosen = _heaviest(route, self.leaf.active)
        return x[:, :, None].expand(-1, -1, self.leaf.active, -1)


class Combine(BoxModule[leaves.Combine]):
    def forward(self, context: Context, outputs: Tensor, route: Tensor) -> Tensor:
        return (outputs * route.gather(-1, context.chosen)[..., None]).sum(2)


def module_for(box: Box) -> nn.Module:
    if (kind := type(box.leaf).__name__) not in _MODULES:
        raise CutawayError(
            f"The torch backend cannot run {box.path}, which is a {kind}. "
            "Add a BoxModule of that name to backends/torch/boxes.py."
        )
    return _MODULES[kind](box)
