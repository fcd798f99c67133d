"""The processors that a plan is lowered for, and where Legate puts a launch's points."""

from dataclasses import dataclass

from distal_legate.planning.boxes import Ints


@dataclass(frozen=True)
class Hardware:
    ranks: int = 1
    #: Over all ranks, numbered rank by rank.
    processors: int = 1

    def rank_of(self, point: Ints, points: int) -> Ints:
        return respace(point, points, self.processors) // (self.processors // self.ranks)


def respace(point: Ints, points: int, places: int) -> Ints:
    """Where points fall when they are spread evenly over places, as Legate's mapper does it."""
    return point * places // points
