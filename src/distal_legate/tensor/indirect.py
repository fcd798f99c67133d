"""Indirect views: those of sparse, packed and cyclic tensors, whose values have no strides.

Such a view is read from a copy of its elements, which is made when it is first needed and again
once the base has been written. A write goes to a new copy, and from there into the base. So it
means what a NumPy view does, and to the compiler it is a tensor like any other.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from distal_legate.compiler.graph.signatures import Signature, signature_of
from distal_legate.compiler.graph.variables import Variable
from distal_legate.leaves.dense.records import address
from distal_legate.notation.distribution import Distribution
from distal_legate.notation.dtypes import Array
from distal_legate.notation.expression import Access
from distal_legate.notation.formats import along_axes, fitted
from distal_legate.notation.index import listed
from distal_legate.runtime import threads
from distal_legate.storage.selections import Cut, Selection
from distal_legate.storage.views import c_strides
from distal_legate.tensor import selected, sparse_functions, views
from distal_legate.tensor.base import CLASSES, new_tensor
from distal_legate.tensor.elementwise import elementwise
from distal_legate.tensor.sparse import SparseTensor, check_dense
from distal_legate.tensor.tensor import Tensor

_NOTHING = np.empty(1, np.dtype([]))


class Indirect(Tensor):
    """A view that is read from a copy, and written through one."""

    is_writable = False
    is_indirect = True

    _base: Any
    #: What it shows of the base. With none it is read-only, and `_make` alone gives its values.
    _selection: Selection | None
    _make: Callable[[], Any]
    #: Why it cannot be written, if so.
    _refusal: str | None
    #: The copy, which nothing writes, and the base's stamp when that was made.
    _kept: Any = None
    _stamp: object = None

    @staticmethod
    def viewed(tensor: Any, change: Callable[[Array], Array]) -> Any:
        """The view that `change` would give of an array. If that is no selection, it is dense."""
        base, old = (tensor._base, tensor._selection) if tensor.is_indirect else (tensor, None)
        old = old if tensor.is_indirect else Selection.whole(tensor.shape)
        if old is None or (selection := _changed(old, change)) is None:
            return Indirect.computed(tensor, lambda x: views.viewed(_dense(x), change))
        if selection == Selection.whole(base.shape) and not tensor.signature.is_plain:
            return base
        return _selecting(base, selection, _signature(base, selection, tensor, old))

    @staticmethod
    def reshaped(tensor: Any, shape: Any) -> Any:
        """A view if NumPy's would be one. Only adding or dropping axes of extent 1 is not dense."""
        as_if_dense = np.lib.stride_tricks.as_strided(_NOTHING, tensor.shape, _strides(tensor))
        if (shape := as_if_dense.reshape(shape).shape) == tensor.shape:
            return tensor
        if [n for n in shape if n != 1] == [n for n in tensor.shape if n != 1]:
            key = (*(None if n == 1 else slice(None) for n in shape), ...)
            return Indirect.viewed(tensor, lambda x: x.squeeze()[key])
        try:
            as_if_dense.reshape(shape, copy=False)
        except ValueError:
            return views.reshaped(_dense(tensor).copy(), shape)
        return Indirect.computed(tensor, lambda x: views.reshaped(_dense(x), shape))

    @staticmethod
    def computed(tensor: Any, function: Callable[[Any], Any]) -> Any:
        """A read-only view whose values are this function of the tensor's."""
        if not tensor.is_indirect:  # whose storage stays, should the tensor be redistributed
            tensor = _selecting(tensor, Selection.whole(tensor.shape), tensor.signature)
        first = function(tensor._now())
        view = _new(tensor._base, None, first.signature, lambda: function(tensor._now()))
        view._refusal = "it is computed from a sparse, packed or cyclic tensor"
        view._keep(first)
        return view

    @staticmethod
    def part_of(tensor: Any, *, is_imaginary: bool) -> Any:
        function = np.imag if is_imaginary else np.real
        apply = sparse_functions.of_elements if tensor.format else elementwise
        return Indirect.computed(tensor, lambda x: apply(function, [x]))

    @property
    def variable(self) -> Variable:  # type: ignore[override]
        return self._now().variable  # type: ignore[no-any-return]

    def _now(self) -> Any:
        with threads.lock:
            if self._stamp is None or self._stamp is not self._base.variable.stamp:
                self._kept = self._stamp = None
                stamp = self._base.variable.stamp
                made = self._make()
                # Reading it may have looked like a write, to the base's other views.
                self._base.variable.stamp = stamp
                self._keep(made)
            return self._kept

    def _keep(self, copy: Any) -> None:
        variable = self._base.variable
        variable.stamp = variable.stamp or object()
        self._kept, self._stamp = copy, variable.stamp

    def check_writable(self) -> None:
        if self._refusal:
            raise ValueError(
                f"This view of shape {self.shape} is read-only, since {self._refusal}. Write to "
                "the tensor itself, or to the view's .copy()."
            )

    def write_through(self, write: Callable[[Any], object], *, is_new: bool = False) -> None:
        self.check_writable()
        assert self._selection is not None
        twin = _zeros(self.signature) if is_new else self.copy()
        write(twin)
        with threads.lock:
            selected.write(self._base, self._selection, twin)
            self._keep(twin)

    def _access(self, key: Any) -> Access:
        """In index notation a transposition is the base itself, with its indices reordered."""
        own, selection = Access(self, key), self._selection
        if selection and not self._refusal and selection.is_transposition_of(self._base.shape):
            return Access(self._base, tuple(own.indices[axis] for axis in selection.axes))
        return own

    def _set(self, value: Any) -> None:
        # `T[key] += x` ends by assigning the view to its own place.
        is_alike = isinstance(value, Indirect) and value._base is self._base
        if not (is_alike and self._selection and value._selection == self._selection):
            self.write_through(lambda twin: twin._set(value), is_new=True)

    def write_pairs(self, ranks: ArrayLike, values: ArrayLike, add: bool = False) -> None:
        self.write_through(lambda twin: twin.write_pairs(ranks, values, add))

    @property
    def contents(self) -> Any:
        """Those of the copy, only to read."""
        return self._now().contents

    def copy(self) -> Tensor:
        twin: Tensor = self._now().copy()
        twin.name = self.name
        return twin

    def numpy(self) -> Array:
        return self._now().numpy()  # type: ignore[no-any-return]

    def read_pairs(self, ranks: ArrayLike) -> Array:
        return self._now().read_pairs(ranks)  # type: ignore[no-any-return]

    def local_pairs(self) -> tuple[Array, Array]:
        return self._now().local_pairs()  # type: ignore[no-any-return]

    def map(self, function: Callable[..., Any]) -> Tensor:
        return self._now().map(function)  # type: ignore[no-any-return]

    def redistribute(self, distribution: Distribution) -> Tensor:
        raise ValueError(f"{self} is a view, and cannot be moved. Use its .copy().")

    @property
    def __legate_data_interface__(self) -> Any:
        return self.copy().__legate_data_interface__


class _IndirectSparse(Indirect, SparseTensor):
    """One that is itself sparse."""


def _new(base: Any, selection: Selection | None, signature: Signature, make: Any) -> Any:
    view = object.__new__(_IndirectSparse if signature.format else Indirect)
    view._base, view._selection, view._make = base, selection, make
    view.signature, view.name, view._refusal = signature, base.name, None
    return view


def _selecting(base: Any, selection: Selection, signature: Signature) -> Any:
    def copied() -> Any:
        selected.read(base, selection, part := _zeros(signature))
        return part

    view, groups = _new(base, selection, signature, copied), base.symmetry
    if not selection.has_mirror_images(groups) or selection.symmetry(groups) != signature.symmetry:
        view._refusal = (
            f"a write could break {listed(groups)}. Cut the dimensions of each group alike, or "
            "set elements together with their mirror images by write_pairs"
        )
    return view


def _dense(tensor: Any) -> Any:
    check_dense(tensor.shape, tensor)
    return tensor.dense()


def _strides(tensor: Any) -> Sequence[int]:
    """Those that it would have if its base were dense."""
    if not tensor.is_indirect or (selection := tensor._selection) is None:
        return view.strides if (view := tensor.signature.view) else c_strides(tensor.shape, 1)
    cuts = list(zip(selection.cuts, c_strides(tensor._base.shape, 1), strict=True))
    axes = range(tensor.ndim)
    return [sum(cut.step * stride for cut, stride in cuts if cut.axis == axis) for axis in axes]


def _zeros(signature: Signature) -> Any:
    return new_tensor(signature, signature.new_contents())


def _signature(base: Any, selection: Selection, parent: Any, old: Selection) -> Signature:
    """It keeps what it can of its parent's storage. A view of a dense view is dense."""
    shape, axes = selection.shape, selection.axes
    is_alike = axes == old.axes and len(shape) == len(old.shape)
    home = parent.distribution if is_alike else None
    if parent.signature.is_plain or not shape:
        return signature_of(shape, base.dtype, home)
    if not base.format:
        return signature_of(shape, base.dtype, home, None, selection.symmetry(base.symmetry))
    levels = fitted(base.format, base.shape).order  # type: ignore[union-attr]
    first = [next((at for at in levels if axes[at] == own), None) for own in range(len(shape))]
    format = parent.format if is_alike else along_axes(base.format, base.shape, first)
    return signature_of(shape, base.dtype, home, format)


def _changed(old: Selection, change: Callable[[Array], Array]) -> Selection | None:
    """NumPy works out each cut, on an array of empty elements whose strides are the cut's steps."""
    cuts = []
    for start, step, axis in old.cuts:
        strides = [step if at == axis else 0 for at in range(len(old.shape))]
        new = change(stand_in := np.lib.stride_tricks.as_strided(_NOTHING, old.shape, strides))
        shift = (address(new) - address(stand_in) + 2**63) % 2**64 - 2**63
        moving = [at for at, stride in enumerate(new.strides) if stride]
        moving = [at for at in moving if new.shape[at] != 1] or moving[:1]
        if len(moving) > 1:
            return None
        if moving:
            (at,) = moving
            cuts.append(Cut(start + shift, new.strides[at] if new.shape[at] > 1 else 1, at))
        else:
            cuts.append(Cut(start + shift, 0, None))
    found = Selection(new.shape, tuple(cuts))
    repeats = any(n > 1 and at not in found.axes for at, n in enumerate(found.shape))
    return None if repeats and 0 not in found.shape else found


CLASSES["indirect"] = Indirect
