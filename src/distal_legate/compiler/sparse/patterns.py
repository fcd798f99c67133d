"""The patterns that a sparse statement is planned for."""

from collections.abc import Sequence
from typing import Any

from distal_legate.notation.statement import TARGET, Statement
from distal_legate.planning.accesses import reads_of
from distal_legate.storage.sparse.summary import Summary


def sparse_slots(statement: Statement) -> list[int]:
    """Those whose patterns the statement reads."""
    slots = {use.slot for use in reads_of(statement)} | ({TARGET} if statement.beta else set())
    return sorted(slot for slot in slots if statement.operands[slot].format)


def summaries_of(statement: Statement, contents: Sequence[Any]) -> dict[int, Summary]:
    """For each of the sparse slots, given the contents of every slot."""
    return {slot: contents[slot].summary() for slot in sparse_slots(statement)}


def summaries_for(statement: Statement, tensors: Sequence[Any]) -> dict[int, Summary]:
    """The same, given the tensors."""
    return summaries_of(statement, [x.contents if x.format else None for x in tensors])
