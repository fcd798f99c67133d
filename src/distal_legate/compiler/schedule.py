"""The schedule that users hold. Each command returns a new one."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral
from textwrap import indent
from typing import Any, TypeAlias

import numpy as np

from distal_legate.compiler.compilation import cost
from distal_legate.compiler.compiled import Compiled
from distal_legate.notation.binding import Number, bind, with_values
from distal_legate.notation.distribution import Distribution
from distal_legate.notation.expression import Access, Expression
from distal_legate.notation.index import Index, listed
from distal_legate.notation.machine import Machine
from distal_legate.notation.parsing import Node, parsed
from distal_legate.notation.statement import Use
from distal_legate.planning.cost import Cost
from distal_legate.planning.network import Network
from distal_legate.planning.packed.frames import with_bundles
from distal_legate.planning.sparse.supports import marked
from distal_legate.scheduling import (
    loop_commands,
    machine_commands,
    positions,
    substitution,
    temporaries,
)
from distal_legate.scheduling.checks import IllegalError, as_tuple
from distal_legate.scheduling.nest import Method, Nest, ScheduleError
from distal_legate.scheduling.printing import nest_text, schedule_text

Loops: TypeAlias = Index | Sequence[Index]


def schedule(left: Access, right: Expression | complex) -> "Schedule":
    """The statement `left = right`, with one loop for each index and nothing distributed yet.

    Args:
        left: The target with its indices, such as `A[i, j]`.
        right: An index expression or a number. Indices that `left` lacks are summed.

    Example:
        >>> i, j, k = dl.indices("i j k")
        >>> A, B, C = (dl.zeros((8, 8), name=name) for name in "ABC")
        >>> dl.schedule(A[i, j], B[i, k] * C[k, j])
        for i, j, k: A[i, j] += B[i, k] * C[k, j]
    """
    statement, tensors = bind(left, right)
    if statement.is_sparse:
        numbers = {slot: x.numpy() for slot, x in enumerate(tensors) if isinstance(x, Number)}
        statement = marked(statement, numbers)
    return Schedule(Nest.of(statement), tensors)


class Schedule:
    """A statement, and how its loops are laid out in space and time. Prints as a loop nest.

    `schedule` makes one. Each command returns a new one, or raises `ScheduleError`. The commands'
    examples go on from this one.

    Example:
        >>> i, j, k, f, io, ii, ko, ki, kos = dl.indices("i j k f io ii ko ki kos")
        >>> A, B, C = (dl.zeros((8, 8), name=name) for name in "ABC")
        >>> plain = dl.schedule(A[i, j], B[i, k] * C[k, j])
        >>> by_rows = plain.distribute([i], [io], [ii], dl.Machine(2))
        >>> by_rows.compile()()
    """

    def __init__(self, nest: Nest, tensors: Sequence[Any]) -> None:
        self.nest, self.tensors = nest, tuple(tensors)

    @property
    def loops(self) -> tuple[Index, ...]:
        """The indices of the loops, from the outside in."""
        return self.nest.loops

    def divide(self, loop: Index, outer: Index, inner: Index, pieces: int) -> "Schedule":
        """Cut a loop into this many pieces: `outer` picks the piece, and `inner` walks it.

        Example:
            >>> plain.divide(k, ko, ki, 2)
            for i, j, ko:
              for ki: A[i, j] += B[i, k] * C[k, j]
            where k = 4 * ko + ki
        """
        return self._apply(loop_commands.divide, loop, outer, inner, pieces)

    def split(self, loop: Index, outer: Index, inner: Index, size: int) -> "Schedule":
        """Cut a loop into pieces of this size: `outer` picks the piece, and `inner` walks it.

        Example:
            >>> plain.split(k, ko, ki, 3)
            for i, j, ko:
              for ki: A[i, j] += B[i, k] * C[k, j]
            where k = 3 * ko + ki
        """
        return self._apply(loop_commands.split, loop, outer, inner, size)

    def fuse(self, outer: Index, inner: Index, fused: Index) -> "Schedule":
        """Make one loop, `fused`, of two that are directly nested.

        Example:
            >>> plain.fuse(i, j, f)
            for f, k: A[i, j] += B[i, k] * C[k, j]
            where (i, j) = f
        """
        return self._apply(loop_commands.fuse, outer, inner, fused)

    def pos(self, loop: Index, position: Index, access: Access) -> "Schedule":
        """Loop over what a sparse tensor stores, so that pieces of the loop have equal shares.

        `loop` is the tensor's first level, or its first few, fused.

        Args:
            loop: The loop over coordinates that is replaced.
            position: The new loop, over stored entries.
            access: The sparse tensor, with its indices.

        Example:
            >>> S, (p,) = dl.zeros((8, 8), format=dl.CSR, name="S"), dl.indices("p")
            >>> dl.schedule(A[i, j], 2 * S[i, j]).fuse(i, j, f).pos(f, p, S[i, j])
            for p: A[i, j] += 2 * S[i, j]
            where (i, j) = the coordinates stored at p
        """

        def pos(nest: Nest, whole: object, new: object, given: object) -> Nest:
            if not isinstance(given, Access):
                raise IllegalError("it takes a sparse tensor with its indices, such as B[i, j].")
            first, *snapshot = (Use(slot, given.indices) for slot in self._slots(given.tensor))
            is_accumulated = nest.statement.beta and first == nest.statement.target
            use = first if is_accumulated or not snapshot else snapshot[0]
            tensor = self.tensors[use.slot]
            return positions.pos(nest, whole, new, use, lambda: tensor.contents.pattern.sizes)

        return self._apply(pos, loop, position, access)

    def reorder(self, *loops: Loops) -> "Schedule":
        """Put these loops in this order, in the places that they now have.

        Example:
            >>> plain.reorder(k, i)
            for k, j, i: A[i, j] += B[i, k] * C[k, j]
        """
        return self._apply(loop_commands.reorder, *loops)

    def rotate(self, loop: Index, by: Loops, rotated: Index) -> "Schedule":
        """Start a loop at the sum of the loops `by`, which are around it, and wrap around.

        `rotated` is the loop that takes its place.

        Example:
            >>> shifted = by_rows.divide(k, ko, ki, 2).rotate(ko, [io], kos)
        """
        return self._apply(loop_commands.rotate, loop, by, rotated)

    def distribute(
        self, loops: Loops, *rest: Loops | Machine, machine: Machine | None = None
    ) -> "Schedule":
        """Run each loop along a dimension of a machine.

        `distribute(loops, outers, inners, machine)` divides the loops first. `distribute(outers,
        machine)` takes loops that are divided already. Apply it once for each level of the machine.

        Example:
            >>> plain.distribute([i], [io], [ii], dl.Machine(2))
            distributed for io:
              for ii, j, k: A[i, j] += B[i, k] * C[k, j]
            where i = 4 * io + ii
            on Machine(2)
        """
        given = (loops, *rest, *filter(None, [machine]))

        def distribute(nest: Nest, *arguments: Any) -> Nest:
            if len(arguments) == 2:
                return machine_commands.distribute(nest, *arguments)
            if len(arguments) == 4:
                return machine_commands.divide_and_distribute(nest, *arguments)
            raise IllegalError("it takes (loops, machine) or (loops, outers, inners, machine).")

        return self._apply(distribute, *given)

    def communicate(self, tensors: Any, loop: Index) -> "Schedule":
        """Fetch what one iteration of a loop needs of each tensor, and hold it only that long.

        `tensors` is one of the statement's tensors, or a list of them.

        Example:
            >>> chunked = by_rows.divide(k, ko, ki, 2).reorder(ko, ii, j).communicate(C, ko)
        """

        def communicate(nest: Nest, given: object, at: object) -> Nest:
            return machine_commands.communicate(nest, self._slots(given), at)

        return self._apply(communicate, tensors, loop)

    def place(self, tensors: Any, distribution: Distribution) -> "Schedule":
        """Say where tensors live while this schedule runs, if they have no distribution.

        Example:
            >>> placed = by_rows.place([A, B], dl.Distribution("xy->x", dl.Machine(2)))
        """

        def place(nest: Nest, given: object, where: Distribution) -> Nest:
            return machine_commands.place(nest, self._slots(given), where)

        return self._apply(place, tensors, distribution)

    def parallelize(self, loop: Index) -> "Schedule":
        """Split a loop among the cores that a point has to itself.

        Example:
            >>> threaded = by_rows.parallelize(ii)
        """
        return self._apply(machine_commands.parallelize, loop)

    def merge_groups(self) -> "Schedule":
        """Make one loop, over the unique part, of the whole loops of each group of a packed tensor.

        That is done in any case when compiling. Done now, it lets later commands cut the new loop.

        Example:
            >>> G = dl.zeros((8, 8), symmetry=dl.Symmetric(0, 1), name="G")
            >>> dl.schedule(G[i, j], 2 * G[i, j]).merge_groups().loops
            (ij,)
        """
        return Schedule(with_bundles(self.nest), self.tensors)

    def balance(self) -> "Schedule":
        """Move the cuts of a packed tensor's indices, to share out its unique part evenly.

        The cuts of a `pos` loop over all of a tensor's indices move to share out the work.

        Example:
            >>> G = dl.zeros((8, 8), symmetry=dl.Symmetric(0, 1), name="G")
            >>> gram = dl.schedule(G[i, j], B[i, k] * B[j, k])
            >>> even = gram.distribute([i], [io], [ii], dl.Machine(2)).balance()
        """
        return Schedule(replace(self.nest, is_balanced=True), self.tensors)

    def precompute(self, expression: Expression, name: str | None = None) -> "Schedule":
        """Compute a factor of the right side first, into a temporary that stays on the point.

        Args:
            expression: The factor, written as it is on the right side.
            name: What the temporary is called when the schedule is printed.

        Example:
            >>> chain = dl.schedule(A[i, j], B[i, k] * C[k, f] * C[f, j])
            >>> in_two = chain.precompute(B[i, k] * C[k, f], name="W")
        """

        def precompute(nest: Nest, part: object) -> Nest:
            if not isinstance(part, Expression):
                raise IllegalError("it takes a part of the right side, such as B[i, k] * C[k, j].")
            root = parsed(part)

            def reads(node: Node) -> temporaries.Wanted:
                if node.axes is None:
                    return sum(map(reads, node.children), Counter())
                return Counter([Use(self._slots(part.operands[node.position])[-1], node.axes)])

            products = root.children if root.token is np.add else [root]
            if found := temporaries.precompute(nest, list(map(reads, products)), name):
                return found
            raise IllegalError(
                f"{part} is not a factor of the right side, {self._shown_nest.statement}."
            )

        return self._apply(precompute, expression)

    def substitute(self, loops: Loops, leaf: Method) -> "Schedule":
        """Hand the innermost loops to a leaf: "gett", "blas", "log", "ttgt" or "loops".

        A function `kernel(out, *factors)` of your own must add its product to `out`.

        Example:
            >>> through_blas = by_rows.substitute([ii, j, k], "blas")
        """
        return self._apply(substitution.substitute, loops, leaf)

    def cost(self, network: Network | None = None) -> Cost:
        """What the plan costs, with one node for each point. Starts and allocates nothing.

        `network` gives the speeds from which its time is estimated.

        Example:
            >>> int(by_rows.cost().flops)
            1024
        """
        if not isinstance(network, Network | None):
            raise TypeError(f"network must be a Network, not {network!r}.")
        return cost(self.nest, self.tensors, network or Network())

    def compile(self, tune: int = 0) -> Compiled:
        """The kernel: a function of no arguments that runs the statement on the present values.

        With `tune=N`, leaves time their N best candidates once and remember the winner.

        Example:
            >>> kernel = by_rows.compile()
            >>> B[...], C[...] = 1, 2
            >>> kernel()
            >>> float(A[0, 0])
            16.0
        """
        if not isinstance(tune, Integral) or tune < 0:
            raise ValueError(f"tune is the number of candidates to time, 0 or more, not {tune!r}.")
        return Compiled(self.nest, self.tensors, int(tune))

    def __repr__(self) -> str:
        return schedule_text(self._shown_nest)

    @property
    def _shown_nest(self) -> Nest:
        return replace(self.nest, statement=with_values(self.nest.statement, self.tensors))

    def _apply(self, command: Callable[..., Nest], *arguments: object) -> "Schedule":
        try:
            return Schedule(command(self.nest, *arguments), self.tensors)
        except IllegalError as error:
            call = f"{command.__name__}({listed(map(self._shown, arguments))})"
            lines = [f"{call}: {error.rule}", indent(nest_text(self._shown_nest), "  "), error.hint]
            raise ScheduleError("\n".join(filter(None, lines))) from None

    def _slots(self, tensors: object) -> list[int]:
        slots = []
        for tensor in as_tuple(tensors):
            found = [slot for slot, own in enumerate(self.tensors) if own is tensor]
            if not found:
                names = dict.fromkeys(
                    o.name for o in self.nest.statement.operands if not o.is_local
                )
                rule = f"{self._shown(tensor)} is not a tensor of this statement."
                raise IllegalError(rule, f"Tensors: {listed(names)}.")
            slots += found
        return list(dict.fromkeys(slots))

    def _shown(self, argument: object) -> str:
        if isinstance(argument, list | tuple):
            return f"[{listed(map(self._shown, argument))}]"
        for operand, tensor in zip(self.nest.statement.operands, self.tensors, strict=True):
            if tensor is argument:
                return operand.name
        return (
            getattr(argument, "name", None) or getattr(argument, "__name__", None) or repr(argument)
        )
