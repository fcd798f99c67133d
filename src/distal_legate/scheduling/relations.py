"""How derived loops relate to the loops that they replaced."""

from dataclasses import dataclass
from typing import TypeAlias

from distal_legate.notation.index import Index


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


Relation: TypeAlias = Split | Fuse | Rotate


def replaced(relation: Relation) -> tuple[Index, ...]:
    """The loops that a relation took out of the nest."""
    match relation:
        case Split():
            return (relation.whole,)
        case Fuse():
            return (relation.outer, relation.inner)
        case Rotate():
            return (relation.loop,)


def introduced(relation: Relation, extents: dict[Index, int]) -> dict[Index, int]:
    """The loops that a relation put in their place, with their extents."""
    match relation:
        case Split():
            return {relation.outer: relation.pieces, relation.inner: relation.size}
        case Fuse():
            return {relation.fused: extents[relation.outer] * extents[relation.inner]}
        case Rotate():
            return {relation.rotated: extents[relation.loop]}
