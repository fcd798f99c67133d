"""A tensor's arithmetic operators, and its part in NumPy's protocols."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from distal_legate.tensor.base import CLASSES, Base, gathered
from distal_legate.tensor.elementwise import elementwise
from distal_legate.tensor.sparse_arrays import is_sparse_array

#: The NumPy functions that run here when they are given a tensor. They may decline with
#: `NotImplemented`. `einsum` and `arrays` fill this in. A method of `np.ufunc` takes the ufunc
#: first, and `operator.getitem` and `operator.setitem` take keys that hold arrays.
OVERRIDES: dict[object, Callable[..., Any]] = {}

_CPU = (1, 0)  # in DLPack's numbering


def _methods(
    function: np.ufunc, symbol: Callable[[Any, Any], Any]
) -> tuple[Callable[[Any, Any], Any], ...]:
    """The operator, the one with the tensor on the right, and the one in place."""

    def apply(left: Any, right: Any, out: Any = None) -> Any:
        if is_plain(left) and is_plain(right):  # this saves NumPy's dispatch
            if function is np.matmul:
                return OVERRIDES[function](left, right, out=out)
            if (result := elementwise(function, (left, right), out)) is not None:
                return result
        if out is not None:
            return function(left, right, out=(out,))
        if has_own_meaning(left, symbol) or has_own_meaning(right, symbol):
            return on_the_host(symbol, (left, right), {})
        return function(left, right)

    return (
        apply,
        lambda self, other: apply(other, self),
        lambda self, other: apply(self, other, self),
    )


def is_plain(x: Any) -> bool:
    return x.signature.is_plain if isinstance(x, Base) else type(x) in (float, int, np.float64)


def has_own_meaning(x: object, symbol: object = None) -> bool:
    """Whether a plain array of its values would give another result."""
    if isinstance(x, np.matrix):
        return symbol in (operator.mul, operator.pow)
    if isinstance(x, np.ma.MaskedArray):
        return np.ma.is_masked(x)
    return isinstance(x, np.ndarray) and type(x) not in (np.ndarray, np.memmap)


class Operators(Base):
    """With NumPy's broadcasting and types. What `OVERRIDES` lacks works on a copy on the host."""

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
    __eq__, _, _ = _methods(np.equal, operator.eq)
    __ne__, _, _ = _methods(np.not_equal, operator.ne)
    del _
    __hash__ = object.__hash__

    def __divmod__(self: Any, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self: Any, other: Any) -> Any:
        return other // self, other % self

    def __abs__(self: Any) -> Any:
        return np.absolute(self)

    def __neg__(self: Any) -> Any:
        return np.negative(self)

    def __invert__(self: Any) -> Any:
        return np.invert(self)

    def __pos__(self: Any) -> Any:
        return np.positive(self)

    def conj(self: Any) -> Any:
        """The complex conjugate, as a new tensor."""
        return np.conjugate(self)

    def __array_ufunc__(
        self, function: np.ufunc, method: str, *inputs: Any, **keywords: Any
    ) -> Any:
        is_simple = (
            method == "__call__" and function.nout == 1 and not (keywords or function.signature)
        )
        if (
            is_simple
            and all(map(is_plain, inputs))
            and (result := elementwise(function, inputs)) is not None
        ):
            return result
        if any(map(is_sparse_array, inputs)):
            given = [CLASSES["sparse"].of(x) if is_sparse_array(x) else x for x in inputs]
            return getattr(function, method)(*given, **keywords)
        outs = keywords.pop("out", ())
        out = outs[0] if outs else None
        if (result := _applied(function, method, inputs, out, keywords)) is not NotImplemented:
            return result
        copies = tuple(
            gathered(function.__name__, x) if isinstance(x, Operators) else x for x in outs
        )
        keywords |= {"out": copies} if outs else {}
        name = function.__name__ + ("" if method == "__call__" else f".{method}")
        result = on_the_host(getattr(function, method), inputs, keywords, name)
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
            values = gathered(function.__name__, out)
            self._on_a_copy(function, args, keywords | {"out": values})
            out[...] = values  # type: ignore[index]
            return out
        return self._on_a_copy(function, args, keywords)

    def _on_a_copy(self, function: Any, args: Any, keywords: Any) -> Any:
        return on_the_host(function, args, keywords)

    def __dlpack__(
        self: Any,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        if copy is False:
            raise BufferError("A tensor's values are in Legate, so DLPack can have only a copy.")
        return self.numpy().__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU


def _applied(
    function: np.ufunc, method: str, inputs: Any, out: Any, keywords: dict[str, Any]
) -> Any:
    """`NotImplemented` if only NumPy can do it."""
    if method != "__call__":
        written = {} if out is None else {"out": out}
        own = OVERRIDES.get(getattr(np.ufunc, method))
        return own(function, *inputs, **keywords, **written) if own else NotImplemented
    if function in OVERRIDES:
        return OVERRIDES[function](*inputs, out=out, **keywords)
    if not isinstance(out, Base | None) or any(map(has_own_meaning, inputs)):
        return NotImplemented
    if function.nout == 1 and not (keywords or function.signature):
        return NotImplemented if (result := elementwise(function, inputs, out)) is None else result
    return OVERRIDES[np.ufunc.__call__](function, *inputs, into=out, **keywords)


def _without_values(x: Any) -> Any:
    return np.broadcast_to(np.empty((), x.dtype), x.shape) if isinstance(x, Operators) else x


def on_the_host(
    function: Callable[..., Any], args: Any, keywords: dict[str, Any], name: str = ""
) -> Any:
    """The copies are read-only, so that a function that would write to a tensor fails."""

    def copied(x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)(map(copied, x))
        if isinstance(x, Operators):
            x = gathered(name or function.__name__, x)
            x.flags.writeable = False
        return x

    return function(*copied(args), **{key: copied(x) for key, x in keywords.items()})
