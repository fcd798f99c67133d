"""Known algorithms, each a few public commands that you can copy and change.

Each takes the result, the operands and a machine, and returns a schedule. A tensor that has no
distribution takes the algorithm's own.
"""

from distal_legate.algorithms.higher_order import inner_product, mttkrp, ttm, ttv
from distal_legate.algorithms.matrix import (
    cannon,
    cosma,
    johnson,
    pumma,
    solomonik,
    summa,
    summa_cannon,
)

__all__ = [
    "cannon",
    "cosma",
    "inner_product",
    "johnson",
    "mttkrp",
    "pumma",
    "solomonik",
    "summa",
    "summa_cannon",
    "ttm",
    "ttv",
]
