"""Tells the kinds of operand apart, without loading Legate for those that do not need it."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Any

import numpy as np

from distal_legate.notation.machine import Machine
from distal_legate.runtime import access
from distal_legate.runtime.legate_sparse import is_csr_array
from distal_legate.tensor.base import gathered
from distal_legate.tensor.sparse_arrays import is_sparse_type
from distal_legate.tensor.tensor import Tensor


class OperandKind(IntEnum):
    """A call has the highest kind among its operands and `out`."""

    #: NumPy arrays, and what converts to them with nothing lost: lists, scalars, memory maps,
    #: and subclasses that only carry attributes.
    HOST = 0
    #: Other subclasses and containers, whose type NumPy may carry over to the result.
    WRAPPED = 1
    #: Other libraries' sparse arrays.
    SPARSE = 2
    CUPYNUMERIC = 3
    TENSOR = 4
    #: Types with an `__array_function__` of their own.
    FOREIGN = 5


_NEVER_FOREIGN_CSR = (np.ndarray, Tensor, int, float, type(None))
IN_LEGATE = frozenset({OperandKind.CUPYNUMERIC, OperandKind.TENSOR})
LEFT_TO_NUMPY = frozenset({OperandKind.WRAPPED, OperandKind.FOREIGN})


def gather(operands: Sequence[Any], out: Any, machine: object) -> tuple[OperandKind, Sequence[Any]]:
    """The call's kind and its operands, which have a shape and dtype unless NumPy must take it."""
    if machine is not None and not isinstance(machine, Machine):
        raise TypeError(f"machine must be a Machine, such as Machine(2, 2), not {machine!r}.")
    for operand in operands:
        if type(operand) is not np.ndarray:
            break
    else:
        if out is None or type(out) is np.ndarray:
            return OperandKind.HOST, operands
    kind = max(map(operand_kind, (*operands, out)))
    if kind in LEFT_TO_NUMPY:
        return kind, operands
    if not (out is None or isinstance(out, np.ndarray) or in_legate(out)):
        raise TypeError(f"out must be an array or a Tensor, not {type(out).__name__}.")
    if kind is OperandKind.HOST:
        return kind, [np.asarray(operand) for operand in operands]
    return kind, [x if is_taken_whole(x) else np.asarray(x) for x in operands]


def operand_kind(operand: Any) -> OperandKind:
    kind = _kind_of_type(operand.__class__)
    is_known = kind is OperandKind.SPARSE or isinstance(operand, _NEVER_FOREIGN_CSR)
    return kind if is_known or not is_csr_array(operand) else OperandKind.SPARSE


def is_taken_whole(operand: Any) -> bool:
    """Whether it must not be turned into a NumPy array."""
    return OperandKind.SPARSE <= operand_kind(operand) <= OperandKind.TENSOR


def is_sparse(operand: Any) -> bool:
    return (
        bool(operand.format)
        if isinstance(operand, Tensor)
        else operand_kind(operand) is OperandKind.SPARSE
    )


def in_legate(operand: Any) -> bool:
    return operand_kind(operand) in IN_LEGATE


def check_writable(out: Any) -> None:
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out is read-only.")


def through_numpy(
    function: Callable[..., Any], arguments: Sequence[Any], out: Any = None, /, **keywords: Any
) -> Any:
    """NumPy's own answer, to a call that the compiler cannot take."""
    if any(map(is_sparse, (*arguments, out))):
        raise TypeError(
            f"This call of {function.__name__} has a type or an option that only NumPy takes, and "
            "NumPy does not take its sparse operand."
        )
    if OperandKind.CUPYNUMERIC in map(operand_kind, (*arguments, out)):
        access.legate()  # raises in a thread or a forked child, where reading one would not
    arguments = [gathered(function.__name__, x) if isinstance(x, Tensor) else x for x in arguments]
    arguments = [np.asarray(value) if in_legate(value) else value for value in arguments]
    if out is None:
        return function(*arguments, **keywords)
    if not in_legate(out):
        return function(*arguments, out=out, **keywords)
    out[...] = function(*arguments, out=np.empty(out.shape, out.dtype), **keywords)
    return out


def with_numpys_type(
    result: Any, function: Callable[..., Any], operands: Sequence[Any], width: int = 1
) -> Any:
    """The result in the subclass that NumPy gives it, as seen on a corner of each operand."""
    if all(type(x) is np.ndarray or not isinstance(x, np.ndarray) for x in operands):
        return result
    corners = [x[(*[slice(width)] * x.ndim, ...)] for x in map(np.asanyarray, operands)]
    with np.errstate(all="ignore"):
        sample = function(*corners)
    if type(sample) is np.ndarray or not isinstance(sample, np.ndarray):
        return result
    return sample.__array_wrap__(np.asarray(result), None, False)


def _computes_as_ndarray(cls: type) -> bool:
    """Masked arrays and `np.matrix` do not: their elements or their shapes mean something else."""
    methods = ("__array_function__", "__array_ufunc__", "__getitem__")
    return issubclass(cls, np.ndarray) and all(
        getattr(cls, name) is getattr(np.ndarray, name) for name in methods
    )


@lru_cache(maxsize=256)
def _kind_of_type(cls: type) -> OperandKind:
    if is_sparse_type(cls):
        return OperandKind.SPARSE
    if hasattr(cls, "__legate_data_interface__"):
        return OperandKind.TENSOR if issubclass(cls, Tensor) else OperandKind.CUPYNUMERIC
    if cls is np.memmap or issubclass(cls, np.generic) or _computes_as_ndarray(cls):
        return OperandKind.HOST
    inherited = np.ndarray.__array_function__
    if getattr(cls, "__array_function__", inherited) is not inherited:
        return OperandKind.FOREIGN
    return OperandKind.WRAPPED if hasattr(cls, "__array_ufunc__") else OperandKind.HOST
