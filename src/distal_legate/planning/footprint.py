"""The memory that a leaf may take besides its operands."""

from distal_legate.notation.statement import Statement
from distal_legate.planning.accesses import functions_of

#: A leaf works in slices to keep each temporary below this.
MAX_TEMPORARY_BYTES = 32 << 20
#: The largest block of a packed tensor that a leaf unpacks.
REUSED_BLOCK_BYTES = 24 << 20
#: A smaller chunk is moved in little more time than the ranks take to meet for it.
_WORTH_A_MEETING = 2 << 20


def most_copies(statement: Statement) -> int:
    """How many a leaf may hold at once: of each factor and argument, and two of the result."""
    terms = [term for term, _, _ in statement.products()]
    arguments = sum(len(call.arguments) for term in terms for call in functions_of(term))
    return sum(len(term.factors) for term in terms) + arguments + 2


def most_exchanged(largest: int, points: int, *, is_one_pass: bool = False) -> int:
    """The bytes that a point should hold of other ranks' values, beside a tensor of this size.

    Work that uses each element many times is slow in small chunks, so it may hold more.
    """
    return max(largest // points // 4, _WORTH_A_MEETING if is_one_pass else MAX_TEMPORARY_BYTES)
