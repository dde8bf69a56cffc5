"""One step of training, and validation. The result is the same however a batch is split."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from cutaway.architecture.architecture import Architecture
from cutaway.architecture.shapes import volume
from cutaway.checkpoints.tensors import Array
from cutaway.errors import CutawayError
from cutaway.training.data.batches import Batch, grouped, packed
from cutaway.training.data.examples import Example, Split
from cutaway.training.data.shuffling import stable_hash
from cutaway.training.distributed.process_group import ProcessGroup
from cutaway.training.distributed.sharding import build_network, replicated, whole
from cutaway.training.metrics import MetricsLine
from cutaway.training.model.network import Losses
from cutaway.training.optimizer import Optimizer, learning_rate, muon_dtype
from cutaway.training.settings import Hardware, Plan

_CPU_ACTIVATIONS = 4 << 30  # the bytes that the values of one forward pass may take, on a CPU


class NotFiniteError(CutawayError):
    """A loss or gradient is NaN or infinite, so the run has diverged."""


class Trainer:
    """The network and its optimiser. `weight` gives a parameter's first value, from its name."""

    def __init__(
        self,
        model: Architecture,
        weight: Callable[[str], Array],
        frozen: Collection[str],
        plan: Plan,
        hardware: Hardware,
        ranks: ProcessGroup,
    ) -> None:
        self.plan, self.hardware, self.ranks = plan, hardware, ranks
        self.network = build_network(model, weight, frozen, hardware, ranks)
        self._parameters = dict(self.network.named_parameters())
        ranks.barrier()  # a rank that is slow to read its weights must not run out NCCL's time limit
        self._replicas = replicated(self.network, ranks)
        on_gpu = ranks.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self.precision = hardware["precision"] or ("bfloat16" if on_gpu else "exact")
        self.optimizer = Optimizer(model, self._parameters, plan, muon_dtype(ranks.device, self.precision))
        self._budget = _tokens_in_a_pass(model, plan["tokens"], hardware, ranks.device)

    def state(self) -> dict[str, Tensor]:
        """The tensors that a checkpoint holds. They are not copies, so one can be loaded into them."""
        return {
            f"weight/{name}": one.detach() for name, one in self._parameters.items()
        } | self.optimizer.state()

    def weights(self) -> dict[str, Array]:
        """The unsharded weights on rank 0, and nothing on the others. Every rank must call this."""
        tensors = (*self._parameters.items(), *self.network.named_buffers())
        gathered = ((name, whole(one.detach())) for name, one in tensors)
        return {name: one.cpu().numpy() for name, one in gathered if self.ranks.is_main}

    def step(self, number: int, data: Split) -> MetricsLine:
        plan, ranks = self.plan, self.ranks
        numbers = range((number - 1) * plan["batch_size"], number * plan["batch_size"])[
            ranks.rank :: ranks.size
        ]
        batches = list(map(self._packed, self._groups(data.drawn(n, plan["seed"]) for n in numbers)))
        counts = ranks.all_gather(
            len(batches),
            sum(len(batch.targets) for batch in batches),
            sum(batch.size for batch in batches),
        )
        passes, (_, targets, tokens) = int(counts[:, 0].max()), counts.sum(0).tolist()
        batches += [self._packed([]) for _ in range(passes - len(batches))]
        sums = torch.zeros(2, device=ranks.device)
        self.network.train()
        for index, batch in enumerate(batches):
            torch.manual_seed(stable_hash(plan["seed"], number, ranks.rank, index))  # for dropout
            with self._gradient_sync(index == passes - 1):
                with self._autocast():
                    outcome: Losses = self._replicas(batch, plan["label_smoothing"])
                # Dividing by the counts of the whole step makes the passes add up to its mean. The ranks'
                # gradients are averaged where we want their sum, so they are multiplied by the number of
                # ranks.
                smoothed, imbalance = outcome.smoothed / max(1, targets), outcome.balance / tokens
                ((smoothed + plan["balance"] * imbalance) * ranks.size).backward()
            sums += torch.stack([outcome.loss / max(1, targets), imbalance]).detach()
        loss, balance = ranks.all_gather(*sums.tolist()).sum(0).tolist()
        norm, rate = self.optimizer.clip(), learning_rate(plan, number)
        if not math.isfinite(loss + balance + norm):
            fault = f"gradient's norm is {norm}" if math.isfinite(loss) else f"loss is {loss}"
            raise NotFiniteError(f"At step {number:,} the {fault}")
        if targets:
            self.optimizer.update(rate)
        self.optimizer.zero_grad()
        line = {"step": number, "loss": loss, "lr": rate, "grad_norm": norm}
        return (
            line
            | {"tokens": int(tokens), "targets": int(targets)}
            | ({"balance": balance} if balance else {})
        )

    @torch.no_grad()
    def validate(self, data: Split, indices: Sequence[int], between: Callable[[float], None]) -> MetricsLine:
        """Measures these examples. `between` is called after each pass, with the share that is done."""
        self.network.eval()
        loss = correct = targets = 0.0
        loads: list[Any] = []
        for share, batch in self._batches_in_lockstep(data, indices):
            with self._autocast():
                outcome: Losses = self.network(batch)
            loss, correct = loss + float(outcome.loss), correct + float(outcome.correct)
            targets += len(batch.targets)
            counts = [load.cpu().numpy() for load in outcome.load]
            loads = [old + new for old, new in zip(loads, counts, strict=True)] if loads else counts
            between(share)
        loss, correct, targets = self.ranks.all_gather(loss, correct, targets).sum(0).tolist()
        line: MetricsLine = {"val_loss": loss / max(1, targets), "val_targets": int(targets)}
        if self.plan["objective"] == "classify":
            line["val_accuracy"] = correct / targets
        if loads:
            totals = (self.ranks.all_gather(*load).sum(0) for load in loads)
            line["expert_load"] = [np.round(total / total.sum(), 4).tolist() for total in totals]
        return line

    def _batches_in_lockstep(self, data: Split, indices: Sequence[int]) -> Iterator[tuple[float, Batch]]:
        """This rank's batches, and empty ones until the others have run out too."""
        groups, done = self._groups(map(data.fixed, indices[self.ranks.rank :: self.ranks.size])), 0.0
        while count := self.ranks.all_gather(len(group := next(groups, []))).sum():
            done += count
            yield done / len(indices), self._packed(group)

    def _packed(self, examples: list[Example]) -> Batch:
        return packed(examples, self.ranks.device, self.network.architecture.has_encoder)

    def _groups(self, examples: Iterable[Example]) -> Iterator[list[Example]]:
        return grouped(examples, self.hardware["micro_batch"] or self.plan["batch_size"], self._budget)

    def _autocast(self) -> AbstractContextManager[Any]:
        lower = self.precision == "bfloat16"
        return torch.autocast(self.ranks.device.type, torch.bfloat16) if lower else nullcontext()

    def _gradient_sync(self, now: bool) -> AbstractContextManager[Any]:
        waits = not now and isinstance(self._replicas, DistributedDataParallel)
        return self._replicas.no_sync() if waits else nullcontext()  # type: ignore[operator]


def _tokens_in_a_pass(model: Architecture, length: int, hardware: Hardware, device: torch.device) -> float:
    """How many tokens fit in one forward pass, if every box's values but the logits are kept."""
    if hardware["micro_batch"]:
        return math.inf
    of_target = of_source = 0
    for box in model.graph.boxes.values():
        if box.on_source:
            of_source += volume(box.shape, length) // length
        elif not box.gives_token_logits:
            of_target += volume(box.shape, 1, length, length)
    each = 4 * max(of_target, of_source)
    if hardware["recompute"]:
        each //= min(4, max(1, len(model.graph.blocks)))
    if device.type != "cuda":
        return _CPU_ACTIVATIONS / each
    # The weights and the optimiser are already there. The rest is shared with the gradients.
    left = torch.cuda.get_device_properties(device).total_memory - torch.cuda.memory_allocated(device)
    return float(left / 3 / each)
