"""Functions that NumPy computes on the host, from copies. They obey `options(gather=)`."""

from typing import Any

import numpy as np

from distal_legate.arrays.dispatch import Function
from distal_legate.arrays.operands import tensors_of
from distal_legate.runtime import gathering
from distal_legate.tensor.base import gathered
from distal_legate.tensor.operators import OVERRIDES, on_the_host
from distal_legate.tensor.tensor import Tensor


def _on_the_host(original: Any, implementation: Function | None = None) -> Function:
    """NumPy's name gives NumPy's arrays, and the namespace's gives tensors."""

    def for_numpy(*args: Any, **keywords: Any) -> Any:
        result = implementation(*args, **keywords) if implementation else NotImplemented
        return on_the_host(original, args, keywords) if result is NotImplemented else result

    def function(*args: Any, **keywords: Any) -> Any:
        return tensors_of(for_numpy(*args, **keywords))

    function.__name__ = function.__qualname__ = original.__name__
    function.__doc__ = f"As `numpy.{original.__name__}`, with tensors as results. It gathers."
    function.__wrapped__ = original  # type: ignore[attr-defined]
    OVERRIDES[original] = for_numpy
    return function


def _in_place(original: Any) -> Function:
    """For a function that writes to its first argument: the copy is written back."""

    def function(*args: Any, **keywords: Any) -> Any:
        if not (args and isinstance(target := args[0], Tensor)):
            return NotImplemented
        whole = gathered(original.__name__, target)
        on_the_host(original, (whole, *args[1:]), keywords)
        target[...] = whole
        return None

    return function


def _stored_nonzero(a: Any) -> Any:
    """A sparse tensor's, without its dense form."""
    if not (isinstance(a, Tensor) and a.format):
        return NotImplemented
    x: Any = a
    gathering.note("nonzero", x.nbytes, is_distributed=x.distribution is not None)
    coordinates, values = x.coordinates()
    order = np.lexsort(coordinates[::-1])
    return tuple(column[order[values[order] != 0]] for column in coordinates)


nonzero = _on_the_host(np.nonzero, _stored_nonzero)
isin, searchsorted, unique = map(_on_the_host, (np.isin, np.searchsorted, np.unique))
unique_all, unique_counts = map(_on_the_host, (np.unique_all, np.unique_counts))
unique_inverse, unique_values = map(_on_the_host, (np.unique_inverse, np.unique_values))

for _writer in (np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask):
    OVERRIDES[_writer] = _in_place(_writer)
