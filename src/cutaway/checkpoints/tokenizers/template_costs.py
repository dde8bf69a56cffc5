"""What each of Jinja's filters, tests, methods and operators costs, worked out before it runs.

Python cannot interrupt `"x".center(10**10)`, so a call that would pass the budget must never begin.
Filters, tests and methods that share a name cost the same, and share a row here.
"""

import math
import re
import string
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any

from cutaway.checkpoints.tokenizers.template_budget import COPIED_PER_STEP, Budget


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These take the same time whatever they are applied to.
CONSTANT_FILTERS = _names("abs count d default first items last length")
CONSTANT_TESTS = _names(
    """boolean callable defined escaped false float integer iterable mapping none number sameas sequence
    string true undefined"""
)
_LOOKING_UP = _names("attr get items keys values")
# These go through the items one at a time, in Python, without looking inside them.
_ITERATING = _names("batch list map reject rejectattr reverse select selectattr slice")
# These do look inside.
_ITERATING_AND_READING = _names("dictsort groupby join max min sort sum title unique urlencode wordcount")
# These read their arguments once, at the speed of C.
_READING = _names(
    """!= < <= == > >= capitalize casefold center copy count divisibleby e endswith eq equalto escape
    even filter find float forceescape format format_map ge greaterthan gt in indent index int isalnum isalpha
    isascii isdecimal isdigit islower isnumeric isspace istitle isupper le lessthan ljust lower lt ne odd
    partition removeprefix removesuffix replace rjust safe split splitlines startswith str.format string
    swapcase test tojson truncate upper zfill"""
)
# For each character of the text, these may go through the whole of their argument.
_SEARCHING = _names("lstrip rfind rindex rpartition rsplit rstrip strip trim")

_BYTES_PER_PIECE = 16  # what a short string takes, in the budget's characters


def pay_for_call(
    budget: Budget, name: str, subject: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> None:
    """`subject` is what the filter or test is applied to, or the object whose method is called."""
    rest = [*args, *kwargs.values()]
    rest_length = sum(map(budget.read, rest))
    if name in _LOOKING_UP:
        return
    if name in _ITERATING or name in _ITERATING_AND_READING:
        items = len(subject) if isinstance(subject, Sized) else 0
        budget.spend(items * (4 + rest_length // 8))
        budget.allow(items * (2 if isinstance(subject, str) else 1))
        length = items if name in _ITERATING else budget.read(subject)
    else:
        length = budget.read(subject)
        if name in _SEARCHING:
            budget.spend(length * rest_length // COPIED_PER_STEP)
        elif name not in _READING:
            # No real template uses the others on much text, so the worst is assumed of them.
            worst = (length + 1) * math.prod(1 + max(budget.measure(one), _number(one)) for one in rest)
            budget.allow(worst)
            budget.spend(worst + length * length // 64)
            if name == "round":  # it raises ten to the power of its argument
                budget.allow_bits(4 * _largest(rest))
    if name in _RESULT_LENGTHS:
        budget.allow(_RESULT_LENGTHS[name](budget, subject, length, rest))


def pay_for_operator(budget: Budget, operator: str, left: Any, right: Any) -> None:
    if operator == "+":
        if isinstance(left, Sized) and isinstance(right, Sized):
            budget.allow(len(left) + len(right))
    elif operator == "*":
        for repeated, times in ((left, right), (right, left)):
            if isinstance(repeated, Sized) and isinstance(times, int):
                budget.allow(len(repeated) * times)
    elif operator == "**":
        if isinstance(left, int) and isinstance(right, int):
            budget.allow_bits((left.bit_length() - 1) * right)
    elif not isinstance(left, int | float):  # % formats a text, and - takes one set of keys from another
        pay_for_call(budget, "format", left, [right], {})


def _number(value: object) -> int:
    return abs(value) if isinstance(value, int) else 0


def _largest(values: Sequence[Any]) -> int:
    return max(map(_number, values), default=0)


def _padded(budget: Budget, subject: Any, length: int, rest: list[Any]) -> float:
    return length + _largest(rest)


def _indented(budget: Budget, subject: Any, length: int, rest: list[Any]) -> float:
    budget.spend(lines := len(str(subject).splitlines()) + 1)
    return length + lines * (4 + _largest(rest) + budget.measure(rest))


def _replaced(budget: Budget, subject: Any, length: int, rest: list[Any]) -> float:
    # As keywords, the old text and the new one may come in either order.
    texts = [str(one) for one in rest]
    text = str(subject)
    return length + max(
        (
            text.count(old) * len(new)
            for place, old in enumerate(texts[:3])
            for new in texts[:place] + texts[place + 1 : 3]
        ),
        default=0,
    )


def _joined(budget: Budget, subject: Any, length: int, rest: list[Any]) -> float:
    return length + (len(subject) if isinstance(subject, Sized) else 0) * sum(map(budget.measure, rest))


def _summed(budget: Budget, subject: Any, length: int, rest: list[Any]) -> float:
    if isinstance(subject, Sized):  # each sum of two lists copies both
        budget.spend(len(subject) * (length + budget.measure(rest)) // 128 if rest else 0)
    return length


def _split(budget: Budget, subject: Any, length: int, rest: list[Any]) -> float:
    """It returns what the pieces would weigh, since a short string takes far more than its characters."""
    if not isinstance(subject, str):
        return length * _BYTES_PER_PIECE
    separators = [one for one in rest if isinstance(one, str)]
    return _BYTES_PER_PIECE * (subject.count(separators[0]) if separators else length // 4)


def _formatted(budget: Budget, subject: Any, length: int, rest: list[Any]) -> float:
    """For `%`, and the filter that stands for it."""
    budget.spend(length)
    # What follows a % sign, or the bracket that closes a field's name, may be a width and a precision.
    fields = re.findall(r"[%)][-+ #0]*([\d*]*)\.?0*([\d*]*)", str(subject))
    given = _largest([one for value in rest for one in (value if isinstance(value, tuple) else [value])])
    widths = sum(given if "*" in part else int(part[:18] or 0) for field in fields for part in field)
    return length + widths + len(fields) * max(map(budget.measure, rest), default=0)


def _brace_formatted(budget: Budget, subject: Any, length: int, rest: list[Any]) -> float:
    """For `str.format`."""
    budget.spend(length)
    specs = [spec for _, _, spec, _ in string.Formatter().parse(subject) if spec is not None]
    longest = max(map(budget.measure, rest), default=0)
    # A field inside a field takes its digits from the arguments.
    digits = max((longest if isinstance(one, Sized) else len(str(one)) for one in rest), default=0)
    widths = sum(10 ** min(18, len(re.findall(r"\d", spec)) + spec.count("{") * digits) for spec in specs)
    return length + widths + len(specs) * longest


def _as_json(budget: Budget, subject: Any, length: int, rest: list[Any]) -> float:
    def lines(value: Any, depth: int) -> int:
        """How many lines it takes, each counted once for each level of its indentation."""
        parts = value.values() if isinstance(value, Mapping) else value
        inside = parts if isinstance(value, Mapping | list | tuple) else ()
        return 2 * depth + sum(lines(part, depth + 1) for part in inside)

    return length + (lines(subject, 1) * (_largest(rest) + sum(map(budget.measure, rest))) if rest else 0)


# The calls whose result can be many times longer than their arguments.
_RESULT_LENGTHS: dict[str, Callable[[Budget, Any, int, list[Any]], float]] = {
    **dict.fromkeys(("batch", "center", "ljust", "rjust", "slice", "zfill"), _padded),
    **dict.fromkeys(("divisibleby", "even", "format", "odd"), _formatted),  # the tests use %
    **dict.fromkeys(("str.format", "format_map"), _brace_formatted),
    **dict.fromkeys(("rsplit", "split", "splitlines"), _split),
    "indent": _indented,
    "join": _joined,
    "replace": _replaced,
    "sum": _summed,
    "tojson": _as_json,
}
