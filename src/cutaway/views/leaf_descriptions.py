"""Asks the leaf in a box to describe itself, given its role and the shapes of its inputs."""

from cutaway.architecture import leaves
from cutaway.architecture.architecture import Architecture
from cutaway.architecture.graph import Box, join
from cutaway.architecture.leaves import Description
from cutaway.architecture.node import Role
from cutaway.architecture.shapes import without_source
from cutaway.errors import CutawayError

_ARMS: tuple[Role, ...] = ("query", "key", "value")


def own_description(model: Architecture, box: Box) -> Description:
    """Returns what a box's leaf says of itself, which knows nothing of the rest of the graph."""
    if "describe" not in vars(kind := type(box.leaf)):  # an inherited one would describe the wrong kind
        raise CutawayError(
            f"{kind.__name__} cannot be drawn or explained, since it has no describe method. "
            "Add one to its declaration in architecture/leaves."
        )
    return box.leaf.describe(
        box_role(model, box), *(without_source(model.graph.boxes[path].shape) for path in box.inputs)
    )


def box_role(model: Architecture, box: Box) -> Role:
    """Returns a box's role. The delta rule's arms are no groups, so theirs come from what they feed."""
    boxes, scope = model.graph.boxes, box.path.rpartition(".")[0]
    rule = boxes.get(join(scope, "mix"))
    if rule and isinstance(rule.leaf, leaves.DeltaRule):

        def arm(path: str) -> set[str]:
            return {path}.union(*map(arm, boxes[path].inputs)) if path.startswith(f"{scope}.") else set()

        feeds = [box.path in arm(path) for path in rule.inputs]
        if feeds.count(True) == 1 and feeds.index(True) < len(_ARMS):
            return _ARMS[feeds.index(True)]
    return box.role
