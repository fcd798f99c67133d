"""Tensors: values in Legate, with a name and a distribution."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from distal_legate.compiler.automatic.scheduler import automatic
from distal_legate.compiler.packed.rounding import tolerance
from distal_legate.compiler.schedule import schedule
from distal_legate.leaves.dense.conversion import unbroadcast
from distal_legate.notation.distribution import Distribution, check_fits
from distal_legate.notation.dtypes import DType, given_dtype, storable
from distal_legate.notation.expression import Access, Expression
from distal_legate.notation.formats import Format
from distal_legate.notation.symmetry import Groups, Symmetry, checked_symmetry
from distal_legate.runtime import interop
from distal_legate.runtime.contents import Contents
from distal_legate.storage.homes import home_of
from distal_legate.storage.packed.arrangement import Arrangement, arrangement_of
from distal_legate.tensor import mapping, pickling, reductions
from distal_legate.tensor import packed as host
from distal_legate.tensor.operators import Operators, assign
from distal_legate.tensor.pairs import interface as pairs
from distal_legate.tensor.sparse_arrays import is_sparse_array

_MAX_DIMENSIONS = 64
_MAX_ELEMENTS = 2**58


def check_description(shape: tuple[int, ...], distribution: object, name: object) -> None:
    if not isinstance(name, str | None):
        raise TypeError(f"A tensor's name is text, not {name!r}.")
    if min(shape, default=0) < 0:
        raise ValueError(f"The shape {shape} has a negative extent.")
    if len(shape) > _MAX_DIMENSIONS:
        raise ValueError(f"A tensor has at most {_MAX_DIMENSIONS} dimensions, not {len(shape)}.")
    if distribution is not None:
        check_fits(distribution, name, shape)


class Tensor(Operators):
    """Made by `tensor`, `zeros`, `random`, `from_function` and `read`.

    `A[i, j] = ...` runs a statement with an automatic schedule, and `A[...] = x` sets the values.
    """

    #: Makes a tensor of another library's sparse array. `sparse_tensor` fills this in.
    of_sparse_array: ClassVar[Any]

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: DTypeLike,
        distribution: Distribution | None = None,
        name: str | None = None,
        symmetry: Groups = None,
    ) -> None:
        check_description(shape, distribution, name)
        if math.prod(filter(None, shape)) > _MAX_ELEMENTS:
            raise ValueError(
                f"A dense tensor has at most {_MAX_ELEMENTS} elements, and the shape {shape} is "
                "beyond that."
            )
        self.name, self._shape, self._distribution = name, shape, distribution
        self._symmetry = checked_symmetry(symmetry, shape, storable(dtype))
        #: How the dimensions map onto the axes of `contents`.
        self.arrangement: Arrangement = arrangement_of(self)
        self.contents = Contents(self.arrangement.shape, storable(dtype), self.arrangement.layout)

    def dense(self) -> "Tensor":
        """This tensor, or if it is sparse, packed or cyclic, a copy that is none of those."""
        if self.arrangement.is_plain:
            return self
        home = self.distribution and Distribution(
            self.distribution.texts, self.distribution.machine
        )
        result = Tensor(self.shape, self.dtype, home, self.name)
        if not self.contents.is_untouched:
            result[...] = self
        return result

    @staticmethod
    def around(contents: Contents) -> "Tensor":
        """A dense tensor whose values are these very contents."""
        result = Tensor(contents.shape, contents.dtype)
        result.contents = contents
        return result

    @property
    def format(self) -> Format | None:
        """None for a dense tensor."""
        return None

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self.contents.dtype

    @property
    def distribution(self) -> Distribution | None:
        return self._distribution

    @property
    def symmetry(self) -> Symmetry:
        return self._symmetry

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nnz(self) -> int:
        """The number of values stored, which for a dense tensor is all of them."""
        return math.prod(self.contents.shape)

    @property
    def nbytes(self) -> int:
        return self.contents.nbytes

    def piece_sizes(self) -> NDArray[np.int64]:
        """The values stored at each point, as an array of the machine's shape."""
        if (layout := self.arrangement.layout) is None:
            return np.array([self.nnz])
        return home_of(layout, self.contents.shape).tiles.volumes.reshape(layout.grid)

    def redistribute(self, distribution: Distribution) -> "Tensor":
        """Give this tensor a new home, and return it."""
        check_fits(distribution, self.name, self.shape)
        moved = Tensor(self.shape, self.dtype, distribution, self.name, self.symmetry)
        is_reordered = moved.arrangement.orders != self.arrangement.orders
        if self.contents.is_placed or (is_reordered and not self.contents.is_untouched):
            moved[...] = self
            self.contents = moved.contents
        self.contents.layout = moved.arrangement.layout
        self._distribution, self.arrangement = distribution, moved.arrangement
        return self

    def numpy(self) -> NDArray[Any]:
        """A copy of the values, once they are computed. On several ranks, all must call it."""
        values, stored = self.contents.download(), self.arrangement
        return values if stored.is_plain else host.unpacked(values, stored, self.shape)

    def coordinates(self) -> tuple[list[NDArray[Any]], NDArray[Any]]:
        """The stored entries: an array of coordinates for each dimension, and the values."""
        return list(np.indices(self.shape).reshape(self.ndim, self.size)), self.numpy().ravel()

    def scipy(self) -> Any:
        """A copy as a SciPy sparse array: CSR or CSC if that is the format, and else COO."""
        import scipy.sparse

        return scipy.sparse.coo_array(self.numpy())

    def cupynumeric(self) -> Any:
        """A copy of the values as a cuPyNumeric array, made without going through the host."""
        dense = self.dense()
        return interop.to_cupynumeric(dense.contents, copy=dense is self)

    def write_pairs(self, ranks: ArrayLike, values: ArrayLike, add: bool = False) -> None:
        """Set, or add to, the elements with these global ranks: flat indices in C order.

        All processes must call it, each with its own pairs. Repeated ranks are summed if `add`,
        and otherwise the last value of the last process wins.
        """
        pairs.write(self, ranks, values, add=add)

    def read_pairs(self, ranks: ArrayLike) -> NDArray[Any]:
        """The elements with these global ranks. All processes must call it, each with its own."""
        return pairs.read(self, ranks)

    def local_pairs(self) -> tuple[NDArray[np.int64], NDArray[Any]]:
        """The ascending global ranks of what this process stores, and the values. All must call."""
        return pairs.local(self)

    def map(self, function: Callable[..., Any]) -> "Tensor":
        """A new tensor of `function(x)` for every element. It is called on vectors of them."""
        return mapping.mapped(self, function)

    def sum(self, axis: int | tuple[int, ...] | None = None, dtype: DTypeLike | None = None) -> Any:
        """A NumPy number, or with `axis` a tensor."""
        return reductions.total(self, axis, dtype)

    def min(self) -> Any:
        return reductions.extreme(self, np.min)

    def max(self) -> Any:
        return reductions.extreme(self, np.max)

    def norm(self, ord: float = 2) -> Any:
        """The norm of order 1, 2 or `inf` of all elements, as one vector."""
        return reductions.norm(self, ord)

    def __getitem__(self, key: Any) -> Any:
        return self if self._is_whole(key) else Access(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not self._is_whole(key):
            automatic(schedule(self[key], value)).compile()()
        elif isinstance(value, Expression):
            raise TypeError(f"Give the left side indices, as in A[i, j] = {value}.")
        elif interop.is_foreign(value):
            self._copy(value)
        elif is_sparse_array(value):
            self._copy(self.of_sparse_array(value))
        else:
            self._upload(value)

    @staticmethod
    def _is_whole(key: object) -> bool:
        return key is Ellipsis or (isinstance(key, slice) and key == slice(None))

    def _upload(self, value: Any) -> None:
        values = np.broadcast_to(self._checked_array(value), self.shape)
        if not self.arrangement.is_plain:
            self.contents.check_same(values)  # so that all ranks refuse it, or none
            share = tolerance([np.asarray(value).dtype, self.dtype])
            values = host.packed(values, self.arrangement, self.symmetry, share)
        self.contents.upload(values)

    def _checked_array(self, value: Any) -> NDArray[Any]:
        """In this tensor's type, and a shape that broadcasts to its own."""
        array = np.asarray(value)
        self._check_takes(array.shape, kind := given_dtype(value, array, self.dtype))
        return np.require(unbroadcast(array) if kind == array.dtype else value, self.dtype, "A")

    def _copy(self, value: Any) -> None:
        if value is self:
            return
        if isinstance(value, Tensor):
            self._check_takes(value.shape, value.dtype)
            assign(self, value)
            return
        source = interop.Foreign(value)
        self._check_takes(source.shape, source.dtype)
        if self.arrangement.is_plain and self.contents.is_plain and source.shape == self.shape:
            source.copy_into(self.contents)
        else:
            between = Tensor(source.shape, source.dtype)
            source.copy_into(between.contents)
            assign(self, between)

    def _check_takes(self, shape: tuple[int, ...], dtype: DType) -> None:
        if not np.can_cast(dtype, self.dtype, "same_kind"):
            raise TypeError(f"{self} cannot take {dtype} values.")
        extents = zip(shape[::-1], self.shape[::-1], strict=False)
        if len(shape) > self.ndim or any(given not in (1, own) for given, own in extents):
            raise ValueError(f"{self} cannot take values of shape {shape}.")

    def __copy__(self) -> "Tensor":
        twin = Tensor(self.shape, self.dtype, self.distribution, self.name, self.symmetry)
        twin[...] = self
        return twin

    def __deepcopy__(self, memo: object) -> "Tensor":
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.reduced(self, self.contents.download())

    def __setstate__(self, values: NDArray[Any]) -> None:
        self.contents.upload(values)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A scalar tensor has no length.")
        return self.shape[0]

    def __format__(self, specification: str) -> str:
        return format(self._item(), specification) if specification else repr(self)

    def __iter__(self) -> Any:
        raise TypeError("A tensor is not iterable. Read its values with .numpy().")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("A tensor's values are in Legate, so NumPy can have only a copy.")
        return np.asarray(self.numpy(), dtype)

    def __float__(self) -> float:
        return float(self._item())

    def __complex__(self) -> complex:
        return complex(self._item())

    def __int__(self) -> int:
        return int(self._item())

    def __bool__(self) -> bool:
        return bool(self._item())

    def _item(self) -> Any:
        if self.size != 1:
            raise TypeError(f"Only a tensor of one element is a number, and {self} is not one.")
        return self.numpy().item()

    @property
    def __legate_data_interface__(self) -> Any:
        return interop.logical_store(self.dense().contents, is_kept=True).__legate_data_interface__

    def __repr__(self) -> str:
        parts = [f"shape={self.shape}", f"dtype={self.dtype}"]
        parts += [f"format={self.format}", f"nnz={self.nnz}"] if self.format else []
        parts += [f"distribution={self.distribution}"] if self.distribution else []
        parts += [f"symmetry={list(self.symmetry)}"] if self.symmetry else []
        parts += [f"name={self.name!r}"] if self.name else []
        return f"Tensor({', '.join(parts)})"
