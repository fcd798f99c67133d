"""2.5D LU factorization, and the solution of linear systems by it."""

from distal_legate.linalg.interface import lu, lu_cost, solve

__all__ = ["lu", "lu_cost", "solve"]
