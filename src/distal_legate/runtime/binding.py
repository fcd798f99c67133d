"""Gives a program the stores of its tensors, once it is sure that all of them fit."""

from collections.abc import Container, Mapping

from distal_legate.runtime.contents import Contents
from distal_legate.runtime.launcher import Binding
from distal_legate.runtime.pool import check_room
from distal_legate.storage.homes import Home


def stores_of(
    arrays: Mapping[int, tuple[Contents, Home]], count: int, replaced: Container[int], working: int
) -> list[Binding | None]:
    """For the first `count` buffers, with None where there is no array.

    The old values of those in `replaced` are not needed. `working` is what else a rank needs.
    """
    new = {id(contents): contents.unallocated_bytes(home) for contents, home in arrays.values()}
    check_room(sum(new.values()) + working, "The statement")
    stores: list[Binding | None] = [None] * count
    # Targets come last, so that they are untouched if an operand is refused, or is one of them.
    for number in sorted(arrays, key=lambda number: (number in replaced, -number)):
        contents, home = arrays[number]
        stores[number] = contents.store(home, overwritten=number in replaced)
    return stores
