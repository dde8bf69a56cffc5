"""Which experts each token was sent to."""

from dataclasses import dataclass

import numpy as np

from cutaway.architecture.leaves import Dispatch
from cutaway.backends.protocol import Floats, Ids, Span
from cutaway.errors import CutawayError
from cutaway.tasks.runner import Runner
from cutaway.views.heatmaps.display import Shown
from cutaway.views.heatmaps.grid import Grid, Side
from cutaway.views.heatmaps.tensors import numbered


@dataclass(frozen=True, eq=False, repr=False)
class Routing(Shown):
    """Each dict has an entry for each mixture, by the path of its Route."""

    tokens: list[str]
    experts: dict[str, Ids]  # tokens × active, the heaviest first
    weights: dict[str, Floats]  # the same shape
    shares: dict[str, Floats]  # tokens × experts: the same weights, and 0 for those not chosen

    @property
    def load(self) -> dict[str, Ids]:
        """How many tokens each expert took."""
        return {
            path: np.bincount(chosen.ravel(), minlength=self.shares[path].shape[1])
            for path, chosen in self.experts.items()
        }

    def _grid(self) -> Grid:
        return Grid(
            "Each token's experts, the heaviest first",
            np.stack([weights[:, 0] for weights in self.weights.values()])[None],
            Side("mixture", list(self.experts)),
            Side("position", numbered(self.tokens)),
            shares=True,
            texts=[
                [
                    " ".join(f"{expert}:{weight:.0%}" for expert, weight in zip(*token, strict=True))
                    for token in zip(chosen, self.weights[path], strict=True)
                ]
                for path, chosen in self.experts.items()
            ],
            tabular=True,
            notes=["A cell reads expert:weight."],
        )


def routing(runner: Runner, span: Span) -> Routing:
    boxes = runner.architecture.graph.boxes.values()
    active = {box.inputs[1]: box.leaf.active for box in boxes if isinstance(box.leaf, Dispatch)}
    if not active:
        raise CutawayError(f"{runner.name} has no mixture of experts, so it has no routing to show.")
    (shares,) = runner.backend.run([span], list(active))
    # Ties go to the first expert, as in the backends.
    experts = {path: np.argsort(-shares[path], axis=1, kind="stable")[:, : active[path]] for path in active}
    weights = {path: np.take_along_axis(shares[path], experts[path], 1) for path in active}
    return Routing(list(map(runner.token_name, span.ids)), experts, weights, shares)
