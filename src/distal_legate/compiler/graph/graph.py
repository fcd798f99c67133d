"""A graph: the operations that have been recorded and not yet run."""

import hashlib
import weakref
from collections.abc import Collection, Hashable, Iterable
from typing import Any, NamedTuple

from distal_legate.compiler.graph.signatures import Signature
from distal_legate.compiler.graph.templates import Template
from distal_legate.compiler.graph.variables import Variable
from distal_legate.notation.dtypes import DType, element
from distal_legate.options import Settings
from distal_legate.runtime import collectives, config

#: The ranks compare inputs of up to this many bytes along with the program.
_TINY = 1 << 12


class Row(NamedTuple):
    """A value. Its number is its place in the graph."""

    #: Its structure: an input's signature, a number's type, or an operation's
    #: `(template, old value, whether it updates that, *values read)`.
    entry: Any
    contents: Any
    owner: "weakref.ref[Variable] | None"


class Spared(NamedTuple):
    """A value that was left pending when its graph ran."""

    #: Equal for the values that the same line makes in a loop.
    kind: Hashable
    #: How many reads it has been spared.
    reads: int


class Graph:
    def __init__(self) -> None:
        self.rows: list[Any] = []
        self.operations = 0
        #: The options in force, and the first operation's template, once there is one.
        self.settings: Settings | None = None
        self.first: Template | None = None
        #: Of all its values, as if each were stored.
        self.nbytes = 0
        self.has_pinned = False
        #: The first rows may come from the last graph, for the values that it spared.
        self.carried, self.spared = 0, dict[int, Spared]()
        self._floats: dict[tuple[int, DType], tuple[int, float]] = {}

    def admit(self, variable: Variable) -> int:
        """Take a variable's present values as an input."""
        contents = variable.contents
        if contents is None:
            raise variable.lost()
        self.nbytes += variable.signature.nbytes
        self.has_pinned |= variable.is_pinned
        return self.link(variable, (variable.signature, contents, weakref.ref(variable)))

    def link(self, variable: Variable, row: Any) -> int:
        number = len(self.rows)
        self.rows.append(row)
        variable.graph, variable.number = self, number
        return number

    def number(self, given: Any, dtype: DType) -> int:
        """One float that is given twice is one value, so that equal expressions are seen to be."""
        number = len(self.rows)
        if type(given) is float:
            number, _ = known = self._floats.setdefault((id(given), dtype), (number, given))
            if known[0] < len(self.rows):
                return number
        self.rows.append((dtype, element(given, dtype), None))
        return number

    def holders(self) -> dict[int, Variable]:
        return {
            number: variable
            for number, (_, _, owner) in enumerate(self.rows)
            if owner
            and (variable := owner())
            and variable.number == number
            and variable.graph is self
        }

    def has_dropped(self, size: int) -> bool:
        """Whether the inputs that only this graph still holds take more bytes, on every rank."""
        inputs = {n: x.nbytes for n, (x, _, _) in enumerate(self.rows) if type(x) is Signature}
        if sum(inputs.values()) <= size:
            return False
        dropped = sum(map(inputs.__getitem__, inputs.keys() - self.holders().keys()))
        return all(collectives.all_gather("recording an operation", dropped > size))

    def ancestors(
        self, numbers: Iterable[int], live: Collection[int]
    ) -> tuple[list[int], list[int]]:
        """The operations that lead from live values and inputs to these, and those starts."""
        found, starts, pending = set(), set(), list(numbers)
        while pending:
            entry = self.rows[value := pending.pop()][0]
            if type(entry) is not tuple or value in live:
                starts.add(value)
            elif value not in found:
                found.add(value)
                pending += [entry[1], *entry[3:]] if entry[2] else entry[3:]
        return sorted(found), sorted(starts)

    def agreed(self, held: Collection[int], spared: Collection[int]) -> tuple[list[int], list[int]]:
        """The values that any rank needs, and the others that any holds.

        Raises on all ranks unless they recorded the same.
        """
        live = [value for value in held if value not in spared]
        if config.rank_count() == 1:
            return live, list(spared)
        structure, numbers, arrays = (hashlib.sha1(usedforsecurity=False) for _ in range(3))
        tiny = []
        for entry, contents, _ in self.rows:
            if type(entry) is tuple:
                structure.update(entry[0].digest + repr(entry[1:]).encode())
            elif type(entry) is not Signature:
                numbers.update(contents.tobytes())
            elif entry.nbytes <= _TINY and not entry.format and contents.host is not None:
                arrays.update(contents.host.tobytes())
                tiny.append(contents)
        own = (structure.digest(), numbers.digest(), live, list(spared), arrays.digest())
        everyone = collectives.all_gather("computing tensors", own)
        for at, what in enumerate(("The program so far", "A number in the program")):
            if rank := next((n for n, x in enumerate(everyone) if x[at] != everyone[0][at]), 0):
                raise ValueError(
                    f"{what} is not the same on rank {rank} as on rank 0, and every rank must make "
                    "the same calls with the same values. Seed random numbers."
                )
        # If they differ, the step or the read that needs them to be the same says so.
        if all(one[-1] == own[-1] for one in everyone):
            for contents in tiny:
                contents.trust()
        needed, others = ({value for one in everyone for value in one[at]} for at in (2, 3))
        return sorted(needed), sorted(others - needed)
