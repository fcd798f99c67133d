"""Tensors that store only some of their elements."""

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from distal_legate.compiler.graph.recording import values_of
from distal_legate.compiler.graph.signatures import signature_of
from distal_legate.notation.distribution import Distribution, check_fits
from distal_legate.notation.dtypes import storable
from distal_legate.notation.formats import CSR, Format
from distal_legate.runtime import interop, legate_sparse, pool
from distal_legate.storage.sparse.trees import Forest
from distal_legate.tensor import pickling, sparse_arrays, sparse_functions
from distal_legate.tensor.base import CLASSES
from distal_legate.tensor.statements import copy_into
from distal_legate.tensor.tensor import Tensor, check_description

_MAX_EXTENT = 2**60
#: A dense form is made unasked of up to this many elements, or this many for each stored one.
_ALWAYS_DENSIFIED, _ELEMENTS_PER_VALUE = 1 << 22, 16


class SparseTensor(Tensor):
    """Made by `tensor`, `zeros`, `from_coordinates` and `read`, given a format."""

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: DTypeLike,
        format: Format,
        distribution: Distribution | None = None,
        name: str | None = None,
    ) -> None:
        check_description(shape, distribution, name)
        if max(shape) > _MAX_EXTENT:
            raise ValueError(f"The shape {shape} has an extent above {_MAX_EXTENT}, the limit.")
        self._begin(signature_of(shape, storable(dtype), distribution, format), name)

    @classmethod
    def of(cls, array: Any, *, may_borrow: bool = False) -> Tensor:
        """Another library's sparse array, in the format nearest to its own. A scalar is dense."""
        if not array.shape:
            scalar = Tensor((), array.dtype)
            scalar[...] = array.todense()
            return scalar
        result = cls(tuple(map(int, array.shape)), array.dtype, sparse_arrays.natural_format(array))
        sparse_arrays.load(result.contents, array, may_borrow=may_borrow)
        return result

    @property
    def format(self) -> Format:
        return self.signature.format  # type: ignore[return-value]

    @property
    def nnz(self) -> int:
        return int(values_of(self.variable).nnz)

    @property
    def nbytes(self) -> int:
        return int(values_of(self.variable).nbytes)

    def piece_sizes(self) -> NDArray[np.int64]:
        if self.distribution is None:
            return np.array([self.nnz])
        layout = self.distribution.layout
        spans = np.array([one.spans[-1] for one in self.operand().pattern.summary().owned(layout)])
        return np.diff(spans).reshape(layout.grid)

    def redistribute(self, distribution: Distribution) -> "Tensor":
        check_fits(distribution, self.name, self.shape)
        moved = SparseTensor(self.shape, self.dtype, self.format, distribution)
        contents = self.contents
        if moved.contents.forest != contents.forest or contents.values.is_placed:
            moved.contents.take_parts(contents.own_entries())
            contents = moved.contents
        contents.layout = distribution.layout
        self._move_to(moved.signature, contents)
        return self

    def numpy(self) -> NDArray[Any]:
        pool.check_result(self.size * self.dtype.itemsize, f"The dense form of {self}")
        result, (coordinates, values) = np.zeros(self.shape, self.dtype), self.operand().entries()
        result[tuple(coordinates)] = values
        return result

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        """Other libraries call this unasked, as SciPy does for `array @ tensor`."""
        if self.size > max(_ALWAYS_DENSIFIED, _ELEMENTS_PER_VALUE * self.nnz):
            raise TypeError(
                f"{self} would become a dense array of {self.size:,} elements. Use its .numpy() "
                "for that, or its .scipy(). To multiply a SciPy array by it, make both tensors."
            )
        return super().__array__(dtype, copy)

    def coordinates(self) -> tuple[list[NDArray[Any]], NDArray[Any]]:
        contents = self.operand()
        coordinates = [column.astype(np.int64) for column in contents.pattern.coordinates()]
        return coordinates, contents.values.download()

    def scipy(self) -> Any:
        return sparse_arrays.to_scipy(self.operand())

    def dense(self) -> Tensor:
        result = Tensor(self.shape, self.dtype, None, self.name)
        copy_into(result, self)
        return result

    def csr_stores(self) -> tuple[Any, Any, Any]:
        """Copies as legate-sparse has them: `csr_array(T.csr_stores(), T.shape, T.dtype)`."""
        if self.ndim != 2:
            raise ValueError(f"A csr_array is a matrix, and {self} is not one.")
        return legate_sparse.stores(self.contents.in_forest(Forest.uncut(self.shape, CSR)))

    @property
    def __legate_data_interface__(self) -> Any:
        raise TypeError(
            f"{self} is several stores. Use .csr_stores() or .cupynumeric(). To multiply an array "
            "by it, use distal_legate.matmul(array, tensor)."
        )

    def _set(self, value: Any) -> None:
        if self.variable.failure is not None:
            self.operand(is_written=True, is_new=True)
        if isinstance(value, SparseTensor) and value.shape == self.shape:
            self._check_takes(value.shape, value.dtype)
            self._copy_sparse(value)
        elif sparse_arrays.is_sparse_array(value):
            self._check_takes(tuple(value.shape), value.dtype)
            if tuple(value.shape) == self.shape:
                sparse_arrays.load(self.contents, value)
            else:
                copy_into(self, SparseTensor.of(value))
        elif isinstance(value, Tensor):
            self._copy(value)
        elif interop.is_foreign(value):
            dense = Tensor(self.shape, self.dtype)
            dense[...] = value
            copy_into(self, dense)
        else:
            self._take_nonzeros(self._checked_array(value))

    def _take_nonzeros(self, array: NDArray[Any]) -> None:
        coordinates: Any = [np.zeros(0, np.int64)] * self.ndim
        if array.any():
            count = int(np.count_nonzero(array)) * (self.size // array.size)
            pool.check_result(count * (8 * self.ndim + self.dtype.itemsize))
            coordinates = np.nonzero(array := np.broadcast_to(array, self.shape))
        values = array[tuple(coordinates)] if len(coordinates[0]) else np.zeros(0, self.dtype)
        sparse_arrays.take_checked(self.contents, coordinates, values)

    def _copy_sparse(self, source: "SparseTensor") -> None:
        theirs, own = source.contents, self.contents
        must_move = theirs.values.is_placed and own.layout not in (None, theirs.layout)
        if theirs.forest == own.forest and theirs.values.is_stored and not must_move:
            copy_into(self, source)
        else:
            own.take_parts(theirs.own_entries())

    def copy(self) -> "Tensor":
        twin = SparseTensor(self.shape, self.dtype, self.format, self.distribution, self.name)
        twin[...] = self
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.reduced(self, self.coordinates())

    def __setstate__(self, entries: Any) -> None:
        sparse_arrays.take_checked(self.contents, *entries)

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        return sparse_functions.applied(function, method, *inputs, **keywords)

    def _on_a_copy(self, function: Any, args: Any, keywords: Any) -> Any:
        raise sparse_functions.unsupported(function)


def check_dense(shape: tuple[int, ...], *sources: Any) -> None:
    """Refuse a dense result that would be huge beside the sparse tensors that it comes from."""
    size, sparse = math.prod(shape), [x for x in sources if x.format]
    if not sparse or size <= _ALWAYS_DENSIFIED:
        return
    if size > _ELEMENTS_PER_VALUE * sum(x.nnz for x in sources):
        raise TypeError(
            f"This would make a dense tensor of {size:,} elements from the sparse {sparse[0]}. "
            "If that is meant, use its .dense()."
        )


CLASSES["sparse"] = SparseTensor
# The name under which pickles of format 1 look for this module.
sys.modules["distal_legate.sparse_tensor"] = sys.modules[__name__]
