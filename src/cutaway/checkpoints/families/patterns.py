"""A config's lists of layers, such as `layer_types`, as a Recipe's pattern and routing, and back."""

from collections.abc import Mapping, Sequence

from cutaway.architecture.pattern import spell_pattern
from cutaway.architecture.recipe import Recipe
from cutaway.checkpoints.families.family import Config, Settings
from cutaway.errors import CutawayError, check_choice, check_count, quoted
from cutaway.io.limits import MAX_SIZE

# The kind of block for each of a family's layer types.
SLIDING = {"full_attention": "global", "sliding_attention": "local"}
CHUNKED = {"full_attention": "global", "chunked_attention": "local"}
LINEAR = {"full_attention": "global", "linear_attention": "linear"}
_WITHOUT_ROPE = {"global": "nope", "local": "local-nope"}


def count(config: Config, key: str, default: int, least: int = 1) -> int:
    value = default if config.get(key) is None else config[key]
    check_count(key, value, least, MAX_SIZE)
    return int(value)


def switch(config: Config, key: str, default: bool) -> bool:
    """Early configs write some switches as numbers, and null turns one off."""
    if (value := config.get(key, default)) is not None and not isinstance(value, int):
        raise CutawayError(f"{key} must be true or false, not {quoted(value)}.")
    return bool(value)


def every(period: int, layers: int, rare: str, usual: str) -> list[str]:
    """Returns a list in which the last of each `period` layers is `rare`."""
    return [usual if (number + 1) % period else rare for number in range(layers)]


def layer_kinds(config: Config, types: Mapping[str, str], default: list[str]) -> list[str]:
    """Returns each block's kind according to `layer_types`, or else the default."""
    given = per_layer(config, "layer_types", len(default))
    for one in given:
        check_choice("Each of layer_types", one, types)
    return [types[str(one)] for one in given] or default


def per_layer(config: Config, key: str, layers: int) -> list[object]:
    """Returns a list that has an entry for each layer. It is empty if the config gives none."""
    given = config.get(key) or []
    if not isinstance(given, list) or 0 < len(given) < layers:
        raise CutawayError(
            f"{key} must be a list with an entry for each of {layers} layers, not {quoted(given)}."
        )
    return given[:layers]


def rope_layers(config: Config, layers: int) -> list[bool]:
    """Returns whether each layer has RoPE. Despite its name, that is what `no_rope_layers` holds."""
    period = count(config, "no_rope_layer_interval", 4)
    usual = [bool((number + 1) % period) for number in range(layers)]
    given = per_layer(config, "no_rope_layers", layers)
    if not all(one in (0, 1) for one in given):
        raise CutawayError(f"no_rope_layers must hold only 0 and 1, not {quoted(given)}.")
    return [bool(one) for one in given] or usual


def pattern(recipe: Recipe, kinds: Sequence[str], has_rope: Sequence[bool] = ()) -> Settings:
    """With no window, a local layer is a global one."""
    kinds = [kind if kind != "local" or recipe.attention.window else "global" for kind in kinds]
    if has_rope:
        kinds = [kind if own else _WITHOUT_ROPE[kind] for kind, own in zip(kinds, has_rope, strict=True)]
    return {"pattern": spell_pattern(kinds)}


def write_layer_types(recipe: Recipe, types: Mapping[str, str]) -> Config:
    """A kind that the family lacks is written as full attention, so it does not read back as the same."""
    names = {kind: name for name, kind in types.items()}
    return {
        "layer_types": [
            names.get(kind.removesuffix("-nope"), "full_attention") for kind in recipe.block_kinds
        ]
    }


def write_rope_layers(recipe: Recipe) -> Config:
    return {"no_rope_layers": [int(not kind.endswith("nope")) for kind in recipe.block_kinds]}


def routing(recipe: Recipe, routed: Sequence[int]) -> Settings:
    """Returns the settings with which just those blocks have experts."""
    if not routed:
        return {"routing.first": recipe.layers}
    first, step = routed[0], routed[1] - routed[0] if len(routed) > 1 else max(1, recipe.layers - routed[0])
    if list(routed) != list(range(first, recipe.layers, step)):
        raise CutawayError(
            f"The layers with experts must be evenly spaced up to the last, but are {quoted(list(routed))}."
        )
    return {"routing.first": first, "routing.every": step}


def listed_layers(config: Config, key: str) -> list[object]:
    if not isinstance(given := config.get(key) or [], list):
        raise CutawayError(f"{key} must be a list of layers, not {quoted(given)}.")
    for number in given:
        check_count(f"Each of {key}", number, 0)
    return given


def dense_width(recipe: Recipe) -> int:
    return recipe.routing.dense_width or recipe.ffn_width
