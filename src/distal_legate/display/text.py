"""Quantities and names, as tables and figures write them."""

from collections.abc import Iterable

from distal_legate.notation.index import printable

_LONGEST_LABEL = 32


def size_text(size: float) -> str:
    return _scaled(size, ("B", "kB", "MB", "GB", "TB", "PB", "EB"))


def flops_text(flops: float) -> str:
    return _scaled(flops, ("flop", "kflop", "Mflop", "Gflop", "Tflop", "Pflop", "Eflop"))


def seconds_text(seconds: float) -> str:
    return _scaled(seconds * 1e9, ("ns", "µs", "ms", "s")) if seconds else "0 s"


def count_text(count: float) -> str:
    return f"{count:,.0f}" if count < 1e8 else f"{count:.3g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def grid_text(extents: Iterable[int | str]) -> str:
    return " x ".join(map(str, extents))


def label(text: str, longest: int = _LONGEST_LABEL) -> str:
    """One line that leaves room for the figure around it."""
    line = printable(text).replace("\n", " ")
    return line if len(line) <= longest else line[: longest - 1] + "…"


def _scaled(value: float, units: tuple[str, ...]) -> str:
    power = 0
    while float(f"{value:.3g}") >= 1000 and power < len(units) - 1:
        value, power = value / 1000, power + 1
    return f"{float(f'{value:.3g}'):g} {units[power]}"
