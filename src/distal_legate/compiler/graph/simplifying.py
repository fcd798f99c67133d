"""Drops what nothing can read, and computes equal operations once."""

from dataclasses import replace

from distal_legate.compiler.graph.operations import Operation, Place, Program
from distal_legate.notation.calls import with_uses
from distal_legate.notation.index import Index
from distal_legate.notation.statement import Use


def drop_unread(program: Program) -> None:
    needed, kept = set(program.live), []
    for operation in reversed(program.operations):
        if program.result(operation) in needed:
            needed |= program.reads(operation)
            kept.append(operation)
    program.operations = kept[::-1]


def share_equal(program: Program) -> None:
    """Two tensors that both live on each keep their own values, since either may be written."""
    first: dict[object, int] = {}
    equal: dict[int, int] = {}

    def redirected(use: Use) -> Use:
        value, part = program.places[use.slot]
        return Use(program.slot(Place(equal.get(value, value), part)), use.axes)

    kept = []
    for given in program.operations:
        operation = given
        if equal.keys() & {given.old, *program.reads(given)}:
            terms = tuple(with_uses(term, redirected) for term in given.terms)
            operation = replace(given, terms=terms, old=equal.get(given.old, given.old))  # type: ignore[arg-type]
        value = program.result(operation)
        twin = value if operation.updates else first.setdefault(_meaning(program, operation), value)
        if twin == value or {twin, value} <= program.live:
            kept.append(operation)
            continue
        equal[value] = twin
        if value in program.live:
            program.live ^= {twin, value}
            program.same[value] = twin
    program.operations = kept


def _meaning(program: Program, operation: Operation) -> object:
    order = dict.fromkeys((*operation.target.axes, *operation.extents))
    own = operation.renamed({index: Index(str(at)) for at, index in enumerate(order)})
    target = (
        program.signature_of(own.target),
        program.places[own.target.slot].part,
        own.target.axes,
    )
    return target, own.terms, frozenset(own.extents.items()), own.dtype, own.operator, own.body
