"""Tensors that store only some of their elements."""

import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from distal_legate.compiler.graph.recording import values_of
from distal_legate.compiler.graph.signatures import signature_of
from distal_legate.notation.distribution import Distribution, check_fits
from distal_legate.notation.dtypes import storable
from distal_legate.notation.formats import CSR, Format, economical
from distal_legate.runtime import interop, legate_sparse, pool
from distal_legate.runtime.sparse import Vector
from distal_legate.storage.sparse.homes import owned
from distal_legate.tensor import pickling, sparse_arrays
from distal_legate.tensor.base import CLASSES
from distal_legate.tensor.elementwise import broadcast_shape, elementwise
from distal_legate.tensor.operators import OVERRIDES
from distal_legate.tensor.statements import copy_into
from distal_legate.tensor.tensor import Tensor, check_description

_IN_INDEX_NOTATION = (np.add, np.subtract, np.multiply, np.negative, np.positive, np.conjugate)
_MAX_EXTENT = 2**60
#: `np.asarray` makes a dense form of up to this many elements, or this many for each stored one.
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
        spans = np.array([one.spans[-1] for one in owned(self.contents.pattern.trees(), layout)])
        return np.diff(spans).reshape(layout.grid)

    def redistribute(self, distribution: Distribution) -> "Tensor":
        check_fits(distribution, self.name, self.shape)
        moved = SparseTensor(self.shape, self.dtype, self.format, distribution)
        contents = self.contents
        if moved.contents.forest != contents.forest or contents.values.is_placed:
            moved.contents.take_entries(*contents.entries())
            contents = moved.contents
        self._move_to(moved.signature, contents)
        return self

    def numpy(self) -> NDArray[Any]:
        pool.check_result(self.size * self.dtype.itemsize, f"The dense form of {self}")
        result, (coordinates, values) = np.zeros(self.shape, self.dtype), self.contents.entries()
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
        coordinates = [column.astype(np.int64) for column in self.contents.pattern.coordinates()]
        return coordinates, self.contents.values.download()

    def scipy(self) -> Any:
        return sparse_arrays.to_scipy(self.contents)

    def dense(self) -> Tensor:
        result = Tensor(self.shape, self.dtype, None, self.name)
        copy_into(result, self)
        return result

    def csr_stores(self) -> tuple[Any, Any, Any]:
        """Copies as legate-sparse has them: `csr_array(T.csr_stores(), T.shape, T.dtype)`."""
        if self.ndim != 2:
            raise ValueError(f"A csr_array is a matrix, and {self} is not one.")
        rows = self.contents
        if rows.forest.format != CSR or rows.forest.roots > 1:
            rows = rows.reformatted(CSR)
        _, pos, crd = rows.pattern.trees().arrays[1]
        return legate_sparse.stores(pos, crd, rows.values.read())

    @property
    def __legate_data_interface__(self) -> Any:
        raise TypeError(f"{self} is several stores. Use .csr_stores() or .cupynumeric().")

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
        if source.contents.forest == self.contents.forest and source.contents.values.is_stored:
            copy_into(self, source)
        else:
            self.contents.take_entries(*source.contents.entries())

    def copy(self) -> "Tensor":
        twin = SparseTensor(self.shape, self.dtype, self.format, self.distribution, self.name)
        twin[...] = self
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.reduced(self, self.coordinates())

    def __setstate__(self, entries: Any) -> None:
        sparse_arrays.take_checked(self.contents, *entries)

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        """Sums and products, and whatever maps zero to zero. Anything else would be dense."""
        (out,) = keywords.pop("out", (None,))[:1]
        given = [SparseTensor.of(x) if sparse_arrays.is_sparse_array(x) else x for x in inputs]
        if method == "__call__" and not keywords and function.nout == 1:
            if function in OVERRIDES:
                return OVERRIDES[function](*given, out=out)
            # As in SciPy, a zero that is not stored stays one whatever it is divided by.
            is_scaled = function is np.divide and not isinstance(given[1], SparseTensor)
            if (is_scaled or function in _IN_INDEX_NOTATION) and isinstance(out, Tensor | None):
                into = _result_of(function, given) if out is None else out
                if elementwise(function, tuple(given), into) is not None:
                    return into
            if (result := _mapped(function, given)) is not None:
                if out is not None:
                    out[...] = result
                return result if out is None else out
        raise _unsupported(function)

    def _on_a_copy(self, function: Any, args: Any, keywords: Any) -> Any:
        raise _unsupported(function)


CLASSES["sparse"] = SparseTensor
# The name under which pickles of format 1 look for this module.
sys.modules["distal_legate.sparse_tensor"] = sys.modules[__name__]


def _unsupported(function: Any) -> TypeError:
    return TypeError(
        f"NumPy's {function.__name__} is not supported with these arguments, since it would work "
        "on a sparse tensor's dense form. Use the tensor's .scipy() or .numpy()."
    )


def _shaped(x: Any) -> Any:
    return x if hasattr(x, "dtype") else np.asarray(x)


def _result_of(function: np.ufunc, inputs: list[Any]) -> Tensor:
    """As in SciPy, a sum with anything dense is dense."""
    shape = broadcast_shape([_shaped(x).shape for x in inputs])
    dtype = function(
        *(x if np.isscalar(x) else np.empty(0, _shaped(x).dtype) for x in inputs)
    ).dtype
    sparse = [x for x in inputs if isinstance(x, SparseTensor)]
    if not sparse or (len(sparse) < len(inputs) and function not in (np.multiply, np.divide)):
        return Tensor(shape, dtype)
    alike = next((x for x in sparse if x.shape == shape), None)
    if alike is None:
        return SparseTensor(shape, dtype, economical(shape, sparse[0].nnz))
    return SparseTensor(shape, dtype, alike.format, alike.distribution)


def _mapped(function: np.ufunc, inputs: list[Any]) -> SparseTensor | None:
    """A function of one sparse tensor and numbers, on its stored values, if it keeps zeros."""
    sparse = [x for x in inputs if isinstance(x, SparseTensor)]
    if len(sparse) != 1 or any(np.ndim(x) for x in inputs if x is not sparse[0]):
        return None
    (source,) = sparse
    with np.errstate(all="ignore"):
        at_zero = function(*(np.zeros((), source.dtype) if x is source else x for x in inputs))
    if at_zero != 0:
        return None
    result = SparseTensor(source.shape, at_zero.dtype, source.format, source.distribution)
    old, new = source.contents.values, Vector(source.nnz, result.dtype)
    values = Tensor.around(old)
    function(*(values if x is source else x for x in inputs), out=(Tensor.around(new),))
    result.contents.take(source.contents.pattern, new)
    return result
