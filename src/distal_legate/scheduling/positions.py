"""`pos`: a loop over what a sparse tensor stores, whose extent follows the tensor's pattern."""

from collections.abc import Callable
from dataclasses import replace

from distal_legate.notation.index import Index, listed
from distal_legate.notation.statement import Use
from distal_legate.scheduling.checks import IllegalError, existing, fresh
from distal_legate.scheduling.loop_commands import derive
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.relations import Fuse, Position, Relation, Split, introduced


def pos(
    nest: Nest, loop: object, position: object, use: Use, sizes: Callable[[], list[int]]
) -> Nest:
    """`sizes` gives the number of positions at each of the tensor's levels."""
    (whole,) = existing(nest, [loop])
    (new,) = fresh(nest, [position])
    statement = nest.statement
    name = statement.name_of(use)
    if not statement.operands[use.slot].format:
        raise IllegalError(f"{name} is dense, so it stores every coordinate.", "Divide the loop.")
    read = [one for term, _, _ in statement.products() for one in term.uses]
    if use not in read and not (statement.beta and use == statement.target):
        raise IllegalError(f"{name} is not on the right side of {statement}.")
    fusions = {r.fused: r for r in nest.relations if isinstance(r, Fuse)}
    parts = _parts(whole, fusions)
    indices, stored = tuple(i for i in parts if i not in fusions), statement.stored_axes(use)
    if indices != stored[: len(indices)]:
        raise IllegalError(
            f"{whole} runs over {listed(indices)}, which are not the first levels of {name}.",
            f"Its levels, from the top: {listed(stored)}. Reorder and fuse those, undivided.",
        )
    fused = tuple(part for part in parts if part in fusions)
    relation = Position(indices, new, use, sizes()[len(indices) - 1], fused)
    derived = derive(nest, relation)
    undone = [fusions[one] for one in fused]
    return replace(derived, relations=tuple(r for r in derived.relations if r not in undone))


def recounted(nest: Nest, count: Callable[[Position], int]) -> Nest:
    """The nest for the patterns that its tensors have now. Distributed loops keep their extents."""
    extents = {index: nest.extents[index] for index in nest.statement.indices}
    relations: list[Relation] = []
    for relation in nest.relations:
        new = relation
        if isinstance(relation, Position):
            new = replace(relation, count=count(relation))
        elif isinstance(relation, Split):
            extent = extents[relation.whole]
            if extent == nest.extents[relation.whole]:
                pass
            elif relation.inner in nest.distributed:
                new = replace(relation, pieces=-(-extent // relation.size))
            else:
                new = replace(relation, size=-(-extent // relation.pieces))
        extents |= introduced(new, extents)
        relations.append(new)
    return replace(nest, relations=tuple(relations))


def _parts(loop: Index, fusions: dict[Index, Fuse]) -> list[Index]:
    """The loop, and all that were fused into it, from the outside in."""
    if loop not in fusions:
        return [loop]
    return [loop, *_parts(fusions[loop].outer, fusions), *_parts(fusions[loop].inner, fusions)]
