"""The leaves of a mixture of experts: choosing the experts, handing tokens to them, and summing up."""

from dataclasses import dataclass
from typing import Literal

from cutaway.architecture.leaves.base import Description, Leaf, Parameter, expect
from cutaway.architecture.leaves.figures import ExpertRow
from cutaway.architecture.node import Role
from cutaway.architecture.shapes import TOKENS, Axis, Shape
from cutaway.errors import CutawayError
from cutaway.io.units import counted, spell_number

__all__ = ["Route"]


@dataclass(frozen=True)
class Route(Leaf):
    """Turns a router's logits into expert weights: it scores each expert, and zeroes all but the best.

    Attributes:
        active: How many experts each token uses.
        normalize: Whether the chosen experts' weights are rescaled to sum to 1.
        scoring: How logits become scores: "softmax", or "sigmoid" of each.
        scale: What the weights are finally multiplied by.
        groups: How many equal groups the experts form.
        active_groups: How many groups a token's experts may come from. A group is judged by its best score
            with "softmax", and by the sum of its best two with "sigmoid".
        biases: The number of experts, if each has a stored bias, or else 0. The bias is added to a score for
            the choice, but not for the weight. It evens out the load, and is not learned by gradients.
    """

    active: int
    normalize: bool = True
    scoring: Literal["softmax", "sigmoid"] = "softmax"
    scale: float = 1.0
    groups: int = 1
    active_groups: int = 1
    biases: int = 0

    @property
    def judged_by(self) -> int:
        """How many of a group's best scores are summed to judge it."""
        return 2 if self.scoring == "sigmoid" else 1

    def shape(self, *inputs: Shape) -> Shape:
        experts = inputs[0][-1].size or 0
        fits = inputs[0][:-1] == (TOKENS,) and self.active <= experts
        expect(fits, f"tokens × at least {self.active} experts", *inputs)
        expect(self.biases in (0, experts), f"tokens × {self.biases} experts", *inputs)
        if experts % self.groups or self.active_groups > self.groups:
            raise CutawayError(
                f"cannot choose {self.active_groups} of {self.groups} equal groups from {experts} experts"
            )
        if (eligible := experts // self.groups * self.active_groups) < self.active:
            raise CutawayError(f"needs {self.active} experts, but its active groups hold only {eligible}")
        return inputs[0]

    def parameters(self) -> dict[str, Parameter]:
        return {"bias": Parameter((self.biases,), learned=False)} if self.biases else {}

    def describe(self, role: Role, *inputs: Shape) -> Description:
        experts, grouped = inputs[0][-1].size or 0, self.active_groups < self.groups
        scale = [f"times {spell_number(self.scale)}"] * (self.scale != 1)
        groups = f"{self.active_groups} of {self.groups}"
        formula = [f"top {self.active} of {self.scoring}(x)" + (" by score + bias" if self.biases else "")]
        notes = [", ".join([self.scoring, *["renormalised"] * self.normalize, *scale])]
        notes += [f"from the best {groups} groups"] * grouped + ["a stored bias steers the choice"] * bool(
            self.biases
        )
        unusual = {
            "scoring": self.scoring == "sigmoid" and self.scoring,
            "groups": grouped and groups,
            "routing scale": self.scale != 1 and self.scale,
            "selection bias": bool(self.biases),
        }
        return Description(
            f"Top {self.active} of {experts}",
            ", ".join([*formula, *["rescaled to sum to 1"] * self.normalize, *scale]),
            "Keeps each token's best experts, with a weight for each.",
            "routing",
            notes=tuple(notes),
            settings={"active": self.active, "rescaled": self.normalize}
            | {name: value for name, value in unusual.items() if value},
            figure=ExpertRow(experts, self.active),
        )


@dataclass(frozen=True)
class Dispatch(Leaf):
    """Makes a copy of each token for each of its chosen experts, in order of falling routing weight."""

    active: int
    weighted: bool = False  # whether each copy is multiplied by its routing weight
    arity = 2  # the tokens, and their Route

    def shape(self, *inputs: Shape) -> Shape:
        expect(inputs[0][:-1] == (TOKENS,), "tokens × width", inputs[0])
        return (TOKENS, Axis("active", self.active), inputs[0][-1])

    def describe(self, role: Role, *inputs: Shape) -> Description:
        return Description(
            "Dispatch",
            f"{'routeₑ · x' if self.weighted else 'x'}, for each chosen expert",
            "Hands a copy of each token to each of its experts, heaviest first.",
            "routing",
            notes=(
                f"each token to {counted(self.active, 'expert')}",
                *["weighted by the router"] * self.weighted,
            ),
            settings={"weighted": "inputs"} if self.weighted else {},
        )


@dataclass(frozen=True)
class Combine(Leaf):
    """Sums the chosen experts' outputs, each multiplied by its routing weight."""

    weighted: bool = True  # if not, the experts' inputs were weighted instead
    arity = 2  # the experts' outputs, and the Route

    def shape(self, *inputs: Shape) -> Shape:
        return (TOKENS, inputs[0][-1])

    def describe(self, role: Role, *inputs: Shape) -> Description:
        if not self.weighted:
            explanation = "Adds up the chosen experts' outputs."
            return Description("Combine", "Σₑ outputₑ", explanation, "routing", notes=("sum",))
        return Description(
            "Combine",
            "Σₑ routeₑ · outputₑ",
            "Adds up the chosen experts' outputs, by the router's weights.",
            "routing",
            notes=("sum, weighted by the router",),
        )
