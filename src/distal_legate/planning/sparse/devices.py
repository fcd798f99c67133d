"""Which sparse statements have a leaf on GPUs, and what a union takes there."""

from collections.abc import Sequence

import numpy as np

from distal_legate.notation.levels import Compressed, Dense
from distal_legate.notation.statement import TARGET, Statement, Term, Use
from distal_legate.planning.sparse.assembly import FIRST, POSITION, PREVIOUS, Assembler
from distal_legate.planning.sparse.calls import TreeCall
from distal_legate.planning.sparse.ordering import Ordering
from distal_legate.planning.sparse.walk import Walk
from distal_legate.storage.boxes import Ints

#: CUDA adds atomically to nothing smaller.
_LEAST_ITEM = 4
#: The arguments of a kernel may take 4 KiB, and an axis or an array adds up to 8 words to them.
_MOST_AXES = 56
MARK = np.dtype(np.int64)
#: Besides the marks, their scan takes a word for every few hundred, and some for alignment.
_MARKS_PER_SCAN_BYTE, _SPARE_BYTES = 16, 1 << 16


def obstacle_in_statement(statement: Statement, ordering: Ordering) -> str | None:
    """Why it has no leaf on GPUs, or None."""
    terms, dtype = statement.terms, statement.dtype
    uses = [f.source for term in terms for f in term.factors if isinstance(f.source, Use)]
    if dtype.itemsize < _LEAST_ITEM:
        return f"it computes in {dtype}"
    if statement.operands[TARGET].dtype != dtype:
        return f"it computes in {dtype} for a result of {statement.operands[TARGET].dtype}"
    for read in (statement.operands[use.slot].dtype for use in uses):
        if read == np.float16 or not np.can_cast(read, dtype, "same_kind"):
            return f"it converts {read} to {dtype}"
    if sum(len(use.axes) + 1 for use in (statement.target, *uses)) > _MOST_AXES:
        return "it has too many operands"
    if any(len(statement.sparse_uses(term)) > 1 for term in terms):
        return "it multiplies sparse tensors"
    if ordering.merged is not None:
        is_union = all(_is_like_the_target(statement, term) for term in terms)
        return None if is_union else "its result's pattern is not a factor's, nor a union of rows"
    if statement.target.axes != statement.target.indices:
        return "it writes a diagonal"
    dense = (term for term in terms if not statement.sparse_uses(term))
    if any(index not in statement.target.indices for term in dense for index in term.indices):
        return "it has a sum with no sparse factor"
    return None


def obstacle_in_union(walk: Walk, calls: Sequence[TreeCall], assembler: Assembler) -> str | None:
    """Each call must cover one range of every operand's positions, and of the result's."""
    windows = (window for call in calls for window in call.windows.values())
    is_cut = any(forest.roots > 1 for forest in walk.forests.values())
    if is_cut or assembler.is_loose or not all(window.is_exact for window in windows):
        return "its pieces are not runs of stored positions"
    return None


def union_entries(call: TreeCall, statement: Statement) -> int:
    """The values that a call's operands store. Its result has at most as many."""
    uses = (statement.sparse_uses(statement.terms[n])[0] for n in call.terms(statement))
    return sum(len(range(*call.windows[use].spans[-1])) for use in uses)


def union_room(entries: int) -> int:
    """The bytes in which a call marks that many values, and counts up the marks."""
    return (entries + 1) * MARK.itemsize + (entries + 1) // _MARKS_PER_SCAN_BYTE + _SPARE_BYTES


def union_state(walk: Walk, call: TreeCall, assembler: Assembler, count: int) -> Ints:
    """Where a call ends that appends so many entries. It takes all the rows of its box."""
    state, box = assembler.blank_state(), call.box(walk.stored)
    if count:
        state[POSITION, -1] = count - 1
        state[FIRST], state[PREVIOUS] = ([0, *(values[end] for values in box)] for end in (0, -1))
    return state


def _is_like_the_target(statement: Statement, term: Term) -> bool:
    """Whether the term is one tensor, which like the target compresses its last level alone."""
    uses, target = statement.sparse_uses(term), statement.target
    if len(term.factors) != 1 or not uses:
        return False
    levels = (*[Dense] * (len(target.axes) - 1), Compressed)
    formats = (statement.operands[use.slot].format for use in (target, *uses))
    is_in_order = statement.stored_axes(uses[0]) == statement.stored_axes(target)
    return is_in_order and all(format and format.levels == levels for format in formats)
