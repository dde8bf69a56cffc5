"""Adds LoRA adapters to a tree, and removes them again."""

from dataclasses import replace

from cutaway.architecture.containers import Lora, Mixture, Repeat
from cutaway.architecture.leaves import Linear
from cutaway.architecture.node import Node


def add_lora(node: Node, rank: int, in_block: bool = False) -> Node:
    """Returns the tree with an adapter beside each projection in its blocks, except the routers."""
    match node:
        case Linear():
            return Lora(node, rank) if in_block else node
        case Lora():
            return replace(node, rank=rank)
        case Mixture():
            return replace(node, expert=add_lora(node.expert, rank, in_block))
    return node.map(lambda child: add_lora(child, rank, in_block or isinstance(node, Repeat)))


def remove_lora(node: Node) -> Node:
    return node.projection if isinstance(node, Lora) else node.map(remove_lora)


def adapter_of(projection: str) -> tuple[str, str]:
    """Returns the parameter names of the matrices A and B that adapt the projection at a path."""
    return f"{projection}_lora.down.weight", f"{projection}_lora.up.weight"
