"""Hooks on the same parts of any family in transformers, and small models to look inside."""

from oracle import their_logits
from recipes import lively_weights

import cutaway

BACKENDS = ["native", "torch"]


def lively(name, backend="native", **options):
    architecture = name if isinstance(name, cutaway.Architecture) else cutaway.describe(name)
    return cutaway.create(architecture, lively_weights(architecture), backend=backend, **options)


def small(changes="", backend="native", **options):
    return lively(f"tiny-gpt:vocab=19,layers=2,width=32,context=700{changes}", backend, **options)


def member(module, *names):
    """The first of these attributes that a module has, since each family has its own names."""
    return next(getattr(module, name) for name in names if hasattr(module, name))


def body_of(model):
    return getattr(model, "model", model.base_model)  # Llama 4 gives itself as its base model


def their_parts(model, layer):
    """A block, its attention's output projection, and what gives its feed-forward network's output."""
    base = body_of(model)
    if hasattr(base, "encoder"):
        block = base.encoder.layer[layer]
        return block, block.attention.output.dense, block.output.dense
    if hasattr(base, "transformer"):
        block = base.transformer.layer[layer]
        return block, block.attention.out_lin, block.ffn
    block = member(base, "h", "layers")[layer]
    attention = member(block, "self_attn", "linear_attn", "attn", "attention", "self_attention")
    network = member(block, "mlp", "block_sparse_moe", "feed_forward")
    # BLOOM's network adds the residual stream to its own output.
    network = getattr(network, "dense_4h_to_h", network)
    return block, member(attention, "o_proj", "c_proj", "out_proj", "dense", "Wo"), network


def outputs_of(theirs, ids, modules):
    """What each module gives while transformers reads the ids, in the order that they run."""
    seen = []
    hooks = [on_output(module, lambda x: seen.append(x) or x) for module in modules]
    their_logits(theirs, ids)
    for hook in hooks:
        hook.remove()
    return seen


def on_output(module, change):
    def hook(module, inputs, output):
        return (change(output[0]), *output[1:]) if isinstance(output, tuple) else change(output)

    return module.register_forward_hook(hook)
