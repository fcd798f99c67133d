"""Chooses how a product of two strided arrays becomes strided batched GEMMs on a GPU."""

import math
from collections.abc import Hashable, Iterator
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

from distal_legate.leaves.dense.blas import gemms_in
from distal_legate.leaves.dense.blocking import C, S, V, oriented
from distal_legate.leaves.dense.contraction import Loop
from distal_legate.leaves.dense.product import contraction_of_layouts
from distal_legate.leaves.fusing import REUSE
from distal_legate.leaves.gpu.algebra import suits_gemm
from distal_legate.leaves.gpu.library import Layout
from distal_legate.notation.dtypes import DType

# Round figures for a data-centre GPU. Only their proportions decide anything.
_CALL_SECONDS = 1e-5
_FLOP_SECONDS = 5e-14
_BYTE_SECONDS = 5e-13
#: A transposition reads and writes, and one of the two is out of order.
_COPY_PASSES = 5
#: A GEMM's extents cost as much as the next multiples of these.
_TILE = (32, 32, 8)
#: So many tiles keep a GPU busy. A GEMM with fewer cuts its sum into parts of this length.
_BUSY_TILES, _SUM_PART = 256, 1024
#: cuBLAS counts in 32 bits.
LONGEST_LOOP = 2**31 - 1


class Gemm(NamedTuple):
    """The arguments of one strided batched GEMM, which is column-major. Strides are in elements."""

    transposes_a: bool
    transposes_b: bool
    m: int
    n: int
    k: int
    lda: int
    ldb: int
    ldc: int
    batch: int
    stride_a: int
    stride_b: int
    stride_c: int


class Route(NamedTuple):
    seconds: float
    gemm: Gemm
    #: Whether the GEMM's A is the second factor.
    swaps: bool
    #: The loops around the GEMM, with the strides of its C, A and B.
    around: tuple[Loop, ...]
    #: The arrays to transpose, of the result (0) and the factors, each with its new order.
    copies: tuple[tuple[int, tuple[Hashable, ...]], ...] = ()
    #: A label to cut in halves first, and the pieces that there will be. The rest is for one piece.
    halved: Hashable = None
    pieces: int = 1

    def __str__(self) -> str:
        gemm, calls = self.gemm, self.pieces * math.prod(loop.extent for loop in self.around)
        names = [("the result", "factor 1", "factor 2")[array] for array, _ in self.copies]
        return (
            f"GEMM {gemm.m}x{gemm.n}x{gemm.k}"
            + f" in a strided batch of {gemm.batch}" * (gemm.batch > 1)
            + f", {calls} times" * (calls > 1)
            + f", transposing {' and '.join(names)}" * bool(names)
        )


@lru_cache(maxsize=1024)
def route_of(dtype: DType, layouts: tuple[Layout, ...]) -> Route:
    """The fastest by the model, for the layouts of the result and of the two factors."""
    if (label := _too_long(layouts)) is not None:
        halves = tuple(
            (
                labels,
                tuple(-(-n // 2) if x == label else n for x, n in zip(labels, shape, strict=True)),
                strides,
            )
            for labels, shape, strides in layouts
        )
        half = route_of(dtype, halves)
        return half._replace(seconds=2 * half.seconds, halved=label, pieces=2 * half.pieces)
    best = _in_place(dtype, layouts)
    sizes = [math.prod(shape) * dtype.itemsize for _, shape, _ in layouts]
    for matrices in dict.fromkeys(_as_matrices(dtype, layouts)):
        copies = tuple((at, new[0]) for at, new in enumerate(matrices) if new != layouts[at])
        copying = sum(_CALL_SECONDS + sizes[at] * _COPY_PASSES * _BYTE_SECONDS for at, _ in copies)
        if copying < best.seconds:
            route = _in_place(dtype, matrices)
            if route.seconds + copying < best.seconds:
                best = route._replace(seconds=route.seconds + copying, copies=copies)
    return best


def described(dtype: DType, layouts: tuple[Any, ...]) -> str:
    """What a GPU does for the layouts of a result and of any factors."""
    long = [
        {x for x, n in zip(labels, shape, strict=True) if n > 1} for labels, shape, _ in layouts
    ]
    extents = {x: n for labels, shape, _ in layouts for x, n in zip(labels, shape, strict=True)}
    largest = max((math.prod(shape) for _, shape, _ in layouts[1:]), default=1)
    if len(layouts) == 3 and math.prod(extents.values()) >= REUSE * largest:
        kept, summed = long[C] & (long[V] | long[S]), long[V] & long[S] - long[C]
        if summed and suits_gemm(dtype, tuple(kept), layouts[V][0], layouts[S][0]):
            is_plain = long[C] ^ long[V] ^ long[S] <= long[C] & long[V] & long[S]
            if not is_plain:
                return "cuBLAS, GEMM and sums"
            route = route_of(dtype, layouts)
            is_permuted = route.copies or route.around
            return f"{'cuTENSOR, or else ' if is_permuted else ''}cuBLAS, {route}"
    return "generated CUDA"


def _too_long(layouts: tuple[Layout, ...]) -> Hashable:
    """The outermost of some labels that would make one loop too long for the BLAS, if any."""
    groups: dict[tuple[bool, ...], dict[Hashable, tuple[int, int]]] = {}
    for labels, shape, strides in layouts:
        for label, extent, stride in zip(labels, shape, strides, strict=True):
            holders = tuple(label in layout[0] for layout in layouts)
            groups.setdefault(holders, {})[label] = (abs(stride) * (extent > 1), extent)
    for group in groups.values():
        if math.prod(extent for _, extent in group.values()) > LONGEST_LOOP:
            return max(group, key=group.__getitem__)
    return None


def _in_place(dtype: DType, layouts: tuple[Layout, ...]) -> Route:
    """Three loops are the GEMM's, a fourth is its batch, and the rest go around it."""
    routes, item = [], dtype.itemsize
    for swaps in (False, True):
        turned = oriented(contraction_of_layouts(dtype, layouts), swaps)
        for inner, (flag_a, flag_b, *sizes) in gemms_in(turned):
            around = [loop for at, loop in enumerate(turned.loops) if at not in inner]
            # cuBLAS does not promise to take a batch that runs backwards.
            free = (x for x in around if not x.is_summed and min(x.strides) >= 0)
            batch = max(free, default=Loop(1, (0, 0, 0)))
            around = [loop for loop in around if loop is not batch]
            strides = (batch.strides[array] // item for array in (V, S, C))
            arguments = [flag_a == ord("T"), flag_b == ord("T"), *sizes, batch.extent, *strides]
            gemm = Gemm._make(arguments)
            seconds = math.prod(loop.extent for loop in around) * _seconds(gemm, dtype)
            routes.append(Route(seconds, gemm, swaps, tuple(around)))
    return min(routes)


def _seconds(gemm: Gemm, dtype: DType) -> float:
    m, n, k = gemm.m, gemm.n, gemm.k
    rows, columns, depth = (-(-size // tile) for size, tile in zip((m, n, k), _TILE, strict=True))
    tiles = gemm.batch * rows * columns
    idling = max(_BUSY_TILES / (tiles * -(-k // _SUM_PART)), 1)
    flops = (8 if dtype.kind == "c" else 2) * tiles * depth * math.prod(_TILE) * idling
    matrices = ((m * k, gemm.stride_a), (k * n, gemm.stride_b), (m * n, gemm.stride_c))
    moved = sum(size * (gemm.batch if stride else 1) for size, stride in matrices) * dtype.itemsize
    return _CALL_SECONDS + flops * _FLOP_SECONDS + moved * _BYTE_SECONDS


def _as_matrices(dtype: DType, layouts: tuple[Layout, ...]) -> Iterator[tuple[Layout, ...]]:
    """The layouts, with any of them changed to that of a contiguous batch of matrices."""
    strides = [dict(zip(labels, steps, strict=True)) for labels, _, steps in layouts]
    extents = {x: n for labels, shape, _ in layouts for x, n in zip(labels, shape, strict=True)}
    groups: dict[tuple[int, ...], list[Hashable]] = {}
    for label in extents:
        groups.setdefault(tuple(at for at in (C, V, S) if label in strides[at]), []).append(label)
    # Each group's labels follow one of the arrays that share them, which may then stay put.
    for leads in product(*groups):
        orders = {
            holders: sorted(labels, key=strides[lead].__getitem__, reverse=True)
            for (holders, labels), lead in zip(groups.items(), leads, strict=True)
        }
        choices = []
        for at, own in enumerate(strides):
            sides = [
                order for holders, order in orders.items() if at in holders and len(holders) < 3
            ]
            sides.sort(key=lambda side: -min(own[label] for label in side))
            labels = (*orders.get((C, V, S), ()), *(label for side in sides for label in side))
            shape = tuple(extents[label] for label in labels)
            steps = tuple(math.prod(shape[n + 1 :]) * dtype.itemsize for n in range(len(shape)))
            choices.append((layouts[at], (labels, shape, steps)))
        yield from product(*choices)
