"""The "cupynumeric" leaf. It cannot run in a task, so the top level issues each point's calls."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from distal_legate.leaves.dense.product import Labelled
from distal_legate.leaves.gpu.algebra import Algebra, Labels, extents_of
from distal_legate.leaves.gpu.leaf import ArrayLeaf
from distal_legate.notation.dtypes import DType
from distal_legate.planning.launches import Launch, LeafCalls, Mode, Routine
from distal_legate.runtime import access, config, failures, launcher, tasks
from distal_legate.runtime.stores import MAX_DIMENSIONS, Allocation, Store, folded, type_of
from distal_legate.runtime.views import View
from distal_legate.runtime.work import Window, leaf_calls


def issue(launch: Launch, bindings: Sequence[Any], run: int) -> None:
    (calls,) = launch.work
    assert isinstance(calls, LeafCalls)
    stores = [bindings[region.buffer] for region in launch.regions]
    for store in stores:
        if isinstance(store, Store):
            store.allocation.is_scattered = True
    # They are kept to the end: a store that one point drops would make the next wait for it.
    algebras = [_Cupynumeric(launch, point, calls.room, run) for point in range(launch.points)]
    for point, algebra in enumerate(algebras):
        leaf_calls(calls, point, _StoreWindow, algebra.leaf_for)(stores, 0)


def pass_on_failures(launches: Sequence[Launch], bindings: Sequence[Any], run: int) -> None:
    """cuPyNumeric's tasks know nothing of ours having failed, so wait until that is known."""
    tasks.finish()
    for launch in launches:
        failures.LaunchHealth(launch, bindings, run).pass_on()


class _StoreWindow(Window):
    def view(self, tiles: Sequence[Any], ranges: Sequence[range] | None = None) -> Any:
        store, ranges = tiles[self.region], ranges or self.whole
        if not isinstance(store, Store):  # a number, which stays on the host
            return store.tile.array
        moved = [
            range(values.start + shift, values.stop + shift, values.step)
            for values, shift in zip(ranges, self.shift, strict=True)
        ]
        dtype = store.logical.type.to_numpy_dtype()
        return View(store, dtype, tuple(moved[axis] for axis in self.axes), self.axes)


class _Cupynumeric(Algebra):
    """On one point's processor."""

    def __init__(self, launch: Launch, point: int, room: int, run: int) -> None:
        import cupynumeric

        super().__init__(room)
        self._xp, self._run = cupynumeric, run
        self._processor = tasks.processor_of(point, launch.points, launch.on_gpus)
        self._packs_on_gpu = launch.on_gpus and config.hardware().has_cupy
        self._packer = tasks.processor_of(point, launch.points, self._packs_on_gpu)
        self._used: list[View] = []
        self._free: list[View] = []

    def leaf_for(self, stores: Sequence[Store]) -> Callable[..., ArrayLeaf]:
        return partial(ArrayLeaf, algebra=self, room=self.room)

    def empty(self, shape: Sequence[int], dtype: DType) -> View:
        self.room -= math.prod(shape) * dtype.itemsize
        same = (n for n, x in enumerate(self._free) if (x.shape, x.dtype) == (tuple(shape), dtype))
        if (at := next(same, None)) is not None:
            self._used.append(self._free.pop(at))
            return self._used[-1]
        while self._free and sum(view.nbytes for view in self._free) > self.room:
            del self._free[0]
        stored = tuple(shape) or (1,)
        logical = access.legate().get_legate_runtime().create_store(type_of(dtype), folded(stored))
        store, axes = Store(Allocation(logical, size=0), stored), tuple(range(len(shape)))
        self._used.append(View(store, dtype, tuple(map(range, stored)), axes or (None,)))
        return self._used[-1]

    @contextmanager
    def frame(self) -> Iterator[None]:
        count = len(self._used)
        with super().frame():
            yield
        self._free += self._used[count:]
        del self._used[count:]

    def fill(self, out: Labelled, value: Any) -> None:
        self._elementwise(lambda result: result.fill(value), out)

    def copy(self, out: Labelled, source: Labelled) -> None:
        self._elementwise(lambda result, x: result.__setitem__(..., x), out, source)

    def apply(self, ufunc: str, out: Labelled, *inputs: Any, dtype: DType | None = None) -> None:
        def call(result: Any, *arrays: Any) -> None:
            given = iter(arrays)
            arguments = [next(given) if isinstance(x, Labelled) else x for x in inputs]
            getattr(self._xp, ufunc)(*arguments, out=result, dtype=dtype, casting="unsafe")

        self._elementwise(call, out, *(x for x in inputs if isinstance(x, Labelled)))

    def sum(self, out: Labelled, source: Labelled) -> None:
        """cuPyNumeric sums over one axis, or over all."""
        summed = [label for label in source.labels if label not in out.labels]
        if len(summed) > 1 and out.labels:
            longest = max(summed, key=extents_of([source]).__getitem__)
            self.through(tuple(x for x in source.labels if x != longest), out, [source], [], 1, 0)
            return

        def call(groups: list[Labels], arrays: list[Any]) -> None:
            result, values = arrays
            total = (
                values.any
                if out.array.dtype.kind == "b"
                else partial(values.sum, dtype=values.dtype)
            )
            if out.labels:
                total(axis=len(groups) - 1, out=result)
            else:
                result[...] = total()

        self._call(call, out, [source])

    def contract(self, out: Labelled, x: Labelled, y: Labelled, alpha: Any, beta: Any) -> None:
        if beta != 0:
            self.through(out.labels, out, [x, y], [], alpha, beta)
            return

        def call(groups: list[Labels], arrays: list[Any]) -> None:
            result, left, right = (
                "".join(chr(ord("a") + n) for n, group in enumerate(groups) if group[0] in a.labels)
                for a in (out, x, y)
            )
            text = f"{left},{right}->{result}"
            if result:
                self._xp.einsum(text, *arrays[1:], out=arrays[0], optimize=False)
            else:
                arrays[0][...] = self._xp.einsum(text, *arrays[1:], optimize=False)

        self._call(call, out, [x, y])
        self.scale(out, alpha)

    def _elementwise(
        self, function: Callable[..., object], out: Labelled, *inputs: Labelled
    ) -> None:
        self._call(lambda _, arrays: function(*arrays), out, inputs, broadcasts=True)

    def _call(
        self,
        function: Callable[[list[Labels], list[Any]], object],
        out: Labelled,
        inputs: Sequence[Labelled],
        *,
        broadcasts: bool = False,
    ) -> None:
        """`function(groups, arrays)`, where an array has an axis for each of its groups of labels.

        An array is a view of its store if Legate has one. If not, it is packed into a temporary.
        """
        operands: list[Any] = [out, *inputs]
        extents = {label: n for label, n in extents_of(operands).items() if n > 1}
        groups = _groups(list(extents), operands)
        needs_packing = [
            not x.array.is_box or any(len(group) > 1 for group in groups if group[0] in x.labels)
            for x in operands
        ]
        with self.frame():
            arrays, held = [], {}
            for x, packs in zip(operands, needs_packing, strict=True):
                own = [group for group in groups if group[0] in x.labels]
                if not packs:
                    held[id(x)] = x.array, [x.labels.index(group[0]) for group in own]
                elif id(x) not in held:
                    shape = [math.prod(extents[label] for label in group) for group in own]
                    held[id(x)] = self.empty(shape, x.array.dtype), list(range(len(own)))
                    if any(x is given for given in inputs):
                        self._pack(held[id(x)][0], x, own, Mode.READ)
                view, axes = held[id(x)]
                shown = groups if broadcasts else own
                order = [axes[own.index(group)] if group in own else None for group in shown]
                shape = [math.prod(extents[label] for label in group) for group in shown]
                arrays.append(self._xp.asarray(view.logical(order, shape)))
            with access.legate().Scope(machine=self._processor):
                function(groups, arrays)
            if needs_packing[0]:
                own = [group for group in groups if group[0] in out.labels]
                self._pack(
                    held[id(out)][0],
                    out,
                    own,
                    Mode.WRITE if operands[0].array.is_box else Mode.UPDATE,
                )

    def _pack(self, packed: View, x: Labelled, groups: list[Labels], mode: Mode) -> None:
        """Copy a view to its packed form, or back. Only our own task can reach its elements."""
        view: Any = x.array
        order = [x.labels.index(label) for group in groups for label in group]
        # The task must hold no store.
        shape, pattern = [view.shape[axis] for axis in order], replace(view, store=None)

        xp = import_module("cupy" if self._packs_on_gpu else "numpy")

        def pack(_: int, box: Any, dense: Any) -> None:
            strides = pattern.strides_in(box.strides)
            values = xp.lib.stride_tricks.as_strided(box, shape, [strides[axis] for axis in order])
            pair = (dense.reshape(shape), values)
            xp.copyto(*(pair if mode is Mode.READ else pair[::-1]))

        launch = Launch((1,), work=[Routine((0, 1), pack)], on_gpus=self._packs_on_gpu)
        launch.add(0, view.box, mode)
        launch.add(1, packed.box, Mode.WRITE if mode is Mode.READ else Mode.READ)
        with access.legate().Scope(machine=self._packer):
            launcher.issue(launch, [view.store, packed.store], self._run)


def _groups(labels: list[Hashable], operands: Sequence[Labelled]) -> list[Labels]:
    """An axis for each label if cuPyNumeric has that many. Else labels on the same arrays fold."""
    if len(labels) <= MAX_DIMENSIONS:
        return [(label,) for label in labels]
    groups: dict[tuple[bool, ...], list[Hashable]] = {}
    for label in labels:
        groups.setdefault(tuple(label in x.labels for x in operands), []).append(label)
    return [tuple(group) for group in groups.values()]
