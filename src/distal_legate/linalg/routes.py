"""Sends a call to LAPACK here, to LAPACK or cuSOLVER on some points, or to a method for a grid."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import starmap
from typing import Any

import numpy as np

from distal_legate.compiler.graph.recording import values_of, wait
from distal_legate.compiler.graph.signatures import Signature, signature_of
from distal_legate.einsum.operands import OperandKind, operand_kind
from distal_legate.leaves.lapack.calls import single_threaded
from distal_legate.linalg.call import Call, Form, bytes_of
from distal_legate.linalg.grid.choice import ON_ONE_POINT, Grid, kind_of
from distal_legate.linalg.grid.site import Site
from distal_legate.linalg.operands import as_given
from distal_legate.linalg.point import on_gpus
from distal_legate.linalg.point.slabs import on_slabs
from distal_legate.notation.dtypes import Array
from distal_legate.options import settings
from distal_legate.planning.launches import Mode
from distal_legate.runtime import agreement, config, gathering, gpus, pool, recycling
from distal_legate.runtime.contents import host_limit
from distal_legate.runtime.threads import one_at_a_time
from distal_legate.tensor.base import at_hand, holding
from distal_legate.tensor.creation import tensor
from distal_legate.tensor.tensor import Tensor

#: Results of fewer bytes than this are made without asking whether they fit.
_SURE_TO_FIT = 1 << 20


def computed(call: Call) -> list[Any]:
    """The results, of the operands' kind."""
    is_plain = call.grid is None and config.rank_count() == 1
    if is_plain and (results := _at_once(call)):
        return results
    stack = call.stack
    is_plain = is_plain and all(type(x) is np.ndarray for x in call.operands)
    if is_plain and not on_gpus.plan_for(call, stack, config.hardware()):
        _check_room(call, stack, pool.check_result)
        return [x if x.ndim else x[()] for x in _on_arrays(call, stack, call.operands)]
    kind = max(map(operand_kind, call.operands))
    if kind is OperandKind.CUPYNUMERIC or len(call.operands) > 1:
        own = (
            tensor(x) if operand_kind(x) is OperandKind.CUPYNUMERIC else x for x in call.operands
        )
        call = call._replace(operands=tuple(own))
    results = _on_any(call, stack)
    if kind is OperandKind.TENSOR:
        return results
    if kind is OperandKind.CUPYNUMERIC:
        return [x.cupynumeric() for x in results]
    return [np.asarray(x) if x.ndim else np.asarray(x)[()] for x in results]


def _at_once(call: Call) -> list[Any] | None:
    """For one small problem whose operands need nothing done. Routing it would double its time."""
    on_point, _, options, operands, forms, results, _, _ = call
    if (signatures := _small_results(forms, results)) is None:
        return None
    given, has_tensors = [], False
    for x, form in zip(operands, forms):  # noqa: B905 (a keyword is slow)
        values = x
        if type(x) is Tensor and (own := x.signature).is_plain and own.base.distribution is None:
            values, has_tensors = at_hand(x) if own.shape == form[0] else None, True
        if type(values) is not np.ndarray or (values.shape, values.dtype) != form:
            return None
        if not values.flags.aligned:
            return None
        given.append(values)
    found = [*starmap(np.empty, results)]
    on_point(*options, *given, *found)
    return (
        [*map(holding, found, signatures)]
        if has_tensors
        else [x if x.ndim else x[()] for x in found]
    )


@lru_cache(maxsize=512)
def _small_results(given: tuple[Form, ...], results: tuple[Form, ...]) -> list[Signature] | None:
    """None unless the problem is small, and not empty."""
    is_small = bytes_of(given + results) <= _SURE_TO_FIT and all(all(x) for x, _ in given)
    return [*starmap(signature_of, results)] if is_small else None


def grid_for(call: Call, stack: tuple[int, ...]) -> Grid | None:
    """The grid of a call whose matrices are not left to LAPACK."""
    if call.on_grid is None or not all(math.prod(stack + shape) for shape, _ in call.given):
        return None
    if call.grid is not None:
        return call.grid
    hardware = config.hardware()
    if settings().delegate_below == 0 and not stack:
        if hardware.ranks > 1:
            return Grid()
        machines = (home.machine for home in call.homes)
        return next((Grid(x) for x in machines if x.size > 1 and x.ndim <= 3), None)
    is_few = hardware.ranks > 1 and math.prod(stack) < hardware.processors
    has_tensors = any(isinstance(x, Tensor) for x in call.operands)
    return Grid() if is_few and has_tensors and call.largest > ON_ONE_POINT else None


def result_homes(call: Call, stack: tuple[int, ...]) -> list[Any]:
    """Results of the last operand's order, other than integers, have its distribution."""
    like = call.operands[-1]
    home = like.distribution if isinstance(like, Tensor) else None
    return [
        home if like.ndim == len(stack + shape) and dtype.kind != "i" else None
        for shape, dtype in call.results
    ]


def is_on_every_rank(call: Call, stack: tuple[int, ...]) -> bool:
    """Whether each process computes all the results for itself, given that there is no grid."""
    if config.rank_count() == 1 or not any(isinstance(x, Tensor) for x in call.operands):
        return True
    return not call.homes and call.largest * math.prod(stack) <= host_limit()


@one_at_a_time
def _on_any(call: Call, stack: tuple[int, ...]) -> list[Any]:
    if call.grid is not None or call.homes:
        gpus.check_present(kind_of(call.grid, call.homes), config.hardware())
    if (results := _on_gpus(call, stack)) is not None:
        return results
    like, grid = call.operands[-1], grid_for(call, stack)
    home = like.distribution if isinstance(like, Tensor) else None
    is_empty = not all(x.size for x in call.operands)
    is_here = grid is None and (is_empty or is_on_every_rank(call, stack))
    size = call.largest * math.prod(stack)
    if is_here and not any(isinstance(x, Tensor) for x in call.operands):
        _check_room(call, stack, pool.check_result)
        return _on_arrays(call, stack, call.operands)
    if is_here and home is None and size <= host_limit():
        memory = [recycling.empty(stack + shape, dtype)[0] for shape, dtype in call.results]
        _on_arrays(call, stack, list(map(_values, call.operands)), memory)
        return list(map(holding, memory))
    results = _new_results(call, stack)
    if is_empty:
        _fill_for_empty(results, stack)
    elif grid is not None:
        with single_threaded():
            _on_grid(call, stack, grid, results)
            wait()
    elif is_here:
        _check_room(call, stack, pool.check_room)
        memory = [x.contents.array(Mode.WRITE) for x in results]
        _on_arrays(call, stack, list(map(_values, call.operands)), memory)
    else:
        if call.on_grid is None and call.largest > ON_ONE_POINT:
            gathering.note(call.on_point.__name__, call.largest)
        on_slabs(partial(call.on_point, *call.options), stack, call.operands, call.given, results)
    return _at_home(call, stack, results)


def _on_gpus(call: Call, stack: tuple[int, ...]) -> list[Any] | None:
    """None if the call is for CPUs, or if the GPUs gave it up."""
    plan = on_gpus.plan_for(call, stack, config.hardware())
    if plan is None or not on_gpus.factored(plan, call, stack, new := _new_results(call, stack)):
        return None
    return _at_home(call, stack, new)


def _new_results(call: Call, stack: tuple[int, ...]) -> list[Tensor]:
    pairs = zip(call.results, result_homes(call, stack), strict=True)
    return [Tensor(stack + shape, dtype, home).dense() for (shape, dtype), home in pairs]


def _at_home(call: Call, stack: tuple[int, ...], results: list[Tensor]) -> list[Any]:
    pairs = zip(results, result_homes(call, stack), strict=True)
    return [x.redistribute(home) if home and home.block else x for x, home in pairs]


def _on_arrays(
    call: Call, stack: tuple[int, ...], operands: Sequence[Array], results: Sequence[Array] = ()
) -> Any:
    results = results or [np.empty(stack + shape, dtype) for shape, dtype in call.results]
    given = [as_given(x, stack, *form) for x, form in zip(operands, call.given, strict=True)]
    if not all(x.size for x in given):
        for result in results:
            result[...] = 0
        _fill_for_empty(results, stack)
    elif config.rank_count() == 1:
        call.on_point(*call.options, *given, *results)
    else:
        with single_threaded():  # so that all ranks round alike
            call.on_point(*call.options, *given, *results)
    return results


def _on_grid(call: Call, stack: tuple[int, ...], grid: Grid, results: list[Tensor]) -> None:
    assert call.on_grid is not None
    operands = [x if isinstance(x, Tensor) else tensor(x) for x in call.operands]
    site = Site(grid, max(call.given[0][0]))
    if not stack:
        call.on_grid(site, *call.options, *operands, *results)
        return
    for at in np.ndindex(stack):
        given = []
        for x, (core, _) in zip(operands, call.given, strict=True):
            own = x.shape[: x.ndim - len(core)]
            key = (place % n for place, n in zip(at[len(at) - len(own) :], own, strict=True))
            given.append(x.dense()[*key, ...])
        parts = [Tensor(*form) for form in call.results]
        call.on_grid(site, *call.options, *given, *parts)
        for result, part in zip(results, parts, strict=True):
            result[*at, ...] = part


def _values(x: Any) -> Array:
    """An operand's own memory, to read."""
    if not isinstance(x, Tensor):
        agreement.check_same(f"An array of shape {x.shape}", (x.shape, x.dtype), x)
        return x
    if not x.signature.is_plain or config.rank_count() > 1:
        return x.numpy()
    if (values := at_hand(x)) is not None:
        return values
    values, view = values_of(x.variable).array(Mode.READ), x.signature.view
    return values if view is None else view.of(values)


def _fill_for_empty(zeros: Sequence[Any], stack: tuple[int, ...]) -> None:
    """A determinant of nothing is 1, and a basis that nothing constrains is the identity."""
    if zeros[0].ndim == len(stack):
        zeros[0][...] = 1
    for result in zeros:
        if result.size and result.ndim == len(stack) + 2:
            result[...] = np.eye(*result.shape[-2:], dtype=result.dtype)
        elif result.size and result.dtype.kind == "i":
            result[...] = np.arange(result.shape[-1])


def _check_room(call: Call, stack: tuple[int, ...], check: Callable[[int, str], None]) -> None:
    if (size := math.prod(stack) * bytes_of(call.results)) > _SURE_TO_FIT:
        check(size, f"Factoring a matrix of shape {call.operands[0].shape}")
