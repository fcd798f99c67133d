"""What the factorisations cost on a grid."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from distal_legate.linalg import calls
from distal_legate.linalg.grid import elimination
from distal_legate.linalg.grid.choice import Grid, asked_for
from distal_legate.linalg.grid.estimate import NO_COST, Estimate
from distal_legate.linalg.operands import floating, matrix
from distal_legate.linalg.routes import result_homes
from distal_legate.notation.machine import Machine
from distal_legate.planning.cost import Cost
from distal_legate.planning.network import Network
from distal_legate.tensor.tensor import Tensor

_COSTED = (
    *("cholesky", "det", "eigh", "eigvalsh", "inv", "lstsq", "lu", "lu_factor", "lu_solve", "qr"),
    *("slogdet", "solve", "solve_triangular", "svd", "svdvals"),
)


def cost(
    function: Callable[..., Any], *arguments: Any, network: Network | None = None, **keywords: Any
) -> Cost:
    """What a call costs by its method for a grid, with one node for each point.

    The peak includes the operands and the results. Only their shapes, types and distributions are
    read, and nothing is started.

    Args:
        function: A function of `linalg` that takes a `machine`.
        arguments: Those of the call, which is of one matrix. So are the keywords.
        network: The model for `seconds`.

    Example:
        >>> A = dl.zeros((4096, 4096))
        >>> report = dl.linalg.cost(dl.linalg.cholesky, A, machine=dl.Machine(2, 2))
        >>> round(report.flops / 4096**3, 1)
        0.4
    """
    name = getattr(function, "__name__", None)
    if name not in _COSTED or not function.__module__.startswith(__package__):
        raise TypeError(f"cost takes one of linalg's {', '.join(_COSTED)}, not {function!r}.")
    (bound := inspect.signature(function).bind(*arguments, **keywords)).apply_defaults()
    call = getattr(calls, name)(**bound.arguments)
    if call.stack or call.on_grid is None or bound.arguments.get("rank") is not None:
        raise ValueError('There is no cost report of a stack, a truncated SVD or mode="raw".')
    site = Estimate(call.grid or Grid(), max(call.given[0][0]), _checked(network))
    operands = [x if isinstance(x, Tensor) else Tensor(x.shape, x.dtype) for x in call.operands]
    pairs = zip(call.results, result_homes(call, ()), strict=True)
    results = [Tensor(shape, dtype, home).dense() for (shape, dtype), home in pairs]
    if all(x.size for x in operands):
        call.on_grid(site, *call.options, *operands, *results)
    return site.total


def lu_cost(
    A: Any,
    machine: Machine | None = None,
    pivot: str | None = "tournament",
    *,
    block: int | None = None,
    network: Network | None = None,
) -> Cost:
    """What `lu` costs once A is dealt out, with one node for each point and pivots at random.

    It reads only the shape and dtype of A, and starts nothing. `cost` counts the whole call.

    Example:
        >>> dl.linalg.lu_cost(dl.zeros((512, 512)), dl.Machine(2, 2)).bytes_moved > 0
        True
    """
    network, pivots, A = _checked(network), calls.pivots(pivot), matrix(A)
    site = Estimate(asked_for(machine, block) or Grid(), len(A), network)
    if not A.size:
        return NO_COST
    work = site.workspace("LU", site.grid.layers(A.shape, floating(A.dtype)), elimination.BUFFERS)
    work.notes["order"] = np.arange(len(A))
    work.run(elimination.eliminate, pivots=pivots)
    return replace(site.total, peak_bytes=work.layers.bytes_on(1, elimination.BUFFERS))


def _checked(network: object) -> Network:
    if not isinstance(network, Network | None):
        raise TypeError(f"network must be a Network, not {network!r}.")
    return network or Network()
