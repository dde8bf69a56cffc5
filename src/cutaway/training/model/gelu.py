"""GPT-2's GELU for training on a CPU, where PyTorch's own spends most of its time in a slow tanh.

It is the same function, written as x · σ(u), where u = a x + b x³.
"""

import math
from typing import Any

import torch
from torch import Tensor

from cutaway.backends.torch.boxes import Activation
from cutaway.backends.torch.context import Context

_A = 2 * math.sqrt(2 / math.pi)
_B = 0.044715 * _A
_LOWEST = -40  # for u. Far below it the results are subnormal numbers, which slow a matrix product down.


class TanhGelu(Activation):
    def forward(self, context: Context, x: Tensor) -> Tensor:
        if not x.is_cpu or x.dtype != torch.float32 or torch.compiler.is_compiling():
            return super().forward(context, x)
        if not x.requires_grad:
            return _gate(x).mul_(x)
        y: Tensor = _WithSlope.apply(x)  # type: ignore[no-untyped-call]
        return y


def _gate(x: Tensor) -> Tensor:
    return torch.addcmul(x.new_tensor(_A), x, x, value=_B).mul_(x).clamp_(min=_LOWEST).sigmoid_()


class _WithSlope(torch.autograd.Function):
    """Keeps the slope for the backward pass in place of x, so that the sigmoid is computed only once."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        gate = _gate(x)
        slope = torch.addcmul(x.new_tensor(_A), x, x, value=3 * _B).mul_(x).mul_(gate)  # x u′ σ
        ctx.save_for_backward(slope.addcmul_(slope, gate, value=-1).add_(gate))  # x u′ σ (1 − σ) + σ
        return gate.mul_(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        slope: Tensor = ctx.saved_tensors[0]
        return gradient * slope
