"""The Recipe: the settings from which a standard transformer is built, and how they are changed."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, Literal, get_args, get_origin

from cutaway.architecture.fields import check_fields, field_types, strip_optional
from cutaway.architecture.leaves import Rotation
from cutaway.errors import CutawayError, quoted, suggest
from cutaway.io.limits import MAX_LABELS, MAX_LAYERS

NormPlacement = Literal["pre", "post", "residual-after-norm"]
Head = Literal["next-token", "masked", "classify", "tokens", "answer", "none"]
Positions = Literal["learned", "sinusoidal", "rope", "relative", "alibi", "none"]
ActivationName = Literal["gelu", "gelu-tanh", "relu", "silu"]

FOLLOW: Any = None  # marks a field whose default is computed from other fields, by _DEFAULTS


@dataclass(frozen=True)
class EmbeddingSettings:
    norm: bool = False  # normalise the summed embeddings, as BERT does
    position_offset: int = 0  # RoBERTa's first position is row 2
    interleaved: bool = True  # whether sinusoids alternate sines and cosines; Marian's sines all come first


@dataclass(frozen=True)
class EncoderSettings:
    """An encoder-decoder's encoder. A setting of None, like all those not listed, follows the decoder's."""

    layers: int = 0  # 0 for a model with no encoder
    heads: int | None = None
    kv_heads: int | None = None
    head_size: int | None = None
    ffn_width: int | None = None
    gated: bool | None = None
    activation: ActivationName | None = None
    norm_placement: NormPlacement | None = None
    positions: Positions | None = None
    tied: bool = True  # whether it shares the decoder's table of tokens


@dataclass(frozen=True)
class AttentionSettings:
    window: int | None = None  # how many tokens a query sees, itself included
    window_from: int = 0  # the first block that has the window
    qk_norm: bool = False
    qkv_bias: bool | None = None  # None takes the Recipe's `bias`
    out_bias: bool | None = None
    relative_bias: bool = False  # adds the bias of `positions="relative"` to any other positions, as in MPNet


@dataclass(frozen=True)
class RelativeSettings:
    buckets: int = 32
    max_distance: int = 128


@dataclass(frozen=True)
class RoutingSettings:
    normalize: bool = True  # rescale the chosen experts' weights to sum to 1


@dataclass(frozen=True)
class Multipliers:
    embedding: float = 1.0
    attention: float | None = None  # None is 1 / √head_size
    residual: float = 1.0
    logits: float = 1.0


@dataclass(frozen=True)
class ClassifierSettings:
    labels: tuple[str, ...] = ("LABEL_0", "LABEL_1")
    problem: Literal["single-label", "multi-label", "regression"] | None = None
    # the activation of an extra dense layer before the output layer
    pooler: Literal["tanh", "relu", "none"] = "none"


@dataclass(frozen=True)
class Recipe:
    """A transformer in a few settings. The defaults are GPT-2's, without its dropout."""

    layers: int = 12
    width: int = 768
    heads: int = 12
    kv_heads: int = FOLLOW
    head_size: int = FOLLOW
    ffn_width: int = FOLLOW
    vocab: int = 50257
    context: int = 1024
    segments: int = 0
    causal: bool = True
    gated: bool = False
    bias: bool = True
    tied: bool = True
    norm_placement: NormPlacement = "pre"
    final_norm: bool = FOLLOW
    norm: Literal["layer", "rms", "none"] = "layer"
    epsilon: float = 1e-5
    positions: Positions = "learned"
    activation: ActivationName = "gelu-tanh"
    experts: int = 0
    active_experts: int = FOLLOW
    lora_rank: int = 0
    dropout: float = 0.0
    head: Head = "next-token"
    logit_bias: bool = False  # a stored bias on the next-token logits, never learned, as in BART and Marian
    encoder: EncoderSettings = EncoderSettings()
    embedding: EmbeddingSettings = EmbeddingSettings()
    attention: AttentionSettings = AttentionSettings()
    rope: Rotation = Rotation()
    relative: RelativeSettings = RelativeSettings()
    routing: RoutingSettings = RoutingSettings()
    multipliers: Multipliers = Multipliers()
    classifier: ClassifierSettings = ClassifierSettings()

    def __post_init__(self) -> None:
        check_fields(self, skip=[name for name in _DEFAULTS if getattr(self, name) is FOLLOW])
        if self.head_size is FOLLOW and self.width % self.heads:
            raise CutawayError(
                f"A width of {self.width} does not divide into {self.heads} heads. "
                "Change one of them, or set head_size."
            )
        for name, default in _DEFAULTS.items():
            if getattr(self, name) is FOLLOW:
                object.__setattr__(self, name, default(self))
        if fault := self._conflict():
            raise CutawayError(fault)

    def _conflict(self) -> str | None:
        if self.layers > MAX_LAYERS:
            return f"A model can have at most {MAX_LAYERS:,} layers, not {self.layers:,}."
        if self.heads % self.kv_heads:
            return f"{self.heads} heads cannot share {self.kv_heads} kv_heads equally. Use a divisor."
        if self.experts and self.active_experts > self.experts:
            return f"active_experts is {self.active_experts}, but there are only {self.experts} experts."
        if self.positions == "rope" and self.head_size % 2:
            return f"RoPE turns columns in pairs, so head_size must be even, not {self.head_size}."
        if self.rope.scaling == "llama3" and self.rope.high <= self.rope.low:
            return f"rope.high ({self.rope.high}) must be above rope.low ({self.rope.low})."
        if self.attention.window and not self.causal:
            return "attention.window needs causal=true."
        if not 0 < len(self.classifier.labels) <= MAX_LABELS:
            return f"classifier.labels must name from 1 to {MAX_LABELS:,} labels."
        return self._encoder_conflict() if self.encoder.layers else None

    def _encoder_conflict(self) -> str | None:
        if not self.causal or self.segments or self.head not in ("next-token", "classify", "none"):
            return (
                "A model with encoder.layers needs causal=true, segments=0, and a head of next-token, "
                "classify or none."
            )
        try:
            self.of_encoder()
        except CutawayError as error:
            return f"In the encoder: {error}"
        return None

    @property
    def has_relative_bias(self) -> bool:
        """Whether attention adds a learned bias for each distance."""
        return self.positions == "relative" or self.attention.relative_bias

    def of_encoder(self) -> "Recipe":
        """Returns the settings of an encoder-decoder's encoder, as those of a model with no head."""
        own = {name: value for name, value in vars(self.encoder).items() if value is not None}
        return self.changed(
            own | {"encoder.layers": 0, "causal": False, "attention.window": None, "head": "none"}
        )

    def settings(self) -> dict[str, Any]:
        """Returns every setting under its dotted name, in the form that `changed` takes."""
        flat: dict[str, Any] = {}
        for name, value in vars(self).items():
            if is_dataclass(value):
                flat |= {f"{name}.{inner}": item for inner, item in vars(value).items()}
            else:
                flat[name] = value
        return flat

    def ignores(self, setting: str) -> str | None:
        """Returns the reason why a setting has no effect, such as "no experts", or None if it has one."""
        group = setting.partition(".")[0]
        used = {self.positions, self.encoder.positions if self.encoder.layers else None}
        needs = {"rope": "rope", "embedding.interleaved": "sinusoidal"}
        if not self.attention.relative_bias:
            needs["relative"] = "relative"
        if (needed := needs.get(group) or needs.get(setting)) and needed not in used:
            return f"{self.positions} positions, not {needed}"
        if group == "encoder" and setting != "encoder.layers" and not self.encoder.layers:
            return "no encoder"
        if setting == "logit_bias" and self.head != "next-token":
            return f"head={self.head}"
        if self.norm == "none" and setting in (
            "epsilon",
            "final_norm",
            "embedding.norm",
            "attention.qk_norm",
        ):
            return "norm=none"
        return "no experts" if group in ("routing", "active_experts") and not self.experts else None

    def changed(self, changes: Mapping[str, object]) -> "Recipe":
        """Returns a copy with some settings replaced. Values may be text, as typed on a command line.

        A setting whose default is computed from others is computed again, unless it had been set to something
        else. For example, changing `width` also changes a default `ffn_width`.
        """
        values: dict[str, Any] = {
            name: FOLLOW for name, default in _DEFAULTS.items() if getattr(self, name) == default(self)
        }
        for key, value in changes.items():
            parsed = _parse(value, self._type_of(key))
            group, _, name = key.rpartition(".")
            if group:
                values[group] = replace(values.get(group, getattr(self, group)), **{name: parsed})
            else:
                values[name] = parsed
        return replace(self, **values)

    def _type_of(self, key: str) -> Any:
        known = self.settings()
        if key not in known:
            nested = [name for name in known if key in name.split(".")]
            hint = f" Did you mean {' or '.join(nested)}?" if nested else suggest(key, known)
            fields = f" Its fields are {', '.join(known)}."
            raise CutawayError(f"A Recipe has no field {quoted(key)}.{hint or fields}")
        kind: Any = Recipe
        for part in key.split("."):
            kind = field_types(kind)[part]
        return kind


_DEFAULTS: dict[str, Callable[[Recipe], object]] = {
    "kv_heads": lambda recipe: recipe.heads,
    "head_size": lambda recipe: None if recipe.width % recipe.heads else recipe.width // recipe.heads,
    "ffn_width": lambda recipe: 4 * recipe.width,
    "final_norm": lambda recipe: recipe.norm_placement != "post",
    "active_experts": lambda recipe: 1 if recipe.experts == 1 else 2,
}


_GATED = {"swiglu": "silu", "geglu": "gelu", "reglu": "relu"}


def _parse(value: object, annotation: Any) -> object:
    """Converts text to a field's type. Text that does not convert is left for the Recipe to refuse."""
    kind, optional = strip_optional(annotation)
    if isinstance(value, list):
        return tuple(value)
    if not isinstance(value, str):
        return value
    word = value.strip().lower()
    if word in _GATED and "silu" in get_args(kind):
        raise CutawayError(f"{value} is a gated network. Write activation={_GATED[word]},gated=true.")
    if optional and word == "none" and word not in get_args(kind):
        return None
    if get_origin(kind) is tuple:
        # A shell needs quotes around a|b, and they are still there when the same words are used in Python.
        is_quoted = value.startswith("'") and value.endswith("'") and value.count("'") == 2
        return tuple((value[1:-1] if is_quoted else value).split("|"))
    if kind is bool:
        return {"true": True, "false": False}.get(word, value)
    if kind in (int, float):
        with suppress(ValueError):
            return kind(word)
    return word
