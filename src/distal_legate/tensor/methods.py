"""The methods that people expect of an array. Most are NumPy's functions of the same names."""

import importlib
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from distal_legate.tensor import reductions, views
from distal_legate.tensor.base import DEVICE, check_device
from distal_legate.tensor.operators import Operators

#: The editions of the array API standard that the package's namespace serves. The newest is last.
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


def _method(function: Any) -> Callable[..., Any]:
    def method(self: Any, /, *args: Any, **keywords: Any) -> Any:
        return self.__array_function__(function, (), (self, *args), keywords)

    method.__name__ = function.__name__
    method.__doc__ = f"As `numpy.{function.__name__}` of this tensor."
    return method


def _reduction(name: str) -> Callable[..., Any]:
    general = _method(getattr(np, name))

    @wraps(general)
    def method(self: Any, /, axis: Any = None, *args: Any, **keywords: Any) -> Any:
        if args or keywords:
            return general(self, axis, *args, **keywords)
        return reductions.reduce(self, name, axis)

    return method


class Methods(Operators):
    """A reduction that leaves no axis gives a NumPy number, as NumPy's does."""

    sum, prod, min, max, any, all = map(_reduction, ("sum", "prod", "min", "max", "any", "all"))
    mean, var, std, argmax, argmin = map(_method, (np.mean, np.var, np.std, np.argmax, np.argmin))
    cumsum, cumprod, argsort = map(_method, (np.cumsum, np.cumprod, np.argsort))
    ravel, squeeze, swapaxes, diagonal = map(
        _method, (np.ravel, np.squeeze, np.swapaxes, np.diagonal)
    )
    dot, trace, clip, round = map(_method, (np.dot, np.trace, np.clip, np.round))
    take, repeat, nonzero = map(_method, (np.take, np.repeat, np.nonzero))
    searchsorted = _method(np.searchsorted)
    conjugate = Operators.conj

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self.dtype.itemsize

    @property
    def mT(self: Any) -> Any:  # noqa: N802
        """A view with the last two axes exchanged."""
        return np.matrix_transpose(self)

    @property
    def device(self) -> str:
        """The array API's name for where all tensors are."""
        return DEVICE

    def to_device(self, device: str, /, *, stream: object = None) -> Any:
        """This tensor, since there is one device."""
        check_device(device)
        if stream is not None:
            raise ValueError("Tensors have no streams.")
        return self

    def astype(
        self: Any, dtype: DTypeLike, order: str = "K", casting: Any = "unsafe", *, copy: bool = True
    ) -> Any:
        """The values in another type. `order` is ignored.

        Example:
            >>> dl.tensor([1.5, 2.5]).astype("int32").tolist()
            [1, 2]
        """
        if not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(f"{self} cannot be cast to {np.dtype(dtype)} under {casting!r}.")
        return self.__array_function__(np.astype, (), (self, dtype), {"copy": copy})

    def reshape(self: Any, *shape: Any, order: str = "C", copy: bool | None = None) -> Any:
        """The same elements in another shape. It is a view wherever NumPy's is.

        Example:
            >>> dl.arange(4).reshape(2, -1).tolist()
            [[0, 1], [2, 3]]
        """
        extents = shape[0] if len(shape) == 1 else shape
        if order == "C" and copy is None and self.signature.is_plain:
            return views.reshaped(self, extents)
        return self.__array_function__(
            np.reshape, (), (self, extents), {"order": order, "copy": copy}
        )

    def flatten(self: Any, order: str = "C") -> Any:
        """A copy as a vector."""
        return self.reshape(-1, order=order, copy=True)

    def fill(self: Any, value: Any) -> None:
        """Give every element this value."""
        self[...] = value

    def sort(self: Any, axis: int = -1, **keywords: Any) -> None:
        """Sort in place."""
        self[...] = np.sort(self, axis, **keywords)

    def tolist(self: Any) -> Any:
        """The values as nested lists of Python numbers. Like `numpy`, it never warns."""
        return self.numpy().tolist()

    def matvec(self: Any, x: Any) -> Any:
        """`self @ x`. With `rmatvec`, it makes a matrix an operator for `scipy.sparse.linalg`."""
        return self @ x

    def rmatvec(self: Any, x: Any) -> Any:
        """The conjugate transpose times a vector or a matrix. The transpose is never stored."""
        if self.dtype.kind == "c":
            return (x.conj().T @ self).conj().T
        return (x.T @ self).T

    rmatmat = rmatvec

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A scalar tensor has no length.")
        return self.shape[0]

    def __iter__(self: Any) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self: Any, value: Any) -> bool:
        return bool((self == value).any())

    def __index__(self: Any) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError(f"Only a tensor of integers with no axes is an index, not {self}.")
        return int(self.item())

    def __float__(self: Any) -> float:
        return float(self.item())

    def __complex__(self: Any) -> complex:
        return complex(self.item())

    def __int__(self: Any) -> int:
        return int(self.item())

    def __bool__(self: Any) -> bool:
        return bool(self.item())

    def __format__(self: Any, specification: str) -> str:
        return format(self.item(), specification) if specification else repr(self)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *API_VERSIONS):
            raise ValueError(f"The array API has the editions {API_VERSIONS}, not {api_version!r}.")
        return importlib.import_module("distal_legate")
