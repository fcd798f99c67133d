"""A tensor's arithmetic operators, and its part in NumPy's protocols."""

import copy
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from numbers import Number
from typing import Any

import numpy as np

from distal_legate.compiler.automatic.scheduler import automatic
from distal_legate.compiler.schedule import Schedule
from distal_legate.leaves.elementwise.slabs import slabs
from distal_legate.notation.binding import bind
from distal_legate.notation.dtypes import Array, DType, is_supported
from distal_legate.notation.expression import Access
from distal_legate.notation.index import Index
from distal_legate.notation.inheritance import elementwise_symmetry
from distal_legate.notation.symmetry import Symmetry
from distal_legate.planning.launches import Mode
from distal_legate.runtime import exchange, interop
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.substitution import UfuncLeaf
from distal_legate.tensor.sparse_arrays import is_sparse_array

#: The NumPy functions that run here when they are given a tensor. They may decline with
#: `NotImplemented`. `einsum` and `library` fill this in.
OVERRIDES: dict[object, Callable[..., Any]] = {}

IN_INDEX_NOTATION: dict[np.ufunc, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.negative: operator.neg,
    np.positive: operator.pos,
    np.conjugate: operator.methodcaller("conj"),
}
_CPU = (1, 0)  # in DLPack's numbering
_SLAB = 1 << 16


def _methods(
    function: np.ufunc, symbol: Callable[[Any, Any], Any]
) -> tuple[Callable[[Any, Any], Any], ...]:
    """The operator, the one with the tensor on the right, and the one in place."""

    def apply(left: Any, right: Any) -> Any:
        if _has_own_meaning(left, symbol) or _has_own_meaning(right, symbol):
            return _on_the_host(symbol, (left, right), {})
        return function(left, right)

    return (
        apply,
        lambda self, other: apply(other, self),
        lambda self, other: function(self, other, out=(self,)),
    )


def _has_own_meaning(x: object, symbol: object = None) -> bool:
    """Whether a plain array of its values would give another result."""
    if isinstance(x, np.matrix):
        return symbol in (operator.mul, operator.pow)
    if isinstance(x, np.ma.MaskedArray):
        return np.ma.is_masked(x)
    return isinstance(x, np.ndarray) and type(x) not in (np.ndarray, np.memmap)


class Operators:
    """With NumPy's broadcasting and types. Other NumPy functions work on a copy on the host."""

    __add__, __radd__, __iadd__ = _methods(np.add, operator.add)
    __sub__, __rsub__, __isub__ = _methods(np.subtract, operator.sub)
    __mul__, __rmul__, __imul__ = _methods(np.multiply, operator.mul)
    __truediv__, __rtruediv__, __itruediv__ = _methods(np.divide, operator.truediv)
    __matmul__, __rmatmul__, __imatmul__ = _methods(np.matmul, operator.matmul)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _methods(np.floor_divide, operator.floordiv)
    __mod__, __rmod__, __imod__ = _methods(np.remainder, operator.mod)
    __pow__, __rpow__, __ipow__ = _methods(np.power, operator.pow)
    __and__, __rand__, __iand__ = _methods(np.bitwise_and, operator.and_)
    __or__, __ror__, __ior__ = _methods(np.bitwise_or, operator.or_)
    __xor__, __rxor__, __ixor__ = _methods(np.bitwise_xor, operator.xor)
    __lshift__, __rlshift__, __ilshift__ = _methods(np.left_shift, operator.lshift)
    __rshift__, __rrshift__, __irshift__ = _methods(np.right_shift, operator.rshift)
    __lt__, __gt__, _ = _methods(np.less, operator.lt)
    __le__, __ge__, _ = _methods(np.less_equal, operator.le)
    del _
    __hash__ = object.__hash__

    def __eq__(self: Any, other: Any) -> Any:
        return np.asarray(self) == other

    def __ne__(self: Any, other: Any) -> Any:
        return np.asarray(self) != other

    def __abs__(self: Any) -> Any:
        return np.absolute(self)

    def __neg__(self: Any) -> Any:
        return np.negative(self)

    def __invert__(self: Any) -> Any:
        return np.invert(self)

    def __pos__(self: Any) -> Any:
        return np.positive(self)

    def conj(self: Any) -> Any:
        return np.conjugate(self)

    @property
    def T(self) -> Any:  # noqa: N802
        """A new tensor with the axes reversed."""
        return OVERRIDES[np.transpose](self)

    def __array_ufunc__(
        self, function: np.ufunc, method: str, *inputs: Any, **keywords: Any
    ) -> Any:
        if any(map(is_sparse_array, inputs)):
            given = [self.of_sparse_array(x) if is_sparse_array(x) else x for x in inputs]  # type: ignore[attr-defined]
            return getattr(function, method)(*given, **keywords)
        outs = keywords.pop("out", ())
        out = outs[0] if outs else None
        if method == "at":
            raise TypeError(f"{function.__name__}.at cannot change a tensor. Use .numpy().")
        if method == "__call__" and not keywords and function.nout == 1:
            if function in OVERRIDES:
                return OVERRIDES[function](*inputs, out=out)
            if (result := elementwise(type(self), function, inputs, out)) is not None:
                return result
        copies = tuple(np.asarray(x) if isinstance(x, Operators) else x for x in outs)
        keywords |= {"out": copies} if outs else {}
        result = _on_the_host(getattr(function, method), inputs, keywords)
        for given, written in zip(outs, copies, strict=True):
            if given is not written:
                given[...] = written
        return out if len(outs) == 1 else result

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        result = OVERRIDES[function](*args, **keywords) if function in OVERRIDES else NotImplemented
        if result is not NotImplemented:
            return result
        if function in (np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj):
            return function(*map(_without_values, args), **keywords)
        if isinstance(out := keywords.get("out"), Operators):
            values = np.asarray(out)
            self._on_a_copy(function, args, keywords | {"out": values})
            out[...] = values  # type: ignore[index]
            return out
        return self._on_a_copy(function, args, keywords)

    def _on_a_copy(self, function: Any, args: Any, keywords: Any) -> Any:
        return _on_the_host(function, args, keywords)

    def __dlpack__(self: Any, *, copy: bool | None = None, **keywords: Any) -> Any:
        if copy is False:
            raise BufferError("A tensor's values are in Legate, so DLPack can have only a copy.")
        return self.numpy().__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU


def assign(out: Any, source: Any, unproven: Symmetry | None = None) -> None:
    """`out[...] = source` for two tensors, with broadcasting. `unproven` is what to check."""
    _schedule(out, [source], operator.pos, out.dtype, unproven).compile()()


def broadcast_shape(shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
    """NumPy's own refuses a shape whose dense size would overflow, as a sparse tensor's may."""
    ndim = max(map(len, shapes))
    extents = [{s[-n] for s in shapes if n <= len(s)} - {1} or {1} for n in range(ndim, 0, -1)]
    if any(len(options) > 1 for options in extents):
        raise ValueError(f"The shapes {shapes} cannot be broadcast together.")
    return tuple(map(min, extents))


def elementwise(tensor: Any, function: np.ufunc, inputs: tuple[Any, ...], out: Any) -> Any:
    """The result as a tensor, or None if the function does not work in one type that those hold."""
    is_ours = out is None or isinstance(out, tensor)
    if function.signature or not is_ours or any(map(_has_own_meaning, inputs)):
        return None
    given: list[Any] = [
        x if isinstance(x, Number) or interop.is_foreign(x) else np.asarray(x) for x in inputs
    ]
    # NumPy itself gives the type, and the errors, on arrays with no elements.
    hollow: list[Any] = [x if isinstance(x, Number) else np.empty(0, x.dtype) for x in given]
    dtype = function(*hollow).dtype
    has_one_type = f"{dtype.char * function.nin}->{dtype.char}" in function.types
    if not (is_supported(dtype) and has_one_type and np.can_cast(np.result_type(*hollow), dtype)):
        return None
    shape = broadcast_shape([getattr(x, "shape", ()) for x in (*given, out)])
    symmetry = elementwise_symmetry(function, given, shape, dtype)
    if function is np.divide and any(group.sign < 0 for group in symmetry):
        keeps_zeros = _divides_zero(tensor, given[1], dtype)
        symmetry = tuple(group for group in symmetry if group.sign > 0 or keeps_zeros)
    if out is None:
        alike = (x for x in given if isinstance(x, tensor) and x.shape == shape)
        distribution = next((x.distribution for x in alike), None)
        out = tensor(shape, dtype, distribution, None, symmetry)
    elif out.shape != shape:
        raise ValueError(f"The result has shape {shape}, and cannot be written to {out}.")
    function(*hollow, out=np.empty(0, out.dtype))

    given = [np.array(x, dtype) if isinstance(x, Number) else x for x in given]
    tensors = [x if isinstance(x, tensor) else _copied(tensor, x) for x in given]
    if function in IN_INDEX_NOTATION:
        _schedule(out, tensors, IN_INDEX_NOTATION[function], dtype).compile()()
        return out
    if len(tensors) == 1 and tensors[0] is out:  # the leaf would take it for a scaling of `out`
        tensors = [copy.copy(out)]
    # A group that broadcasts would be summed with weights, as if the function were a product.
    tensors = [
        x.dense() if any(x.shape[g.axes[0]] == 1 for g in x.symmetry) else x for x in tensors
    ]
    unproven = tuple(group for group in out.symmetry if group not in symmetry)
    schedule = _schedule(out, tensors, lambda *xs: reduce(operator.mul, xs), dtype, unproven)
    schedule.substitute(schedule.nest.inner_loops, UfuncLeaf(function)).compile()()
    return out


def _divides_zero(tensor: Any, divisor: Any, dtype: DType) -> bool:
    """Whether 0 / divisor is 0 throughout, as an antisymmetric diagonal needs. It may wait."""
    found = []

    def divide_zero(values: Array, lo: tuple[int, ...]) -> None:
        with np.errstate(all="ignore"):
            quotients = (np.divide(0, slab.astype(dtype)) for slab, _ in slabs(values, lo, _SLAB))
            found.append(not any(quotient.any() for quotient in quotients))

    if not interop.is_foreign(divisor):
        divide_zero(np.ravel(divisor), (0,))
        return all(found)
    if any(group.sign < 0 for group in getattr(divisor, "symmetry", ())):
        return False
    held = divisor if isinstance(divisor, tensor) else _copied(tensor, divisor)
    held.contents.visit(Mode.READ, divide_zero)
    return all(exchange.all_gather(all(found)))


def _schedule(
    out: Any,
    tensors: list[Any],
    combine: Callable[..., Any],
    dtype: DType,
    unproven: Symmetry | None = None,
) -> Schedule:
    """`unproven` is for a leaf that will compute something other than `combine`."""
    axes = [Index(f"i{axis}") for axis in range(out.ndim)]

    def indexed(x: Any) -> Access:
        """An axis that broadcasts gets an index of its own."""
        lined_up = zip(
            axes[out.ndim - x.ndim :], x.shape, out.shape[out.ndim - x.ndim :], strict=True
        )
        return Access(x, tuple(i if n == full else Index(f"{i}_1") for i, n, full in lined_up))

    statement, bound = bind(out[tuple(axes)], combine(*map(indexed, tensors)), dtype)
    statement = statement if unproven is None else replace(statement, unproven=unproven)
    return automatic(Schedule(Nest.of(statement), bound))


def _copied(tensor: Any, values: Any) -> Any:
    source = interop.Foreign(values) if interop.is_foreign(values) else np.asarray(values)
    result = tensor(source.shape, source.dtype)
    result[...] = values
    return result


def _without_values(x: Any) -> Any:
    return np.broadcast_to(np.empty((), x.dtype), x.shape) if isinstance(x, Operators) else x  # type: ignore[attr-defined]


def _on_the_host(function: Callable[..., Any], args: Any, keywords: dict[str, Any]) -> Any:
    """The copies are read-only, so that a function that would write to a tensor fails."""

    def copied(x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)(map(copied, x))
        if isinstance(x, Operators):
            x = np.asarray(x)
            x.flags.writeable = False
        return x

    return function(*copied(args), **{name: copied(x) for name, x in keywords.items()})
