"""Models of the time that messages take."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distal_legate.storage.boxes import Ints


@dataclass(frozen=True)
class Network:
    """The machine that `cost().seconds` assumes, with one node for each point of the grid.

    A box that goes to several points is a multicast, and one that several points add to is a
    reduction. Without `torus` both follow a binomial tree. On a torus of that many dimensions they
    follow edge-disjoint trees, one for each link (Solomonik's rectangular collectives).

    On a nested machine, the points inside one point of the outermost level have a faster link.

    Example:
        >>> i, j, k = dl.indices("i j k")
        >>> A, B, C = (dl.zeros((8, 8), name=name) for name in "ABC")
        >>> plain = dl.schedule(A[i, j], B[i, k] * C[k, j])
        >>> tiled = dl.automatic(plain, dl.Machine(4))
        >>> bool(tiled.cost(dl.Network(latency=1.0)).seconds >= tiled.cost().seconds)
        True
    """

    #: Seconds that a message spends on the wire.
    latency: float = 2e-6
    #: Seconds that a node spends to send or to receive one.
    overhead: float = 1e-6
    #: Bytes a second into or out of a node.
    bandwidth: float = 1e10
    #: Flops a second at one point.
    flop_rate: float = 1e11
    #: Bytes a second between a node and its memory.
    memory_bandwidth: float = 1e11
    torus: int = 0
    #: How many times the bandwidth of that link is higher, and its latency lower.
    inner_speedup: float = 10

    def __post_init__(self) -> None:
        for name, value in ((field.name, getattr(self, field.name)) for field in fields(self)):
            may_be_zero = name in ("latency", "overhead", "torus")
            if not isinstance(value, int | float) or not (
                value > 0 or (may_be_zero and value == 0)
            ):
                least = "0 or more" if may_be_zero else "above 0"
                raise ValueError(f"Network: {name} must be a number, {least}, not {value!r}.")

    @property
    def inner(self) -> "Network":
        """The links inside a node of a nested machine."""
        faster = self.inner_speedup
        return replace(
            self, latency=self.latency / faster, bandwidth=self.bandwidth * faster, torus=0
        )

    def seconds(
        self, source: Ints, destination: Ints, size: NDArray[Any], group: Ints, reduces: bool
    ) -> float:
        """How long the busiest node takes part in these transfers, one after another."""
        if not len(size):
            return 0.0
        _, first, row, others = np.unique(
            group, return_index=True, return_inverse=True, return_counts=True
        )
        each = self._collective(size[first], others + 1, reduces)
        root, leaf = (destination, source) if reduces else (source, destination)
        # A link carries both ways at once. A collective occupies all its members, root included.
        length = int(max(source.max(), destination.max())) + 1
        as_leaf = np.bincount(leaf, each[row], length)
        as_root = np.bincount(root[first], each, length)
        as_member = as_leaf + np.bincount(root[first], each * (others > 1), length)
        return float(max(as_member.max(), as_root.max()))

    def _collective(self, size: NDArray[Any], nodes: Ints, reduces: bool) -> NDArray[Any]:
        hop = 2 * self.overhead + self.latency
        transfer = size / self.bandwidth
        if reduces:
            arithmetic = np.maximum(size / (8 * self.flop_rate), 3 * size / self.memory_bandwidth)
            transfer = np.maximum(transfer, arithmetic)
        tree: NDArray[Any] = np.ceil(np.log2(nodes)) * (transfer + hop)
        if not self.torus:
            return tree
        start = 2 * (self.torus + 1) * self.overhead + 3 * self.latency
        path = self.torus * nodes ** (1 / self.torus) * hop
        return np.where(nodes > 2, transfer + start + path, tree)
