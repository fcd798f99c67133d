"""What the temporaries of a sparse statement are likely to hold, and which are worth having."""

import math
from collections.abc import Mapping
from dataclasses import replace

from distal_legate.notation.dtypes import working_dtype
from distal_legate.notation.formats import economical
from distal_legate.notation.statement import Call, Factor, Source, Statement, Temporary, Term, Use
from distal_legate.planning.sparse.functions import has_sparse
from distal_legate.planning.sparse.supports import Support, Supports
from distal_legate.scheduling import paths
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.temporaries import pair_up, unused_names
from distal_legate.storage.sparse.summary import Summary


def estimate(statement: Statement, patterns: Mapping[int, Summary], source: Source) -> paths.Factor:
    """Its labels are places among the statement's indices. A sum is sparse if all its terms are."""
    sizes = tuple(statement.extents.values())
    labels = tuple(map(statement.indices.index, source.indices))
    size = math.prod(sizes[label] for label in labels)
    if isinstance(source, Use) and (format := statement.operands[source.slot].format):
        labels = tuple(map(statement.indices.index, source.axes))
        return paths.Factor(labels, patterns[source.slot].sizes[-1], frozenset(labels), format)
    if isinstance(source, Call) and has_sparse(statement, source):
        support = supports_in(statement, patterns).of(source)
        return (
            estimate(statement, patterns, as_pattern(support, source))
            if support
            else paths.Factor(labels, size)
        )
    if isinstance(source, Temporary):
        factors = (
            [estimate(statement, patterns, f.source) for f in t.factors] for t in source.terms
        )
        parts = [paths.result_of(sizes, own, labels)[0] if own else None for own in factors]
        if parts and all(part and part.format for part in parts):
            values = min(sum(part.values for part in parts if part), size)
            format = economical(tuple(sizes[label] for label in labels), values)
            return paths.Factor(labels, values, frozenset(labels), format)
    return paths.Factor(labels, size)


def supports_in(statement: Statement, patterns: Mapping[int, Summary]) -> Supports:
    return Supports(lambda source: estimate(statement, patterns, source).format is not None)


def as_pattern(support: Support, source: Source) -> Temporary:
    """A sum of products that has these entries, along the indices of a source."""
    return Temporary("T", source.indices, tuple(Term(1, tuple(map(Factor, x))) for x in support))


def with_chains_ordered(nest: Nest, patterns: Mapping[int, Summary], memory: int) -> Nest:
    """With a temporary for each product that `einsum` would take as a step of its own."""
    statement, names = nest.statement, unused_names(nest.statement)
    sizes, kept = tuple(statement.extents.values()), statement.target.indices
    room = paths.most_values(memory, working_dtype(statement.dtype))

    def ordered(term: Term) -> Term:
        sources = [factor.source for factor in term.factors]
        if len(sources) < 2 or statement.is_empty(term):
            return term
        output = tuple(statement.indices.index(index) for index in kept if index in term.indices)
        factors = [estimate(statement, patterns, source) for source in sources]
        slots = [source.slot for source in sources if isinstance(source, Use)]
        if len(slots) == len(sources):
            factors = paths.sampled(output, factors, lambda n, at: patterns[slots[n]].at(at))
        return pair_up(term, kept, [*paths.sparse_steps(sizes, output, factors, room), ()], names)

    return replace(nest, statement=replace(statement, terms=tuple(map(ordered, statement.terms))))
