"""Declares each setting once, with its type, default, check and help.

A group of settings is a TypedDict, in which each key's type is annotated with a `Setting`:

    class Options(TypedDict, total=False):
        top_p: Annotated[float, Setting("Keep the likeliest tokens...", default=0.95, minimum=0, maximum=1)]

A function that takes `**options: Unpack[Options]` gets its static types from that. The rest follows too:
`checked` below makes the checks, cli/options.py the flags, server/schemas.py the fields of a request, and
scripts/api_reference.py the table in the API reference.

A module that declares settings must import nothing slow, since `cutaway --help` reads it.
"""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin

from cutaway.errors import CutawayError, check_choice, check_count, check_number, check_options, quoted

Group = TypeVar("Group", bound=Mapping[str, Any])


@dataclass(frozen=True)
class Setting:
    """What is declared about a setting, apart from its name and type, which `settings_of` fills in.

    A setting that belongs to no group gives its own `name` and `kind`.

    Attributes:
        help: What it does, for a user. Write another setting's name in backticks.
        default: Its value when it is left out. If that is None, say in the help what None means.
        minimum: The least that a number may be. Without it, a number must be above 0.
        maximum: The most that a number may be.
        check: Takes the place of the type's own check. It raises CutawayError, or returns the value to use.
        metavar: What stands for the value in the command's help, if N, X, NAME or the choices will not do.
        python_only: Whether it has a type that neither a flag nor a request can spell in the usual way.
    """

    help: str
    default: Any = None
    minimum: float | None = None
    maximum: float | None = None
    check: Callable[[Any], Any] | None = None
    metavar: str | None = None
    python_only: bool = False

    name: str = ""
    kind: Any = None  # its type, without any `| None`
    optional: bool = False  # whether its type allows None, which then stands for the default

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.kind) if get_origin(self.kind) is Literal else ()

    def checked(self, value: Any) -> Any:
        """The value as a plain one of the setting's type: NumPy's integers become int, for example."""
        if value is None and (self.optional or self.kind is bool):
            return self.default
        if self.check:
            return self.check(value)
        name = f"`{self.name}`"  # in backticks, so that a command spells it as its flag
        if self.kind is int:
            maximum = None if self.maximum is None else int(self.maximum)
            check_count(name, value, 1 if self.minimum is None else int(self.minimum), maximum)
        elif self.kind is float:
            check_number(name, value, self.minimum, math.inf if self.maximum is None else self.maximum)
        elif self.kind is bool:
            if not (isinstance(value, Hashable) and value in (True, False)):
                raise CutawayError(f"{name} must be true or false, not {quoted(value)}.")
        elif self.choices:
            check_choice(name, value, self.choices)
        elif self.kind is str and not isinstance(value, str):
            raise CutawayError(f"{name} must be text, not {quoted(value)}.")
        return self.kind(value) if self.kind in (int, float, bool) else value


@cache
def settings_of(group: type) -> Mapping[str, Setting]:
    """The settings that a TypedDict declares, by name, in order."""
    settings = {}
    for name, annotation in group.__annotations__.items():
        kind, setting = get_args(annotation)
        arms = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
        others = [arm for arm in arms if arm is not NoneType]
        plain = others[0] if len(others) == 1 else kind
        settings[name] = replace(setting, name=name, kind=plain, optional=NoneType in arms)
    return settings


def checked(group: type[Group], given: Mapping[str, Any]) -> Group:
    """Every setting of a group: the given ones, checked, and the defaults of the rest."""
    settings = settings_of(group)
    check_options(given, settings)
    defaults = {name: setting.default for name, setting in settings.items()}
    return cast(Group, defaults | {name: settings[name].checked(value) for name, value in given.items()})
