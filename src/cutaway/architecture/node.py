"""The base class of every node in a model's tree, with the methods that walk and rewrite a tree."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from typing import Literal, Self

# What a part of the model is for. A group declares its role, and the boxes inside it share it.
Role = Literal[
    "encoder",  # all that reads the source, in an encoder-decoder
    "embedding",
    "stack",  # all of the blocks
    "block",
    "norm",
    "attention",
    "query",
    "key",
    "value",
    "latent",  # what latent attention makes its keys and values from
    "feed-forward",
    "routing",
    "adapter",
    "head",
    "plain",
]


@dataclass(frozen=True)
class Node:
    """Any part of a tree: a leaf, which computes, or a container, which connects other nodes."""

    def children(self) -> list["Node"]:
        """Returns the nodes directly inside this one."""
        fields = (value if isinstance(value, tuple) else (value,) for value in vars(self).values())
        return [item for items in fields for item in items if isinstance(item, Node)]

    def map(self, function: Callable[["Node"], "Node"]) -> Self:
        """Returns a copy in which each child is replaced by `function(child)`.

        To rewrite a whole tree, pass a function that calls `map` in turn.
        """

        def mapped(value: object) -> object:
            if isinstance(value, tuple):
                return tuple(mapped(item) for item in value)
            return function(value) if isinstance(value, Node) else value

        twin = copy(self)
        vars(twin).update({name: mapped(value) for name, value in vars(self).items()})
        return twin

    def walk(self) -> Iterator["Node"]:
        """Yields this node, then every node below it. The body of a Repeat is visited only once."""
        yield self
        for child in self.children():
            yield from child.walk()
