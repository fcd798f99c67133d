"""The two methods that end in the BLAS: loops over GEMM, and transpose-transpose-GEMM-transpose."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from distal_legate.leaves.accuracy import terms_per_rounding
from distal_legate.leaves.dense import long_sums, model
from distal_legate.leaves.dense.blas_threads import one_thread
from distal_legate.leaves.dense.blocking import C, S, V, group_of, members, oriented
from distal_legate.leaves.dense.contraction import (
    Candidate,
    Contraction,
    Kernel,
    Loop,
    Scalars,
    merged,
)
from distal_legate.leaves.dense.fortran import PREFIX, routine_address
from distal_legate.leaves.dense.loops import cheapest
from distal_legate.leaves.dense.native_kernel import NativeKernel
from distal_legate.leaves.dense.records import BlockLoop, GemmRecord, Tables
from distal_legate.leaves.llvm.jit import native
from distal_legate.leaves.llvm.tape import Recorder

_LARGEST_INT = 2**31 - 1
_CALL_CYCLES = 600
#: OpenBLAS against GETT's micro-kernel, measured with AVX-512. Elsewhere they are taken as equal.
_SLOWDOWN = 1.15


class Gemm(NamedTuple):
    """The loops that are the GEMM's, if any, and how it finds its three matrices."""

    inner: tuple[int | None, ...]
    arguments: tuple[int, ...]


def log_candidates(contraction: Contraction) -> list[Candidate]:
    """Each choice of three loops whose strides a GEMM can take. The rest go around it."""
    if contraction.factors != 2 or contraction.dtype.name not in PREFIX:
        return []
    found = []
    for swaps in (False, True):
        turned = oriented(contraction, swaps)
        for gemm in gemms_in(turned):
            m, n, k = gemm.arguments[2:5]
            name = "blas" if m * n * k == contraction.iterations else "loops over GEMM"
            description = f"{name}, {m}x{n}x{k} on loops {gemm.inner}{', swapped' * swaps}"
            build = partial(_build_log, turned, gemm, swaps)
            found.append(Candidate(_log_cycles(turned, m, n, k), description, build))
    return found


def ttgt_candidates(
    contraction: Contraction, best: Callable[[Contraction], Candidate]
) -> list[Candidate]:
    """Copy into matrices the tensors that are not, using the `best` copy, and multiply those."""
    if contraction.factors != 2 or contraction.dtype.name not in PREFIX:
        return []
    loops, found = contraction.loops, []
    # Each group's loops follow one of the two tensors that share them, which may then stay put.
    for leads in product((C, V), (C, S), (V, S)):
        orders = {g: members(loops, g, lead) for g, lead in zip("VSKB", (*leads, C), strict=True)}
        strides, copies = [], {}
        for tensor, groups in enumerate(("VS", "VK", "SK")):
            wanted = _as_matrix(
                contraction, tensor, [orders[group] for group in groups], orders["B"]
            )
            own = {at: loops[at].strides[tensor] for at in wanted}
            strides.append(wanted)
            if wanted != own:
                pairs = {at: (wanted[at], own[at])[:: -1 if tensor == C else 1] for at in wanted}
                copy = contraction.copy_along(Loop(loops[at].extent, pairs[at]) for at in pairs)
                copies[tensor] = (best(copy), copy.iterations * contraction.dtype.itemsize)
        flat = (Loop(x.extent, tuple(s.get(at, 0) for s in strides)) for at, x in enumerate(loops))
        if gemms := log_candidates(replace(contraction, loops=merged(flat))):
            gemm = min(gemms, key=lambda candidate: candidate.cycles)
            # New memory costs about a pass of its own.
            cycles = sum(c.cycles + size * model.MEMORY_BYTE * 2 for c, size in copies.values())
            description = f"ttgt, copying {list(copies)}, orders {leads}"
            build = partial(_build_ttgt, gemm, copies)
            found.append(Candidate(gemm.cycles + cycles + _CALL_CYCLES, description, build))
    return found


def _as_matrix(
    contraction: Contraction, tensor: int, sides: list[list[int]], batch: list[int]
) -> dict[int, int]:
    """Strides that make a tensor a batch of matrices, transposed if that is nearer its own."""
    loops, item = contraction.loops, contraction.dtype.itemsize
    own = {at: loops[at].strides[tensor] for at in (*sides[0], *sides[1], *batch)}
    sides = sorted(sides, key=lambda side: min((abs(own[at]) for at in side), default=math.inf))
    wanted, stride = {}, item
    for at in (*sides[0], *sides[1], *batch):
        wanted[at], stride = stride, stride * loops[at].extent
    return wanted


def gemms_in(contraction: Contraction) -> Iterator[Gemm]:
    loops, item = contraction.loops, contraction.dtype.itemsize
    choices = [[None, *(at for at, x in enumerate(loops) if group_of(x) == g)] for g in "VSK"]
    for inner in product(*choices):
        m, n, k = (Loop(1, (0, 0, 0)) if at is None else loops[at] for at in inner)
        c, a, b = _matrix(m, n, C, item), _matrix(m, k, V, item), _matrix(k, n, S, item)
        if c and a and b and c[0] == ord("N"):
            arguments = (a[0], b[0], m.extent, n.extent, k.extent, a[1], b[1], c[1])
            if max(arguments) <= _LARGEST_INT:
                yield Gemm(inner, arguments)


def _matrix(rows: Loop, columns: Loop, tensor: int, item: int) -> tuple[int, int] | None:
    """Fortran's transposition flag and leading dimension for these loops, if there are any."""
    for flag, along, across in (("N", rows, columns), ("T", columns, rows)):
        lead = across.strides[tensor] if across.extent > 1 else along.extent * item
        is_contiguous = along.extent == 1 or along.strides[tensor] == item
        if is_contiguous and lead >= along.extent * item and lead % item == 0:
            return ord(flag), lead // item
    return None


def _log_cycles(contraction: Contraction, m: int, n: int, k: int) -> float:
    processor, lanes, item = contraction.processor, contraction.lanes, contraction.dtype.itemsize
    parts = 2 if contraction.dtype.kind == "c" else 1
    multiplying = (m + lanes) * (n + 2) * (k + 4) / lanes / 2 * parts
    multiplying *= _SLOWDOWN if processor.vector_bytes == 64 else 1
    calls, traffic = contraction.iterations / (m * n * k), 0.0
    for tensor, (elements, passes) in enumerate(((m * n, 3), (m * k, 1), (k * n, 1))):
        size = contraction.size(tensor)
        traffic += passes * calls * elements * item / size * model.traffic_cycles(processor, size)
    # The BLAS packs both factors, and does not compute meanwhile.
    return float(calls * (multiplying + 3 * (m + n) * k / lanes + _CALL_CYCLES) + traffic)


def _build_log(contraction: Contraction, gemm: Gemm, swaps: bool) -> Kernel:
    around = [
        BlockLoop(extent, v, s, c, ragged=0, summed=c == 0)
        for at, (extent, (c, v, s)) in enumerate(contraction.loops)
        if at not in gemm.inner
    ]
    m, n, k = gemm.arguments[2:5]
    chain = math.prod(x.trips for x in around if x.summed) * -(-k // terms_per_rounding(m, n))
    if long_sums.is_too_long(contraction, chain):
        return long_sums.in_pieces(oriented(contraction, swaps), chain, _best_log)
    tables, function = Tables(), routine_address("blas", PREFIX[contraction.dtype.name] + "gemm")
    calls = math.prod(loop.trips for loop in around)
    record = tables.add(
        GemmRecord(function, tables.add(around), len(around), calls, *gemm.arguments)
    )
    entry = native("dense.generators.gemm_calls", np.dtype(float), contraction.processor)
    kernel = NativeKernel(entry, record, tables, (C, S, V) if swaps else (C, V, S))

    def run(tape: Recorder, scalars: Scalars, addresses: Sequence[int]) -> None:
        tape.guard = one_thread
        kernel(tape, scalars, addresses)

    return run


def _best_log(contraction: Contraction) -> Candidate:
    return min(log_candidates(contraction) or [cheapest(contraction)], key=lambda one: one.cycles)


def _build_ttgt(gemm: Candidate, copies: dict[int, tuple[Candidate, int]]) -> Kernel:
    multiply = gemm.build()
    kernels = {tensor: copy.build() for tensor, (copy, _) in copies.items()}

    def run(tape: Recorder, scalars: Scalars, addresses: Sequence[int]) -> None:
        with tape.frame():
            at = [tape.scratch(copies[t][1]) if t in copies else x for t, x in enumerate(addresses)]
            for t in kernels.keys() - {C}:
                kernels[t](tape, scalars._replace(alpha=0, beta=0), (at[t], addresses[t]))
            multiply(tape, scalars._replace(beta=0) if C in kernels else scalars, at)
            if C in kernels:
                kernels[C](tape, scalars._replace(alpha=0), (addresses[C], at[C]))

    return run
