"""`substitute`: names the kernel that stands in for the innermost loops."""

from dataclasses import dataclass, replace

import numpy as np

from distal_legate.notation.index import listed
from distal_legate.scheduling.checks import IllegalError, checked, existing
from distal_legate.scheduling.nest import Method, Nest
from distal_legate.scheduling.temporaries import precompute_pairs

BLAS_METHODS = ("blas", "log", "ttgt")
CUPYNUMERIC = "cupynumeric"
METHODS = ("gett", "loops", *BLAS_METHODS, CUPYNUMERIC)


@dataclass(frozen=True)
class UfuncLeaf:
    """It treats all elements alike, so it can work on a packed store as it is."""

    function: np.ufunc

    @property
    def __name__(self) -> str:
        return self.function.__name__

    def __call__(self, out: np.ndarray, *inputs: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            self.function(*inputs, out=out)


def is_users_own(method: Method | None) -> bool:
    """Nothing is known of such a kernel, so not that it keeps a symmetry."""
    return callable(method) and not isinstance(method, UfuncLeaf)


def substitute(nest: Nest, loops: object, method: Method) -> Nest:
    chosen = existing(nest, loops)
    statement = nest.statement
    if nest.method is not None:
        raise IllegalError("the leaf has already been substituted.")
    if not chosen and nest.loops:
        raise IllegalError("a leaf stands in for one or more loops.")
    if statement.is_sparse and method != "loops":
        raise IllegalError('a statement with a sparse tensor has one leaf, the generated "loops".')
    if callable(method):
        if len(statement.terms) != 1 or statement.terms[0].temporaries:
            raise IllegalError("a kernel of your own computes one product, with no temporaries.")
        if statement.bundles and is_users_own(method):
            raise IllegalError(
                "the loops of a packed group are merged, and a kernel of your own needs each.",
                "Schedule the statement with distribute.",
            )
    elif not isinstance(method, str) or method not in METHODS:
        raise IllegalError(f"there is no leaf {method!r}.", f"Leaves: {listed(METHODS)}.")
    elif method in BLAS_METHODS and statement.dtype.kind not in "fc":
        raise IllegalError(f"BLAS has no {statement.dtype} product.", 'Use "gett" or "loops".')
    elif method != "loops":
        nest = precompute_pairs(nest)
    return checked(replace(nest, leaf=frozenset(chosen), method=method))
