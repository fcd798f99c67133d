"""Runs a sparse statement on the patterns that its tensors have."""

from typing import Any

import numpy as np

from distal_legate.compiler.sparse.choice import chosen
from distal_legate.compiler.sparse.sources import Sources
from distal_legate.notation.statement import TARGET, Use
from distal_legate.planning.devices import uses_gpus
from distal_legate.runtime import access, config
from distal_legate.runtime.sparse import SparseContents
from distal_legate.scheduling.nest import Nest
from distal_legate.storage.sparse.trees import Forest


class SparseKernel:
    """Call it to run the statement on the patterns and values that its tensors then have."""

    def __init__(self, nest: Nest) -> None:
        self._nest = nest
        self._wants_gpus = uses_gpus(nest, config.hardware())

    def __call__(self, *contents: Any) -> None:
        """Launches and returns, though a result with a new pattern waits until that is counted."""
        statement, target = self._nest.statement, contents[TARGET]
        if 0 in target.shape:
            return
        access.legate()
        sources = Sources(self._nest, contents)
        planned = chosen(sources, config.hardware(), self._wants_gpus).planned
        computed = sources.nest.statement.operands[TARGET]
        if computed.format and computed.shape != target.shape:
            diagonal = SparseContents(Forest.uncut(computed.shape, computed.format), target.dtype)
            planned.run(sources, diagonal)
            _replace_diagonal(target, statement.target, diagonal)
        else:
            planned.run(sources, target)


def _replace_diagonal(target: SparseContents, use: Use, diagonal: SparseContents) -> None:
    (old, old_values), (new, new_values) = target.entries(), diagonal.entries()
    firsts = [old[use.axes.index(index)] for index in use.axes]
    is_off = np.any([own != first for own, first in zip(old, firsts, strict=True)], axis=0)
    coordinates = [
        np.concatenate([own[is_off], new[use.indices.index(index)]])
        for own, index in zip(old, use.axes, strict=True)
    ]
    target.take_entries(coordinates, np.concatenate([old_values[is_off], new_values]))
