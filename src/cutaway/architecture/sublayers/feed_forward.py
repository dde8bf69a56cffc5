"""Builds the feed-forward network, and the mixture of experts that may take its place."""

from cutaway.architecture.containers import Chain, Mixture, Named, Product, Sum
from cutaway.architecture.leaves import Activation, Clamp, Linear, Route, Shift
from cutaway.architecture.node import Node
from cutaway.architecture.recipe import Recipe
from cutaway.architecture.sublayers.parts import dropout, residual_std, scale


def feed_forward(r: Recipe, routed: bool) -> Named:
    dense_width = (r.routing.dense_width if r.experts else None) or r.ffn_width
    body = experts(r) if routed else network(r, dense_width)
    return Named("ffn", Chain(body, dropout(r), scale(r.multipliers.residual)))


def network(r: Recipe, width: int) -> Chain:
    up, gate = (Linear(name, r.width, width, r.bias, axis="ffn_width") for name in ("up", "gate"))
    act = Activation("act", r.activation)
    down = Linear("down", width, r.width, r.bias, init_std=residual_std(r))
    if not r.gated:
        return Chain(up, act, down)
    limit, shift = r.gate.limit, r.gate.shift
    opening = Chain(gate, Clamp("gate_clamped", limit, both_ends=False) if limit else None, act)
    changes = [Clamp("up_clamped", limit) if limit else None, Shift("up_shifted", shift) if shift else None]
    return Chain(Product(opening, Chain(up, *changes) if any(changes) else up), down)


def experts(r: Recipe) -> Node:
    own = r.routing
    router = Linear("router", r.width, r.experts, own.router_bias, axis="experts")
    biases = r.experts if own.selection_bias else 0
    route = Route(
        "route",
        r.active_experts,
        own.normalize,
        own.scoring,
        own.scale,
        own.groups,
        own.active_groups,
        biases,
    )
    routed = Mixture(Chain(router, route), Named("experts", network(r, r.ffn_width)), own.weigh_inputs)
    return Sum(routed, shared_experts(r)) if own.shared else routed


def shared_experts(r: Recipe) -> Node:
    """The experts that every token uses. Side by side, several are the same as one wide network."""
    shared = Named("shared", network(r, r.routing.shared * (r.routing.shared_width or r.ffn_width)))
    if not r.routing.shared_gate:
        return shared
    gate = Chain(Linear("shared_gate", r.width, 1, False, "shared_gate"), Activation("shared_act", "sigmoid"))
    return Product(shared, gate, "shared_gated")
