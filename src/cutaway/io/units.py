"""Large and small quantities in three figures. Prefixes are decimal: a kB is 1,000 bytes."""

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
