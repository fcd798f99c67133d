"""Plans a sparse statement for the patterns that its tensors have, and keeps the plan meanwhile."""

import weakref
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np

from distal_legate.notation.statement import TARGET, Use
from distal_legate.planning.sparse.trees import Storage
from distal_legate.runtime import access, agreement
from distal_legate.runtime.sparse import SparseContents
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.printing import schedule_text
from distal_legate.sparse_kernel.results import Assembled, Scattered
from distal_legate.sparse_kernel.sources import Sources

_MOST_PLANS = 256
_plans: OrderedDict[object, Assembled | Scattered] = OrderedDict()


class SparseKernel:
    """Call it to run the statement on the patterns and values that its tensors then have."""

    def __init__(self, nest: Nest, tensors: Sequence[Any]) -> None:
        self._nest, self._tensors = nest, tensors

    def __call__(self) -> None:
        """Launches and returns, though a result with a new pattern waits until that is counted."""
        statement, target = self._nest.statement, self._tensors[TARGET].contents
        if 0 in target.shape:
            return
        access.legate()
        sources = Sources(self._nest, self._tensors)
        computed = sources.nest.statement.operands[TARGET]
        if computed.format and computed.shape != target.shape:
            diagonal = SparseContents(Storage.uncut(computed.shape, computed.format), target.dtype)
            _planned(sources).run(sources, diagonal)
            _replace_diagonal(target, statement.target, diagonal)
        else:
            _planned(sources).run(sources, target)


def _planned(sources: Sources) -> Assembled | Scattered:
    hardware, nest = access.hardware(), sources.nest
    key = (nest, hardware, *map(weakref.ref, sources.patterns.values()))
    planned = _plans.pop(key, None)
    if planned is None:
        shapes = [(o.shape, o.dtype, o.distribution, o.format) for o in nest.statement.operands]
        agreement.check_same(f"The statement {nest.statement}", (schedule_text(nest), shapes))
        plan = sources.plan(sources.trees(), hardware.processors, hardware.ranks == 1)
        planned = (Scattered if plan.ordering.merged is None else Assembled)(plan, hardware)
    _plans[key] = planned
    if len(_plans) > _MOST_PLANS:
        _plans.popitem(last=False)
    return planned


def _replace_diagonal(target: SparseContents, use: Use, diagonal: SparseContents) -> None:
    (old, old_values), (new, new_values) = target.entries(), diagonal.entries()
    firsts = [old[use.axes.index(index)] for index in use.axes]
    is_off = np.any([own != first for own, first in zip(old, firsts, strict=True)], axis=0)
    coordinates = [
        np.concatenate([own[is_off], new[use.indices.index(index)]])
        for own, index in zip(old, use.axes, strict=True)
    ]
    target.take_entries(coordinates, np.concatenate([old_values[is_off], new_values]))
