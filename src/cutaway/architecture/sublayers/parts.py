"""The small parts that every sublayer is built with. Each is None where the Recipe leaves it out."""

from cutaway.architecture.leaves import Dropout, LayerNorm, Linear, RMSNorm, Scale, SoftCap
from cutaway.architecture.node import Node
from cutaway.architecture.recipe import Recipe


def norm(r: Recipe, name: str, width: int | None = None, epsilon: float | None = None) -> Node | None:
    if r.norm == "none":
        return None
    if r.norm == "rms":
        return RMSNorm(
            name, width or r.width, epsilon or r.epsilon, "one-plus" if r.norms.one_plus else "weight"
        )
    return LayerNorm(name, width or r.width, epsilon or r.epsilon, r.bias)


def dropout(r: Recipe, name: str = "dropout") -> Dropout | None:
    return Dropout(name, r.dropout) if r.dropout else None


def scale(factor: float) -> Scale | None:
    return Scale("scale", factor) if factor != 1 else None


def soft_cap(limit: float | None) -> SoftCap | None:
    return SoftCap("capped", limit) if limit else None


def attention_output(r: Recipe, inputs: int) -> list[Node | None]:
    """From the heads' results, side by side, to what attention adds to the residual stream."""
    bias = r.bias if r.attention.out_bias is None else r.attention.out_bias
    out = Linear("out", inputs, r.width, bias, init_std=residual_std(r))
    return [out, dropout(r), scale(r.multipliers.residual)]


def residual_std(r: Recipe) -> float:
    """Returns the initial standard deviation of the projections that write to the residual stream.

    A pre-norm stream sums a term for each sublayer, so each starts smaller by the square root of that count.
    """
    sublayers = (3 if r.encoder.layers else 2) * r.layers
    return 0.02 * float(sublayers**-0.5) if r.norm_placement == "pre" else 0.02
