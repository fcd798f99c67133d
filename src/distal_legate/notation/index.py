"""Index variables."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Index:
    """An index variable. Two with the same name are the same variable."""

    name: str

    def __repr__(self) -> str:
        return self.name


def indices(names: str) -> tuple[Index, ...]:
    """One index for each name in `names`, which blanks or commas separate.

    Example:
        >>> i, j = dl.indices("i j")
        >>> A, y = dl.tensor([[1.0, 2.0], [3.0, 4.0]]), dl.zeros(2)
        >>> y[i] = A[i, j]
        >>> y.tolist()
        [3.0, 7.0]
    """
    if not isinstance(names, str):
        raise TypeError(f'indices takes one text such as "i j k", not {names!r}.')
    words = names.replace(",", " ").split()
    if not words:
        raise ValueError(f'indices({names!r}) names no index. Write, say, indices("i j k").')
    if repeated := [word for at, word in enumerate(words) if word in words[:at]]:
        raise ValueError(f"indices({names!r}) names {repeated[0]} twice.")
    return tuple(Index(word) for word in words)


def distinct(group: Iterable[Index]) -> tuple[Index, ...]:
    """Each index once, in order of first appearance."""
    return tuple(dict.fromkeys(group))


def listed(group: Iterable[object]) -> str:
    return ", ".join(map(str, group))


def printable(text: str) -> str:
    """With control characters spelt out, since a terminal would obey them. Lines stay lines."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
