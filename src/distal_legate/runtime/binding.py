"""Gives a program the stores of its tensors, once it is sure that all of them fit."""

from collections.abc import Container, Mapping

from distal_legate.runtime.contents import Contents
from distal_legate.runtime.pool import check_room
from distal_legate.runtime.stores import Store
from distal_legate.storage.homes import Home


def stores_of(
    arrays: Mapping[int, tuple[Contents, Home]], count: int, replaced: Container[int], working: int
) -> list[Store | None]:
    """For the first `count` buffers, with None where there is no array.

    The old values of those in `replaced` are not needed. `working` is what else a rank needs.
    """
    new = {id(contents): contents.unallocated_bytes(home) for contents, home in arrays.values()}
    check_room(sum(new.values()) + working, "The statement")
    stores: list[Store | None] = [None] * count
    # A dense target comes last, so that it is untouched if an operand is refused.
    for number in sorted(arrays, reverse=True):
        contents, home = arrays[number]
        stores[number] = contents.store(home, overwritten=number in replaced)
    return stores
