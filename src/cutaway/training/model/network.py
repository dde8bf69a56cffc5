"""The Network as training needs it: from a batch to its loss."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from cutaway.architecture.architecture import Architecture
from cutaway.architecture.containers import Chain, Named
from cutaway.architecture.leaves import Leaf, Linear, Route, Scale, SoftCap, Softmax, Unembed
from cutaway.backends.torch import boxes
from cutaway.backends.torch.context import Context
from cutaway.backends.torch.network import Group, Network
from cutaway.tasks.classify import no_match_label
from cutaway.training.data.batches import Batch
from cutaway.training.model import losses
from cutaway.training.model.gelu import TanhGelu


class Losses(NamedTuple):
    """What one forward pass gives."""

    loss: Tensor  # summed over the targets
    smoothed: Tensor  # the same with label smoothing, which is what training lowers
    balance: Tensor  # the balance term, averaged over the mixtures, times the number of real tokens
    correct: Tensor  # how many of a classifier's answers were right
    load: list[Tensor]  # for each mixture, the tokens that each expert got


class TrainingNetwork(Network):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self._parts = _language_model_parts(architecture)
        self._routed: list[tuple[bool, Tensor, Tensor]] = []  # whether on the source, logits and route
        for path, module in list(self.named_modules()):
            if isinstance(module, boxes.Route):
                module.register_forward_hook(self._note_route)
            elif isinstance(module, boxes.Activation) and module.leaf.function == "gelu-tanh":
                self.set_submodule(path, TanhGelu(module.box))

    def _note_route(self, module: boxes.Route, inputs: tuple[Context, Tensor], route: Tensor) -> None:
        self._routed.append((module.box.on_source, inputs[1], route))

    def forward(self, batch: Batch, smoothing: float = 0.0) -> Losses:  # type: ignore[override]
        self._routed.clear()
        context = Context(batch.ids, batch.positions, batch.segments, batch.documents)
        context.picks = {"first": batch.scored, "last": batch.ends}
        if source := batch.source:
            context.source = Context(
                source.ids, source.positions, torch.zeros_like(source.ids), source.documents
            )
        # Smoothing needs the mean logit, which has no short cut once the logits are capped.
        fuses = self._parts and not (smoothing and isinstance(self._parts[1], SoftCap))
        loss, smoothed, correct = (self._fused if fuses else self._plain)(context, batch, smoothing)
        terms = []
        for on_source, logits, route in self._routed:
            real = source.real if source and on_source else batch.real
            terms.append(losses.balance(logits.flatten(0, 1)[real], route.flatten(0, 1)[real]))
        mean = torch.stack([term for term, _ in terms]).mean() if terms else loss.new_zeros(())
        return Losses(loss, smoothed, mean * batch.size, correct, [load for _, load in terms])

    def _plain(self, context: Context, batch: Batch, smoothing: float) -> tuple[Tensor, Tensor, Tensor]:
        logits = self.flow(context)
        if self.architecture.head != "classify":
            logits = logits.flatten(0, 1)[batch.scored]
        elif batch.pooling:
            logits = _pooled(logits.float(), batch, self.architecture.labels)
        if self.architecture.head == "classify" and logits.shape[-1] == 1:  # the log-odds of the label 1
            scores, targets = logits[:, 0].float(), batch.targets
            loss = functional.binary_cross_entropy_with_logits(scores, targets.float(), reduction="sum")
            smoothed = loss + smoothing * (scores * (targets - 0.5)).sum() if smoothing else loss
            return loss, smoothed, ((scores > 0) == targets).sum()
        summed = partial(functional.cross_entropy, logits.float(), batch.targets, reduction="sum")
        loss = summed()
        return (
            loss,
            summed(label_smoothing=smoothing) if smoothing else loss,
            (logits.argmax(-1) == batch.targets).sum(),
        )

    def _fused(self, context: Context, batch: Batch, smoothing: float) -> tuple[Tensor, Tensor, Tensor]:
        """Saves memory: the head runs only on the scored tokens, and its last projection inside the loss."""
        assert self._parts
        projection, after = self._parts
        head = self.get_submodule("head")
        assert isinstance(head, Group)
        hidden = self.flow(context, until="head")
        x = head.flow(context, hidden.flatten(0, 1)[None, batch.scored], until=projection.name)
        x = x * after.factor if isinstance(after, Scale) else x  # s · (x Wᵀ) is (s · x) Wᵀ
        last = head.get_submodule(projection.name)
        assert isinstance(last, boxes.Linear | boxes.Unembed)
        terms = x[0], last.matrix(), last.bias, batch.targets
        loss = losses.projected_cross_entropy(*terms, after.limit if isinstance(after, SoftCap) else None)
        smoothed = loss + smoothing * losses.smoothing_term(*terms) if smoothing else loss
        return loss, smoothed, loss.new_zeros(())


def _pooled(logits: Tensor, batch: Batch, labels: Sequence[str]) -> Tensor:
    """From chunks × labels to examples × labels. In a mean, each chunk counts in proportion to its length."""
    belongs = functional.one_hot(batch.owners, len(batch.targets))[:, :, None]  # chunks × examples × 1
    if batch.pooling == "max":
        return torch.where(belongs.bool(), logits[:, None], -torch.inf).amax(0)
    if batch.pooling == "best":
        no_match = logits.log_softmax(-1)[:, no_match_label(labels), None]
        return logits[torch.where(belongs[..., 0].bool(), no_match, torch.inf).argmin(0)]
    weights = belongs * (batch.ends - batch.scored + 1)[:, None, None]
    return (weights * logits[:, None]).sum(0) / weights.sum(0)


def _language_model_parts(model: Architecture) -> tuple[Leaf, Scale | SoftCap | None] | None:
    """Finds the last projection of a model's head, and any Scale or SoftCap after it.

    It returns None if the model is not a language model of that form.
    """
    match model.root:
        case Chain([*_, Named("head", body)]) if model.head_is_per_token:
            steps = body.steps if isinstance(body, Chain) else (body,)
        case _:
            return None
    inside = (box.leaf for box in model.graph.boxes_in("head"))
    if any(isinstance(leaf, Route | Softmax) for leaf in inside):  # these need every token in its place
        return None
    match steps:
        case [*_, Linear() | Unembed() as last]:
            return last, None
        case [*_, Linear(bias=False) | Unembed(bias=False) as last, Scale() as scale]:
            return last, scale
        case [*_, Linear() | Unembed() as last, SoftCap() as cap]:
            return last, cap
    return None
