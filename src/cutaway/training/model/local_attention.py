"""First weights for a new language model, with which each head starts by looking at one neighbour.

A token is guessed mostly from the tokens beside it, so little is learnt until attention finds them. If the
learned position embeddings start at random, that takes a masked model thousands of steps, all at the unigram
loss, and a causal model over a hundred, at the bigram loss.
"""

import numpy as np

from cutaway.architecture.recipe import Recipe
from cutaway.checkpoints.tensors import Array

_SCORE = 9  # the attention score between neighbours, counting only their position embeddings
_GOLDEN = (5**0.5 - 1) / 2


def can_have_neighbours(recipe: Recipe | None) -> bool:
    if recipe is None or recipe.positions != "learned" or recipe.encoder.layers:
        return False
    plain_attention = not recipe.latent.rank and "linear" not in recipe.block_kinds
    return recipe.head == "masked" or (recipe.head == "next-token" and plain_attention)


def with_neighbours(name: str, drawn: Array, recipe: Recipe) -> Array:
    """Adjusts a parameter's random first value. Only the embeddings and the qkv matrices change."""
    pairs = recipe.width // 2
    # The frequencies are spread evenly, with irregular offsets so that no two positions look alike.
    turns = np.pi * (np.arange(pairs) + np.arange(1, pairs + 1) * _GOLDEN % 1) / pairs
    spread = 0.8 / recipe.width**0.5  # large enough to outlast the first updates
    if name == "embed.tokens.weight":
        drawn *= spread / drawn.std()
    elif name == "embed.positions.weight":  # each pair of columns is a point that turns with the position
        # A causal model learns best if they are as large as the tokens' embeddings, not twice as large.
        radius = (2**0.5 if recipe.causal else 2**1.5) * spread
        waves = radius * np.exp(1j * np.arange(len(drawn))[:, None] * turns)
        drawn[:, : 2 * pairs] = np.concatenate([waves.real, waves.imag], 1)
    elif name.endswith(".qkv.weight"):
        heads = drawn.reshape(-1, recipe.head_size, recipe.width)
        keys = heads[recipe.heads : recipe.heads + recipe.kv_heads]
        keys *= (_SCORE / (recipe.head_size**0.5 * recipe.width)) ** 0.5 / keys.std()
        # A head's query is the key of the position −1, +1, −2, +2, … away, or in a causal model −1, −1, −2, …
        for head in range(recipe.heads):
            side = -1 if recipe.causal or head % 2 == 0 else 1
            key, offset = keys[head * recipe.kv_heads // recipe.heads], side * (head // 2 + 1)
            turned = (key[:, :pairs] + 1j * key[:, pairs : 2 * pairs]) * np.exp(-1j * turns * offset)
            heads[head, :, : 2 * pairs] = np.concatenate([turned.real, turned.imag], 1)
    return drawn
