"""What a sparse statement reads now: its tensors' contents, and the copies that its loops need."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from distal_legate.notation.formats import COO, fitted
from distal_legate.notation.statement import TARGET, Statement, Use
from distal_legate.planning.cost import Cost
from distal_legate.planning.network import Network
from distal_legate.planning.sparse.copies import with_copies
from distal_legate.planning.sparse.cost import cost_of_sparse
from distal_legate.planning.sparse.ordering import Ordering, ordering_of, without_beta
from distal_legate.planning.sparse.plan import SparsePlan, TensorPart, lower_sparse
from distal_legate.runtime.contents import Contents
from distal_legate.runtime.sparse import Pattern
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.positions import recounted
from distal_legate.scheduling.relations import Position
from distal_legate.storage.sparse.homes import forest_of
from distal_legate.storage.sparse.trees import Trees


class Sources:
    def __init__(self, nest: Nest, contents: Sequence[Any]) -> None:
        statement = _on_its_diagonal(without_beta(nest.statement))
        self.contents = [*contents, contents[TARGET]]
        del self.contents[len(statement.operands) :]
        read = {use.slot for term in statement.terms for use in statement.sparse_uses(term)}
        self.ordering = self._ordering(statement)
        stored = {slot: self.contents[slot].nnz for slot in read}
        statement, self.copies = with_copies(statement, self.ordering, stored)
        for slot, copy in self.copies.items():
            format = statement.operands[slot].format
            self.contents.append(format and self.contents[copy.source].reformatted(format))

        def count(position: Position) -> int:
            return int(self.contents[position.use.slot].pattern.sizes[len(position.indices) - 1])

        self.nest = recounted(replace(nest, statement=statement), count)
        uses = [use for term in statement.terms for use in statement.sparse_uses(term)]
        uses += [relation.use for relation in nest.relations if isinstance(relation, Position)]
        self.patterns: dict[int, Pattern] = {u.slot: self.contents[u.slot].pattern for u in uses}

    def trees(self) -> dict[int, Trees]:
        read = {pattern: pattern.trees() for pattern in dict.fromkeys(self.patterns.values())}
        return {slot: read[pattern] for slot, pattern in self.patterns.items()}

    def plan(self, trees: dict[int, Trees], processors: int, is_one_memory: bool) -> SparsePlan:
        return lower_sparse(self.nest, self.ordering, self.copies, trees, processors, is_one_memory)

    def cost(self, network: Network) -> Cost:
        trees = self.trees()
        return cost_of_sparse(self.plan(trees, 1, is_one_memory=False), trees, network)

    def array(self, part: TensorPart) -> Contents:
        contents = self.contents[part.slot]
        if part.slot not in self.patterns:
            return contents
        return self.patterns[part.slot].arrays[part.name] if part.name else contents.values

    def _ordering(self, statement: Statement) -> Ordering:
        """A pattern can be kept only if the target's distribution cuts it into the same trees."""
        ordering, target = ordering_of(statement), statement.operands[TARGET]
        if ordering.mask and target.format:
            own = self.contents[ordering.mask.slot].forest
            wanted = forest_of(target.shape, target.format, target.distribution)
            if own.roots != wanted.roots or own.blocks[: len(target.shape)] != wanted.blocks:
                return ordering_of(statement, may_keep_pattern=False)
        return ordering


def _on_its_diagonal(statement: Statement) -> Statement:
    """For a sparse target that repeats an index, the statement that computes just that part."""
    (target, *others), indices = statement.operands, statement.target.indices
    if not target.format or indices == statement.target.axes:
        return statement
    shape = tuple(statement.extents[index] for index in indices)
    part = replace(target, shape=shape, distribution=None, format=fitted(COO, shape))
    return replace(statement, operands=(part, *others), target=Use(TARGET, indices))
