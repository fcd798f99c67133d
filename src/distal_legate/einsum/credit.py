"""Keeps a program of many middling shapes, each used once, from spending its time on planning.

A plan is paid for from a credit that the planned calls earn back. When that has run out, a shape
stays with NumPy until its own calls have taken as long as its plan would. All is counted in flops.
"""

from distal_legate.einsum.problem import Problem
from distal_legate.tensor.statements import remember

PLANNING = 1e9
MOST_PLANS = 64

_credit = MOST_PLANS * PLANNING
#: What each problem has yet to pay.
_owed: dict[Problem, float] = {}


def affords(problem: Problem, work: float) -> bool:
    """Asked once for each call."""
    price = PLANNING * len(problem.path)
    if (owed := _owed.get(problem, price)) <= 0:
        earn(work)
        return True
    if is_lent := owed == price <= _credit:
        earn(-price)
    remember(_owed, problem, 0 if is_lent else owed - work)
    return is_lent


def earn(work: float) -> None:
    global _credit  # noqa: PLW0603
    _credit = min(_credit + work, MOST_PLANS * PLANNING)
