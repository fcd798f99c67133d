"""Chooses how to multiply sparse factors: by rows, under a mask, by dot products, or as dense."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from distal_legate.compiler.sparse.whole.entries import Entries, Labelled, index_dtype
from distal_legate.compiler.sparse.whole.gathering import Gathering
from distal_legate.compiler.sparse.whole.regrouping import in_rows
from distal_legate.compiler.sparse.whole.scattering import scattered
from distal_legate.notation.dtypes import Array
from distal_legate.runtime import config
from distal_legate.runtime.sparse.cores import UnsuitedError
from distal_legate.scheduling.paths import Labels, most_values

#: A sparse product takes as long as this many of a GEMM's, and a dense element as long as this
#: many sparse products.
_GEMM_SPEED, _PRODUCTS_PER_ELEMENT = 24, 3
#: A step of a merge takes as long as this many products, and so does moving an entry to its row.
_PRODUCTS_PER_STEP, _PRODUCTS_PER_MOVE = 6, 8
#: A row with at most this many entries only renames the columns of the products that reach it.
_THIN = 2
#: Of pairs this close, the last is taken: its long rows then make the innermost loops.
_NEARLY_LEAST = 1.25

Matmul = Callable[[Array, Array], Array]


def chain_of(matrices: Sequence[Labels], row: int, column: int) -> Labels | None:
    """The labels from row to column, if the matrices that do not have both lead there in a line."""
    left, chain = [labels for labels in matrices if {*labels} != {row, column}], [row]
    while left:
        following = [labels for labels in left if chain[-1] in labels]
        if len(following) != 1 or len(following[0]) != 2:
            return None
        left.remove(following[0])
        chain.append(sum(following[0]) - chain[-1])
    if len(chain) == 1:
        return row, column
    return tuple(chain) if chain[-1] == column and len({*chain}) == len(chain) else None


def multiplied(factors: Sequence[Labelled], order: Labels, matmul: Matmul) -> Entries:
    """A chain of sparse matrices along `order`, times masks and dense factors on those labels."""
    ends, sparse = (order[0], order[-1]), [one for one in factors if one.is_sparse]
    dense = [one for one in factors if not one.is_sparse]
    masks = [_along(x, ends, is_canonical=True) for x in sparse if {*x.labels} == {*ends}]
    if len(order) == 2:
        return Gathering([*masks, *dense], order, ends[1]).result()
    pairs = pairwise(order)
    links = [(next(x for x in sparse if {*x.labels} == {*pair}), pair) for pair in pairs]
    if len(masks) > 1:
        raise UnsuitedError
    if masks:
        return _masked(links, dense, masks[0], order)
    chain = [_along(*link) for link in links]
    return (
        Gathering([*chain, *dense], order, ends[1]).result() if dense else _chained(chain, matmul)
    )


def _chained(chain: list[Labelled], matmul: Matmul) -> Entries:
    """The neighbours with the fewest products first. Those are counted, not estimated."""
    while True:
        order = (*(one.labels[0] for one in chain), chain[-1].labels[1])
        pairs = [
            Gathering(chain[n : n + 2], order[n : n + 3], order[n + 2])
            for n in range(len(chain) - 1)
        ]
        most = _NEARLY_LEAST * min(pair.tally.products for pair in pairs)
        at = max(n for n, pair in enumerate(pairs) if pair.tally.products <= most)
        left, right, tally = chain[at].array, chain[at + 1].array, pairs[at].tally
        if len(chain) > 2 and (
            tally.entries > most_values(config.hardware().memory, left.dtype)
            or (len(chain) == 3 and _is_best_at_once(pairs[0], pairs[1], chain[2].array))
        ):
            return Gathering(chain, order, order[-1]).result()
        is_full = _is_nearly_full(left, right, pairs[at])
        product = _as_dense(left, right, matmul) if is_full else pairs[at].result()
        if len(chain) == 2:
            return product
        chain[at : at + 2] = [Labelled((order[at], order[at + 2]), product)]


def _is_best_at_once(first: Gathering, second: Gathering, last: Entries) -> bool:
    """Whether the last of three matrices adds so few products that an intermediate costs more."""
    return bool(
        last.findings.longest <= _THIN and first.tally.products <= _THIN * second.tally.products
    )


def _along(factor: Labelled, labels: Labels, *, is_canonical: bool = False) -> Labelled:
    entries = in_rows(factor, labels[:1], labels[1:])
    return Labelled(labels, entries.canonical() if is_canonical else entries)


def _masked(
    links: Sequence[tuple[Labelled, Labels]], dense: list[Labelled], mask: Labelled, order: Labels
) -> Entries:
    """By all products of the mask's rows, or by a dot product for each entry if that is less."""
    chain = [_along(*link) for link in links]
    marking = Gathering([*chain, *dense], order, order[-1], mask)
    cost = marking.tally.products if marking.may_have_slots() else math.inf
    if len(chain) == 2:
        (row, summed, column), (left, right) = order, (one.array for one in chain)
        lengths = (np.diff(one.pos).astype(float) for one in (mask.array, left))
        steps = np.multiply(*lengths).sum() + mask.array.count * right.count / right.shape[1]
        moves = 0 if links[1][0].labels == (column, summed) else right.count
        if steps * _PRODUCTS_PER_STEP + moves * _PRODUCTS_PER_MOVE < cost:
            rows = _along(chain[0], (row, summed), is_canonical=True)
            columns = _along(links[1][0], (column, summed), is_canonical=True)
            dots = Gathering([mask, rows, columns, *dense], (row, column, summed), column)
            if dots.tally.products * _PRODUCTS_PER_STEP < cost:
                return dots.result()
    if not marking.may_have_slots():
        raise UnsuitedError
    return marking.result()


def _is_nearly_full(left: Entries, right: Entries, gathering: Gathering) -> bool:
    """A zero that is not stored annihilates infinity, and a dense one would not."""
    (m, k), n, dtype = left.shape, right.shape[1], left.dtype
    elements = m * k + k * n + m * n
    return (
        dtype.kind in "fc"
        and m * k * n / _GEMM_SPEED + elements * _PRODUCTS_PER_ELEMENT < gathering.tally.products
        and elements * dtype.itemsize < config.memory_budget() / 4
        and all(np.isfinite(one.values).all() for one in {left, right})
    )


def _as_dense(left: Entries, right: Entries, matmul: Matmul) -> Entries:
    """It has the pattern that the sparse product has, whatever cancels."""

    def product(values: Callable[[Entries], Array]) -> Array:
        full = {
            one: scattered(Labelled((0, 1), one.with_values(values(one))), [], (0, 1), one.shape)
            for one in {left, right}
        }
        with np.errstate(all="ignore"):
            return np.ascontiguousarray(matmul(full[left], full[right]))

    values = product(lambda one: one.values)
    (m, n), kind = values.shape, index_dtype(values.size)
    crd, pos = np.tile(np.arange(n, dtype=kind), m), np.arange(m + 1, dtype=kind) * kind.type(n)
    if values.all():
        return Entries((m, n), pos, [crd], values.ravel(), is_sound=True)
    is_stored = product(lambda one: np.ones(one.count, np.float32)) > 0
    np.cumsum(np.count_nonzero(is_stored, axis=1), out=pos[1:])
    return Entries((m, n), pos, [crd[is_stored.ravel()]], values[is_stored], is_sound=True)


def contracted(left: Labelled, right: Labelled, output: Labels, matmul: Matmul) -> Entries:
    """Two sparse tensors of any order, as a list. A label that both keep makes a diagonal block."""
    sizes = {
        n: size for x in (left, right) for n, size in zip(x.labels, x.array.shape, strict=True)
    }
    shared = [label for label in left.labels if label in right.labels]
    rows = tuple(label for label in output if label in left.labels)
    columns = tuple(label for label in output if label not in rows)
    if {*sizes} != {*shared, *output}:
        raise UnsuitedError
    inner = tuple(sorted(shared, key=lambda label: label not in output))
    a, b = in_rows(left, rows, inner), in_rows(right, inner, columns)
    product = multiplied([Labelled((0, 1), a), Labelled((1, 2), b)], (0, 1, 2), matmul)
    assert product.pos is not None
    kind, lengths = product.pos.dtype, np.diff(product.pos)
    of_rows = _digits(np.arange(len(lengths), dtype=kind), rows, sizes)
    found = {label: np.repeat(digit, lengths) for label, digit in of_rows.items()}
    found |= _digits(product.columns[0], columns, sizes)
    shape = tuple(sizes[label] for label in output)
    return Entries(shape, None, [found[label] for label in output], product.values, is_sound=True)


def _digits(numbers: Array, labels: Labels, sizes: dict[int, int]) -> dict[int, Array]:
    """The coordinates that numbers stand for."""
    found = {}
    for label in labels[:0:-1]:
        numbers, found[label] = np.divmod(numbers, sizes[label])
    return found | dict.fromkeys(labels[:1], numbers)
