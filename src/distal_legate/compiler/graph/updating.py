"""Decides which operations write over an older value, and makes sure that they safely can."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from distal_legate.compiler.graph.operations import Operation, Place, Program
from distal_legate.compiler.graph.signatures import signature_of
from distal_legate.leaves.llvm.located import Located
from distal_legate.notation.calls import all_uses
from distal_legate.notation.index import Index
from distal_legate.notation.statement import Factor, Term, Use
from distal_legate.storage.views import View

#: The most steps that NumPy takes to tell whether two strided parts overlap.
_OVERLAP_EFFORT = 1000


def settle_updates(program: Program, pinned: set[int], *, may_alias: bool) -> None:
    """Afterwards, nothing reads an old value once its update has begun.

    The memory of `pinned` values is known elsewhere, so their updates never move. With `may_alias`,
    a loop may read the very elements that it writes.
    """
    last = {value: at for at, one in enumerate(program.operations) for value in program.reads(one)}
    settled: list[Operation] = []
    for at, given in enumerate(program.operations):
        ending = {v for v in program.reads(given) if last[v] == at and v not in program.live}
        is_aliased = may_alias and given.is_elementwise and program.is_plain(given)
        operation = given if is_aliased else _accumulating(program, given, ending)
        old = operation.old
        if old is None or not operation.updates:
            settled.append(operation)
        elif old not in ending:
            settled += _on_a_copy(program, operation)
        elif not any(_clashes(program, operation, use, may_alias) for use in operation.uses):
            settled.append(operation)
        elif old not in pinned and (others := _around(program, operation)):
            settled += _beside_the_rest(program, operation, others)
        elif program.is_plain(operation):
            settled += _through_a_temporary(program, operation)
        else:
            settled += _on_a_copy(program, operation)
    program.operations = settled


def _accumulating(program: Program, operation: Operation, ending: set[int]) -> Operation:
    """If a term is an old value that nothing else needs, the others are added to that."""
    target, terms = operation.target, operation.terms
    if operation.operator is not np.add or operation.body or len(terms) < 2:
        return operation
    # Elementwise terms are added in the order in which they are written.
    for at, term in enumerate(terms if operation.summed else terms[:2]):
        match term:
            case Term(1, (Factor(Use() as use, False),), scales=()) if use.axes == target.axes:
                (value, part), rest = program.places[use.slot], terms[:at] + terms[at + 1 :]
                if (
                    value in ending
                    and part == program.places[target.slot].part
                    and program.signatures[value] is program.signature_of(target)
                    and (value == operation.old or not operation.updates)
                    and np.can_cast(program.dtype_of(use), operation.dtype)
                    and all(program.value_of(one) != value for one in all_uses(rest))
                ):
                    return replace(operation, terms=rest, old=value, updates=True, beta=1)
    return operation


def _clashes(program: Program, operation: Operation, use: Use, may_alias: bool) -> bool:
    (value, part), target = program.places[use.slot], operation.target
    if value != operation.old:
        return False
    if not (may_alias and program.is_plain(operation)):
        return True
    written, base = program.places[target.slot].part, program.signatures[value]
    if operation.is_elementwise and (part, use.axes) == (written, target.axes):
        return False
    # NumPy compares the addresses alone, and reads nothing.
    views = (one or View.whole(base.shape, base.dtype) for one in (part, written))
    a, b = (Located(0, x.shape, x.strides, x.dtype).array_at(4096 + x.offset) for x in views)
    return bool(np.may_share_memory(a, b, _OVERLAP_EFFORT))


def _around(program: Program, operation: Operation) -> list[View]:
    """The rest of the base in boxes, if the target is a box of over half of it."""
    part, base = program.places[operation.target.slot].part, program.signature_of(operation.target)
    whole = View.whole(base.shape, base.dtype)
    if (
        not part
        or (part.strides, part.dtype) != (whole.strides, whole.dtype)
        or 2 * part.size <= base.size
    ):
        return []
    if operation.target.axes != operation.target.indices or not (found := part.steps_in(whole)):
        return []
    boxes, inner = [], whole
    for axis, (start, extent) in enumerate(zip(found[0].tolist(), part.shape, strict=True)):
        for lo, hi in ((0, start), (start + extent, base.shape[axis])):
            if lo < hi:
                boxes.append(inner.along(axis, lo, hi))
        inner = inner.along(axis, start, start + extent)
    return boxes


def _copy(program: Program, into: Place, source: Place) -> Operation:
    shape = (into.part or program.signatures[into.value]).shape
    axes = tuple(Index(f"i{axis}") for axis in range(len(shape)))
    uses = (Use(program.slot(place), axes) for place in (into, source))
    return program.copy(next(uses), next(uses), dict(zip(axes, shape, strict=True)))


def _on_a_copy(program: Program, operation: Operation) -> Iterator[Operation]:
    assert operation.old is not None
    twin = program.new_value(program.signatures[operation.old])
    yield _copy(program, Place(twin), Place(operation.old))
    yield replace(operation, old=twin)


def _beside_the_rest(
    program: Program, operation: Operation, others: list[View]
) -> Iterator[Operation]:
    """In new memory, to which only what the operation leaves is copied."""
    assert operation.old is not None
    previous = None
    for part in others:
        value = program.new_value(program.signatures[operation.old])
        copy = _copy(program, Place(value, part), Place(operation.old, part))
        yield replace(copy, old=previous, updates=previous is not None, is_completed=True)
        previous = value
    yield replace(operation, old=previous)


def _through_a_temporary(program: Program, operation: Operation) -> Iterator[Operation]:
    target = operation.target
    shape = tuple(operation.extents[index] for index in target.indices)
    value = program.new_value(signature_of(shape, program.dtype_of(target)))
    between = Use(program.slot(Place(value)), target.indices)
    yield replace(operation, target=between, old=None, updates=False)
    yield replace(program.copy(target, between, operation.extents), old=operation.old, updates=True)
