"""Which sparse statements have a leaf on GPUs. Each function says why not, or gives None."""

import numpy as np

from distal_legate.notation.levels import Compressed, Dense
from distal_legate.notation.statement import TARGET, Statement, Term, Use
from distal_legate.planning.sparse.assembly import Assembler
from distal_legate.planning.sparse.ordering import Ordering
from distal_legate.planning.sparse.plan import SparsePlan

#: CUDA adds atomically to nothing smaller.
_LEAST_ITEM = 4
#: The arguments of a kernel may take 4 KiB, and an axis or an array adds up to 8 words to them.
_MOST_AXES = 56


def obstacle_in_statement(statement: Statement, ordering: Ordering) -> str | None:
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


def obstacle_in_union(plan: SparsePlan, assembler: Assembler) -> str | None:
    """Each call must cover one range of every operand's positions, and of the result's."""
    windows = (window for call in plan.calls for window in call.windows.values())
    is_cut = any(forest.roots > 1 for forest in plan.forests.values())
    if is_cut or assembler.is_loose or not all(window.is_exact for window in windows):
        return "its pieces are not runs of stored positions"
    return None


def _is_like_the_target(statement: Statement, term: Term) -> bool:
    """Whether the term is one tensor, which like the target compresses its last level alone."""
    uses, target = statement.sparse_uses(term), statement.target
    if len(term.factors) != 1 or not uses:
        return False
    levels = (*[Dense] * (len(target.axes) - 1), Compressed)
    formats = (statement.operands[use.slot].format for use in (target, *uses))
    is_in_order = statement.stored_axes(uses[0]) == statement.stored_axes(target)
    return is_in_order and all(format and format.levels == levels for format in formats)
