"""Stand-ins for a level's arrays and positions, through which its own methods write CUDA."""

from typing import Any

import numpy as np


def _infix(symbol: str) -> Any:
    return lambda left, right: Text(f"({left} {symbol} {right})")


class Text:
    """An integer, or an array of them."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text

    def __getitem__(self, position: Any) -> "Text":
        return Text(f"{self}[{position}]")

    __add__, __sub__, __mul__, __floordiv__, __mod__ = map(_infix, "+-*/%")


class Starts(Text):
    """A level's `pos`, of which only the parents from `lo` to `hi` are searched."""

    def __init__(self, text: str, lo: str, hi: str) -> None:
        super().__init__(text)
        self._limits = f"{lo}, {hi}"

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        if function is not np.searchsorted or arguments[2:] != ("right",):
            return NotImplemented
        return Text(f"(parent({self}, {self._limits}, {arguments[1]}) + 1)")
