"""Records the values that pass through a model's boxes for one input."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cutaway.analysis.results import ShownAsHeatMap
from cutaway.architecture.leaves import Route, Softmax
from cutaway.architecture.shapes import Shape
from cutaway.backends.protocol import Floats, Span, Values
from cutaway.errors import CutawayError
from cutaway.io.arrays import save_arrays
from cutaway.io.saving import File, destination
from cutaway.tasks.paths import Patterns, place, places
from cutaway.tasks.runner import Runner


@dataclass(frozen=True, eq=False, repr=False)
class HeatMap(ShownAsHeatMap):
    """One traced value, as a picture. `Trace.heat_map` makes it.

    Attributes:
        path: The path that was asked for.
        value: The array at that path.
        token_ids: The input's token ids.
        tokens: The text of each of those tokens.
    """

    path: str
    value: Floats
    token_ids: list[int]
    tokens: list[str]
    _shape: Shape
    _shares: bool  # whether the values run from 0 to 1
    _causal: bool

    def _arrays(self) -> dict[str, Any]:
        return {self.path: self.value, "token_ids": self.token_ids, "tokens": self.tokens}


class NotKeptError(CutawayError, KeyError):
    """Raised for a path that a Trace does not hold. It is a KeyError, so that `in` and `get` work."""

    __str__ = CutawayError.__str__


class Trace(Mapping[str, Floats]):
    """The values of one run, as a mapping from each kept path to a float32 array. `Model.trace` makes it.

    The arrays have no batch axis. An index after a path picks one head, as in
    `trace["blocks.3.attn.weights[5]"]`.

    Attributes:
        token_ids: The input's token ids.
    """

    def __init__(self, runner: Runner, token_ids: list[int], values: Values, kept: list[str]) -> None:
        self.token_ids = token_ids
        self._runner = runner
        self._architecture = runner.architecture
        self._values = values
        self._kept = kept

    @cached_property
    def tokens(self) -> list[str]:
        """The text of each input token."""
        return list(map(self._runner.token_name, self.token_ids))

    @property
    def logits(self) -> Floats:
        """The head's output, whether or not its path was kept."""
        if self._architecture.head == "none":
            raise CutawayError(f"{self._architecture.name} has no head, so it gives no logits.")
        return self._values["head"]

    def match(self, patterns: Patterns) -> list[str]:
        """Returns the kept paths that match a pattern or several, in their order and with any head's index.

        For example, "blocks.*.attn.weights[5]" gives "blocks.0.attn.weights[5]" and so on.
        """
        found = places(self._architecture, patterns)
        return list(dict.fromkeys(str(one) for one in found if one.path in self._kept))

    def heat_map(self, path: str) -> HeatMap:
        """Returns the value at `path` as a heat map, to print, show in a notebook or save."""
        value, found = self[path], place(self._architecture, path)
        shares = isinstance(self._architecture.graph.box(found.path).leaf, Softmax | Route)
        shape = found.shape(self._architecture)
        return HeatMap(path, value, self.token_ids, self.tokens, shape, shares, self._architecture.causal)

    def save(self, path: File) -> None:
        """Writes an .npz file, with an array for each path, and the input's token_ids and tokens."""
        save_arrays(destination(path, [".npz"]), {**self, "token_ids": self.token_ids, "tokens": self.tokens})

    def __getitem__(self, key: str) -> Floats:
        try:
            found = place(self._architecture, key)
        except CutawayError as error:
            raise NotKeptError(str(error)) from None
        if found.path not in self._kept:
            raise NotKeptError(f"{found.path} was not kept. Add it to keep.")
        value = self._values[found.path]
        return value if found.head is None else value[found.head]

    def __iter__(self) -> Iterator[str]:
        return iter(self._kept)

    def __len__(self) -> int:
        return len(self._kept)

    def __repr__(self) -> str:
        return f"<Trace of {self._architecture.name}: {len(self.token_ids)} tokens, {len(self)} paths>"


def trace(runner: Runner, span: Span, keep: Patterns) -> Trace:
    architecture = runner.architecture
    kept = {found.path for found in places(architecture, keep)}
    paths = [path for path in architecture.paths if path in kept]
    (values,) = runner.backend.run([span], paths + ["head"] * (architecture.head != "none"))
    return Trace(runner, list(span.ids), values, paths)
