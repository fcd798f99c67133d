"""What a sparse leaf runs: sums of products of tensors that lie in the order of its loops."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from distal_legate.notation.index import Index
from distal_legate.notation.statement import Factor, Statement, Temporary, Term, Use
from distal_legate.planning.frame import Copy
from distal_legate.planning.sparse.functions import Folded, Sampled
from distal_legate.planning.sparse.ordering import Ordering
from distal_legate.storage.sparse.trees import Forest


@dataclass(frozen=True, eq=False)
class Walk:
    """It holds no pattern."""

    statement: Statement
    ordering: Ordering
    #: Of each sparse slot.
    forests: dict[int, Forest]
    #: The slots that stand for another one, as it is or in another order.
    copies: dict[int, Copy]
    #: The uses that a call computes for itself, each by a walk whose target it is.
    temporaries: "dict[Use, Walk]"
    #: The uses whose values a call replaces, on the entries that they have.
    functions: dict[Use, Sampled | Folded]
    #: Of a temporary, about how much of it is stored.
    density: float = 1

    @property
    def stages(self) -> "Iterator[tuple[Use, Walk]]":
        """What a call computes and the walk for it, in order. The target is last."""
        for use, walk in self.temporaries.items():
            *inner, _ = walk.stages
            yield from (*inner, (use, walk))
        yield self.statement.target, self

    def products(self) -> Iterator[tuple[Term, Use | Temporary, frozenset[Index]]]:
        """Those of its statement, and one for each input of a function: it is read as in that."""
        for term, into, once in self.statement.products():
            yield term, into, once
            for use in filter(self.functions.__contains__, self.needs(term)):
                for other in self.functions[use].inputs:
                    if other != use:
                        yield Term(1, (Factor(use), Factor(other))), use, once

    def needs(self, term: Term) -> list[Use]:
        """A term's uses, each after the inputs of its function."""
        return with_inputs(term.uses, self.functions)

    def stored_uses(self, term: Term) -> list[Use]:
        """Its sparse factors, other than temporaries."""
        return [use for use in self.statement.sparse_uses(term) if use not in self.temporaries]

    @property
    def stored(self) -> tuple[Index, ...]:
        """The target's indices, in the order of its levels."""
        return self.statement.stored_axes(self.statement.target)

    @property
    def drops_zeros(self) -> bool:
        """A dense term reaches every coordinate, and only the values say which to store."""
        return not all(map(self.statement.sparse_uses, self.statement.terms))


def with_inputs(uses: Iterable[Use], functions: Mapping[Use, Sampled | Folded]) -> list[Use]:
    found: list[Use] = []
    for use in uses:
        inputs = functions[use].inputs if use in functions else ()
        found += [*with_inputs((one for one in inputs if one != use), functions), use]
    return list(dict.fromkeys(found))
