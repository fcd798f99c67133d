"""Turns an assignment over tensors into a statement, and the tensors that fill its slots."""

import itertools
import string
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from distal_legate.notation.dtypes import DType
from distal_legate.notation.expression import Access, Expression, Indexable, Product, as_expression
from distal_legate.notation.formats import fitted
from distal_legate.notation.index import Index
from distal_legate.notation.proofs import unproven
from distal_legate.notation.statement import TARGET, Factor, Operand, Statement, Term, Use


def bind(
    left: Access, right: Expression | complex, dtype: DType | None = None
) -> tuple[Statement, tuple[Indexable, ...]]:
    """Check `left = right`. It is computed in `dtype`, by default the type that holds all of it."""
    if not isinstance(left, Access):
        raise TypeError(f"The left side is one indexed tensor, such as A[i, j], not {left!r}.")
    products = list(as_expression(right).products)
    accesses = [left, *(access for product in products for access, _ in product.factors)]
    extents = _extents(accesses)
    dtype = _common_dtype(left, accesses, products) if dtype is None else dtype

    beta: complex = 0
    if old := next((p for p in products if _scales(p, left)), None):
        products.remove(old)
        beta = old.coefficient

    read = {id(access.tensor): access.tensor for p in products for access, _ in p.factors}
    slots = {key: slot for slot, key in enumerate(read, start=1)}
    tensors = (left.tensor, *read.values())
    summed = frozenset(extents) - frozenset(left.indices)
    terms = [term_of(product, slots, dtype) for product in products]
    statement = Statement(
        operands=_operands(tensors),
        target=Use(TARGET, left.indices),
        beta=beta,
        terms=tuple(replace(term, once=summed - frozenset(term.indices)) for term in terms),
        sizes=tuple(extents.items()),
        dtype=dtype,
        snapshot=slots.get(id(left.tensor)),
    )
    if left.tensor.symmetry:
        statement = replace(statement, unproven=unproven(statement))
    return statement, tensors


def term_of(product: Product, slots: dict[int, int], dtype: DType) -> Term:
    """`product` over slots, which `slots` gives for the id of each tensor."""
    factors = (
        Factor(Use(slots[id(access.tensor)], access.indices), conjugate and dtype.kind == "c")
        for access, conjugate in product.factors
    )
    return Term(product.coefficient, tuple(factors))


def _scales(product: Product, left: Access) -> bool:
    """Whether `product` is a multiple of the left side, which can be updated in place."""
    if len(product.factors) != 1 or product.coefficient == 0:  # 0 * NaN is still NaN
        return False
    access, conjugate = product.factors[0]
    return access.tensor is left.tensor and access.indices == left.indices and not conjugate


def _extents(accesses: Sequence[Access]) -> dict[Index, int]:
    first: dict[Index, tuple[int, Access]] = {}
    for access in accesses:
        for index, extent in zip(access.indices, access.tensor.shape, strict=True):
            known, source = first.setdefault(index, (extent, access))
            if known != extent:
                raise ValueError(
                    f"Index {index} has extent {known} in {source}, of shape "
                    f"{source.tensor.shape}, but {extent} in {access}, of shape "
                    f"{access.tensor.shape}."
                )
    return {index: extent for index, (extent, _) in first.items()}


def _common_dtype(left: Access, accesses: Sequence[Access], products: Sequence[Product]) -> DType:
    scalars = [p.coefficient for p in products if not _is_logical(p.coefficient)]
    dtype = np.result_type(*{access.tensor.dtype for access in accesses})
    for kind in {type(scalar) for scalar in scalars}:
        dtype = np.result_type(dtype, kind())
    if not np.can_cast(dtype, left.tensor.dtype, "same_kind"):
        raise TypeError(
            f"{left} holds {left.tensor.dtype}, which cannot take the {dtype} values "
            "of the right side."
        )
    return dtype


def _is_logical(coefficient: complex) -> bool:
    return isinstance(coefficient, int) and coefficient in (0, 1)


def _operands(tensors: Sequence[Indexable]) -> tuple[Operand, ...]:
    taken = {tensor.name for tensor in tensors}
    letters = itertools.chain(string.ascii_uppercase, (f"T{n}" for n in itertools.count()))
    unused = (name for name in letters if name not in taken)
    names: dict[int, str] = {}
    for tensor in tensors:
        if id(tensor) not in names:
            names[id(tensor)] = tensor.name or next(unused)
    return tuple(
        Operand(
            names[id(t)], t.shape, t.dtype, t.distribution, fitted(t.format, t.shape), t.symmetry
        )
        for t in tensors
    )
