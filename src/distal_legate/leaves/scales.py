"""The numbers that a term is multiplied by, which are known only when it runs."""

from collections.abc import Callable

from distal_legate.notation.dtypes import Array
from distal_legate.notation.statement import Term, Use


def coefficient_of(term: Term, values: Callable[[Use], Array]) -> complex:
    """A term's coefficient times its scales. `values` gives an array of one element for each."""
    coefficient = term.coefficient
    for number in (values(scale).item() for scale in term.scales):
        # A real number times a complex infinity would be NaN, so that is taken part by part.
        if isinstance(number, complex) and not isinstance(coefficient, complex):
            coefficient = complex(coefficient * number.real, coefficient * number.imag)
        else:
            coefficient *= number
    return coefficient
