"""Generates Cholesky and Gaussian elimination of tiny matrices, one in each lane."""

import numpy as np

from distal_legate.leaves.lapack.generators.fortran_call import report
from distal_legate.leaves.lapack.generators.numbers import Mask, Number, Running, Table
from distal_legate.leaves.llvm.emitter import Int


def cholesky(status: Int, upper: bool, a: Table, factor: Table) -> None:
    lanes, code = a.lanes, a.lanes.code
    if upper:
        a, factor = a.T, factor.T
    with lanes.each(a.rows, a.rows) as (j, i):
        for is_above in code.branches(i < j):
            if is_above:
                factor[i, j] = 0
                continue
            rest = Running(lanes, a[i, j])
            with code.loop(0, j) as k:
                rest.value -= factor[i, k] * factor[j, k].conj()
            for is_diagonal in code.branches(i.equals(j)):
                if is_diagonal:
                    pivot = rest.value.real
                    with code.when((~((pivot > 0) & pivot.is_finite)).any()):
                        report(status, j + 1)
                    factor[j, j] = pivot.apply("sqrt")
                else:
                    factor[i, j] = rest.value / factor[j, j].real


def solve(status: Int, a: Table, b: Table, x: Table) -> None:
    code, n = a.lanes.code, a.rows
    _eliminate(a, b)
    with code.loop(0, n) as k, code.when(a[k, k].is_zero.any()):
        report(status, k + 1)
    with a.lanes.each(n, b.columns) as (turn, j):
        i = n - 1 - turn
        rest = Running(a.lanes, b[i, j])
        with code.loop(i + 1, n) as k:
            rest.value -= a[i, k] * x[k, j]
        x[i, j] = rest.value / a[i, i]


def inv(status: Int, a: Table, inverse: Table) -> None:
    set_identity(inverse)
    solve(status, a, inverse, inverse)


def det(status: Int, a: Table, *results: Table) -> None:
    multiply_diagonal(a, _eliminate(a), *results)


def multiply_diagonal(a: Table, sign: Number, first: Table, logarithm: Table | None = None) -> None:
    """The product, or its sign and its logarithm. No partial product overflows or underflows."""
    lanes, code = a.lanes, a.lanes.code

    def in_parts() -> tuple[Number, Number]:
        phase, total = Running(lanes, sign), Running(lanes, 0, is_real=True)
        with code.loop(0, a.rows) as k:
            size = abs(pivot := a[k, k])
            phase.value *= pivot / size.or_one if lanes.is_complex else (pivot < 0).choose(-1, 1)
            total.value += size.apply("log")
        return (total.value < float(lanes.limits.min)).choose(0, phase.value), total.value

    if logarithm is not None:
        first[0, 0], logarithm[0, 0] = in_parts()
        return
    product, least = Running(lanes, sign), Running(lanes, np.inf, is_real=True)
    with code.loop(0, a.rows) as k:
        product.value *= a[k, k]
        least.value = (product.value.rough_size < least.value).choose(
            product.value.rough_size, least.value
        )
    first[0, 0] = product.value
    is_safe = product.value.is_finite & (least.value > float(lanes.limits.tiny))
    with code.when((~is_safe).any()):
        phase, total = in_parts()
        first[0, 0] = is_safe.choose(product.value, phase * total.apply("exp"))


def set_identity(a: Table) -> None:
    with a.lanes.each(a.rows, a.columns) as (i, j):
        a[i, j] = 0
    with a.lanes.code.loop(0, a.rows.at_most(a.columns)) as i:
        a[i, i] = 1


def swap_rows(a: Table, first: Int, second: Int, where: Mask, start: Int | int = 0) -> None:
    with a.lanes.code.loop(start, a.columns) as j:
        x, y = a[first, j], a[second, j]
        a[first, j], a[second, j] = where.choose(y, x), where.choose(x, y)


def _eliminate(a: Table, b: Table | None = None) -> Number:
    """With partial pivoting. It leaves U in `a`, and gives the sign of the permutation."""
    code, sign = a.lanes.code, Running(a.lanes, 1, is_real=True)
    with code.loop(0, a.rows) as k:
        parts = [(a, k)] if b is None else [(a, k), (b, code.constant(0))]
        with code.loop(k + 1, a.rows) as i:
            is_larger = a[i, k].rough_size > a[k, k].rough_size
            sign.value = is_larger.choose(-sign.value, sign.value)
            for table, start in parts:
                swap_rows(table, k, i, is_larger, start)
        pivot = a[k, k].or_one
        with code.loop(k + 1, a.rows) as i:
            multiplier = a[i, k] / pivot
            for table, start in parts:
                with code.loop(start, table.columns) as j:
                    table[i, j] -= multiplier * table[k, j]
    return sign.value
