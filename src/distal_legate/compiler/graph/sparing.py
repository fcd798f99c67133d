"""Leaves intermediates pending at a read, if the program holds them and will not use them.

A name such as `K` in `K = exp(X @ Y.T); float((K @ w)[0])` keeps a value alive that no later line
needs. Unless it is stored, it can be fused away. So it is spared: its operations are recorded
again, where they mostly die with the name. Which values that is true of is learnt in loops.
"""

import weakref
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from distal_legate.compiler.graph.graph import Graph, Spared
from distal_legate.compiler.graph.variables import Variable
from distal_legate.runtime import config

_LEAST_BYTES = 1 << 18
#: A value that outlives this many reads is computed after all.
_MOST_READS = 4
_MOST_LEARNT = 1024

#: By their kinds: the last value that was stored, and whether one was ever used after its read.
_stored: dict[Hashable, "weakref.ref[Variable]"] = {}
_used: set[Hashable] = set()


class Reading(NamedTuple):
    wanted: Variable
    #: An argument of the call that reads, which is mostly a temporary that only the call holds.
    argument: Variable | None = None


def proposed(
    graph: Graph, holders: Mapping[int, Variable], reading: Reading | None
) -> dict[int, Spared]:
    """The values that this rank would spare."""
    large = {
        n: x
        for n, x in holders.items()
        if x.signature.nbytes >= _LEAST_BYTES and x.contents is None
    }
    found: dict[int, Spared] = {}
    if len(_used) + len(_stored) > _MOST_LEARNT:
        _used.clear()
        _stored.clear()
    for number, variable in large.items():
        may_spare = (
            reading is not None and variable is not reading.wanted and not variable.is_pinned
        )
        readers = [
            row[0][0]
            for row in graph.rows[graph.carried :]
            if type(row[0]) is tuple and number in row[0][3:]
        ]
        if before := graph.spared.get(number):
            if may_spare and not readers and before.reads < _MOST_READS:
                found[number] = before._replace(reads=before.reads + 1)
            elif reading:
                _used.add(before.kind)
        elif reading and may_spare and readers:
            kind = (graph.rows[number][0][0], *readers)
            is_idle = kind in _stored and _stored[kind]() is None
            if kind not in _used and (
                is_idle or _is_huge(variable) or variable is reading.argument
            ):
                found[number] = Spared(kind, 1)
            else:
                variable.kind, _stored[kind] = kind, weakref.ref(variable)
    if not found:
        return found
    # What is updated in place would have to be copied, to be there for them.
    live = holders.keys() - found
    updated = {row[0][1] for row in graph.rows if type(row[0]) is tuple}
    for number in found:
        if not (_is_huge(large[number]) or updated.isdisjoint(graph.ancestors([number], live)[1])):
            live.add(number)
    return {number: one for number, one in found.items() if number not in live}


def _is_huge(variable: Variable) -> bool:
    return variable.signature.nbytes > config.hardware().memory / 4


def note_use(variable: Variable) -> None:
    _used.add(variable.kind)
    variable.kind = None
