"""Generates QR, `eigh` and the SVD of tiny matrices, one in each lane.

Jacobi's method makes the same steps on every matrix, as LAPACK's iterations do not.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from distal_legate.leaves.lapack.generators.elimination import set_identity, swap_rows
from distal_legate.leaves.lapack.generators.fortran_call import report
from distal_legate.leaves.lapack.generators.numbers import Lanes, Mask, Number, Running, Table
from distal_legate.leaves.lapack.matrices import NOT_FINITE, TINY
from distal_legate.leaves.llvm.emitter import Int, Variable

_MOST_SWEEPS = 40
#: In units of the last place: two columns at a smaller cosine than this are orthogonal.
_ORTHOGONAL = 4


class _Rotation(NamedTuple):
    """It makes a Hermitian matrix of order 2 diagonal, and moves its diagonal apart by `shift`."""

    cosine: Number
    sine: Number
    shift: Number

    @classmethod
    def of(cls, first: Number, second: Number, corner: Number, where: Mask) -> "_Rotation":
        half, squared = (second - first) * 0.5, corner.squared_size
        root = (half * half + squared).apply("sqrt")
        scale = where.choose(half.lanes.number(1) / (half + (half < 0).choose(-root, root)), 0)
        tangent = corner * scale
        cosine = half.lanes.number(1) / (tangent.squared_size + 1).apply("sqrt")
        return cls(cosine, tangent * cosine, squared * scale)

    def turn(self, x: Number, y: Number) -> tuple[Number, Number]:
        return x * self.cosine - y * self.sine.conj(), x * self.sine + y * self.cosine

    def turn_columns(self, a: Table, p: Int, q: Int) -> None:
        with a.lanes.code.loop(0, a.rows) as i:
            a[i, p], a[i, q] = self.turn(a[i, p], a[i, q])


def qr(status: Int, a: Table, r: Table, q: Table | None = None) -> None:
    _householder(a, q)
    with a.lanes.each(r.rows, r.columns) as (i, j):
        for is_below in a.lanes.code.branches(j < i):
            r[i, j] = 0 if is_below else a[i, j]


def eigh(status: Int, upper: bool, a: Table, values: Table, vectors: Table | None = None) -> None:
    lanes, code, n = a.lanes, a.lanes.code, a.rows
    given, epsilon = a.T if upper else a, float(lanes.limits.eps)
    with code.loop(0, n) as i, code.loop(0, i) as j:
        given[j, i] = given[i, j].conj()
    scale = _normalised(status, a)
    with code.loop(0, n) as i:
        values[i, 0] = a[i, i].real
    if vectors is not None:
        set_identity(vectors)
    with _sweeps(status, lanes, n) as (p, q, any_of):
        first, second, corner = values[p, 0], values[q, 0], a[p, q]
        where = corner.squared_size > abs(first * second).at_least(epsilon**2) * epsilon**2
        with code.when(any_of(where)):
            rotation = _Rotation.of(first, second, corner, where)
            values[p, 0], values[q, 0] = first - rotation.shift, second + rotation.shift
            with code.loop(0, n) as i, code.when(i.differs(p) & i.differs(q)):
                a[i, p], a[i, q] = x, y = rotation.turn(a[i, p], a[i, q])
                a[p, i], a[q, i] = x.conj(), y.conj()
            a[p, q] = rest = where.choose(0, corner)
            a[q, p] = rest.conj()
            if vectors is not None:
                rotation.turn_columns(vectors, p, q)
    _sort(values, [] if vectors is None else [vectors], is_descending=False)
    with code.loop(0, n) as i:
        values[i, 0] *= scale


def svd(
    status: Int, a: Table, values: Table, u: Table | None = None, vh: Table | None = None
) -> None:
    """Of a matrix that is not wide. Its columns are turned until they are orthogonal."""
    lanes, code, n = a.lanes, a.lanes.code, a.columns
    scale, epsilon = _normalised(status, a), float(lanes.limits.eps)
    turned = [a] if vh is None else [a, vh.T]
    if vh is not None:
        set_identity(vh)
    with _sweeps(status, lanes, n) as (p, q, any_of):
        first, second, corner = _dot(a, p, p).real, _dot(a, q, q).real, _dot(a, p, q)
        least = (first * second * (_ORTHOGONAL * epsilon) ** 2).at_least(epsilon**5)
        where = corner.squared_size > least
        with code.when(any_of(where)):
            rotation = _Rotation.of(first, second, corner, where)
            for table in turned:
                rotation.turn_columns(table, p, q)
    with code.loop(0, n) as j:
        values[j, 0] = _dot(a, j, j).real.apply("sqrt") * scale
    _sort(values, turned, is_descending=True)
    if u is None or vh is None:
        return
    # Dividing each column by its length would not complete the basis of a deficient matrix.
    _householder(a, u)
    with lanes.each(n, n) as (i, j):
        vh[i, j] = vh[i, j].conj() * (a[i, i].real < 0).choose(-1, 1)


@contextmanager
def _sweeps(status: Int, lanes: Lanes, n: Int) -> Iterator[tuple[Int, Int, Callable[[Mask], Int]]]:
    """Every pair p < q, again and again, until the function has found no lane in a whole sweep."""
    code, stop = lanes.code, Variable(lanes.code, 1)
    with code.loop(0, stop) as sweep, code.loop(0, n) as p, code.loop(p + 1, n) as q:

        def any_of(where: Mask) -> Int:
            stop.set(where.any().choose((sweep + 2).at_most(_MOST_SWEEPS), stop.get()))
            return where.any()

        yield p, q, any_of
    with code.when(stop.get().equals(_MOST_SWEEPS)):
        report(status, 1)


def _normalised(status: Int, a: Table) -> Number:
    """Divide by about the largest element, so that no square overflows, and give that."""
    largest = Running(a.lanes, 0, is_real=True)
    with a.lanes.each(a.rows, a.columns) as (i, j):
        largest.value = largest.value.at_least(a[i, j].rough_size)
        with a.lanes.code.when((~a[i, j].is_finite).any()):
            report(status, NOT_FINITE)
    scale = largest.value.or_one
    with a.lanes.each(a.rows, a.columns) as (i, j):
        a[i, j] /= scale
    return scale


def _dot(a: Table, p: Int, q: Int, start: Int | int = 0, other: Table | None = None) -> Number:
    total = Running(a.lanes, 0)
    with a.lanes.code.loop(start, a.rows) as i:
        total.value += a[i, p].conj() * (other or a)[i, q]
    return total.value


def _sort(values: Table, by_column: list[Table], *, is_descending: bool) -> None:
    code = values.lanes.code
    with code.loop(0, values.rows) as p, code.loop(p + 1, values.rows) as q:
        where = values[p, 0] < values[q, 0] if is_descending else values[p, 0] > values[q, 0]
        for table in (values, *(one.T for one in by_column)):
            swap_rows(table, p, q, where)


def _householder(a: Table, q: Table | None) -> None:
    """Leaves R in the upper triangle, with LAPACK's signs."""
    lanes, code = a.lanes, a.lanes.code
    if q is not None:
        set_identity(q)
    steps, scales = a.rows.at_most(a.columns), lanes.code.scratch(TINY * 2 * lanes.bytes)
    taus = Table(lanes, a.words._replace(address=scales, column_step=2 * lanes.bytes), a.is_complex)

    def reflect(table: Table, k: Int, start: Int, tau: Number) -> None:
        with code.loop(start, table.columns) as j:
            amount = tau * (table[k, j] + _dot(a, k, j, k + 1, table))
            table[k, j] -= amount
            with code.loop(k + 1, a.rows) as i:
                table[i, j] -= a[i, k] * amount

    with code.loop(0, steps) as k:
        below = Running(lanes, a[k, k].imag.rough_size, is_real=True)
        with code.loop(k + 1, a.rows) as i:
            below.value = a[i, k].rough_size + below.value
        is_done, scale = below.value.is_zero, below.value.at_least(a[k, k].rough_size).or_one
        with code.loop(k, a.rows) as i:
            a[i, k] /= scale
        alpha, length = a[k, k], _dot(a, k, k, k).real.apply("sqrt")
        beta = is_done.choose(alpha.real, (alpha.real < 0).choose(length, -length))
        taus[0, k], a[k, k] = (beta - alpha) / beta.or_one, beta * scale
        inverse = lanes.number(1) / (alpha - beta).or_one
        with code.loop(k + 1, a.rows) as i:
            a[i, k] *= inverse
        reflect(a, k, k + 1, taus[0, k].conj())
    if q is not None:
        with code.loop(0, steps) as turn:
            k = steps - 1 - turn
            reflect(q, k, k, taus[0, k])
