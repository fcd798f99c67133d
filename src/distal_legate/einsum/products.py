"""`tensordot`, `matmul` and `transpose`, each written as an equation."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from distal_legate.einsum import originals
from distal_legate.einsum.binding import Form, Shape, bind, result_shape
from distal_legate.einsum.casting import read_keywords
from distal_legate.einsum.compiled import contract, delivered_on_host
from distal_legate.einsum.delegation import is_delegated, work
from distal_legate.einsum.layout import allocate
from distal_legate.einsum.operands import (
    IN_LEGATE,
    LEFT_TO_NUMPY,
    OperandKind,
    check_writable,
    gather,
    through_numpy,
    with_numpys_type,
)
from distal_legate.einsum.problem import Problem
from distal_legate.einsum.recipe import Arrange
from distal_legate.einsum.repeats import shortcut_for
from distal_legate.einsum.routing import Request, result_of
from distal_legate.einsum.stepwise import write_recipe
from distal_legate.einsum.subscripts import LETTERS, Equation, batch_names
from distal_legate.leaves.accuracy import LONGEST_CHAIN, drifts
from distal_legate.notation.dtypes import Array, is_supported
from distal_legate.notation.machine import Machine
from distal_legate.tensor.tensor import Tensor
from distal_legate.tensor.views import relabelled, viewed

_Axes = tuple[int, ...]

_COMPILED_MATMUL_KEYWORDS = frozenset({"dtype", "casting", "order"})


def tensordot(a: Any, b: Any, axes: Any = 2, *, machine: Machine | None = None) -> Any:
    """Sum products over pairs of axes, as `numpy.tensordot` does.

    Example:
        >>> dl.tensordot(np.ones((2, 3, 4)), np.ones((4, 5)), axes=1).shape
        (2, 3, 5)
    """
    paired = _paired_axes(axes)
    if machine is None and (shortcut := shortcut_for(paired, (a, b))):
        result = shortcut(a, b)
        return np.asarray(result) if isinstance(result, np.generic) else result
    kind, (a, b) = gather((a, b), None, machine)
    if kind in LEFT_TO_NUMPY:
        return through_numpy(originals.tensordot, (a, b), axes=paired)
    found = _tensordot_problem((a.shape, a.dtype), (b.shape, b.dtype), *paired)
    if found is None:
        return through_numpy(originals.tensordot, (a, b), axes=paired)
    if machine is None:
        request = Request(paired, *found, lambda _: _as_product(found[0], paired))
        result = result_of(request, kind, (a, b))
    elif kind is OperandKind.HOST and is_delegated(*found, (a, b), None, machine):
        result = _as_product(found[0], paired)(a, b)
    else:
        result = contract(found[0], kind, (a, b), None, machine)
    return np.asarray(result) if kind is OperandKind.HOST else result


def matmul(
    a: Any, b: Any, /, out: Any = None, *, machine: Machine | None = None, **keywords: Any
) -> Any:
    """Multiply matrices, vectors or stacks of matrices, as `numpy.matmul` does.

    Example:
        >>> dl.matmul(np.eye(2), np.arange(2.0))
        array([0., 1.])
    """
    is_usual = out is None and machine is None and not keywords
    if is_usual and (shortcut := shortcut_for("matmul", (a, b))):
        return shortcut(a, b)
    if out is Ellipsis:
        result = matmul(a, b, machine=machine, **keywords)
        return np.asarray(result) if isinstance(result, np.generic) else result
    if type(out) is tuple:
        if len(out) != 1:
            raise ValueError(f"matmul has one result, and out is a tuple of {len(out)}.")
        (out,) = out
    kind, (a, b) = gather(given := (a, b), out, machine)
    found = None
    if kind not in LEFT_TO_NUMPY and keywords.keys() <= _COMPILED_MATMUL_KEYWORDS:
        out_form = None if out is None else (out.shape, out.dtype)
        found = _matmul_problem(
            (a.shape, a.dtype), (b.shape, b.dtype), out_form, tuple(keywords.items())
        )
    if found is None:
        return through_numpy(originals.matmul, given, out, **keywords)
    problem, effort, order = found
    core_axes = (a.ndim > 1) + (b.ndim > 1)
    if is_usual:
        on_numpy = _by_recipe(problem) if _would_drift(problem) else originals.matmul
        request = Request("matmul", problem, effort, lambda _: on_numpy, order, core_axes)
        result = result_of(request, kind, (a, b))
    elif kind is not OperandKind.HOST or not is_delegated(problem, effort, (a, b), out, machine):
        result = contract(problem, kind, (a, b), out, machine, order, core_axes)
    elif _would_drift(problem):
        result = _in_pieces(problem, (a, b), out, order, core_axes)
    else:
        return originals.matmul(*given, out, **keywords)
    if out is None and kind is OperandKind.HOST:
        return with_numpys_type(result, originals.matmul, given)
    return result


def transpose(a: Any, axes: Any = None, *, machine: Machine | None = None) -> Any:
    """Permute axes, as `numpy.transpose` does. Of a tensor, it gives a view.

    Example:
        >>> dl.transpose(dl.zeros((2, 3, 4)), (2, 0, 1)).shape
        (4, 2, 3)
    """
    if axes is None and machine is None and isinstance(a, Tensor):
        return viewed(a, np.ndarray.transpose)
    kind, _ = gather((a,), None, machine)
    if kind not in (OperandKind.SPARSE, *IN_LEGATE):
        return originals.transpose(a, axes)
    order = tuple(reversed(range(a.ndim))) if axes is None else _as_axes(axes)
    if len(order) != a.ndim:
        raise ValueError(f"axes={order} does not fit shape {a.shape}: name each axis once.")
    order = normalize_axis_tuple(order, a.ndim, "axes")
    if kind is OperandKind.CUPYNUMERIC:
        return a.transpose(order)
    if kind is OperandKind.TENSOR and machine is None:
        return relabelled(a, [order.index(axis) for axis in range(a.ndim)])
    names = _axis_names(a.ndim)
    equation = Equation((names,), tuple(names[axis] for axis in order))
    return contract(bind(equation, [a.shape], a.dtype), kind, (a,), None, machine)


def _by_recipe(problem: Problem) -> Callable[..., Any]:
    return lambda *arrays: _in_pieces(problem, arrays, None)


def _as_product(problem: Problem, paired: tuple[_Axes, _Axes]) -> Callable[..., Any]:
    """`numpy.tensordot`, which would work out its transpositions again in every call."""
    if _would_drift(problem):
        return _by_recipe(problem)
    a, b = ([problem.sizes[label] for label in term] for term in problem.inputs)
    of_a, of_b = ([axis % len(x) for axis in axes] for x, axes in zip((a, b), paired, strict=True))
    rows, columns = (
        [n for n in range(len(x)) if n not in axes] for x, axes in ((a, of_a), (b, of_b))
    )
    m, k, n = (
        math.prod(x[axis] for axis in axes) for x, axes in ((a, rows), (a, of_a), (b, columns))
    )
    left, right = Arrange((*rows, *of_a), (m, k)), Arrange((*of_b, *columns), (k, n))
    shape = result_shape(problem)
    return lambda x, y: np.dot(left(x), right(y)).reshape(shape)


def _would_drift(problem: Problem) -> bool:
    """Whether the sum is too long for NumPy's own call, which is much quicker to make."""
    summed = problem.sizes[len(problem.output) :]
    return math.prod(summed) > 4 * LONGEST_CHAIN and drifts(problem.dtype)


def _in_pieces(
    problem: Problem, arrays: Sequence[Array], out: Any, order: str = "C", core_axes: int = 0
) -> Any:
    check_writable(out)
    result = allocate(problem, arrays, order, core_axes)
    write_recipe(problem, tuple(array.strides for array in arrays)).run(arrays, result)
    return delivered_on_host(result, out)


def _paired_axes(axes: Any) -> tuple[_Axes, _Axes]:
    if type(axes) is int or not (type(axes) is tuple or np.iterable(axes)):
        return tuple(range(-operator.index(axes), 0)), tuple(range(axes))
    of_a, of_b = axes
    return _as_axes(of_a), _as_axes(of_b)


def _as_axes(axes: Any) -> _Axes:
    if type(axes) is int:
        return (axes,)
    listed: Iterable[Any] = axes if type(axes) is tuple or np.iterable(axes) else (axes,)
    return tuple(map(operator.index, listed))


def _axis_names(count: int) -> tuple[str, ...]:
    return (*LETTERS.swapcase(), *(f"x{n}" for n in range(len(LETTERS), count)))[:count]


@lru_cache(maxsize=1024)
def _tensordot_problem(a: Form, b: Form, of_a: _Axes, of_b: _Axes) -> tuple[Problem, int] | None:
    """The problem and its work, or None if Legate cannot hold a dtype."""
    (a_shape, a_dtype), (b_shape, b_dtype) = a, b
    if not (is_supported(a_dtype) and is_supported(b_dtype)):
        return None
    if len(of_a) != len(of_b):
        raise ValueError(f"tensordot cannot pair the axes {of_a} of a with the axes {of_b} of b.")
    names = _axis_names(len(a_shape) + len(b_shape))
    a_names, b_names = names[: len(a_shape)], list(names[len(a_shape) :])
    summed = set()
    for in_a, in_b in zip(of_a, of_b, strict=True):
        a_size = a_shape[normalize_axis_index(in_a, len(a_shape), "a")]
        b_size = b_shape[normalize_axis_index(in_b, len(b_shape), "b")]
        if a_size != b_size:
            raise ValueError(
                f"tensordot pairs axis {in_a} of a, size {a_size}, with axis {in_b} of b, size "
                f"{b_size}. The shapes are {a_shape} and {b_shape}."
            )
        if a_names[in_a] in summed or b_names[in_b] in summed:
            raise ValueError(f"tensordot's axes {of_a} and {of_b} name an axis twice.")
        b_names[in_b] = a_names[in_a]
        summed.add(a_names[in_a])
    output = tuple(name for name in (*a_names, *b_names) if name not in summed)
    equation = Equation((a_names, tuple(b_names)), output)
    problem = bind(equation, (a_shape, b_shape), np.result_type(a_dtype, b_dtype))
    return problem, work(problem)


@lru_cache(maxsize=1024)
def _matmul_problem(
    a: Form, b: Form, out: Form | None, keyword_items: tuple[tuple[str, Any], ...]
) -> tuple[Problem, int, str] | None:
    """The problem, its work and the result's order, or None if Legate cannot hold a dtype."""
    keywords = read_keywords(dict(keyword_items))
    out_shape, out_dtype = out or (None, None)
    if not all(is_supported(x) for x in (a[1], b[1], out_dtype, keywords.dtype) if x is not None):
        return None
    dtype = originals.matmul.resolve_dtypes(
        (a[1], b[1], out_dtype),
        signature=(None, None, keywords.dtype),
        casting=keywords.casting or "same_kind",
    )[-1]
    problem = bind(_matmul_equation(a[0], b[0], out_shape), (a[0], b[0]), dtype, out_shape)
    return problem, work(problem), keywords.order


def _matmul_equation(a: Shape, b: Shape, out: Shape | None) -> Equation:
    """Only the stack broadcasts, so the axes of the matrices are checked here."""
    if not a or not b:
        raise ValueError(f"matmul takes no scalars, and the shapes are {a} and {b}.")
    a_core, b_core = ("i", "k")[-len(a) :], ("k", "j")[: len(b)]
    if a[-1] != b[-len(b_core)]:
        raise ValueError(
            f"matmul sums over size {a[-1]} in operand 0, shape {a}, but over size "
            f"{b[-len(b_core)]} in operand 1, shape {b}."
        )
    core, core_shape = a_core[:-1] + b_core[1:], a[-2:-1] + b[1:][-1:]
    a_stack, b_stack = a[:-2], b[:-2]
    depth = max(len(a_stack), len(b_stack))
    if out is not None:
        # A stack of one may be dropped to fit out, and any stack may be broadcast to it.
        depth = len(out) - len(core)
        dropped = a_stack[::-1][depth:] + b_stack[::-1][depth:]
        if depth < 0 or out[depth:] != core_shape or any(size != 1 for size in dropped):
            raise ValueError(f"out, shape {out}, does not fit the product of shapes {a} and {b}.")
    batch = batch_names(max(depth, len(a_stack), len(b_stack)))

    def innermost(count: int) -> tuple[str, ...]:
        return batch[len(batch) - count :]

    inputs = (innermost(len(a_stack)) + a_core, innermost(len(b_stack)) + b_core)
    return Equation(inputs, innermost(depth) + core)
