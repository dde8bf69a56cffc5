"""The update: Muon on the blocks' matrices and AdamW on the rest, or AdamW on all; and the schedule."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from cutaway.architecture.architecture import Architecture
from cutaway.architecture.leaves import Linear
from cutaway.training.distributed.sharding import own_part, whole
from cutaway.training.settings import Plan

_BETAS = 0.9, 0.99
_MOMENTUM = 0.95
_LARGEST_NORM = 1.0
_STACK = 1 << 22  # the most values that are orthogonalised in one call


def learning_rate(plan: Plan, step: int) -> float:
    """It rises in a line through the warm-up, then falls in a line towards zero. Steps count from 1."""
    if step <= plan["warmup"]:
        return plan["lr"] * step / plan["warmup"]
    return plan["lr"] * (plan["steps"] - step + 1) / (plan["steps"] - plan["warmup"])


class Optimizer:
    def __init__(
        self,
        model: Architecture,
        parameters: Mapping[str, nn.Parameter],
        plan: Plan,
        muon_dtype: torch.dtype = torch.float32,
    ) -> None:
        self.updates = 0
        self._plan, self._muon_dtype = plan, muon_dtype
        self._parameters = {name: one for name, one in parameters.items() if one.requires_grad}
        hidden = hidden_matrices(model) if plan["optimizer"] == "muon" else set()
        self._momenta = {
            name: torch.zeros_like(one) for name, one in self._parameters.items() if name in hidden
        }
        self._adapted = {name: one for name, one in self._parameters.items() if name not in hidden}
        groups: dict[float, list[nn.Parameter]] = {0.0: []}
        for name, one in self._adapted.items():  # biases and the gains of norms do not decay
            matrix = one.ndim > 1 and name.endswith(".weight")
            groups.setdefault(plan["weight_decay"] if matrix else 0.0, []).append(one)
        self._adam = torch.optim.AdamW(
            [{"params": group, "weight_decay": decay} for decay, group in groups.items()],
            betas=_BETAS,
            fused=True,
        )
        for one in self._adapted.values():  # made now, so that a checkpoint has somewhere to be loaded
            self._adam.state[one] = {
                "step": torch.zeros((), device=one.device),
                "exp_avg": torch.zeros_like(one),
                "exp_avg_sq": torch.zeros_like(one),
            }

    def state(self) -> dict[str, Tensor]:
        """Muon's momenta and AdamW's two moments. They are not copies."""
        held = {f"momentum/{name}": momentum for name, momentum in self._momenta.items()}
        for name, one in self._adapted.items():
            held[f"mean/{name}"] = self._adam.state[one]["exp_avg"]
            held[f"square/{name}"] = self._adam.state[one]["exp_avg_sq"]
        return held

    def continue_from(self, updates: int) -> None:
        self.updates = updates
        for state in self._adam.state.values():
            state["step"].fill_(updates)

    def clip(self) -> float:
        """Scales the gradients down to a bounded norm, and returns the norm that they had."""
        return float(whole(nn.utils.clip_grad_norm_(list(self._parameters.values()), _LARGEST_NORM)))

    @torch.no_grad()
    def update(self, rate: float) -> None:
        for group in self._adam.param_groups:
            group["lr"] = rate
        self._adam.step()
        alike: dict[torch.Size, list[str]] = defaultdict(list)
        for name, momentum in self._momenta.items():
            alike[momentum.shape].append(name)
        for shape, names in alike.items():
            count = max(1, _STACK // shape.numel())
            for start in range(0, len(names), count):
                self._muon(names[start : start + count], rate)
        self.updates += 1

    def _muon(self, names: list[str], rate: float) -> None:
        """We cannot use torch.optim.Muon: it takes no stack of experts, and always works in bfloat16."""
        directions = []
        for name in names:
            gradient = self._parameters[name].grad
            assert gradient is not None
            self._momenta[name].lerp_(gradient, 1 - _MOMENTUM)
            directions.append(whole(gradient.lerp(self._momenta[name], _MOMENTUM)))  # Nesterov
        for name, direction in zip(
            names, orthogonalised(torch.stack(directions), self._muon_dtype), strict=True
        ):
            one = self._parameters[name]
            # At this size it is as large as a typical step of AdamW, so that one rate serves both.
            size = 0.2 * max(one.shape[-2:]) ** 0.5
            one.mul_(1 - rate * self._plan["weight_decay"]).sub_(own_part(direction, one), alpha=rate * size)

    def zero_grad(self) -> None:
        for one in self._parameters.values():
            one.grad = None


def muon_dtype(device: torch.device, precision: str) -> torch.dtype:
    """The type in which Muon orthogonalises. Its momentum and the weights are float32 in any case.

    Most CPUs only emulate bfloat16, so there it would be slower.
    """
    return torch.bfloat16 if precision == "bfloat16" and device.type == "cuda" else torch.float32


def orthogonalised(matrices: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Each matrix with its singular values moved close to 1, by Muon's five Newton-Schulz steps."""
    tall = matrices.shape[-2] > matrices.shape[-1]
    wide = matrices.mT if tall else matrices
    x = wide.flatten(0, -3)
    x = (x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)).to(dtype)
    for _ in range(5):
        square = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(square, square, square, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    result: Tensor = x.to(matrices.dtype).reshape(wide.shape)
    return result.mT if tall else result


def hidden_matrices(model: Architecture) -> set[str]:
    """The matrices that Muon updates: those between the embeddings and the head, except for routers.

    A stored run keeps a different state for these, so it could not be resumed if the choice changed.
    """
    return {
        f"{box.path}.weight"
        for box in model.graph.boxes.values()
        if isinstance(box.leaf, Linear) and box.roles[:1] != ("head",) and box.leaf.axis != "experts"
    }
