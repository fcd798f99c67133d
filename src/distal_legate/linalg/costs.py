"""What the factorisations cost."""

from typing import Any

import numpy as np

from distal_legate.linalg import calls
from distal_legate.linalg.grid.choice import Grid, asked_for
from distal_legate.linalg.grid.cost import cost_of
from distal_legate.linalg.grid.elimination import eliminate
from distal_legate.linalg.grid.step import Exchange, Step
from distal_legate.linalg.operands import floating, matrix
from distal_legate.notation.machine import Machine
from distal_legate.planning.cost import Cost
from distal_legate.planning.network import Network


def lu_cost(
    A: Any,
    machine: Machine | None = None,
    pivot: str | None = "tournament",
    *,
    block: int | None = None,
    network: Network | None = None,
) -> Cost:
    """What `lu` costs once A is dealt out, with one node for each point and pivots at random.

    It reads only the shape and dtype of A, and starts nothing.
    """
    if not isinstance(network, Network | None):
        raise TypeError(f"network must be a Network, not {network!r}.")
    pivots, A, numbers = calls.pivots(pivot), matrix(A), np.random.default_rng(0)
    layers = (asked_for(machine, block) or Grid()).layers(A.shape, floating(A.dtype))
    if not A.size:
        return Cost(flops=0, bytes_moved=0, messages=0, peak_bytes=0, seconds=0.0, peak_flops=0)

    def exchange_of(step: Step) -> Exchange:
        rows = layers.shape[0] - step.top if pivots else step.width
        return Exchange(step, step.top + numbers.choice(rows, step.width, replace=False))

    return cost_of(eliminate(layers, pivots, exchange_of), layers, network or Network())
