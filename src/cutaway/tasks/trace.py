"""The values that went through a model's boxes for one input."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from cutaway.architecture.description import Architecture
from cutaway.architecture.shapes import TOKENS, spell
from cutaway.backends.protocol import Floats, Span, Values
from cutaway.errors import CutawayError
from cutaway.tasks.runner import Runner

_INDEXED = re.compile(r"(?P<path>.+)\[(?P<head>\d+)\]")


class NotKeptError(CutawayError, KeyError):
    """A KeyError too, so that a Trace behaves as a mapping."""

    __str__ = CutawayError.__str__


class Trace(Mapping[str, Floats]):
    """Arrays by path, with no batch axis. An index picks one head: "blocks.3.attn.weights[5]"."""

    def __init__(
        self, architecture: Architecture, token_ids: list[int], values: Values, kept: list[str]
    ) -> None:
        self.token_ids = token_ids
        self._architecture = architecture
        self._values = values
        self._kept = kept

    @property
    def logits(self) -> Floats:
        if self._architecture.head == "none":
            raise CutawayError(f"{self._architecture.name} has no head, so it gives no logits.")
        return self._values["head"]

    def __getitem__(self, key: str) -> Floats:
        try:
            path, head = _split(self._architecture, key)
        except CutawayError as error:
            raise NotKeptError(str(error)) from None
        if path not in self._kept:
            raise NotKeptError(f"{path} was not kept. Add it to keep.")
        return self._values[path] if head is None else self._values[path][head]

    def __iter__(self) -> Iterator[str]:
        return iter(self._kept)

    def __len__(self) -> int:
        return len(self._kept)

    def __repr__(self) -> str:
        return f"<Trace of {self._architecture.name}: {len(self.token_ids)} tokens, {len(self)} paths>"


def _split(architecture: Architecture, key: str) -> tuple[str, int | None]:
    """A path, and the head that it picks."""
    indexed = _INDEXED.fullmatch(key := str(key))
    path = indexed["path"] if indexed else key
    shape = architecture.graph.box(path).shape
    if not indexed:
        return path, None
    if len(shape) != 3 or shape[1] != TOKENS or int(indexed["head"]) >= (shape[0].size or 0):
        raise CutawayError(
            f"{path} has no head {indexed['head']}: its shape is {spell(shape)}. Heads count from 0."
        )
    return path, int(indexed["head"])


def trace(runner: Runner, span: Span, keep: str | Sequence[str]) -> Trace:
    architecture = runner.architecture
    kept = set()
    for pattern in map(str, [keep] if isinstance(keep, str) or not isinstance(keep, Iterable) else keep):
        indexed = _INDEXED.fullmatch(pattern)
        for path in architecture.graph.match(indexed["path"] if indexed else pattern):
            kept.add(_split(architecture, f"{path}[{indexed['head']}]" if indexed else path)[0])
    paths = [path for path in architecture.paths if path in kept]
    (values,) = runner.backend.run([span], paths + ["head"] * (architecture.head != "none"))
    return Trace(architecture, list(span.ids), values, paths)
