"""Tensors: values in Legate, with a name and a distribution."""

import math
import operator
from collections.abc import Callable
from types import EllipsisType, NoneType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from distal_legate.compiler.graph import recording
from distal_legate.compiler.graph.eager import is_tiny
from distal_legate.compiler.graph.signatures import Signature, signature_of, view_signature
from distal_legate.compiler.graph.variables import Variable
from distal_legate.compiler.packed.rounding import tolerance
from distal_legate.leaves.dense.conversion import unbroadcast
from distal_legate.notation.distribution import Distribution, check_fits
from distal_legate.notation.dtypes import DType, given_dtype, storable
from distal_legate.notation.expression import Access, Expression, as_expression
from distal_legate.notation.index import Index
from distal_legate.notation.symmetry import Groups, checked_symmetry
from distal_legate.runtime import interop
from distal_legate.runtime.contents import Contents
from distal_legate.storage.homes import home_of
from distal_legate.storage.packed.arrangement import Arrangement
from distal_legate.tensor import mapping, pickling, reductions, statements, views
from distal_legate.tensor import packed as host
from distal_legate.tensor.base import CLASSES, at_hand, holding, new_tensor, to_read
from distal_legate.tensor.elementwise import copied
from distal_legate.tensor.methods import Methods
from distal_legate.tensor.operators import OVERRIDES
from distal_legate.tensor.pairs import interface as pairs
from distal_legate.tensor.sparse_arrays import is_sparse_array

_KEY_PARTS: tuple[type, ...] = (slice, int, np.integer, NoneType, EllipsisType)
_KEY_PARTS += (Methods, np.ndarray, np.bool_, list, tuple, range)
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


class Tensor(Methods):
    """An array whose work is compiled, and whose values may be spread over many processes.

    `tensor`, `zeros`, `random`, `from_function` and `read` make one. It has NumPy's operators,
    indexing and methods, and `A[i, j] = ...` is a statement in index notation.

    Example:
        >>> A = dl.tensor([[1.0, 2.0], [3.0, 4.0]])
        >>> (A[:, ::-1] @ A + 1).numpy()
        array([[ 6.,  9.],
               [14., 21.]])
    """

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
        dtype = storable(dtype)
        groups = checked_symmetry(symmetry, shape, dtype)
        self._begin(signature_of(shape, dtype, distribution, None, groups), name)

    def _begin(self, signature: Signature, name: str | None) -> None:
        self.name, self.signature = name, signature
        self.variable = Variable(signature, signature.new_contents())

    @property
    def contents(self) -> Any:
        """Its values, up to date and free to be changed."""
        return recording.contents_of(self.variable)

    @property
    def arrangement(self) -> Arrangement:
        """How the dimensions map onto the axes of `contents`."""
        return self.signature.arrangement

    def copy(self) -> "Tensor":
        """A tensor with its own values, stored as these are."""
        own = self.signature
        twin: Tensor = new_tensor(signature_of(own.shape, own.dtype) if own.view else own)
        twin.name = self.name
        statements.copy_into(twin, self)
        return twin

    def dense(self) -> "Tensor":
        """This tensor, or if it is sparse, packed or cyclic, a copy that is none of those.

        Example:
            >>> dl.tensor(np.eye(3), format=dl.CSR).dense().nnz
            9
        """
        if self.signature.is_plain:
            return self
        home = self.distribution and Distribution(
            self.distribution.texts, self.distribution.machine
        )
        result = Tensor(self.shape, self.dtype, home, self.name)
        if not self._is_untouched:
            result[...] = self
        return result

    @staticmethod
    def around(contents: Contents) -> "Tensor":
        """A dense tensor whose values are these very contents."""
        result: Tensor = new_tensor(signature_of(contents.shape, contents.dtype), contents)
        result.variable.is_pinned = True
        return result

    @property
    def T(self) -> "Tensor":  # noqa: N802
        """A view with the axes reversed."""
        return self.transpose()

    def transpose(self, *axes: Any) -> "Tensor":
        """A view with the axes in this order, by default reversed.

        Example:
            >>> dl.zeros((2, 3, 4)).transpose(2, 0, 1).shape
            (4, 2, 3)
        """
        result: Tensor = OVERRIDES[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)
        return result

    @property
    def real(self) -> "Tensor":
        """The real part, as a view."""
        return views.part_of(self, is_imaginary=False) if self.dtype.kind == "c" else self

    @real.setter
    def real(self, values: Any) -> None:
        self.real[...] = values

    @property
    def imag(self) -> "Tensor":
        """The imaginary part, as a view. That of real values is read-only zeros."""
        if self.dtype.kind == "c":
            return views.part_of(self, is_imaginary=True)  # type: ignore[no-any-return]
        zero = Tensor((), self.dtype)
        return views.viewed(zero, lambda x: np.broadcast_to(x, self.shape))  # type: ignore[no-any-return]

    @imag.setter
    def imag(self, values: Any) -> None:
        self.imag[...] = values

    @property
    def _is_untouched(self) -> bool:
        contents = self.variable.contents
        return contents is not None and contents.is_untouched

    @property
    def nnz(self) -> int:
        """The number of values stored, which for a dense tensor is all of them."""
        return math.prod(self.arrangement.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that its storage takes."""
        return self.signature.nbytes

    def piece_sizes(self) -> NDArray[np.int64]:
        """The values stored at each point, as an array of the machine's shape."""
        if (layout := self.arrangement.layout) is None:
            return np.array([self.nnz])
        return home_of(layout, self.arrangement.shape).tiles.volumes.reshape(layout.grid)

    def redistribute(self, distribution: Distribution) -> "Tensor":
        """Move this tensor to another distribution, and return it.

        Example:
            >>> A = dl.ones((4, 4)).redistribute(dl.Distribution("xy->y", dl.Machine(2)))
            >>> A.piece_sizes().tolist()
            [8, 8]
        """
        check_fits(distribution, self.name, self.shape)
        moved = Tensor(self.shape, self.dtype, distribution, self.name, self.symmetry)
        is_reordered = moved.arrangement.orders != self.arrangement.orders
        contents = self.contents
        if contents.is_placed or (is_reordered and not contents.is_untouched):
            moved[...] = self
            contents = moved.contents
        contents.layout = moved.arrangement.layout
        self._move_to(moved.signature, contents)
        return self

    def _move_to(self, signature: Signature, contents: Any) -> None:
        variable = self.variable
        self.signature = variable.signature = signature
        variable.contents, variable.graph = contents, None

    def numpy(self) -> NDArray[Any]:
        """The values as a new NumPy array, once they are computed. All ranks must call it.

        Example:
            >>> (2 * dl.arange(3)).numpy()
            array([0, 2, 4])
        """
        values, stored = recording.values_of(self.variable).download(), self.arrangement
        return values if self.signature.is_plain else host.unpacked(values, stored, self.shape)  # type: ignore[no-any-return]

    def item(self) -> Any:
        """The one element, as a Python number."""
        if self.size != 1:
            raise TypeError(f"Only a tensor of one element is a number, and {self} is not one.")
        values = to_read(self)
        return (self.numpy() if values is None else values).item()

    def coordinates(self) -> tuple[list[NDArray[Any]], NDArray[Any]]:
        """The stored entries: an array of coordinates for each dimension, and the values.

        Example:
            >>> (rows, columns), values = dl.tensor([[0, 7], [0, 0]], format=dl.CSR).coordinates()
            >>> rows.tolist(), columns.tolist(), values.tolist()
            ([0], [1], [7])
        """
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

        Example:
            >>> A = dl.zeros((2, 2))
            >>> A.write_pairs([1, 1, 2], [5.0, 1.0, 3.0], add=True)
            >>> A.tolist()
            [[0.0, 6.0], [3.0, 0.0]]
        """
        pairs.write(self, ranks, values, add=add)

    def read_pairs(self, ranks: ArrayLike) -> NDArray[Any]:
        """The elements with these global ranks. All processes must call it, each with its own.

        Example:
            >>> dl.tensor([[1, 2], [3, 4]]).read_pairs([3, 0])
            array([4, 1])
        """
        return pairs.read(self, ranks)

    def local_pairs(self) -> tuple[NDArray[np.int64], NDArray[Any]]:
        """The ascending global ranks of what this process stores, and the values. All must call."""
        return pairs.local(self)

    def map(self, function: Callable[..., Any]) -> "Tensor":
        """A new tensor of `function(x)` for every element. It is called on vectors of them.

        Example:
            >>> dl.arange(3).map(lambda x: x * x + 1).tolist()
            [1, 2, 5]
        """
        return mapping.mapped(self, function)

    def norm(self, ord: float = 2) -> Any:
        """The norm of order 1, 2 or `inf` of all elements, as one vector.

        Example:
            >>> float(dl.tensor([[3.0, 0.0], [0.0, 4.0]]).norm())
            5.0
        """
        return reductions.norm(self, ord)

    def __getitem__(self, key: Any) -> Any:
        if self._is_statement(key):
            return self._access(key)
        if _is_whole(key):
            return self
        if not views.is_basic(parts := key if type(key) is tuple else (key,)):
            return OVERRIDES[operator.getitem](self, key)
        view = views.indexed(self, parts)
        # As in NumPy, one element is a value of its own.
        return view if view.ndim or Ellipsis in parts else view._element()

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._is_statement(key) and (key != () or not isinstance(value, Tensor)):
            statements.assign(self._access(key), as_expression(value))
        elif isinstance(value, Expression):
            if not value.is_scalar:
                raise TypeError(f"Give the left side indices, as in A[i, j] = {value}.")
            self[key] = value.value()
        elif _is_whole(key):
            self._set(value)
        elif not views.is_basic(parts := key if type(key) is tuple else (key,)):
            OVERRIDES[operator.setitem](self, key, value)
        else:
            (views.indexed(self, parts) if parts else self)._set(value)

    def _access(self, key: Any) -> Access:
        return Access(self, key)

    def _is_statement(self, key: Any) -> bool:
        """Any key that is not one of NumPy's is taken for one, which then says what is wrong."""
        if type(key) is not tuple:
            return type(key) is Index or not isinstance(key, _KEY_PARTS)
        if not key:
            return not self.shape
        return type(key[0]) is Index or not all(isinstance(part, _KEY_PARTS) for part in key)

    def _element(self) -> "Tensor":
        """A copy of a tensor with no axes. Each place would otherwise be a statement to plan."""
        values = at_hand(self) if self.signature.is_plain and is_tiny(1) else None
        return self.copy() if values is None else holding(values.copy())  # type: ignore[no-any-return]

    def _set(self, value: Any) -> None:
        if interop.is_foreign(value):
            self._copy(value)
        elif is_sparse_array(value):
            self._copy(CLASSES["sparse"].of(value))
        else:
            self._upload(value)

    def _upload(self, value: Any) -> None:
        array = self._checked_array(value)
        if self.signature.is_plain and (self.signature.view or array.size < self.size):
            statements.copy_into(self, copied(array))
            return
        values = np.broadcast_to(array, self.shape)
        if not self.signature.is_plain:
            self.signature.new_contents().check_same(values)  # so that all ranks refuse it, or none
            share = tolerance([np.asarray(value).dtype, self.dtype])
            values = host.packed(values, self.arrangement, self.symmetry, share)
        recording.upload(self.variable, values)

    def _checked_array(self, value: Any) -> NDArray[Any]:
        """In this tensor's type, and a shape that broadcasts to its own."""
        array = np.asarray(value)
        self._check_takes(array.shape, kind := given_dtype(value, array, self.dtype))
        return np.require(unbroadcast(array) if kind == array.dtype else value, self.dtype, "A")

    def _copy(self, value: Any) -> None:
        if isinstance(value, Tensor):
            if value.variable is not self.variable or value.signature is not self.signature:
                self._check_takes(value.shape, value.dtype)
                statements.copy_into(self, value)
            return
        source = interop.Foreign(value)
        self._check_takes(source.shape, source.dtype)
        is_plain = (
            self.signature.is_plain and not self.signature.view and source.shape == self.shape
        )
        if is_plain and (contents := self.operand(is_written=True, is_new=True)).is_plain:
            source.copy_into(contents)
        else:
            between = Tensor(source.shape, source.dtype)
            source.copy_into(between.contents)
            statements.copy_into(self, between)

    def _check_takes(self, shape: tuple[int, ...], dtype: DType) -> None:
        if not np.can_cast(dtype, self.dtype, "same_kind"):
            raise TypeError(f"{self} cannot take {dtype} values.")
        extents = zip(shape[::-1], self.shape[::-1], strict=False)
        if len(shape) > self.ndim or any(given not in (1, own) for given, own in extents):
            raise ValueError(f"{self} cannot take values of shape {shape}.")

    def __copy__(self) -> "Tensor":
        return self.copy()

    def __deepcopy__(self, memo: object) -> "Tensor":
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.reduced(self, self.contents.download())

    def __setstate__(self, values: NDArray[Any]) -> None:
        self.contents.upload(values)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("A tensor's values are in Legate, so NumPy can have only a copy.")
        return np.asarray(self.numpy(), dtype)

    @property
    def __legate_data_interface__(self) -> Any:
        dense = self.dense()
        contents, dense.variable.is_pinned = dense.contents, True
        return interop.logical_store(contents, is_kept=True).__legate_data_interface__

    def __repr__(self) -> str:
        parts = [f"shape={self.shape}", f"dtype={self.dtype}"]
        parts += [f"format={self.format}", f"nnz={self.nnz}"] if self.format else []
        parts += [f"distribution={self.distribution}"] if self.distribution else []
        parts += [f"symmetry={list(self.symmetry)}"] if self.symmetry else []
        parts += [f"name={self.name!r}"] if self.name else []
        return f"Tensor({', '.join(parts)})"


class _View(Tensor):
    """A tensor that shares its values with another."""

    _signature: Signature

    @property
    def signature(self) -> Signature:
        own, base = self._signature, self.variable.signature
        if own.base is not base:  # the tensor has been redistributed
            if not base.is_plain:
                raise ValueError("This is a view of a tensor that has since been made cyclic.")
            own = self._signature = view_signature(base, own.view) if own.view else base
        return own

    @signature.setter
    def signature(self, signature: Signature) -> None:
        self._signature = signature

    @property
    def contents(self) -> Any:
        """Those of a copy, unless it shows the whole as it is."""
        return self.copy().contents if self.signature.view else super().contents

    def redistribute(self, distribution: Distribution) -> Tensor:
        raise ValueError(f"{self} is a view, and lives where its tensor does. Use its .copy().")

    def numpy(self) -> NDArray[Any]:
        return self.copy().numpy() if self.signature.view else super().numpy()

    def write_pairs(self, ranks: ArrayLike, values: ArrayLike, add: bool = False) -> None:
        own = self.copy()
        own.write_pairs(ranks, values, add)
        self[...] = own

    def read_pairs(self, ranks: ArrayLike) -> NDArray[Any]:
        return self.copy().read_pairs(ranks)

    def local_pairs(self) -> tuple[NDArray[np.int64], NDArray[Any]]:
        return self.copy().local_pairs()

    def map(self, function: Callable[..., Any]) -> Tensor:
        return self.copy().map(function)

    @property
    def __legate_data_interface__(self) -> Any:
        return self.copy().__legate_data_interface__


def _is_whole(key: object) -> bool:
    return key is Ellipsis or (type(key) is slice and key == slice(None))


CLASSES.update(dense=Tensor, view=_View)
