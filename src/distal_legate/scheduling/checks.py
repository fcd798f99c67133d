"""What a command's arguments must be, and what must hold of every nest."""

import math
from collections.abc import Iterable
from numbers import Integral

from distal_legate.notation.index import Index, listed
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.relations import Rotate, replaced

MAX_LEAF_CALLS = 2**23
MAX_EXTENT = 2**60


class IllegalError(Exception):
    """The rule that a command breaks, and a hint. `Schedule` adds the command and the loops."""

    def __init__(self, rule: str, hint: str = "") -> None:
        super().__init__(rule)
        self.rule, self.hint = rule, hint


def as_tuple(given: object) -> tuple[object, ...]:
    """A list of arguments, where one may stand for a list of one."""
    return tuple(given) if isinstance(given, list | tuple) else (given,)


def existing(nest: Nest, given: object) -> tuple[Index, ...]:
    """The given loops, which must be in the nest and differ."""
    loops = _different_indices(as_tuple(given))
    for loop in loops:
        if loop not in nest.loops:
            made = [relation for relation in nest.relations if loop in replaced(relation)]
            why = f"is no longer a loop, since {made[0]}" if made else "is not a loop of this nest"
            raise IllegalError(f"{loop} {why}.", f"Loops: {listed(nest.loops) or 'none'}.")
    return loops


def fresh(nest: Nest, given: Iterable[object]) -> tuple[Index, ...]:
    """The given indices, which must be new to the nest and differ."""
    names = _different_indices(given)
    for name in names:
        if name in nest.extents:
            raise IllegalError(
                f"{name} is already in use, and a new loop needs a new index.",
                f"In use: {listed(nest.extents)}.",
            )
    return names


def positive(what: str, number: object) -> int:
    if isinstance(number, bool) or not isinstance(number, Integral) or int(number) < 1:
        raise IllegalError(f"{what} must be a whole number of at least 1, not {number!r}.")
    return int(number)


def checked(nest: Nest) -> Nest:
    """`nest`, if it can run. Every command ends here, so no order of commands escapes a rule."""
    _check_rotations(nest)
    _check_leaf(nest)
    _check_parallel(nest)
    for loop in nest.loops:
        # In a sparse statement `pos` may yet shorten a fused loop, so the planner checks that.
        if nest.extents[loop] > MAX_EXTENT and not nest.statement.is_sparse:
            raise IllegalError(f"{loop} would have over {MAX_EXTENT} iterations.")
    calls = math.prod(nest.grid) * math.prod(nest.extents[loop] for loop in nest.step_loops)
    if calls > MAX_LEAF_CALLS:
        raise IllegalError(
            f"the leaf would be called {calls} times, and the limit is {MAX_LEAF_CALLS}.",
            f"Loops around the leaf: {listed(nest.distributed + nest.step_loops)}.",
        )
    return nest


def _different_indices(given: Iterable[object]) -> tuple[Index, ...]:
    found: list[Index] = []
    for one in given:
        if not isinstance(one, Index):
            raise IllegalError(f"{one!r} is not an index.", 'Make indices with indices("i j").')
        if one in found:
            raise IllegalError(f"{one} is named twice.")
        found.append(one)
    return tuple(found)


def _check_rotations(nest: Nest) -> None:
    for at, relation in enumerate(nest.relations):
        if not isinstance(relation, Rotate):
            continue
        rotated = nest.descendants(relation.rotated, after=at + 1)
        for by in relation.by:
            around = nest.descendants(by, after=at + 1) - rotated
            depth = min(map(nest.loops.index, rotated))
            if any(nest.loops.index(loop) > depth for loop in around):
                raise IllegalError(
                    f"{by} is inside {relation.loop}, and a loop can only be rotated by loops "
                    "around it.",
                    f"Loops around {relation.loop}: {listed(nest.loops[:depth]) or 'none'}.",
                )


def _check_leaf(nest: Nest) -> None:
    innermost = nest.loops[len(nest.loops) - len(nest.leaf) :]
    if nest.leaf != frozenset(innermost):
        raise IllegalError(
            f"a leaf stands in for the innermost loops, and "
            f"{listed(loop for loop in nest.loops if loop in nest.leaf)} would not be those.",
            f"The innermost {len(innermost)} would be: {listed(innermost)}.",
        )
    for loop in innermost:
        if loop in nest.distributed:
            raise IllegalError(f"{loop} cannot be both distributed and inside the leaf.")
        for slot, at in nest.communicated:
            if at == loop:
                name = nest.statement.operands[slot].name
                raise IllegalError(f"{name} cannot be communicated at {loop}, inside the leaf.")


def _check_parallel(nest: Nest) -> None:
    if nest.parallel is None:
        return
    inside = nest.loops[nest.loops.index(nest.parallel) :]
    for loop in (*nest.distributed, *(at for _, at in nest.communicated)):
        if loop in inside:
            does = "is distributed" if loop in nest.distributed else "communicates"
            raise IllegalError(
                f"{loop} {does}, so the parallel loop {nest.parallel} must be inside it: "
                "a point's cores share what it has fetched."
            )
