"""Narrows a diagram to one kind of block in each stack, since the explorer shows one layer at a time."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from cutaway.architecture.architecture import Architecture
from cutaway.architecture.node import Node
from cutaway.views.descriptions import block_name
from cutaway.views.diagrams.diagram import Fork, Frame, Item, Series, parts, tiles
from cutaway.views.diagrams.folding import Stack

Kind = tuple[str, ...]  # the paths of a stack's blocks that are alike


class Stacks:
    """A model's blocks, sorted into stacks and kinds."""

    def __init__(self, model: Architecture) -> None:
        self._model = model
        self._stacks: dict[str, list[str]] = defaultdict(list)
        alike: dict[tuple[str, Node], list[str]] = defaultdict(list)
        for path in model.graph.blocks:
            self._stacks[_stack(path)].append(path)
            alike[_stack(path), model.graph.groups[path].body].append(path)
        self._kinds = {path: tuple(paths) for paths in alike.values() for path in paths}

    def layers_by_view(self) -> dict[tuple[Kind, ...], list[int]]:
        """Returns each choice of a kind for every stack, with the layers at which the viewer shows it.

        The other stacks show their block of the same number, or else their last.
        """
        views = defaultdict(list)
        for layer, path in enumerate(self._model.graph.blocks):
            number = self._stacks[_stack(path)].index(path)
            views[tuple(self._kinds[own[min(number, len(own) - 1)]] for own in self._stacks.values())].append(
                layer
            )
        return views or {(): [0]}

    def narrowed(self, series: Series, kinds: tuple[Kind, ...]) -> Iterator[Item]:
        """Yields a series without the patterns' frames, and with only the first block of each of `kinds`."""
        for item in series:
            if isinstance(item, Fork):
                yield replace(item, arms=[list(self.narrowed(arm, kinds)) for arm in item.arms])
            elif not isinstance(item, Frame):
                yield item
            elif item.path in self._kinds:
                if self._kinds[item.path] in kinds and self._kinds[item.path][0] == item.path:
                    yield self._for_its_kind(item)
            elif not item.path and any(part.path in self._kinds for part in parts(item.body)):
                yield from self.narrowed(item.body, kinds)
            else:
                yield replace(item, body=list(self.narrowed(item.body, kinds)))

    def copies(self, path: str) -> Kind:
        """Returns the blocks that are like the one at `path`, or none if that is not a block."""
        return self._kinds.get(path, ())

    def _for_its_kind(self, frame: Frame) -> Frame:
        """Makes a block's frame stand for every block of its kind, and not only for those in its run."""
        kind, inside = self._kinds[frame.path], f"{frame.path}."
        for tile in tiles(frame.body):
            own = [copy.removeprefix(inside) for copy in tile.copies if copy.startswith(inside)]
            tile.copies = tuple(f"{block}.{rest}" for block in kind for rest in own)
        stack = Stack(self._model, self._stacks[_stack(frame.path)], focus="", other=None, unfold=False)
        name = next(stack.names[run.kind] for run in stack.runs if frame.path in run.paths)
        name = name or block_name(self._model, frame.path)
        return replace(frame, title=f"{name[0].upper()}{name[1:]} ×{len(kind)}", count=len(kind))


def _stack(block: str) -> str:
    return block.rpartition(".")[0]
