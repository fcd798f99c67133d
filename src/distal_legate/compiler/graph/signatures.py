"""Signatures: all that the compiler knows of a tensor. Equal ones are mostly one object."""

import math
from functools import lru_cache

from distal_legate.notation.distribution import Distribution
from distal_legate.notation.dtypes import Array, DType
from distal_legate.notation.formats import Format, fitted
from distal_legate.notation.symmetry import Symmetry
from distal_legate.runtime.contents import Contents
from distal_legate.runtime.sparse import SparseContents
from distal_legate.storage.packed.arrangement import arrangement_of, is_arranged
from distal_legate.storage.sparse.homes import forest_of
from distal_legate.storage.views import View


class Signature:
    """It is hashed by identity, so that looking up an operation takes no time."""

    name = None

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: DType,
        distribution: Distribution | None = None,
        format: Format | None = None,
        symmetry: Symmetry = (),
    ) -> None:
        self.shape, self.dtype, self.distribution = shape, dtype, distribution
        self.format, self.symmetry = format, symmetry
        self.size = math.prod(shape)
        #: Whether it is dense and in its natural order, so that it can have views.
        self.is_plain = format is None and not is_arranged(self)
        #: That of the tensor that this is a view of, or else itself.
        self.base = self
        #: Where a view's elements lie, along its own axes.
        self.view: View | None = None
        #: What a statement reads of the base, unless that is all of it.
        self.part: View | None = None
        #: For each axis of that part, or of the base, this one's axis. None for an extent of 1.
        self.axes: tuple[int | None, ...] = tuple(range(len(shape)))
        if format:
            self._forest = forest_of(shape, fitted(format, shape), distribution)  # type: ignore[arg-type]
        else:
            self.arrangement = arrangement_of(self)
        self._stored = (
            (shape, None) if format else (self.arrangement.shape, self.arrangement.layout)
        )
        #: Of a sparse tensor, this is not known.
        self.nbytes = 0 if format else math.prod(self._stored[0]) * dtype.itemsize

    @property
    def stored(self) -> View:
        """The whole of its contents, unless it is sparse."""
        return View.whole(self._stored[0], self.dtype)

    def as_in_statement(self, array: Array) -> Array:
        """This tensor's values, with the axes of its part or of its base."""
        if self.view is None:
            return array
        own = [axis for axis in self.axes if axis is not None]
        short = [axis for axis in range(array.ndim) if axis not in own]
        return array.transpose([*own, *short]).reshape((self.part or self.base).shape)

    def new_contents(self) -> Contents:
        """Zeros."""
        if self.format:
            layout = self.distribution.layout if self.distribution else None
            return SparseContents(self._forest, self.dtype, layout)  # type: ignore[return-value]
        return Contents(self._stored[0], self.dtype, self._stored[1])

    def __repr__(self) -> str:
        return repr(
            (self.shape, self.dtype, self.distribution, self.format, self.symmetry, self.view)
        )


_interned = lru_cache(maxsize=4096)(lambda _, *fields: Signature(*fields))


def signature_of(
    shape: tuple[int, ...],
    dtype: DType,
    distribution: Distribution | None = None,
    format: Format | None = None,
    symmetry: Symmetry = (),
) -> Signature:
    # Distributions that differ only in their letters are equal, and each prints its own.
    return _interned(
        distribution and distribution.texts, shape, dtype, distribution, format, symmetry
    )


@lru_cache(maxsize=4096)
def view_signature(base: Signature, view: View) -> Signature:
    """A view that only turns the base's axes, or adds some of extent 1, reads the base itself."""
    whole = View.whole(base.shape, base.dtype)
    if view == whole:
        return base
    result = Signature(view.shape, view.dtype)
    result.base, result.view = base, view
    long = [axis for axis, extent in enumerate(view.shape) if extent != 1]
    order = sorted(long, key=lambda axis: -abs(view.strides[axis]))
    in_base = [axis for axis, extent in enumerate(base.shape) if extent != 1]
    if view.taken(order) == whole.taken(in_base):
        own = dict(zip(in_base, order, strict=True))
        result.axes = tuple(map(own.get, range(len(base.shape))))
    else:
        result.part, result.axes = view.taken(order), tuple(order)
    return result
