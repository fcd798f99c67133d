"""The commands that change which loops there are, and their order."""

from dataclasses import replace

from distal_legate.notation.index import Index, listed
from distal_legate.scheduling.checks import (
    IllegalError,
    as_tuple,
    checked,
    existing,
    fresh,
    positive,
)
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.relations import Fuse, Relation, Rotate, Split, introduced, replaced


def divide(nest: Nest, loop: object, outer: object, inner: object, pieces: object) -> Nest:
    (whole,) = existing(nest, [loop])
    count = positive("the number of pieces", pieces)
    new_outer, new_inner = fresh(nest, [outer, inner])
    size = -(-nest.extents[whole] // count)
    return derive(nest, Split(whole, new_outer, new_inner, count, size))


def split(nest: Nest, loop: object, outer: object, inner: object, size: object) -> Nest:
    (whole,) = existing(nest, [loop])
    length = min(positive("the size of a piece", size), nest.extents[whole])
    new_outer, new_inner = fresh(nest, [outer, inner])
    count = -(-nest.extents[whole] // length)
    return derive(nest, Split(whole, new_outer, new_inner, count, length))


def fuse(nest: Nest, outer: object, inner: object, fused: object) -> Nest:
    first, second = existing(nest, [outer, inner])
    (new,) = fresh(nest, [fused])
    if nest.loops.index(second) != nest.loops.index(first) + 1:
        raise IllegalError(
            f"{second} is not directly inside {first}, and only such loops can be fused.",
            f"Loops, from the outside: {listed(nest.loops)}.",
        )
    if any(at == first for _, at in nest.communicated):
        raise IllegalError(f"a tensor is communicated at {first}, between the two loops.")
    if (first in nest.leaf) != (second in nest.leaf):
        raise IllegalError(f"{second} is inside the leaf and {first} is not.")
    return derive(nest, Fuse(first, second, new))


def rotate(nest: Nest, loop: object, by: object, rotated: object) -> Nest:
    target, *around = existing(nest, [loop, *as_tuple(by)])
    (new,) = fresh(nest, [rotated])
    return derive(nest, Rotate(target, tuple(around), new))


def reorder(nest: Nest, *order: object) -> Nest:
    """The named loops trade places among themselves. The others stay where they are."""
    named = existing(nest, order[0] if len(order) == 1 else order)
    remaining = iter(named)
    loops = tuple(next(remaining) if loop in named else loop for loop in nest.loops)
    return checked(replace(nest, loops=loops))


def derive(nest: Nest, relation: Relation) -> Nest:
    """Put a relation's new loops in the place of its old ones, which hand on their roles."""
    old = tuple(loop for loop in replaced(relation) if loop in nest.loops)
    new = tuple(loop for loop in introduced(relation, nest.extents) if loop not in nest.extents)
    if not isinstance(relation, Rotate):
        for loop in old:
            if loop in nest.distributed:
                raise IllegalError(f"{loop} is distributed, so its extent is the machine's.")

    def renamed(loop: Index, heir: Index) -> Index:
        return heir if loop in old else loop

    at = nest.loops.index(old[0])
    derived = replace(
        nest,
        loops=nest.loops[:at] + new + nest.loops[at + len(old) :],
        relations=(*nest.relations, relation),
        distributed=tuple(renamed(loop, new[0]) for loop in nest.distributed),
        communicated=tuple((slot, renamed(loop, new[-1])) for slot, loop in nest.communicated),
        parallel=nest.parallel and renamed(nest.parallel, new[0]),
        leaf=nest.leaf.difference(old).union(new) if old[0] in nest.leaf else nest.leaf,
    )
    return checked(derived)
