"""The leaves that multiply by a learned matrix, and the one that picks a token for a classifier."""

from dataclasses import dataclass, field
from typing import Literal

from cutaway.architecture.leaves.base import Description, Leaf, Parameter, expect
from cutaway.architecture.node import Role
from cutaway.architecture.shapes import TOKENS, Axis, Shape, has_heads

__all__ = ["Linear", "Pick", "Unembed"]

_LOGITS = "Gives every token of the vocabulary a score, its logit. Softmax turns these into probabilities."
_ANY = "Each output is a learned weighted sum of the inputs."
# The title and explanation of a Linear that has one of the usual names.
_USUAL = {
    "qkv": ("QKV projection", "One matrix makes every head's query, key and value from each token's vector."),
    "query": ("Query projection", "Makes every head's query from each token's vector."),
    "key": ("Key projection", "Makes every head's key from each token's vector."),
    "value": ("Value projection", "Makes every head's value from each token's vector."),
    "out": ("Output projection", "Mixes the heads' results into one vector for each token."),
    "up": (
        "Up projection",
        "Widens each token's vector. Each output is a neuron that looks for one pattern in it.",
    ),
    "gate": (
        "Gate projection",
        "A second wide projection, which decides how much of each neuron gets through.",
    ),
    "down": (
        "Down projection",
        "Narrows the neurons back to one vector. Each active neuron writes its own direction.",
    ),
    "q_down": ("Query compression", "Squeezes each token's vector, so that the queries need fewer weights."),
    "kv_down": ("KV compression", "Squeezes each token into the latent that its keys and values come from."),
    "k_shared": (
        "Shared key projection",
        "Makes one small key for all the heads, which carries the position.",
    ),
    "alpha": ("Decay projection", "Makes one number for each head, which sets how much it forgets."),
    "beta": ("Strength projection", "Makes one number for each head, which sets how strongly it writes."),
    "output_gate": ("Gate projection", "Decides how much of each head's result gets through."),
    "shared_gate": ("Shared gate", "Decides how much of the shared expert's output each token gets."),
    "router": ("Router", "Scores how well each expert suits each token."),
    "dense": ("Dense", _ANY),
    "unembed": ("Unembedding", _LOGITS),
}


def _expect_rows(shape: Shape, width: int) -> None:
    expect(shape[-1].size == width and not has_heads(shape), f"rows of width {width}", shape)


@dataclass(frozen=True)
class Linear(Leaf):
    """A learned projection: x Wᵀ + b, with W stored as `outputs` × `inputs`.

    Attributes:
        inputs: The size of the input's last axis.
        outputs: The size of the output's last axis.
        bias: Whether it has the bias b.
        axis: The name of the output's last axis. Use "vocab" for a language model's logits, and "labels" for
            a classifier's.
        init_std: The standard deviation of W's random starting values.
        fixed_bias: Whether b is stored with the model but never learned.
    """

    inputs: int
    outputs: int
    bias: bool = True
    axis: str = "width"
    init_std: float = field(default=0.02, compare=False)
    fixed_bias: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        _expect_rows(inputs[0], self.inputs)
        return (*inputs[0][:-1], Axis(self.axis, self.outputs))

    def parameters(self) -> dict[str, Parameter]:
        weight = {"weight": Parameter((self.outputs, self.inputs), std=self.init_std)}
        return weight | (
            {"bias": Parameter((self.outputs,), learned=not self.fixed_bias)} if self.bias else {}
        )

    def summed_axis(self, *inputs: Shape) -> Axis:
        return inputs[0][-1]

    def describe(self, role: Role, *inputs: Shape) -> Description:
        title, explanation = _USUAL.get(self.name, ("Linear", _ANY))
        settings: dict[str, object] = {self.axis: self.outputs, "bias": self.bias}
        own = {"inputs": self.inputs, **settings}
        if self.axis in ("qkv", "query", "key", "value"):  # a group's heads already tell this size
            del settings[self.axis]
        if role == "adapter":
            title = f"LoRA {self.name}"
            explanation = "One of two small matrices whose product is learned as a change to a projection."
            settings = {"LoRA rank": self.outputs} if self.axis == "rank" else {}
        elif self.axis == "labels":
            title, explanation = "Classifier", "Gives each label a score, its logit."
        elif self.axis == "bounds":
            title = "Start and end"
            explanation = "Scores each token as the first token of the answer, and as its last."
        elif self.axis == "vocab":
            explanation, settings = _LOGITS, settings | {"tied": False}
        return Description(
            title,
            "x W + b" if self.bias else "x W",
            explanation,
            size=f"{self.inputs} → {self.outputs}",
            notes=_bias_notes(self),
            settings=settings,
            own_settings=own,
            weights=_as_in_formula(self.inputs, self.outputs, self.bias),
        )


@dataclass(frozen=True)
class Unembed(Leaf):
    """A tied output layer, which computes the logits with the token embedding table as its weight.

    Attributes:
        width: The size of the input's last axis.
        vocab: The size of the vocabulary.
        bias: Whether it has a bias of its own.
        table: The path of the Lookup whose weight it shares.
        fixed_bias: Whether that bias is stored with the model but never learned.
    """

    width: int
    vocab: int
    bias: bool = False
    table: str = "embed.tokens"
    fixed_bias: bool = False

    @property
    def tied_to(self) -> str:
        return self.table

    def shape(self, *inputs: Shape) -> Shape:
        _expect_rows(inputs[0], self.width)
        return (*inputs[0][:-1], Axis("vocab", self.vocab))

    def parameters(self) -> dict[str, Parameter]:
        weight = {"weight": Parameter((self.vocab, self.width))}
        return weight | ({"bias": Parameter((self.vocab,), learned=not self.fixed_bias)} if self.bias else {})

    def summed_axis(self, *inputs: Shape) -> Axis:
        return inputs[0][-1]

    def describe(self, role: Role, *inputs: Shape) -> Description:
        return Description(
            "Unembedding",
            "x tableᵀ + b" if self.bias else "x tableᵀ",
            _LOGITS,
            "head",
            size=f"{self.width} → {self.vocab}",
            notes=(f"tied to {self.table}", *_bias_notes(self)),
            settings={"inputs": self.width, "vocab": self.vocab, "bias": self.bias, "tied": True},
            weights=_as_in_formula(self.width, self.vocab, self.bias),
        )


def _bias_notes(leaf: Linear | Unembed) -> tuple[str, ...]:
    return ("its bias is not learned",) if leaf.bias and leaf.fixed_bias else ()


def _as_in_formula(inputs: int, outputs: int, bias: bool) -> dict[str, tuple[int, ...]]:
    """Returns the weights' shapes as pictures show them: inputs × outputs, to match the formula x W."""
    return {"weight": (inputs, outputs), "bias": (outputs,)} if bias else {"weight": (inputs, outputs)}


@dataclass(frozen=True)
class Pick(Leaf):
    """Takes one token's vector to represent the whole sequence, as a classifier does.

    Attributes:
        token: Which token to take: "first" or "last", or "mean" for the mean of them all.
    """

    token: Literal["first", "last", "mean"]

    def shape(self, *inputs: Shape) -> Shape:
        expect(inputs[0][:-1] == (TOKENS,), "tokens × width", *inputs)
        return inputs[0][1:]

    def describe(self, role: Role, *inputs: Shape) -> Description:
        if self.token == "mean":
            explanation = "The mean of the tokens' vectors stands for the whole text."
            return Description("Mean of the tokens", "mean(x)", explanation, settings={"token": self.token})
        return Description(
            f"Take the {self.token} token",
            f"x[{self.token}]",
            f"The {self.token} token's vector stands for the whole text.",
            settings={"token": self.token},
        )
