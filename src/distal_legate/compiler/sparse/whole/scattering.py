"""A product of one sparse factor and dense ones, whose result is dense or has its pattern."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from distal_legate.compiler.sparse.whole.entries import Labelled, array_of, space_of
from distal_legate.leaves.accuracy import LONGEST_CHAIN, drifts, wide_dtype
from distal_legate.leaves.dense.records import STREAM_ALIGNMENT, address
from distal_legate.leaves.llvm.processor import LINE, host
from distal_legate.leaves.sparse import structure
from distal_legate.leaves.sparse.operands import are_scattered, gathers_for, unroll_for
from distal_legate.leaves.sparse.scatter import covers_target
from distal_legate.leaves.sparse.structure import Product, Scatter
from distal_legate.leaves.sparse.whole.structure import Combine, CombineRecord, CopiesRecord, Shared
from distal_legate.notation.dtypes import Array, DType
from distal_legate.planning.sparse.ordering import loops_over
from distal_legate.runtime import pool, recycling, threads
from distal_legate.runtime.sparse.cores import cores_for, kernel_for, pieces_for
from distal_legate.scheduling.paths import Labels
from distal_legate.storage.views import c_strides

#: A dense element's product takes this part of the time of a stored value's.
_DENSE_WORK = 1 / 8
#: A core has a copy of the target only if it has this many products for each element.
_PRODUCTS_PER_COPIED = 2


class Form(NamedTuple):
    """All that the kernel is chosen from. The sparse factor is the first."""

    inputs: tuple[Labels, ...]
    output: Labels
    #: By label.
    sizes: tuple[int, ...]
    dtype: DType
    #: Of the dense factors.
    strides: tuple[tuple[int, ...], ...]
    stored: int
    #: Of a coordinate and of a position. A list has no positions, and so 0.
    bits: tuple[int, int]
    is_loose: bool
    is_scattered: bool
    #: Whether the result is a value for each of the sparse factor's.
    keeps_pattern: bool = False
    #: Whether factors may be copied, and the result laid out, for loops over vectors.
    may_arrange: bool = False
    #: Whether the target's old values are added to, and the product has a coefficient.
    adds: bool = False
    is_scaled: bool = False
    #: The most entries in a row and in a column, if those are known.
    fullest: tuple[int, int] | None = None


class Scattering:
    """A kernel, and its words other than addresses."""

    def __init__(self, form: Form) -> None:
        self._form, sizes, item = form, form.sizes, form.dtype.itemsize
        self._width = math.prod(
            sizes[n] for n in {*sum(form.inputs, form.output)} - {*form.inputs[0]}
        )
        self._strides = list(form.strides)
        #: For the dense factors that are to be copied, the order of their axes in the copy.
        self.arranged: dict[int, list[int]] = {}
        order, vector = self._loops()
        #: The result's labels, as it lies in memory.
        self.labels = form.output
        if form.may_arrange:
            self.labels = tuple(sorted(form.output, key=lambda label: label == vector))
        self.shape = (form.stored,) if form.keeps_pattern else tuple(sizes[n] for n in self.labels)
        self._length = math.prod(self.shape)
        self._choose(self._product(order, vector))
        held = wide_dtype(form.dtype).itemsize if self._is_wide else item
        self._size = self._length * held
        self._step = self._size + -self._size % LINE
        self._out_strides = () if form.keeps_pattern else c_strides(self.shape, held)
        #: The memory for the target's copies, and for those and the target.
        self.spare_bytes = self._copies * self._step
        self.nbytes = self._length * item + self.spare_bytes

    def run(
        self, out: int, sparse: Sequence[int], dense: Sequence[int], coefficient: int = 0
    ) -> None:
        """On the addresses of the target and the dense factors, and the sparse one's words."""
        values = [*self._form.sizes, *sparse]
        for start, strides in zip(dense, self._strides, strict=True):
            values += start, *strides
        _spare, first = (
            recycling.empty((self._copies, self._step), _BYTE) if self._copies else (0, 0)
        )
        own, second = (out, first) if self._is_first_in_place else (first, first + self._step)
        if self._must_clear:
            self._combine(out, 0, keeps=False)
        values += own, *self._out_strides, *CopiesRecord(second, self._step, self._size)
        self._kernel.run_checked(self._pieces, values, self._work, coefficient)
        if self._copies:
            self._combine(out, first, keeps=self._is_first_in_place or self._form.adds)

    def _combine(self, out: int, first: int, *, keeps: bool) -> None:
        kernel = kernel_for("combine", self._form.dtype, Combine(self._is_wide, keeps))
        record = CombineRecord(out, self._length, first, self._step, self._copies)
        kernel.run(cores_for(self._length * (self._copies + 1) / 2), record)

    def _loops(self) -> tuple[Labels, int | None]:
        form, item = self._form, self._form.dtype.itemsize
        pairs = list(zip(form.inputs[1:], form.strides, strict=True))
        laid = (sorted(zip(map(abs, strides), labels, strict=True)) for labels, strides in pairs)
        dense = tuple(tuple(label for _, label in reversed(one)) for one in laid)
        long = frozenset(n for n, size in enumerate(form.sizes) if size > 1)
        order, vector = loops_over(form.inputs[0], dense, form.output, long, form.keeps_pattern)
        if vector is None:
            return order, None
        apart = [
            n
            for n, (x, steps) in enumerate(pairs)
            if vector in x and steps[x.index(vector)] != item
        ]
        shapes = {n: [form.sizes[label] for label in pairs[n][0]] for n in apart}
        if apart and not (
            form.may_arrange and sum(map(math.prod, shapes.values())) < form.stored * self._width
        ):
            return (*order, vector), None
        for number, shape in shapes.items():
            labels = pairs[number][0]
            axes = sorted(range(len(shape)), key=[label == vector for label in labels].__getitem__)
            strides = c_strides(tuple(shape[axis] for axis in axes), item)
            self.arranged[number] = axes
            self._strides[number] = tuple(strides[axes.index(axis)] for axis in range(len(axes)))
        return order, vector

    def _product(self, order: Labels, vector: int | None) -> Product:
        form, item = self._form, self._form.dtype.itemsize
        own, is_listed = form.inputs[0], not form.bits[1]
        factors = [array_of(own, is_listed, form.is_loose)]
        for labels, strides in zip(form.inputs[1:], self._strides, strict=True):
            units = tuple(stride if stride == item else 0 for stride in strides)
            factors.append(structure.Array(labels, unit_strides=units))
        product = Product(tuple(factors), order, vector, 1, form.is_scaled)
        if vector is None and not is_listed and order[-1] == own[1] and own[1] not in form.output:
            gathers = gathers_for(form.sizes[own[0]], form.stored)
            product = product._replace(gathers=gathers, is_scattered=form.is_scattered)
        if not drifts(form.dtype):
            return product
        depth = max((at + 1 for at, label in enumerate(order) if label in form.output), default=0)
        inner = {*order[depth:], vector} - {*form.output, None}
        chain = math.prod(form.sizes[n] for n in inner if n is not None and n not in own)
        row, column = form.fullest or (form.stored, form.stored)
        chain *= form.stored if own[0] in inner else row if inner & {*own} else 1
        may_meet = (is_listed or not {*order[:depth]} <= {*form.output}) and depth > 0
        return product._replace(
            gathers_long=chain > LONGEST_CHAIN,
            scatters_long=may_meet and not form.keeps_pattern and column > LONGEST_CHAIN,
        )

    def _choose(self, product: Product) -> None:
        """How the work is cut, and so who writes where."""
        form, vector, item = self._form, product.vector, self._form.dtype.itemsize
        rows = form.sizes[form.inputs[0][0]] if form.bits[1] else 0
        self._work = work = (form.stored + rows) * (1 + (self._width - 1) * _DENSE_WORK)
        is_apart = form.keeps_pattern or (bool(rows) and form.inputs[0][0] in form.output)
        self._is_wide, cores = product.scatters_long, cores_for(work)
        extent = 0 if vector is None else form.sizes[vector]
        cuts_vector = (
            not (is_apart or self._is_wide)
            and vector in form.output
            and extent * item >= cores * LINE
        )
        is_private = self._is_wide or not (is_apart or cuts_vector)
        self._pieces = cores if cuts_vector else pieces_for(work)
        if is_private:
            worth = form.stored * self._width // (_PRODUCTS_PER_COPIED * self._length)
            self._pieces = min(cores, 1 + worth)
        covers = form.keeps_pattern or covers_target(product, self.labels)
        self._is_first_in_place = not (is_private and (self._is_wide or form.adds))
        self._copies = self._pieces - self._is_first_in_place if is_private else 0
        self._must_clear = not (is_private or covers or form.adds)
        replaces = covers and (is_private or not form.adds)
        is_contiguous = vector not in self.labels or vector == self.labels[-1]
        streams = (
            form.may_arrange  # and so the target is new, and aligned
            and replaces
            and not is_private
            and vector in self.labels
            and self._length * item > host().l3
            and extent * item % STREAM_ALIGNMENT == 0
        )
        if vector is not None:
            share = -(-extent // cores) if cuts_vector else extent
            product = product._replace(unroll=unroll_for(share, form.dtype))
        space, mask = space_of(len(form.sizes), *form.bits), 0 if form.keeps_pattern else None
        scatter = Scatter(space, product, self.labels, mask, is_contiguous, replaces, streams)
        self._kernel = kernel_for("shared", form.dtype, Shared(scatter, cuts_vector, is_private))


_BYTE = np.dtype(np.uint8)


@lru_cache(maxsize=512)
def _scattering(form: Form, has_cores: bool) -> Scattering:
    return Scattering(form)


def scattering_of(form: Form) -> Scattering:
    return _scattering(form, threads.is_main())


def scattered(
    sparse: Labelled,
    dense: Sequence[Labelled],
    output: Labels,
    sizes: tuple[int, ...],
    *,
    keeps_pattern: bool = False,
) -> Array:
    """A new array with an axis for each label of `output`, or the values for the pattern."""
    entries, arrays = sparse.array, [one.array for one in dense]
    dtype, is_listed = entries.dtype, entries.pos is None
    is_picked = not is_listed and any(one.labels == sparse.labels[1:] for one in dense)
    form = Form(
        (sparse.labels, *[one.labels for one in dense]),
        output,
        sizes,
        dtype,
        tuple([array.strides for array in arrays]),
        entries.count,
        (entries.bits, 0 if is_listed else entries.bits),
        not entries.is_sound,
        is_picked and are_scattered(entries.columns[0], entries.shape[1], dtype.itemsize),
        keeps_pattern,
        may_arrange=True,
    )
    plan = scattering_of(form)
    pool.check_result(plan.nbytes)
    for number, axes in plan.arranged.items():
        arrays[number] = np.ascontiguousarray(arrays[number].transpose(axes))
    result, start = recycling.empty(plan.shape, dtype)
    plan.run(start, entries.words, list(map(address, arrays)))
    entries.is_sound = True
    if plan.labels == output:
        return result
    return result.transpose([plan.labels.index(label) for label in output])
