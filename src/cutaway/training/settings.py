"""The options of train, in three groups: how the files are read, the plan of training, and the hardware."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, TypedDict, TypeVar

from cutaway.architecture.fields import check_field, field_types, strip_optional
from cutaway.errors import check_count, check_number, check_options

Objective = Literal["causal", "masked", "classify", "chat"]
Settings = TypeVar("Settings")

UNITS: dict[Objective, str] = {
    "causal": "tokens",
    "masked": "tokens",
    "classify": "rows",
    "chat": "conversations",
}
_MAY_BE_ZERO = {"warmup", "seed", "weight_decay", "balance"}


class Options(TypedDict, total=False):
    """The keyword arguments of train. One that is left out, or None, is chosen to suit the model and data."""

    objective: str | None
    from_scratch: bool | None
    tokenizer: str | os.PathLike[str] | None
    steps: int | None
    batch_size: int | None
    tokens: int | None
    truncate: bool | None
    optimizer: str | None
    lr: float | None
    warmup: int | None
    weight_decay: float | None
    balance: float | None
    seed: int | None
    column: str | None
    pair_column: str | None
    label_column: str | None
    encoding: str | None
    device: str | None
    threads: int | None
    precision: str | None
    parallel: str | None
    micro_batch: int | None
    recompute: bool | None
    compile: bool | None
    save_every: int | None


@dataclass(frozen=True)
class Reading:
    """Which columns of the files to read, and their encoding. None means that it is found from the file."""

    column: str | None = None
    pair_column: str | None = None
    label_column: str | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class Plan:
    """The settings that decide a run's result. They are stored, and cannot change when it is resumed."""

    objective: Objective
    from_scratch: bool
    tokenizer: str | None  # char, bpe or a model's name; None is the model's own
    steps: int
    batch_size: int  # examples in a step, over all ranks
    tokens: int  # in a window of text, or at most in a conversation or a chunk of a row
    optimizer: Literal["muon", "adamw"]
    lr: float
    warmup: int
    weight_decay: float
    balance: float = 0.01  # the weight of a mixture's balance term
    seed: int = 0
    truncate: bool = False  # whether a row or conversation is cut to `tokens`


@dataclass(frozen=True)
class Hardware:
    """How a run is carried out. These settings may change when it is resumed."""

    device: str | None = None
    threads: int | None = None
    precision: Literal["exact", "bfloat16"] | None = None
    parallel: Literal["ddp", "fsdp"] = "ddp"
    micro_batch: int | None = None
    recompute: bool = False
    compile: bool = False
    save_every: int | None = None


def checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, as plain values of their fields' types."""
    kinds = field_types(Reading) | field_types(Plan) | field_types(Hardware)
    check_options(options, kinds)
    return {
        name: _checked(name, value, strip_optional(kinds[name])[0])
        for name, value in options.items()
        if value is not None
    }


def _checked(name: str, value: Any, kind: Any) -> Any:
    if kind is int:
        check_count(name, value, 0 if name in _MAY_BE_ZERO else 1)
        return int(value)
    if kind is float:
        check_number(name, value, 0 if name in _MAY_BE_ZERO else None)
        return float(value)
    if name == "device" or isinstance(value, os.PathLike):
        value = str(value)
    check_field(name, value, kind)
    return value


def picked(record: type[Settings], values: Mapping[str, Any]) -> Settings:
    """Builds one group of settings, from those of the values that belong to it."""
    names = {field.name for field in fields(record)}  # type: ignore[arg-type]
    return record(**{name: value for name, value in values.items() if name in names})
