"""A tensor's arithmetic operators, and its part in NumPy's protocols."""

import operator
from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np

from distal_legate.auto import automatic
from distal_legate.notation.binding import bind
from distal_legate.notation.expression import Access
from distal_legate.notation.index import Index
from distal_legate.runtime import interop
from distal_legate.schedule import Schedule
from distal_legate.scheduling.nest import Nest

#: The NumPy functions that run here when they are given a tensor. `einsum` fills this in.
OVERRIDES: dict[object, Callable[..., Any]] = {}

_IN_INDEX_NOTATION: dict[np.ufunc, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.negative: operator.neg,
    np.positive: operator.pos,
    np.conjugate: operator.methodcaller("conj"),
}
_CPU = (1, 0)  # in DLPack's numbering


def _divide(out: np.ndarray, dividend: np.ndarray, divisor: np.ndarray) -> None:
    with np.errstate(all="ignore"):
        np.divide(dividend, divisor, out=out)


def _methods(function: np.ufunc) -> tuple[Callable[[Any, Any], Any], ...]:
    """The operator, the one with the tensor on the right, and the one in place."""
    return (
        lambda self, other: function(self, other),  # noqa: PLW0108 (it must bind as a method)
        lambda self, other: function(other, self),
        lambda self, other: function(self, other, out=(self,)),
    )


class Operators:
    """With NumPy's broadcasting and types. Other NumPy functions work on a copy on the host."""

    __add__, __radd__, __iadd__ = _methods(np.add)
    __sub__, __rsub__, __isub__ = _methods(np.subtract)
    __mul__, __rmul__, __imul__ = _methods(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _methods(np.divide)
    __matmul__, __rmatmul__, __imatmul__ = _methods(np.matmul)

    def __neg__(self: Any) -> Any:
        return np.negative(self)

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
        (out, *others) = outs = keywords.pop("out", (None,))
        if method == "__call__" and not keywords and not others:
            if function in OVERRIDES:
                return OVERRIDES[function](*inputs, out=out)
            is_ours = function in _IN_INDEX_NOTATION or function is np.divide
            if is_ours and (out is None or isinstance(out, Operators)):
                return _elementwise(type(self), function, inputs, out)
        if method == "at":
            raise TypeError(f"{function.__name__}.at cannot change a tensor. Use .numpy().")
        return _on_the_host(
            getattr(function, method),
            inputs,
            keywords | {"out": outs} if any(x is not None for x in outs) else keywords,
        )

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        if function in OVERRIDES:
            return OVERRIDES[function](*args, **keywords)
        if function in (np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj):
            return function(*map(_without_values, args), **keywords)
        return _on_the_host(function, args, keywords)

    def __dlpack__(self: Any, *, copy: bool | None = None, **keywords: Any) -> Any:
        if copy is False:
            raise BufferError("A tensor's values are in Legate, so DLPack can have only a copy.")
        return self.numpy().__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU


def _elementwise(tensor: Any, function: np.ufunc, inputs: tuple[Any, ...], out: Any) -> Any:
    given: list[Any] = [
        x if isinstance(x, Operators | Number) else _copied(tensor, x) for x in inputs
    ]
    # NumPy itself gives the type, and the errors, on arrays with no elements.
    hollow = [np.empty(0, x.dtype) if isinstance(x, tensor) else x for x in given]
    dtype = function(*hollow).dtype
    shape = np.broadcast_shapes(*map(np.shape, (*given, *[out] * (out is not None))))
    if out is None:
        out = tensor(
            shape,
            dtype,
            next(
                (x.distribution for x in given if isinstance(x, tensor) and x.shape == shape), None
            ),
        )
    elif out.shape != shape:
        raise ValueError(f"The result has shape {shape}, and cannot be written to {out}.")
    function(*hollow, out=np.empty(0, out.dtype))

    axes = [Index(f"i{axis}") for axis in range(len(shape))]

    def indexed(x: Any) -> Access:
        if not isinstance(x, tensor):
            x = _copied(tensor, np.array(x, dtype))
        pairs = list(zip(axes[::-1], x.shape[::-1], shape[::-1], strict=False))[::-1]
        return Access(x, tuple(i if n == full else Index(f"{i}_1") for i, n, full in pairs))

    combine: Callable[..., Any] = _IN_INDEX_NOTATION.get(function, operator.mul)
    statement, tensors = bind(out[tuple(axes)], combine(*map(indexed, given)), dtype)
    schedule = automatic(Schedule(Nest.of(statement), tensors))
    if function is np.divide:
        nest = schedule.nest
        schedule = schedule.substitute(
            nest.loops[len(nest.distributed) + len(nest.step_loops) :], _divide
        )
    schedule.compile()()
    return out


def _copied(tensor: Any, values: Any) -> Any:
    source = interop.Foreign(values) if interop.is_foreign(values) else np.asarray(values)
    result = tensor(source.shape, source.dtype)
    result[...] = values
    return result


def _without_values(x: Any) -> Any:
    return np.broadcast_to(np.empty((), x.dtype), x.shape) if isinstance(x, Operators) else x  # type: ignore[attr-defined]


def _on_the_host(function: Callable[..., Any], args: Any, keywords: dict[str, Any]) -> Any:
    """The copies are read-only, so that a function that writes to a tensor fails, and does not
    quietly change the copy."""

    def copied(x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)(map(copied, x))
        if isinstance(x, Operators):
            x = np.asarray(x)
            x.flags.writeable = False
        return x

    return function(*copied(args), **{name: copied(x) for name, x in keywords.items()})
