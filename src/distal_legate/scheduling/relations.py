"""How derived loops relate to the loops that they replaced."""

from dataclasses import dataclass
from typing import TypeAlias

from distal_legate.notation.index import Index, listed
from distal_legate.notation.statement import Use


@dataclass(frozen=True)
class Split:
    """`whole = outer * size + inner`, where that is below the whole's extent."""

    whole: Index
    outer: Index
    inner: Index
    pieces: int
    size: int

    def __str__(self) -> str:
        return f"{self.whole} = {self.size} * {self.outer} + {self.inner}"


@dataclass(frozen=True)
class Fuse:
    """`fused = outer * extent(inner) + inner`."""

    outer: Index
    inner: Index
    fused: Index

    def __str__(self) -> str:
        return f"({self.outer}, {self.inner}) = {self.fused}"


@dataclass(frozen=True)
class Rotate:
    """`loop = (rotated + sum(by)) % extent(loop)`."""

    loop: Index
    by: tuple[Index, ...]
    rotated: Index

    def __str__(self) -> str:
        return f"{self.loop} = {' + '.join(map(str, (self.rotated, *self.by)))}, wrapped"


@dataclass(frozen=True)
class Position:
    """`position` counts the nodes that a sparse tensor stores at the last of its leading `indices`.

    Each position also stands for the coordinates up to the next, which other operands may store.
    """

    indices: tuple[Index, ...]
    position: Index
    use: Use
    count: int
    #: The loops that were fused on the way, whose names stay taken.
    fused: tuple[Index, ...]

    def __str__(self) -> str:
        return f"({listed(self.indices)}) = the coordinates stored at {self.position}"


Relation: TypeAlias = Split | Fuse | Rotate | Position


def replaced(relation: Relation) -> tuple[Index, ...]:
    """The loops that a relation took out of the nest."""
    match relation:
        case Split():
            return (relation.whole,)
        case Fuse():
            return (relation.outer, relation.inner)
        case Rotate():
            return (relation.loop,)
        case Position():
            return relation.indices + relation.fused


def introduced(relation: Relation, extents: dict[Index, int]) -> dict[Index, int]:
    """The loops that a relation put in their place, with their extents."""
    match relation:
        case Split():
            return {relation.outer: relation.pieces, relation.inner: relation.size}
        case Fuse():
            return {relation.fused: extents[relation.outer] * extents[relation.inner]}
        case Rotate():
            return {relation.rotated: extents[relation.loop]}
        case Position():
            return dict.fromkeys(relation.fused, 1) | {relation.position: max(relation.count, 1)}
