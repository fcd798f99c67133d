"""Binds an equation to the shapes of its operands, which gives the compiler's `Problem`."""

import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from distal_legate.einsum.problem import Problem
from distal_legate.einsum.subscripts import Equation
from distal_legate.notation.dtypes import DType, storable
from distal_legate.scheduling.paths import DEFAULT_SEARCH, Search, choose_path

Shape: TypeAlias = tuple[int, ...]
#: All that planning needs of an array, as a key for caches.
Form: TypeAlias = tuple[Shape, DType]

_MOST_DIMENSIONS = 64


def bind(
    equation: Equation,
    shapes: Sequence[Shape],
    dtype: DType,
    out_shape: Shape | None = None,
    search: Search = DEFAULT_SEARCH,
) -> Problem:
    """Check the sizes and resolve broadcasting. Labels are numbered from the output's, in order."""
    if len(equation.output) > _MOST_DIMENSIONS:
        raise ValueError(
            f"The result would have {len(equation.output)} dimensions, over {_MOST_DIMENSIONS}."
        )
    sizes = _broadcast_sizes(equation, shapes)
    if out_shape is not None:
        sizes |= _out_sizes(equation.output, sizes, out_shape)
    names = [*equation.output, *sorted(sizes.keys() - set(equation.output))]
    labels = {name: label for label, name in enumerate(names)}

    def label_of(name: str, size: int, position: int) -> int:
        if size != sizes[name]:
            name = f"{name}_{position}"
            sizes[name] = 1
        return labels.setdefault(name, len(labels))

    inputs = tuple(
        tuple(label_of(*axis, position) for axis in zip(term, shapes[position], strict=True))
        for position, term in enumerate(equation.inputs)
    )
    output = tuple(range(len(equation.output)))
    extents = tuple(sizes[name] for name in labels)
    path = choose_path(inputs, output, extents, search)
    return Problem(
        inputs, output, extents, tuple(labels), storable(dtype), path, search.path is not None
    )


def result_shape(problem: Problem) -> Shape:
    return tuple([problem.sizes[label] for label in problem.output])


def volume(problem: Problem, labels: Iterable[int]) -> int:
    return math.prod(problem.sizes[label] for label in labels)


def _broadcast_sizes(equation: Equation, shapes: Sequence[Shape]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    source: dict[str, int] = {}
    for position, (term, shape) in enumerate(zip(equation.inputs, shapes, strict=True)):
        own: dict[str, int] = {}
        for name, size in zip(term, shape, strict=True):
            if own.setdefault(name, size) != size:
                raise ValueError(
                    f"Operand {position}, shape {shape}, repeats {_describe(name)} on axes of "
                    f"sizes {own[name]} and {size}. A diagonal needs equal sizes."
                )
            if sizes.get(name, 1) == 1:
                sizes[name], source[name] = size, position
            elif size not in (1, sizes[name]):
                raise ValueError(
                    f"Operand {position}, shape {shape}, gives {_describe(name)} size {size}, but "
                    f"operand {source[name]}, shape {shapes[source[name]]}, gives it {sizes[name]}."
                )
    return sizes


def _out_sizes(output: tuple[str, ...], sizes: dict[str, int], shape: Shape) -> dict[str, int]:
    """The operands broadcast to `out`, but `out` never broadcasts to them."""
    if len(shape) != len(output):
        raise ValueError(
            f"out has {len(shape)} dimension(s), shape {shape}, and the result has {len(output)}."
        )
    for name, size in zip(output, shape, strict=True):
        if sizes.get(name, 1) not in (1, size):
            raise ValueError(
                f"out, shape {shape}, gives {_describe(name)} size {size}, but the operands give "
                f"it {sizes[name]}."
            )
    return dict(zip(output, shape, strict=True))


def _describe(name: str) -> str:
    return f"label {name!r}" if len(name) == 1 else f"broadcast axis {name[1:]}"
