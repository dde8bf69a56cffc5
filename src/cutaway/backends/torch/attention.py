"""Runs an attention's boxes as one call of PyTorch's fused kernel, where that computes the same thing."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules import module as registry

from cutaway.backends.torch import boxes
from cutaway.backends.torch.context import Context


def fused_attention(
    modules: Sequence[nn.Module], context: Context, query: Tensor, key: Tensor, value: Tensor
) -> Tensor | None:
    """Computes `modules`, from the scores to the mix, in one call. Returns None if they cannot be fused.

    The kernel supports additive biases, a mask, the softmax and a final dropout. Modules that have hooks are
    not fused, since their hooks would not fire.
    """
    scores, *stages, mix = modules
    if type(scores) is not boxes.Scores or type(mix) is not boxes.Mix or _has_hooks(modules):
        return None
    biases, mask, dropout = [], None, 0.0
    for stage in stages:
        if isinstance(stage, boxes.ScoreBias):
            biases.append(stage)
        elif type(stage) is boxes.Mask:
            mask = stage.leaf
        elif type(stage) is boxes.Dropout and stage is stages[-1]:
            dropout = stage.leaf.rate if stage.training else 0.0
        elif type(stage) is not boxes.Softmax:
            return None
    if dropout and query.is_cpu:  # the CPU has no fused kernel with dropout, and our own dropout is faster
        return None

    heads, queries, keys = query.shape[1], query.shape[2], key.shape[2]
    seen = context.same_document(scores.box.shape)
    # The kernel's own causal flag aligns the first query with the first key, so it is wrong after a cache.
    causal = mask is not None and queries == keys and mask.window is None and seen is None and not biases
    if mask is not None and not causal:
        earlier = boxes.visible(mask, context, queries, keys, query.device)
        seen = earlier if seen is None else seen & earlier
    if biases:
        added = reduce(torch.add, [bias.term(heads, queries, keys, query.device) for bias in biases])[None]
        seen = (added if seen is None else added.masked_fill(~seen, -torch.inf)).to(query.dtype)
    if not query.is_cpu and (seen is not None or query.dtype == torch.float32):
        # On a GPU, only the flash kernel shares KV heads, and it takes neither a mask nor float32.
        # With a copy for each query head, the memory-efficient kernel runs instead of the slow one.
        key, value = boxes.for_each_query(key, heads), boxes.for_each_query(value, heads)
    return functional.scaled_dot_product_attention(
        query, key, value, seen, dropout, causal, scale=scores.leaf.scale, enable_gqa=key.shape[1] != heads
    )


def _has_hooks(modules: Sequence[nn.Module]) -> bool:
    """Whether any hook would fire on these modules.

    PyTorch has no public way to ask, so this reads the lists that `nn.Module.__call__` reads.
    """
    return bool(
        registry._global_forward_hooks
        or registry._global_forward_pre_hooks
        or registry._global_backward_hooks
        or registry._global_backward_pre_hooks
        or any(
            one._forward_hooks or one._forward_pre_hooks or one._backward_hooks or one._backward_pre_hooks
            for one in modules
        )
    )
