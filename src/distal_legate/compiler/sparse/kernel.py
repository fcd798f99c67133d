"""Runs a sparse statement on the patterns that its tensors have, with one plan while those stay."""

import weakref
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from distal_legate.compiler.kernel import check_agreed
from distal_legate.compiler.sparse.patterns import sparse_slots, summaries_of
from distal_legate.compiler.sparse.results import Planned
from distal_legate.notation.statement import TARGET, Use
from distal_legate.runtime.sparse import SparseContents
from distal_legate.scheduling.nest import Nest
from distal_legate.storage.hardware import Hardware
from distal_legate.storage.sparse.entries import EntryList
from distal_legate.storage.sparse.trees import Forest


class SparseKernel:
    def __init__(self, nest: Nest, hardware: Hardware) -> None:
        self._nest, self._hardware, self._slots = nest, hardware, sparse_slots(nest.statement)
        self._last: tuple[object, Planned] | None = None

    def __call__(self, *contents: Any) -> None:
        """Launches and returns, though a result with a new pattern waits until that is counted."""
        if 0 in (target := contents[TARGET]).shape:
            return
        patterns = [weakref.ref(contents[slot].pattern) for slot in self._slots]
        if self._last is None or self._last[0] != patterns:
            check_agreed(self._nest)
            self._last = patterns, planned(self._nest, contents, self._hardware)
        plan = self._last[1]
        computed = plan.walk.statement.operands[TARGET]
        if computed.format and computed.shape != target.shape:
            diagonal = SparseContents(Forest.uncut(computed.shape, computed.format), target.dtype)
            plan.run(contents, diagonal)
            _replace_diagonal(target, self._nest.statement.target, diagonal)
        else:
            plan.run(contents, target)


def planned(nest: Nest, contents: Sequence[Any], hardware: Hardware) -> Planned:
    patterns = [contents[slot].pattern for slot in sparse_slots(nest.statement)]
    if not (known := _known(nest, hardware, *map(weakref.ref, patterns))):
        plan = Planned(nest, summaries_of(nest.statement, contents), hardware)
        # Its lists of coordinates may be long, so it goes when one of the patterns does.
        known += plan, [weakref.ref(pattern, lambda _: known.clear()) for pattern in patterns]
    return known[0]


@lru_cache(maxsize=256)
def _known(*key: object) -> list[Any]:
    """A place for a plan, whose key keeps no pattern alive."""
    return []


def _replace_diagonal(target: SparseContents, use: Use, diagonal: SparseContents) -> None:
    def off_it(old: EntryList) -> EntryList:
        firsts = (old.columns[use.axes.index(index)] for index in use.axes)
        return old[np.any([a != b for a, b in zip(old.columns, firsts, strict=True)], axis=0)]

    def on_it(new: EntryList) -> EntryList:
        return EntryList([new.columns[use.indices.index(index)] for index in use.axes], new.values)

    target.take_parts(target.own_entries(off_it) + diagonal.own_entries(on_it))
