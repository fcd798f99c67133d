"""`substitute`: names the kernel that stands in for the innermost loops."""

from dataclasses import replace

import numpy as np

from distal_legate.notation.functions import OPERATORS, converted
from distal_legate.notation.index import listed
from distal_legate.notation.statement import Call, Constant, Statement, parts_of
from distal_legate.scheduling.checks import IllegalError, checked, existing
from distal_legate.scheduling.nest import Method, Nest
from distal_legate.scheduling.temporaries import precompute_pairs

BLAS_METHODS = ("blas", "log", "ttgt")
CUPYNUMERIC = "cupynumeric"
METHODS = ("gett", "loops", *BLAS_METHODS, CUPYNUMERIC)
#: The kinds of type for which CuPy lacks a ufunc, or has other values or errors than NumPy.
_UNLIKE_IN_CUPY: dict[object, str] = {
    **dict.fromkeys((np.spacing, np.floor_divide, np.remainder), "f"),
    **dict.fromkeys((np.logical_and, np.logical_or, np.logical_xor, np.logical_not), "c"),
    np.power: "i",
}


def beyond_array_libraries(statement: Statement, *, with_cuda: bool = False) -> str | None:
    """What the statement has that the leaves on CuPy and cuPyNumeric lack, if anything.

    Generated CUDA adds the other reductions, and the functions that are no ufuncs.
    """
    factors = (factor for term, _, _ in statement.products() for factor in term.factors)
    calls = [x for factor in factors for x in parts_of(factor.source) if isinstance(x, Call)]
    types = {statement.dtype, *(x.dtype for x in statement.operands), *(x.dtype for x in calls)}
    if with_cuda and (unlike := next(filter(_is_unlike_in_cupy, calls), None)):
        return f"the function {unlike.function.__name__}"
    with_cuda &= np.dtype(np.float16) not in types
    if statement.operator is not np.add and not with_cuda:
        return f"a reduction by {statement.operator.__name__}"
    for function in (one.function for one in calls):
        is_numpys = (
            isinstance(function, np.ufunc) and getattr(np, function.__name__, None) is function
        )
        if not (is_numpys or function is converted or (with_cuda and function in OPERATORS)):
            return f"the function {function.__name__}"
    return None


def _is_unlike_in_cupy(call: Call) -> bool:
    last = call.arguments[-1]
    if call.function is np.power and isinstance(last, Constant) and np.real(last.value) >= 0:
        return False  # it is a negative power of an integer that NumPy refuses
    return call.types[0].kind in _UNLIKE_IN_CUPY.get(call.function, "")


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
        if statement.bundles:
            raise IllegalError(
                "the loops of a packed group are merged, and a kernel of your own needs each.",
                "Schedule the statement with distribute.",
            )
    elif not isinstance(method, str) or method not in METHODS:
        raise IllegalError(f"there is no leaf {method!r}.", f"Leaves: {listed(METHODS)}.")
    elif method in BLAS_METHODS and statement.dtype.kind not in "fc":
        raise IllegalError(f"BLAS has no {statement.dtype} product.", 'Use "gett" or "loops".')
    elif method == CUPYNUMERIC and (lacking := beyond_array_libraries(statement)):
        raise IllegalError(f"this leaf cannot compute {lacking}.", 'Use "gett" or "loops".')
    elif method != "loops":
        nest = precompute_pairs(nest)
    return checked(replace(nest, leaf=frozenset(chosen), method=method))
