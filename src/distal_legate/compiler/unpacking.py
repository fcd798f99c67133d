"""A sparse statement works on dense copies of its packed and cyclic tensors.

A stored coordinate locates into a dense tensor, which must be in its natural order.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from distal_legate.notation.distribution import Distribution, Partitioned
from distal_legate.notation.index import Index
from distal_legate.notation.machine import Machine
from distal_legate.notation.statement import TARGET, Factor, Operand, Statement, Term, Use
from distal_legate.notation.symmetry import Symmetry
from distal_legate.scheduling.loop_commands import divide, reorder
from distal_legate.scheduling.machine_commands import distribute, parallelize
from distal_legate.scheduling.nest import Nest
from distal_legate.storage.homes import home_of, spread_layout
from distal_legate.storage.packed.arrangement import arrangement_of


class Unpacked(NamedTuple):
    #: The statement on the copies.
    nest: Nest
    #: The slots that are copies, each with the nest that fills it if its values are needed.
    before: dict[int, Nest | None]
    #: Packs the result, if the target is a copy.
    after: Nest | None
    #: The most that a point holds of the tensors that were copied.
    packed_bytes: int


def unpacked(nest: Nest) -> Unpacked | None:
    """None unless the statement has sparse tensors, and packed or cyclic ones."""
    statement, points = nest.statement, math.prod(nest.grid)
    if not statement.is_sparse:
        return None
    operands, before, after = list(statement.operands), dict[int, Nest | None](), None
    for slot, operand in enumerate(statement.operands):
        if operand.format or arrangement_of(operand).is_plain:
            continue
        where = operand.distribution
        where = where and Distribution(where.texts, where.machine)
        dense = operands[slot] = replace(operand, symmetry=(), distribution=where)
        if slot == TARGET:
            after = _copy(operand, dense, where, points, statement.unproven)
        is_needed = slot != TARGET or not statement.overwrites or statement.snapshot is not None
        if slot != statement.snapshot:
            before[slot] = _copy(dense, operand, where, points) if is_needed else None
    if not before:
        return None
    plain = replace(nest, statement=replace(statement, operands=tuple(operands), unproven=()))
    return Unpacked(
        plain, before, after, sum(_share(statement.operands[n], points) for n in before)
    )


def _share(operand: Operand, points: int) -> int:
    stored = arrangement_of(operand)
    home = home_of(stored.layout or spread_layout(stored.shape, points), stored.shape)
    return int(home.tiles.volumes.max()) * operand.dtype.itemsize


def _copy(
    into: Operand, source: Operand, where: Distribution | None, points: int, unproven: Symmetry = ()
) -> Nest:
    """Each point copies its tile of the dense one."""
    axes = tuple(Index(f"i{axis}") for axis in range(len(into.shape)))
    terms, sizes = (Term(1, (Factor(Use(1, axes)),)),), tuple(zip(axes, into.shape, strict=True))
    copy = Statement((into, source), Use(TARGET, axes), 0, terms, sizes, into.dtype, None, unproven)
    rules = zip(where.layout.rules, where.layout.grid, strict=True) if where else ()
    cuts = [(rule.axis, n) for rule, n in rules if isinstance(rule, Partitioned)] or [(0, points)]
    nest, inners, outers = Nest.of(copy), list(axes), []
    for number, (axis, pieces) in enumerate(cuts):
        outers.append(Index(f"o{number}"))
        whole, inners[axis] = inners[axis], Index(f"r{number}")
        nest = divide(nest, whole, outers[-1], inners[axis], pieces)
    machine = Machine(*(pieces for _, pieces in cuts), kind="cpu")
    return parallelize(distribute(reorder(nest, *outers, *inners), outers, machine), inners[0])
