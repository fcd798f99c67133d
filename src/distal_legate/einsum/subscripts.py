"""Reads einsum's subscripts, as text or as lists, into one name for each axis."""

import operator
import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

#: In sorted order, so that numbers in a list and their letters give the same implicit output.
LETTERS = string.ascii_uppercase + string.ascii_lowercase

_ELLIPSIS = "..."
_TOKEN = re.compile(r"\.\.\.|[^ ]")


class Equation(NamedTuple):
    """The name of every axis of the operands and of the result."""

    inputs: tuple[tuple[str, ...], ...]
    output: tuple[str, ...]


def split_arguments(arguments: tuple[Any, ...]) -> tuple[str, Sequence[Any]]:
    """The subscripts as text, and the operands, from either of einsum's two forms."""
    if len(arguments) < 2:
        raise ValueError("einsum needs subscripts and at least one operand.")
    first = arguments[0]
    if isinstance(first, str):
        return first, arguments[1:]
    if isinstance(first, bytes):
        return first.decode("latin-1"), arguments[1:]
    text = ",".join([_spell(sublist) for sublist in arguments[1::2]])
    if len(arguments) % 2:
        text += "->" + _spell(arguments[-1])
    return text, arguments[:-1:2]


def parse(text: str, shapes: Sequence[tuple[int, ...]], *, may_sum_ellipsis: bool) -> Equation:
    """Expand the ellipses, and supply the output where the text leaves it implicit."""
    left, arrow, right = text.partition("->")
    terms = [_tokens(term, f"operand {n}") for n, term in enumerate(left.split(","))]
    if len(terms) != len(shapes):
        raise ValueError(
            f"Subscripts {text!r} are for {len(terms)} operand(s), and {len(shapes)} were given."
        )
    spares = [_spare_axes(term, shapes[n], n) for n, term in enumerate(terms)]
    batch = batch_names(max(spares))
    uses = Counter(token for term in terms for token in term if token != _ELLIPSIS)
    if arrow:
        output = _tokens(right, "the output")
        _check_output(output, uses)
    else:
        output = [_ELLIPSIS, *sorted(name for name in uses if uses[name] == 1)]
    if batch and _ELLIPSIS not in output and not may_sum_ellipsis:
        raise ValueError(
            f"In {text!r}, '...' stands for {len(batch)} dimension(s), so the output needs it too."
        )
    inputs = (
        _expand(term, batch[len(batch) - spare :])
        for term, spare in zip(terms, spares, strict=True)
    )
    return Equation(tuple(inputs), _expand(output, batch))


def batch_names(count: int) -> tuple[str, ...]:
    """Names for the axes of an ellipsis. They are longer than any that a user can write."""
    return tuple(f"b{axis}" for axis in range(count))


def _spell(sublist: Any) -> str:
    try:
        labels = iter(sublist)
    except TypeError:
        raise TypeError(
            "einsum takes a string and then the operands, or each operand and then a list of its "
            f"subscripts. Where a list should be, found {type(sublist).__name__}."
        ) from None
    text = ""
    for label in labels:
        if label is Ellipsis:
            text += _ELLIPSIS
            continue
        number = label if type(label) is int else _as_integer(label)
        if not 0 <= number < len(LETTERS):
            raise ValueError(f"Subscript {number} is outside the range 0 to {len(LETTERS) - 1}.")
        text += LETTERS[number]
    return text


def _as_integer(label: Any) -> int:
    if isinstance(label, bool) or not hasattr(label, "__index__"):
        raise TypeError(f"A subscript in a list must be an integer or Ellipsis, not {label!r}.")
    return operator.index(label)


def _tokens(term: str, owner: str) -> list[str]:
    tokens: list[str] = _TOKEN.findall(term)
    for token in tokens:
        if token != _ELLIPSIS and token not in LETTERS:
            raise ValueError(
                f"Subscripts {term!r} of {owner} have {token!r}, which is not a letter or '...'."
            )
    if tokens.count(_ELLIPSIS) > 1:
        raise ValueError(f"Subscripts {term!r} of {owner} have more than one '...'.")
    return tokens


def _spare_axes(term: list[str], shape: tuple[int, ...], position: int) -> int:
    """How many axes the term's ellipsis stands for."""
    has_ellipsis = _ELLIPSIS in term
    spare = len(shape) - (len(term) - has_ellipsis)
    if spare < 0 or (spare and not has_ellipsis):
        raise ValueError(
            f"Operand {position} has {len(shape)} dimension(s), shape {shape}, and its subscripts "
            f"{''.join(term)!r} name {len(shape) - spare}."
        )
    return spare


def _check_output(output: list[str], uses: Counter[str]) -> None:
    for name in output:
        if output.count(name) > 1:
            raise ValueError(f"Label {name!r} is in the output more than once.")
        if name != _ELLIPSIS and name not in uses:
            raise ValueError(f"Label {name!r} is in the output, but in no operand.")


def _expand(term: list[str], batch: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for token in term for name in (batch if token == _ELLIPSIS else (token,)))
