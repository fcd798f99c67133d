"""Normal forms of terms: equal forms have equal values, up to a sign that comes with the form."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from distal_legate.notation.dtypes import DType
from distal_legate.notation.functions import converted
from distal_legate.notation.index import Index
from distal_legate.notation.statement import Call, Source, Statement, Temporary, Term, Use, parts_of
from distal_legate.notation.symmetry import keeps_sign, parity, symmetry_as

#: A form, as text so that any two can be ordered, and its sign. That is 0 if the value is.
Signed: TypeAlias = tuple[str, int]

_LINEAR: dict[Any, tuple[int, ...]] = {np.add: (1, 1), np.subtract: (1, -1), np.negative: (-1,)}
_KEEPING_SIGNS = (np.positive, np.conjugate, np.real, np.imag, converted)
_ODD = (np.sin, np.tan, np.sinh, np.tanh, np.arcsin, np.arctan, np.arcsinh, np.arctanh, np.sign)
_EVEN = (np.absolute, np.fabs, np.square, np.cos, np.cosh)
_COMMUTING = (np.minimum, np.maximum, np.hypot, np.equal, np.not_equal, np.logaddexp)


class Forms:
    def __init__(self, statement: Statement) -> None:
        self._statement = statement

    def of_term(self, term: Term, numbers: Mapping[Index, int]) -> Signed:
        """Without its coefficient. `numbers` stand for the indices."""
        dtype = self._statement.dtype
        factors = [(self._of(f.source, dtype, numbers), f.conjugate) for f in term.factors]
        parts = [(f"conj {form}" if conj else form, sign) for (form, sign), conj in factors]
        return _product([*parts, *((str(scale.slot), 1) for scale in term.scales)])

    def _of(self, source: Source, dtype: DType, numbers: Mapping[Index, int]) -> Signed:
        """Once it is converted to `dtype`."""
        sums: dict[Source, dict[str, complex]] = {}

        def argument(one: Source, kind: DType) -> dict[str, complex]:
            if isinstance(one, Use):
                return dict([self._of_use(one, kind, numbers)])
            own = self._statement.dtype if isinstance(one, Temporary) else one.dtype
            if own == kind or keeps_sign(own, kind):
                return sums[one]
            return {str(_normal(sums[one])): 1}

        for part in parts_of(source):
            if isinstance(part, Call):
                sums[part] = _of_call(part, list(map(argument, part.arguments, part.types)))
            elif isinstance(part, Temporary):
                inner = _added(
                    {f: s * t.coefficient}
                    for t in part.terms
                    for f, s in [self.of_term(t, numbers)]
                )
                form, sign = _normal(inner)
                sums[part] = {f"sum but {sorted(numbers[i] for i in part.indices)} ({form})": sign}
            elif not isinstance(part, Use):
                sums[part] = {repr(part): 1}
        return _normal(argument(source, dtype))

    def _of_use(self, use: Use, dtype: DType, numbers: Mapping[Index, int]) -> Signed:
        """With each group's indices in order."""
        operand, axes, sign = self._statement.operands[use.slot], [numbers[i] for i in use.axes], 1
        for group in symmetry_as(operand.symmetry, operand.dtype, dtype):
            values = [axes[axis] for axis in group.axes]
            if group.sign < 0:
                sign *= parity(values) if len(set(values)) == len(values) else 0
            for axis, value in zip(group.axes, sorted(values), strict=True):
                axes[axis] = value
        return f"{use.slot}{axes}", sign


def _of_call(call: Call, arguments: list[dict[str, complex]]) -> dict[str, complex]:
    function = call.function
    if function in _LINEAR and call.dtype.kind != "b":
        pairs = zip(arguments, _LINEAR[function], strict=True)
        return _added({form: sign * c for form, c in one.items()} for one, sign in pairs)
    signed = list(map(_normal, arguments))
    (first, sign), name = signed[0], f"{call.dtype.name} {function.__name__} {id(function)}"
    is_real = call.types[0].kind == "f"
    if function is np.multiply:
        return dict([_product(signed)])
    if function in _KEEPING_SIGNS or (function in _ODD and is_real):
        return {f"{name}({first})": sign}
    if function is np.divide:
        return {f"{name}({first}, {signed[1]})": sign}
    if function in _EVEN and (is_real or function is np.square):
        return {f"{name}({first})": 1}
    return {f"{name}{sorted(signed) if function in _COMMUTING else signed}": 1}


def _added(sums: Iterable[Mapping[str, complex]]) -> dict[str, complex]:
    total: dict[str, complex] = defaultdict(int)
    for one in sums:
        for form, coefficient in one.items():
            total[form] += coefficient
    return total


def _normal(terms: Mapping[str, complex]) -> Signed:
    """A sum, with the sign that makes its first coefficient positive."""
    kept = sorted((form, coefficient) for form, coefficient in terms.items() if coefficient)
    if not kept:
        return "0", 0
    sign = -1 if kept[0][1].real < 0 else 1
    if len(kept) == 1 and kept[0][1] == sign:
        return kept[0][0], sign
    return f"({' + '.join(f'{c * sign} {form}' for form, c in kept)})", sign


def _product(factors: list[Signed]) -> Signed:
    return f"({' '.join(sorted(form for form, _ in factors))})", int(
        np.prod([s for _, s in factors])
    )
