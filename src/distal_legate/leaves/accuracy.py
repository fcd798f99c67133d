"""When a sum in single precision is too long to be taken term by term.

A chain is a run of additions to one total. Each addition rounds, and similar terms round alike, so
the error grows with the chain: to 4e-5 after 4,096 copies of 0.1, and to 6% after eight million.
"""

import numpy as np

from distal_legate.notation.dtypes import DType

#: A longer chain is cut into pieces of about `PIECE` additions, or taken in double precision.
LONGEST_CHAIN, PIECE = 4096, 1024
#: A GEMM rounds its result once for this many terms, unless the result has at most `_THIN` values.
_GEMM_DEPTH, _THIN = 256, 256


def terms_per_rounding(rows: int, columns: int) -> int:
    """How many terms the BLAS's GEMM surely adds up before it adds them to a longer total."""
    return _GEMM_DEPTH if rows * columns > _THIN else 1


def drifts(dtype: DType) -> bool:
    """Whether long chains of this type lose accuracy that matters."""
    return dtype.char in "efF"


def wide_dtype(dtype: DType) -> DType:
    """The double-precision type of the same kind."""
    return np.promote_types(dtype, np.float64)
