"""What a factorisation raises, in the same words on one point and on a grid."""

import numpy as np
from numpy.linalg import LinAlgError

from distal_legate.notation.dtypes import Array


def singular(column: int) -> LinAlgError:
    return LinAlgError(f"Singular matrix. It is singular: column {column} has no pivot.")


def not_positive(column: int) -> LinAlgError:
    return LinAlgError(f"Matrix is not positive definite: see the pivot of column {column}.")


def not_finite() -> LinAlgError:
    return LinAlgError("The matrix has infinity or NaN in it.")


def not_converged(what: str) -> LinAlgError:
    return LinAlgError(f"{what} did not converge.")


def check_pivots(diagonal: Array) -> None:
    if not diagonal.all():
        raise singular(int(np.nonzero(diagonal == 0)[-1][0]))


def check_swaps(swaps: Array) -> None:
    if swaps.min() < 0 or swaps.max() >= swaps.shape[-1]:
        raise ValueError(
            f"The pivots of lu_factor are rows from 0 to {swaps.shape[-1] - 1}, and these go from "
            f"{swaps.min()} to {swaps.max()}."
        )
