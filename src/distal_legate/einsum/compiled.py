"""Hands a problem to the compiler, and returns the kind of result that the caller expects."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from distal_legate.einsum import credit
from distal_legate.einsum.binding import result_shape
from distal_legate.einsum.chain import contract_arrays, on_addresses
from distal_legate.einsum.layout import allocate, result_strides
from distal_legate.einsum.on_scipy import contract_in_place, in_order
from distal_legate.einsum.on_tensors import contract_tensors
from distal_legate.einsum.operands import OperandKind, check_writable, is_sparse
from distal_legate.einsum.problem import Problem
from distal_legate.einsum.repeats import Shortcut
from distal_legate.einsum.sparse import contract_sparse
from distal_legate.einsum.unreadable import in_slabs, is_readable
from distal_legate.leaves.dense.records import address
from distal_legate.notation.dtypes import Array
from distal_legate.notation.machine import Machine
from distal_legate.runtime import recycling, timeline
from distal_legate.runtime.interop import to_cupynumeric
from distal_legate.runtime.pool import check_result
from distal_legate.tensor.creation import tensor
from distal_legate.tensor.tensor import Tensor


def contract(
    problem: Problem,
    kind: OperandKind,
    operands: Sequence[Any],
    out: Any,
    machine: Machine | None,
    order: str = "C",
    core_axes: int = 0,
) -> Any:
    """`out` itself if it is given, else a new result, which on the host may be a NumPy scalar."""
    check_writable(out)
    if kind is not OperandKind.HOST and any(map(is_sparse, (*operands, out))):
        return _with_sparse(problem, kind, operands, out, machine, order)
    if kind is not OperandKind.HOST:
        return _in_legate(problem, kind, operands, out, machine)
    evaluate = partial(contract_arrays, machine=machine)
    if out is not None and _takes_result(out, problem, operands):
        in_slabs(problem, operands, np.asarray(out), evaluate)
        return out
    check_result(math.prod(problem.sizes[n] for n in problem.output) * problem.dtype.itemsize)
    result = allocate(problem, operands, order, core_axes)
    in_slabs(problem, operands, result, evaluate)
    return delivered_on_host(result, out)


def on_leaves(
    problem: Problem, work: int, arrays: Sequence[Array], order: str, core_axes: int = 0
) -> Shortcut:
    """`contract` for host arrays laid out like these, with as little as can be left to decide."""
    shape, dtype = result_shape(problem), problem.dtype
    strides = result_strides(problem, arrays, order, core_axes)

    def in_general(*operands: Array) -> Any:
        return contract(problem, OperandKind.HOST, operands, None, None, order, core_axes)

    is_usual = all(map(is_readable, arrays)) and not timeline.is_on()
    if not (is_usual and (run := on_addresses(problem, arrays, strides))):
        return in_general

    def shortcut(*operands: Array) -> Any:
        if timeline.is_on() or not all([x.flags.aligned for x in operands]):  # noqa: C419
            return in_general(*operands)
        result, start = recycling.empty(shape, dtype, strides)
        run([start, *map(address, operands)])
        credit.earn(work)
        return result if shape else result[()]

    return shortcut


def delivered_on_host(result: Array, out: Any) -> Any:
    if out is None:
        return result if result.ndim else result[()]
    np.copyto(out, result, casting="unsafe")
    return out


def _in_legate(
    problem: Problem, kind: OperandKind, operands: Sequence[Any], out: Any, machine: Machine | None
) -> Any:
    distinct = {id(x): x for x in operands}
    held = {key: x if isinstance(x, Tensor) else tensor(x) for key, x in distinct.items()}
    tensors = [held[id(x)] for x in operands]
    if isinstance(out, Tensor):
        contract_tensors(problem, tensors, out, machine)
        return out
    result = contract_tensors(problem, tensors, None, machine)
    return _delivered(result, kind, out)


def _with_sparse(
    problem: Problem,
    kind: OperandKind,
    operands: Sequence[Any],
    out: Any,
    machine: Machine | None,
    order: str,
) -> Any:
    if isinstance(out, Tensor):
        return contract_sparse(problem, operands, out, machine)
    if kind is OperandKind.SPARSE and machine is None:
        found = contract_in_place(problem, operands, is_dense=out is not None)
        if isinstance(found, np.ndarray):
            return delivered_on_host(in_order(found, order), out)
        if found is not None:
            return _as_given(found, operands)
    dense = None if out is None and kind is not OperandKind.CUPYNUMERIC else result_shape(problem)
    into = None if dense is None else Tensor(dense, problem.dtype)
    result = contract_sparse(
        problem, operands, into, machine, may_borrow=kind is OperandKind.SPARSE
    )
    if out is not None or kind is not OperandKind.SPARSE:
        return _delivered(result, kind, out)
    if not result.format:
        return result.numpy()[()]
    return _as_given(result.scipy(), operands)


def _as_given(array: Any, operands: Sequence[Any]) -> Any:
    """A SciPy array, as a matrix if all the sparse operands were."""
    import scipy.sparse

    if array.ndim == 2 and all(scipy.sparse.isspmatrix(x) for x in operands if is_sparse(x)):
        return getattr(scipy.sparse, f"{array.format}_matrix")(array)
    return array


def _delivered(result: Tensor, kind: OperandKind, out: Any) -> Any:
    if out is None:
        return result if kind is OperandKind.TENSOR else to_cupynumeric(result.contents, copy=False)
    if isinstance(out, np.ndarray):
        np.copyto(out, result.numpy(), casting="unsafe")
    else:
        out[...] = to_cupynumeric(result.dense().contents, copy=False)
    return out


def _takes_result(out: Array, problem: Problem, arrays: Sequence[Array]) -> bool:
    """Whether tasks can write straight into `out`."""
    return (
        out.dtype == problem.dtype
        and is_readable(out)
        and (out.flags.forc or not _may_overlap_itself(out))
        and not any(np.may_share_memory(out, array) for array in arrays)
    )


def _may_overlap_itself(array: Array) -> bool:
    span = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < span:
            return True
        span += stride * (size - 1)
    return False
