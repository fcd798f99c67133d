"""A graph: the operations that have been recorded and not yet run."""

import hashlib
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from distal_legate.compiler.graph.signatures import Signature
from distal_legate.compiler.graph.templates import Template
from distal_legate.compiler.graph.variables import Variable
from distal_legate.notation.dtypes import DType, element
from distal_legate.options import Settings
from distal_legate.runtime import collectives, config
from distal_legate.runtime.contents import Contents


class Row(NamedTuple):
    """A value. Its number is its place in the graph."""

    #: Its structure: an input's signature, a number's type, or an operation's
    #: `(template, old value, whether it updates that, *values read)`.
    entry: Any
    contents: Any
    owner: "weakref.ref[Variable] | None"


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
        #: For each operation that was put off once more, what to learn if it is needed.
        self.spared: dict[int, object] = {}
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
        self.rows.append((dtype, Contents.holding(element(given, dtype), is_agreed=True), None))
        return number

    def holder(self, number: int) -> Variable | None:
        """The variable whose present value this is, if one still has it."""
        owner = self.rows[number][2]
        variable: Variable | None = owner and owner()
        return (
            variable if variable and variable.graph is self and variable.number == number else None
        )

    def holders(self) -> dict[int, Variable]:
        return {
            number: variable
            for number, (_, _, owner) in enumerate(self.rows)
            if owner
            and (variable := owner())
            and variable.number == number
            and variable.graph is self
        }

    def dropped_bytes(self) -> int:
        """Of the inputs that only this graph still holds, on every rank."""
        held = self.holders()
        rows = enumerate(self.rows)
        size = sum(x.nbytes for n, (x, _, _) in rows if type(x) is Signature and n not in held)
        return min(collectives.all_gather("recording an operation", size))

    def ancestors(self, number: int, live: Sequence[int]) -> tuple[list[int], list[int]]:
        """The operations that only this value needs, and the values that those start from."""
        found, starts, pending = set(), set(), [number]
        while pending:
            entry = self.rows[value := pending.pop()][0]
            if type(entry) is not tuple or (value in live and value != number):
                starts.add(value)
            elif value not in found:
                found.add(value)
                pending += [entry[1], *entry[3:]] if entry[2] else entry[3:]
        return sorted(found), sorted(starts)

    def agreed(self, live: Sequence[int]) -> tuple[int, ...]:
        """The values that any rank still holds. Raises on all unless they recorded the same."""
        if config.rank_count() == 1:
            return tuple(live)
        structure, numbers = hashlib.sha1(usedforsecurity=False), []
        for entry, contents, _ in self.rows:
            if type(entry) is tuple:
                structure.update(entry[0].digest + repr(entry[1:]).encode())
            elif type(entry) is not Signature:
                numbers.append(contents.host.tobytes())
        everyone = collectives.all_gather("computing tensors", (structure.digest(), numbers, live))
        for at, what in enumerate(("The program so far", "A number in the program")):
            if rank := next((n for n, x in enumerate(everyone) if x[at] != everyone[0][at]), 0):
                raise ValueError(
                    f"{what} is not the same on rank {rank} as on rank 0, and every rank must make "
                    "the same calls with the same values. Seed random numbers."
                )
        return tuple(sorted({value for _, _, own in everyone for value in own}))
