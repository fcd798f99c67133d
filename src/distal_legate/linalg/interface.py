"""The functions that users call: their arguments, defaults and results."""

import math
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distal_legate.einsum.operands import IN_LEGATE, OperandKind, is_sparse, operand_kind
from distal_legate.linalg import operands
from distal_legate.linalg.cost import cost_of
from distal_legate.linalg.elimination import eliminate
from distal_legate.linalg.layout import Layers
from distal_legate.linalg.running import Columns, run
from distal_legate.linalg.step import Exchange, Step
from distal_legate.notation.dtypes import DType, storable, working_dtype
from distal_legate.notation.machine import Machine
from distal_legate.planning.cost import Cost
from distal_legate.planning.network import Network
from distal_legate.runtime import config, gpus, pool
from distal_legate.tensor.creation import tensor
from distal_legate.tensor.tensor import Tensor

#: The depth at which one layer's product runs at full speed.
_DEPTH = 256
#: Below this, a step's launches cost more than balance gains.
_WORTH_A_STEP = 128
#: Default blocks are multiples of this.
_BLOCK_UNIT = 32
#: The blocks that each point should have along an axis, so that it has work until late.
_BLOCKS_EACH = 4
#: Blocks grow beyond `_DEPTH` where there would be more steps than this.
_MOST_STEPS = 256
#: The fewest rows that are worth a point of the default machine.
_ROWS_EACH = 64


def lu(
    A: Any,
    machine: Machine | None = None,
    pivot: str | None = "tournament",
    *,
    block: int | None = None,
) -> tuple[NDArray[np.int64], Any, Any]:
    """`perm, L, U` with `A[perm] == L @ U`, where L has a unit diagonal. A is left as it is.

    The machine is rows x columns x layers, and `block` is the order of the blocks dealt to it.
    Raises `numpy.linalg.LinAlgError` on a zero pivot.
    """
    kind, pivots, A = operand_kind(A), _pivots(pivot), _matrix(A)
    layers = _layers(A.shape, _dtype(A), machine, block)
    _check_kinds(machine, A)
    (height, width), rank = A.shape, min(A.shape)
    L, U = (_result(shape, layers.dtype, kind, A) for shape in ((height, rank), (rank, width)))
    if rank:
        results = [Columns(L, triangle="L"), Columns(U, triangle="U")]
        perm = run(layers, [Columns(A)], results, pivots=pivots, solves=False)
    else:
        perm = np.arange(height)
    return perm, _as_kind(L, kind, A), _as_kind(U, kind, A)


def solve(
    A: Any,
    b: Any,
    machine: Machine | None = None,
    pivot: str | None = "tournament",
    *,
    block: int | None = None,
) -> Any:
    """The x of `A @ x == b`, where b is a vector or a matrix. The other arguments are `lu`'s."""
    kind, pivots, A, b = (
        max(operand_kind(A), operand_kind(b)),
        _pivots(pivot),
        _matrix(A),
        _operand(b),
    )
    n = A.shape[0]
    if A.shape[1] != n:
        raise np.linalg.LinAlgError(f"solve needs a square matrix, and A has shape {A.shape}.")
    if b.ndim not in (1, 2) or b.shape[0] != n:
        raise ValueError(f"b must have the shape ({n},) or ({n}, sides), not {b.shape}.")
    # b rides along as further columns, so elimination leaves only the back substitution to do.
    shape = (n, n + math.prod(b.shape[1:]))
    layers = _layers(shape, np.result_type(_dtype(A), _dtype(b)), machine, block)
    _check_kinds(machine, A, b)
    x = _result(b.shape, layers.dtype, kind, b)
    if n:
        run(layers, [Columns(A), Columns(b, n)], [Columns(x, n)], pivots=pivots, solves=True)
    return _as_kind(x, kind, b)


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
    pivots, A, numbers = _pivots(pivot), _matrix(A), np.random.default_rng(0)
    layers = _layers(A.shape, _dtype(A), machine, block)
    if not A.size:
        return Cost(flops=0, bytes_moved=0, messages=0, peak_bytes=0, seconds=0.0, peak_flops=0)

    def exchange_of(step: Step) -> Exchange:
        rows = layers.shape[0] - step.top if pivots else step.width
        return Exchange(step, step.top + numbers.choice(rows, step.width, replace=False))

    return cost_of(eliminate(layers, pivots, exchange_of), layers, network or Network())


def _pivots(pivot: object) -> bool:
    if pivot is not None and not (isinstance(pivot, str) and pivot == "tournament"):
        raise ValueError(f'pivot is "tournament" or None, not {pivot!r}.')
    return pivot is not None


def _check_kinds(machine: Machine | None, *given: Any) -> None:
    """LU runs on CPUs whatever the kind, but GPUs that are asked for must exist."""
    homes = (x.distribution.machine for x in given if isinstance(x, Tensor) and x.distribution)
    kind = next((one.kind for one in (machine, *homes) if one and one.kind), None)
    gpus.check_present(kind, config.hardware())


def _operand(values: Any) -> Any:
    kind = operand_kind(values)
    if is_sparse(values):
        raise TypeError("LU is dense. If the sparse operand fits, pass tensor(A).dense().")
    if kind is OperandKind.CUPYNUMERIC:
        return tensor(values)
    if np.ma.is_masked(values):
        raise TypeError("A matrix with a mask of missing values cannot be factored.")
    return values if kind is OperandKind.TENSOR else np.asarray(values)


def _matrix(values: Any) -> Any:
    matrix = _operand(values)
    if matrix.ndim != 2:
        raise np.linalg.LinAlgError(f"A must be a matrix, and it has shape {matrix.shape}.")
    return matrix


def _dtype(operand: Any) -> DType:
    dtype = storable(operand.dtype)
    return working_dtype(dtype) if dtype.kind in "fc" else np.dtype(np.float64)


def _layers(shape: tuple[int, int], dtype: DType, machine: object, block: object) -> Layers:
    machine = _default_machine(shape[0]) if machine is None else machine
    if not isinstance(machine, Machine):
        raise TypeError(f"machine must be a Machine, such as Machine(2, 2, 2), not {machine!r}.")
    if machine.ndim > 3:
        raise ValueError(f"LU runs on rows x columns x layers, and {machine} has more dimensions.")
    rows, columns, count = (*machine.shape, 1, 1)[:3]
    if block is None:
        block = _default_block(shape, rows, columns, count)
    if isinstance(block, bool) or not isinstance(block, Integral):
        raise TypeError(f"block is a whole number of rows and columns, not {block!r}.")
    if block < 1:
        raise ValueError(f"block must be at least 1, not {block}.")
    return Layers(shape, dtype, (rows, columns, count), min(int(block), max(*shape, 1)))


def _default_block(shape: tuple[int, int], rows: int, columns: int, layers: int) -> int:
    each = min(shape[0] // rows, shape[1] // columns)
    balanced = each // (_BLOCKS_EACH * math.isqrt(layers))
    fastest = max(_DEPTH * layers, min(shape) // _MOST_STEPS)
    block = max(min(balanced, fastest), min(each, _WORTH_A_STEP))
    return max(block // _BLOCK_UNIT, 1) * _BLOCK_UNIT


def _default_machine(height: int) -> Machine:
    """Square between ranks. In one memory it is tall, since one column of it factors a panel."""
    hardware = config.hardware()
    points, aspect = hardware.processors, 1
    if hardware.ranks == 1:
        points, aspect = min(points, max(height // _ROWS_EACH, 1)), 4
    columns = max(d for d in range(1, math.isqrt(max(points // aspect, 1)) + 1) if points % d == 0)
    return Machine(points // columns, columns)


def _result(shape: tuple[int, ...], dtype: DType, kind: OperandKind, like: Any) -> Any:
    if kind in IN_LEGATE or config.hardware().ranks > 1:
        return operands.new_tensor(shape, dtype, like)
    pool.check_result(math.prod(shape) * dtype.itemsize)
    return np.empty(shape, dtype)


def _as_kind(result: Any, kind: OperandKind, like: Any) -> Any:
    if kind is OperandKind.CUPYNUMERIC:
        return result.cupynumeric()
    if isinstance(like, Tensor) and like.distribution and like.distribution.block:
        result.redistribute(like.distribution)
    return result if kind is OperandKind.TENSOR else np.asarray(result)
