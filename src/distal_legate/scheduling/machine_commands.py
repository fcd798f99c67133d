"""The commands that say where loops run and where data goes."""

from collections.abc import Sequence
from dataclasses import replace

from distal_legate.notation.distribution import Distribution, check_fits
from distal_legate.notation.index import listed
from distal_legate.notation.machine import Machine
from distal_legate.notation.statement import TARGET
from distal_legate.scheduling.checks import IllegalError, as_tuple, checked, existing
from distal_legate.scheduling.loop_commands import divide
from distal_legate.scheduling.nest import Nest


def distribute(nest: Nest, loops: object, machine: object) -> Nest:
    """Give each of `loops` a dimension of the machine's next level."""
    chosen = existing(nest, loops)
    whole, grid = _next_level(nest, machine, len(chosen))
    for loop, points in zip(chosen, grid, strict=True):
        if loop in nest.distributed:
            raise IllegalError(f"{loop} is already distributed.")
        if nest.extents[loop] > points:
            raise IllegalError(
                f"{loop} has {nest.extents[loop]} iterations, but its dimension of the grid {grid} "
                f"has {points} points.",
                f"Divide {loop} into {points} pieces first.",
            )
    return checked(replace(nest, machine=whole, distributed=nest.distributed + chosen))


def divide_and_distribute(
    nest: Nest, loops: object, outers: object, inners: object, machine: object
) -> Nest:
    """Divide each loop by its dimension of the grid, move the outer parts out, and distribute."""
    chosen, outer, inner = existing(nest, loops), as_tuple(outers), as_tuple(inners)
    if not len(chosen) == len(outer) == len(inner):
        raise IllegalError(
            f"{len(chosen)} loop(s) need as many outer and inner indices, "
            f"not {len(outer)} and {len(inner)}."
        )
    _, grid = _next_level(nest, machine, len(chosen))
    # The new loops go outermost, but inside what already steps through data or the machine.
    anchors = {*nest.distributed, *(loop for _, loop in nest.communicated)}
    above = nest.loops[: min(map(nest.loops.index, chosen))]
    depth = max((at + 1 for at, loop in enumerate(above) if loop in anchors), default=0)
    for arguments in zip(chosen, outer, inner, grid, strict=True):
        nest = divide(nest, *arguments)
    moved = existing(nest, outer)
    rest = tuple(loop for loop in nest.loops if loop not in moved)
    reordered = replace(nest, loops=rest[:depth] + moved + rest[depth:], leaf=nest.leaf - {*moved})
    return distribute(reordered, moved, machine)


def communicate(nest: Nest, slots: Sequence[int], loop: object) -> Nest:
    (at,) = existing(nest, [loop])
    marks, snapshot = dict(nest.communicated), nest.statement.snapshot
    if snapshot and snapshot in slots and marks.get(TARGET, 0) == marks.get(snapshot):
        # A target that is also read can be named once more, for the reading.
        slots = [slot for slot in slots if slot != TARGET]
        del marks[snapshot]
    for slot in marks.keys() & slots:
        name = nest.statement.operands[slot].name
        raise IllegalError(f"{name} is already communicated at {marks[slot]}.")
    return checked(replace(nest, communicated=tuple((marks | dict.fromkeys(slots, at)).items())))


def parallelize(nest: Nest, loop: object) -> Nest:
    (chosen,) = existing(nest, [loop])
    if nest.parallel is not None:
        raise IllegalError(f"{nest.parallel} is already parallel, and uses all of a point's cores.")
    return checked(replace(nest, parallel=chosen))


def place(nest: Nest, slots: Sequence[int], distribution: Distribution) -> Nest:
    for slot in slots:
        operand = nest.statement.operands[slot]
        try:
            check_fits(distribution, operand.name, operand.shape)
        except (TypeError, ValueError) as error:
            raise IllegalError(str(error)) from None
    placed = dict(nest.placed) | dict.fromkeys(slots, distribution)
    return replace(nest, placed=tuple(placed.items()))


def _next_level(nest: Nest, machine: object, loops: int) -> tuple[Machine, tuple[int, ...]]:
    """The whole machine, and the grid of its first level that has no loops yet."""
    if not isinstance(machine, Machine):
        raise IllegalError(f"{machine!r} is not a Machine.")
    whole = nest.machine or machine
    left = whole.ndim - len(nest.distributed)
    level = next((level for level in whole.levels if level.ndim == left), None)
    if level is None:
        raise IllegalError(
            f"every level of {whole} is already distributed, over {listed(nest.distributed)}.",
            "To distribute again, nest the machine: Machine(..., each=Machine(...)).",
        )
    if machine not in (whole, level):
        raise IllegalError(f"the next level of {whole} is {level}, not {machine}.")
    if loops != len(level.grid):
        raise IllegalError(
            f"{loops} loop(s) cannot be distributed over the {len(level.grid)} dimension(s) "
            f"of the grid {level.grid}."
        )
    return whole, level.grid
