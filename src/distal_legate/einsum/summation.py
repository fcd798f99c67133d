"""`einsum`, `einsum_path` and `explain`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from distal_legate.compiler.graph.explaining import PendingProgram
from distal_legate.einsum import originals
from distal_legate.einsum.binding import Form, bind, volume
from distal_legate.einsum.casting import checked_dtype, read_keywords
from distal_legate.einsum.compiled import contract, delivered_on_host
from distal_legate.einsum.delegation import is_delegated, repays_gpus, work
from distal_legate.einsum.explanation import Explanation
from distal_legate.einsum.layout import Strides, allocate
from distal_legate.einsum.operands import (
    LEFT_TO_NUMPY,
    OperandKind,
    check_writable,
    gather,
    is_taken_whole,
    through_numpy,
    with_numpys_type,
)
from distal_legate.einsum.optimize import read_optimize
from distal_legate.einsum.problem import Problem
from distal_legate.einsum.recipe import Recipe
from distal_legate.einsum.repeats import Shortcut, keep_shortcut, shortcut_for
from distal_legate.einsum.routing import Request, result_of
from distal_legate.einsum.stepwise import write_recipe
from distal_legate.einsum.subscripts import parse, split_arguments
from distal_legate.einsum.unreadable import SLAB_BYTES, bytes_to_convert, in_slabs
from distal_legate.leaves.accuracy import drifts
from distal_legate.notation.dtypes import Array, is_supported
from distal_legate.notation.machine import Machine
from distal_legate.runtime import config
from distal_legate.scheduling.paths import DEFAULT_SEARCH, Search
from distal_legate.tensor.tensor import Tensor
from distal_legate.tensor.views import relabelled

#: Up to this many multiplications, NumPy's single loop ends before a series of calls gets going,
#: and before one matrix product does.
MOST_FOR_ONE_LOOP, LEAST_FOR_ONE_PRODUCT = 16_384, 512

_MOST_NUMPY_OPERANDS = 63
_MOST_NUMPY_LABELS = 64
_MOST_SAMPLED_LABELS = 12


@dataclass(frozen=True, eq=False)
class _Call:
    """All that follows from a call's subscripts, keywords, shapes and dtypes."""

    problem: Problem
    work: int
    order: str
    is_view: bool
    text: str
    #: Whether numpy.einsum(optimize=False) can answer this call, whether only a lone matrix product
    #: could be quicker, and whether nothing could.
    is_plain: bool
    is_short: bool
    is_tiny: bool


def einsum(
    *arguments: Any,
    out: Any = None,
    optimize: Any = False,
    machine: Machine | None = None,
    **keywords: Any,
) -> Any:
    """Evaluate an Einstein summation, as `numpy.einsum` does, with its `dtype`, `order`, `casting`.

    The result is a Tensor if any operand is one, else a cuPyNumeric array if any operand is one,
    else NumPy's. Operands are multiplied in a good order whether or not `optimize` asks for it.

    Args:
        arguments: The subscripts and the operands, or each operand and then its list of labels.
        out: An array or a tensor to write, which is then returned.
        optimize: How the order of the products is chosen, or a path from `einsum_path`.
        machine: The grid to run on. It sends even a small call through the compiler.

    Example:
        >>> dl.einsum("ik,kj->ij", np.ones((2, 3)), np.ones((3, 2)))
        array([[3., 3.],
               [3., 3.]])
    """
    text, given = split_arguments(arguments)
    is_usual = out is None and machine is None and not keywords
    name = (text, optimize) if type(optimize) in (bool, str) else None
    if is_usual and name and (shortcut := shortcut_for(name, given)):
        return shortcut(*given)
    kind, operands = gather(given, out, machine)
    call = None if kind in LEFT_TO_NUMPY else _look_up(text, operands, out, optimize, keywords)
    if call is None:
        return through_numpy(
            originals.einsum, (text, *operands), out, optimize=optimize, **keywords
        )
    problem = call.problem
    if call.is_view and kind is OperandKind.CUPYNUMERIC and len(problem.output) == operands[0].ndim:
        return operands[0].transpose([problem.inputs[0].index(n) for n in problem.output])
    if call.is_view and kind is OperandKind.TENSOR and machine is None:
        return relabelled(operands[0], problem.inputs[0])
    if call.is_view and kind is OperandKind.HOST:
        result = _on_numpy(call, operands, None, keywords)
        if is_usual and name:
            keep_shortcut(name, operands, partial(originals.einsum, call.text))
    elif is_usual:
        by_numpy = partial(_numpys_way, call)
        request = Request(name or call, problem, call.work, by_numpy, "K", einsum=einsum)
        result = result_of(request, kind, operands)
    elif kind is OperandKind.HOST and is_delegated(problem, call.work, operands, out, machine):
        result = _on_numpy(call, operands, out, keywords)
    else:
        result = contract(problem, kind, operands, out, machine, call.order)
    # NumPy's single loop drops subclasses. What its optimised steps do depends on its version.
    if optimize is False or operands is given or out is not None or kind is not OperandKind.HOST:
        return result
    width = 2 if len(problem.sizes) <= _MOST_SAMPLED_LABELS else 1  # extents of 1 change the steps
    return with_numpys_type(
        result, partial(originals.einsum, text, optimize=optimize), given, width
    )


def einsum_path(*arguments: Any, optimize: Any = "greedy") -> tuple[list[Any], str]:
    """`numpy.einsum_path`'s path and report. No operand's values are fetched from Legate.

    Example:
        >>> path, report = dl.einsum_path("ij,jk,k", np.ones((9, 9)), np.ones((9, 9)), np.ones(9))
        >>> path
        ['einsum_path', (1, 2), (0, 1)]
    """
    stand_ins = [np.broadcast_to(0.0, x.shape) if is_taken_whole(x) else x for x in arguments]
    return originals.einsum_path(*stand_ins, optimize=optimize)


def explain(
    *arguments: Any,
    out: Any = None,
    optimize: Any = False,
    machine: Machine | None = None,
    **keywords: Any,
) -> Any:
    """Say how the compiler would compute something. Nothing is computed.

    Given one tensor, it returns the `PendingProgram` that the tensor is waiting for. Given the
    arguments of `einsum`, it returns an `Explanation` of that call.

    Example:
        >>> X, w = dl.random((2000, 8)), dl.random(2000)
        >>> len(dl.explain(np.exp(X @ X.T) @ w))
        1
    """
    if len(arguments) == 1 and isinstance(arguments[0], Tensor):
        return PendingProgram(arguments[0].variable, arguments[0].name)
    text, operands = split_arguments(arguments)
    kind, operands = gather(operands, out, machine)
    operands = [x if is_taken_whole(x) else np.asarray(x) for x in operands]
    call = _look_up(text, operands, out, optimize, keywords)
    if call is None:
        dtypes = [x.dtype for x in (*operands, out) if x is not None] + [keywords.get("dtype")]
        unheld = next(dtype for dtype in map(np.dtype, dtypes) if not is_supported(dtype))
        raise TypeError(f"There is no plan to explain: calls on {unheld} always go to NumPy.")
    hardware = config.hardware()
    if kind is OperandKind.HOST and hardware.gpus and not repays_gpus(call.problem, hardware):
        machine = machine or Machine(hardware.processors, kind="cpu")
    return Explanation(call.problem, operands, out, machine)


def _look_up(
    text: str, operands: Sequence[Any], out: Any, optimize: Any, keywords: dict[str, Any]
) -> _Call | None:
    return _analyse(
        text,
        tuple([(operand.shape, operand.dtype) for operand in operands]),
        None if out is None else (out.shape, out.dtype),
        None if optimize is False else read_optimize(optimize),
        tuple(keywords.items()),
    )


@lru_cache(maxsize=4096)
def _analyse(
    text: str,
    operands: tuple[Form, ...],
    out: Form | None,
    search: Search | None,
    keyword_items: tuple[tuple[str, Any], ...],
) -> _Call | None:
    """Check the call, or give None if it has a dtype that Legate cannot hold."""
    keywords = read_keywords(dict(keyword_items))
    shapes, dtypes = zip(*operands, strict=True)
    out_shape, out_dtype = out or (None, None)
    if not all(is_supported(x) for x in (*dtypes, out_dtype, keywords.dtype) if x is not None):
        return None

    # Given `optimize`, NumPy accepts more: blanks anywhere, summing an ellipsis, and looser casts.
    is_lenient = search is not None
    if is_lenient:
        text = text.replace(" ", "")
    equation = parse(text, shapes, may_sum_ellipsis=is_lenient)
    summed = set().union(*equation.inputs) - set(equation.output)
    is_view = len(operands) == 1 and out is None and not summed
    is_product = is_lenient and len(operands) > 1
    if is_view:
        dtype = dtypes[0]
    elif is_product and out_shape == () and keywords.casting is None:
        dtype = checked_dtype(dtypes, None, keywords, is_product=True)  # A plain assignment.
    else:
        dtype = checked_dtype(dtypes, out_dtype, keywords, is_product=is_product)
    problem = bind(equation, shapes, dtype, out_shape, search or DEFAULT_SEARCH)

    has_other_cast = keywords.dtype is not None or (out is not None and out_dtype != dtype)
    is_plain = (
        len(operands) <= _MOST_NUMPY_OPERANDS
        and len(summed) + len(equation.output) <= _MOST_NUMPY_LABELS
        and all(len(name) == 1 for name in summed)
        and not (is_product and has_other_cast)
    )
    # NumPy's loop rounds after every term, which spoils a long sum of singles and any of halves.
    may_drift = bool(summed) and drifts(dtype)
    operations = volume(problem, range(len(problem.sizes))) * max(len(operands) - 1, may_drift)
    is_short = operations <= MOST_FOR_ONE_LOOP and not (may_drift and dtype == np.float16)
    is_short &= is_plain
    is_tiny = is_short and (operations < LEAST_FOR_ONE_PRODUCT or len(operands) != 2)
    order = keywords.order
    return _Call(problem, work(problem), order, is_view, text, is_plain, is_short, is_tiny)


def _numpys_way(call: _Call, arrays: Sequence[Array]) -> Shortcut:
    recipe = None if call.is_tiny else _recipe(call, tuple([x.strides for x in arrays]))
    if recipe is None or (call.is_short and not recipe.is_one_product(arrays)):
        return partial(originals.einsum, call.text)
    if call.work > SLAB_BYTES:
        return lambda *operands: _on_numpy(call, operands, None, {})
    return recipe.shortcut(arrays)


def _on_numpy(call: _Call, arrays: Sequence[Array], out: Any, keywords: dict[str, Any]) -> Any:
    recipe = None if call.is_short else _recipe(call, tuple([x.strides for x in arrays]))
    if recipe is None:
        return originals.einsum(call.text, *arrays, out=out, **keywords)
    check_writable(out)
    if call.work > SLAB_BYTES and max(map(bytes_to_convert, arrays)) > SLAB_BYTES:
        result = allocate(call.problem, arrays, call.order)
        in_slabs(call.problem, arrays, result, _by_recipe)
        return delivered_on_host(result, out)
    if out is None and call.order != "K" and call.problem.output:
        out = allocate(call.problem, arrays, call.order)
    return recipe.run(arrays, out)


def _by_recipe(problem: Problem, arrays: Sequence[Array], out: Array) -> None:
    write_recipe(problem, tuple(array.strides for array in arrays)).run(arrays, out)


@lru_cache(maxsize=1024)
def _recipe(call: _Call, strides: Strides) -> Recipe | None:
    """The steps that beat NumPy's single loop, if there are any."""
    recipe = write_recipe(call.problem, strides)
    return None if recipe.is_one_einsum and call.is_plain else recipe
