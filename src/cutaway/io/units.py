"""Writes numbers for people. Sizes get three figures and decimal prefixes: a kB is 1,000 bytes."""

from collections.abc import Sequence


def _scaled(value: float, units: Sequence[str]) -> str:
    value = float(f"{value:.3g}")
    for unit in units[:-1]:
        if value < 1000:
            return f"{value:g}{unit}"
        value /= 1000
    return f"{value:,g}{units[-1]}"


def spell_count(count: float) -> str:
    return _scaled(count, ("", "K", "M", "B", "T"))


def spell_bytes(count: float) -> str:
    return _scaled(count, [f" {prefix}B" for prefix in ("", *"kMGTP")])


def spell_flops(count: float) -> str:
    return _scaled(count, [f" {prefix}FLOP" for prefix in ("", *"kMGTPE")])


def spell_seconds(seconds: float) -> str:
    return _scaled(seconds * 1e6, (" µs", " ms", " s"))


def spell_number(value: float) -> str:
    """A setting such as an epsilon or a RoPE base: whole numbers in full, and others to six figures."""
    return f"{value:,.0f}" if value == int(value) and abs(value) < 1e12 else f"{value:.6g}"


def counted(count: int, noun: str) -> str:
    """A number and its noun, as in "1 head" or "12 heads", which stay on one line."""
    return unbroken(f"{count} {noun}{'' if count == 1 else 's'}")


def unbroken(text: str) -> str:
    """The text, with spaces at which no line will break."""
    return text.replace(" ", "\N{NO-BREAK SPACE}")
