"""Puts an operation into the statement that reads its result, which is then never stored."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from distal_legate.compiler.graph.operations import Operation, Program, fresh_names
from distal_legate.notation.calls import in_type, tree_of, with_uses
from distal_legate.notation.dtypes import working_dtype
from distal_legate.notation.statement import Factor, Source, Temporary, Term, Use, parts_of
from distal_legate.planning.sparse.supports import Supports

#: The most values in the tree of one statement. Larger ones take long to compile, and gain little.
_MOST_PARTS = 48

#: `rule(program, producer, consumer, use)` gives the consumer with the producer inside, or None.
#: The producer's target has the indices of `use`, and its other indices are new to the consumer.
Rule = Callable[[Program, Operation, Operation, Use], Operation | None]


def inline(program: Program) -> None:
    """Elementwise work goes first, since a statement with a contraction takes no more of it."""
    _apply(program, _as_factors, _as_tree)
    if any(signature.format for signature in program.signatures):
        _apply(program, _on_entries, revisits=True)
    _apply(program, _as_terms)


def _apply(program: Program, *rules: Rule, revisits: bool = False) -> None:
    """If it `revisits`, the uses that a producer brings with it are tried too."""
    readers: dict[int, int] = defaultdict(int)
    for operation in program.operations:
        for value in program.reads(operation):
            readers[value] += 1
    made: dict[int, Operation] = {}
    for given in program.operations:
        consumer, pending = given, list(given.uses)
        for use in pending:
            value = program.value_of(use)
            producer = made.get(value)
            if producer is None or not _may_move(program, producer, consumer, use):
                continue
            is_only = readers[value] == 1 and value not in program.live
            is_only &= sum(program.value_of(one) == value for one in consumer.uses) == 1
            if not (is_only or (_is_free(program, producer) and value not in program.live)):
                continue
            aligned = _aligned(producer, consumer, use)
            joined = next(
                filter(None, (rule(program, aligned, consumer, use) for rule in rules)), None
            )
            if joined:
                before, after = program.reads(consumer), program.reads(joined)
                pending += [one for one in joined.uses if revisits and one not in consumer.uses]
                consumer = replace(joined, extents={**consumer.extents, **aligned.extents})
                for one in after - before:
                    readers[one] += 1
                for one in before - after:
                    readers[one] -= 1
                if not readers[value]:
                    for one in program.reads(made.pop(value)):
                        readers[one] -= 1
        made[program.result(consumer)] = consumer
    program.operations = list(made.values())


def _may_move(program: Program, producer: Operation, consumer: Operation, use: Use) -> bool:
    is_whole = program.is_whole(use) and program.is_whole(producer.target) and not producer.updates
    is_updated = consumer.updates and consumer.old == program.value_of(use)
    is_rounded = consumer.dtype == np.float16 != program.dtype_of(use)
    has_body = producer.body is not None or consumer.body is not None
    is_empty = 0 in (*producer.extents.values(), *consumer.extents.values())
    return is_whole and not (is_updated or is_rounded or has_body or is_empty)


def _is_free(program: Program, operation: Operation) -> bool:
    """A copy or a constant, which every reader may as well take from its source."""
    match operation.terms:
        case [Term(1, (Factor(Use(), False),), scales=()) | Term(1, (), scales=(_,))]:
            return operation.is_elementwise
    return False


def _aligned(producer: Operation, consumer: Operation, use: Use) -> Operation:
    names = dict(zip(producer.target.axes, use.axes, strict=True))
    others = (index for index in producer.extents if index not in names)
    return producer.renamed(names | fresh_names(others, consumer.extents))


def _as_tree(
    program: Program, producer: Operation, consumer: Operation, use: Use
) -> Operation | None:
    """Elementwise work, inside a loop that takes each of its values once."""
    if not (producer.is_elementwise and program.is_plain(producer) and program.is_plain(consumer)):
        return None
    volume = producer.volume(use.indices)
    is_once = consumer.volume(consumer.extents) <= volume or volume == 1
    if not (is_once or (_is_free(program, producer) and not consumer.has_reuse)):
        return None
    if consumer.summed and not _has_all_indices(producer):
        return None
    tree = tree_of(producer.terms, producer.dtype, program.dtype_of)
    return _with_tree(program, producer, consumer, use, tree)


def _on_entries(
    program: Program, producer: Operation, consumer: Operation, use: Use
) -> Operation | None:
    """A function of one sparse tensor, or dense work that is needed only on a sparse pattern."""
    signatures = [program.signature_of(one) for one in (use, *producer.uses)]
    if producer.operator is not np.add or not all(x.is_plain or x.format for x in signatures):
        return None
    supports = Supports(lambda x: isinstance(x, Use) and bool(program.signature_of(x).format))
    if producer.is_elementwise:
        tree = tree_of(producer.terms, producer.dtype, program.dtype_of)
    elif _is_dense_product(program, producer, consumer, use):
        tree = Temporary(f"T{program.value_of(use)}", use.indices, producer.terms)
    else:
        return None
    support = supports.of(tree)
    if signatures[0].format:
        is_once = consumer.volume(consumer.extents) <= consumer.volume(use.indices)
        fits = is_once and [[{*x.indices} for x in one] for one in support] == [[{*use.indices}]]
    else:  # its zeros are stored, and must not annihilate
        fits = (
            len(use.indices) > 1
            and not support
            and all(
                term.uses.count(use) == count and {*use.indices} <= supports.confined(term)
                for term in consumer.terms
                if (count := _occurrences(use, term))
            )
        )
    return _with_tree(program, producer, consumer, use, tree) if fits else None


def _is_dense_product(program: Program, producer: Operation, consumer: Operation, use: Use) -> bool:
    """Of dense tensors alone. No schedule of a sparse statement then cuts its sum."""
    factors = [factor.source for term in producer.terms for factor in term.factors]
    return (
        len(producer.terms) == 1
        and all(isinstance(x, Use) and program.signature_of(x).is_plain for x in factors)
        and use.axes == use.indices
        and consumer.operator is np.add
        and _has_all_indices(producer)
        and _keeps_type(program, producer, consumer, use)
    )


def _with_tree(
    program: Program, producer: Operation, consumer: Operation, use: Use, tree: Source
) -> Operation | None:
    tree = in_type(tree, working_dtype(producer.dtype), program.dtype_of(use))
    terms = tuple(with_uses(t, lambda one: tree if one == use else one) for t in consumer.terms)
    parts = {part for term in terms for factor in term.factors for part in parts_of(factor.source)}
    return replace(consumer, terms=terms) if len(parts) <= _MOST_PARTS else None


def _as_factors(
    program: Program, producer: Operation, consumer: Operation, use: Use
) -> Operation | None:
    """A product, among the factors of another: if it only scales or turns one tensor, if it is
    sparse, or if a sparse factor needs just a few of its values."""
    place = _place_among_factors(consumer, use)
    if (
        place is None
        or len(producer.terms) != 1
        or not _keeps_type(program, producer, consumer, use)
    ):
        return None
    (own,), term = producer.terms, consumer.terms[place[0]]
    if not all(isinstance(factor.source, Use) for factor in own.factors) or not _has_all_indices(
        producer
    ):
        return None
    tensors = [factor.source for factor in own.factors if factor.source.indices]
    storages = [program.signature_of(one) for one in (use, *tensors)]  # type: ignore[arg-type]
    if any(
        not (one.is_plain or one.format)
        for one in (*storages, *map(program.signature_of, (consumer.target, *consumer.uses)))
    ):
        return None
    is_sparse = storages[0].format is not None
    if is_sparse != any(one.format for one in storages[1:]):
        return None
    if producer.summed:
        masks = (one for one in term.uses if one != use and program.signature_of(one).format)
        if is_sparse or not any({*use.indices} <= {*one.indices} for one in masks):
            return None
    elif is_sparse:
        if len(tensors) > 1 and consumer.volume(consumer.extents) > consumer.volume(use.indices):
            return None
    elif len(tensors) > 1 or (consumer.is_elementwise and program.is_plain(consumer)):
        return None
    elif consumer.summed and 0 < len(tensors) < len(own.factors):
        return None  # a scalar tensor, of unknown size, may be what keeps the sum in range
    before, after = term.factors[: place[1]], term.factors[place[1] + 1 :]
    factors, scales = (*before, *own.factors, *after), term.scales + own.scales
    joined = Term(term.coefficient * own.coefficient, factors, term.once, scales)
    return _with_terms(consumer, place[0], [joined])


def _as_terms(
    program: Program, producer: Operation, consumer: Operation, use: Use
) -> Operation | None:
    """A contraction that is scaled or added to, which its own leaf can do."""
    place = _place_among_factors(consumer, use)
    if place is None or not (producer.summed and consumer.is_elementwise):
        return None
    term, operands = consumer.terms[place[0]], (consumer.target, *consumer.uses)
    scales = tuple(factor for factor in term.factors if factor.source != use)
    fits = (
        _keeps_type(program, producer, consumer, use)
        and not any(factor.source.indices for factor in scales)
        and use.axes == use.indices
        and consumer.volume(use.indices) == consumer.volume(consumer.extents)
        and all(program.signature_of(one).is_plain for one in operands)
        and not any(program.signature_of(one).symmetry for one in producer.uses)
        and consumer.dtype == program.dtype_of(consumer.target)
    )
    if not fits or (
        not program.is_plain(producer) and not all(isinstance(f.source, Use) for f in scales)
    ):
        return None
    terms = [
        Term(
            term.coefficient * own.coefficient,
            own.factors + scales,
            own.once,
            term.scales + own.scales,
        )
        for own in producer.terms
    ]
    return _with_terms(consumer, place[0], terms)


def _place_among_factors(consumer: Operation, use: Use) -> tuple[int, int] | None:
    """The term and the factor that are this use, if it occurs just once."""
    count = partial(_occurrences, use)
    if consumer.operator is not np.add or sum(map(count, consumer.terms)) != 1:
        return None
    for at, term in enumerate(consumer.terms):
        if Factor(use) in term.factors:
            return at, term.factors.index(Factor(use))
    return None


def _occurrences(use: Use, term: Term) -> int:
    inner = (one for temporary in term.temporaries for one in temporary.terms)
    return term.uses.count(use) + sum(_occurrences(use, one) for one in inner)


def _keeps_type(program: Program, producer: Operation, consumer: Operation, use: Use) -> bool:
    dtypes = {producer.dtype, working_dtype(producer.dtype), program.dtype_of(use), consumer.dtype}
    return len(dtypes) == 1 and producer.operator is np.add


def _has_all_indices(producer: Operation) -> bool:
    """If not, it broadcasts, and a sum over its result must still count every element."""
    sources: list[Source] = [factor.source for term in producer.terms for factor in term.factors]
    present = (
        index for source in sources for index in source.indices if index in producer.target.axes
    )
    return producer.volume(present) == producer.volume(producer.target.indices)


def _with_terms(operation: Operation, at: int, terms: list[Term]) -> Operation:
    return replace(operation, terms=(*operation.terms[:at], *terms, *operation.terms[at + 1 :]))
