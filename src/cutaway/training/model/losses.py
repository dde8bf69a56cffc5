"""The losses: cross-entropy that never holds all of the logits, and a mixture's balance."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# How many logits are held at a time.
_CPU_CHUNK, _GPU_CHUNK = 1 << 24, 1 << 28
# How many of the vocabulary's rows a CPU multiplies at a time. Its BLAS is slower on all of them at once.
_CPU_STRIP = 1024


def projected_cross_entropy(
    x: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, cap: float | None = None
) -> Tensor:
    """The summed cross-entropy of the logits x Wᵀ + b, after any soft cap."""
    loss: Tensor = _Projected.apply(x, weight, bias, targets, cap, torch.is_grad_enabled())  # type: ignore[no-untyped-call]
    return loss


def smoothing_term(x: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor) -> Tensor:
    """Label smoothing of ε adds ε times this to the cross-entropy: Σ (the target's logit − the mean logit).

    Both are linear in x, so the other logits are not needed.
    """
    term = (x * (functional.embedding(targets, weight) - weight.mean(0))).sum()
    return term if bias is None else term + (functional.embedding(targets, bias[:, None]) - bias.mean()).sum()


def _logits(rows: Tensor, matrix: Tensor, bias: Tensor | None, room: Tensor) -> Tensor:
    strip = _CPU_STRIP if rows.is_cpu else len(matrix)
    for part, columns in zip(torch.split(matrix, strip), torch.split(room, strip, 1), strict=True):
        torch.mm(rows, part.T, out=columns)
    return room.float() if bias is None else room.float().add_(bias)


class _Projected(torch.autograd.Function):
    """Works through the tokens in chunks, computing each chunk's gradient so that its logits can be freed."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        cap: float | None,
        learn: bool,
    ) -> Tensor:
        wanted = zip((x, weight, bias), ctx.needs_input_grad, strict=False)
        ctx.gradients = [
            torch.zeros_like(one) if one is not None and learn and needed else None for one, needed in wanted
        ]
        of_x, of_weight, of_bias = ctx.gradients
        kind = (
            torch.get_autocast_dtype(x.device.type) if torch.is_autocast_enabled(x.device.type) else x.dtype
        )
        matrix, loss = weight.to(kind), x.new_zeros((), dtype=torch.float32)
        size = max(1, (_CPU_CHUNK if x.is_cpu else _GPU_CHUNK) // len(weight))
        room = matrix.new_empty(min(size, len(x)), len(matrix))
        for start in range(0, len(x), size):
            rows, wanted_ids = x[start : start + size].to(kind), targets[start : start + size, None]
            logits = _logits(rows, matrix, bias, room[: len(rows)])
            if cap:
                slopes = 1 - logits.div_(cap).tanh_().square()
                logits *= cap
            logits -= logits.amax(1, keepdim=True)
            loss -= logits.gather(1, wanted_ids).sum()
            totals = logits.exp_().sum(1, keepdim=True)
            loss += totals.log().sum()
            if not learn:
                continue
            # softmax − one-hot
            errors = logits.div_(totals).scatter_add_(1, wanted_ids, torch.full_like(totals, -1))
            errors = (errors.mul_(slopes) if cap else errors).to(kind)
            if of_x is not None:
                of_x[start : start + size] = errors @ matrix
            if of_weight is not None and of_weight.dtype == kind:
                of_weight.addmm_(errors.T, rows)
            elif of_weight is not None:
                of_weight += errors.T @ rows
            if of_bias is not None:
                of_bias += errors.sum(0)
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None
        return (*(None if one is None else one.mul_(scale) for one in gradients), None, None, None)


def balance(logits: Tensor, route: Tensor) -> tuple[Tensor, Tensor]:
    """The Switch Transformer's term, and how many tokens each expert got. Both inputs are tokens × experts.

    The term is experts · Σ (share of the tokens · mean probability), which is 1 for an even load.
    """
    load = (route > 0).sum(0)
    probabilities = logits.float().softmax(-1).sum(0) / max(1, len(logits))
    return len(load) * (load / load.sum().clamp(min=1) * probabilities).sum(), load
