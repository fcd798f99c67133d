"""Costs and runs a schedule, however its tensors are stored at the time."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from distal_legate.compiler.kernel import DenseKernel, Kernel, current
from distal_legate.compiler.packed.kernel import arranged_cost, arranged_kernel
from distal_legate.compiler.sparse.kernel import SparseKernel
from distal_legate.compiler.sparse.sources import Sources
from distal_legate.compiler.unpacking import Unpacked, unpacked
from distal_legate.notation.statement import TARGET
from distal_legate.planning.cost import Cost, cost_of
from distal_legate.planning.devices import kind_of
from distal_legate.planning.network import Network
from distal_legate.planning.plan import lower
from distal_legate.runtime import config, gpus
from distal_legate.runtime.contents import Contents
from distal_legate.runtime.threads import on_main_thread
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.printing import schedule_text
from distal_legate.storage.packed.arrangement import arrangement_of, is_arranged


def cost(nest: Nest, tensors: Sequence[Any], network: Network) -> Cost:
    nest = current(nest, tensors)
    if nest.statement.is_sparse:
        return Sources(nest, [x.contents for x in tensors]).cost(network)
    if any(map(is_arranged, nest.statement.operands)):
        return arranged_cost(nest, network)
    return cost_of(lower(nest), network)


class Compiled:
    """Call it to run the statement on the values that its tensors then have."""

    def __init__(self, nest: Nest, tensors: Sequence[Any], tune: int) -> None:
        self._tensors, self._tune = tensors, tune
        self._nest = current(nest, tensors)
        self._run = kernel_of(self._nest, tune)

    @on_main_thread
    def __call__(self) -> None:
        """Launches and returns, unless a symmetry must be checked or a new pattern counted."""
        if (nest := current(self._nest, self._tensors)) is not self._nest:
            self._nest, self._run = nest, kernel_of(nest, self._tune)
        self._run(*(tensor.contents for tensor in self._tensors))

    def __repr__(self) -> str:
        return schedule_text(self._nest)


def kernel_of(nest: Nest, tune: int = 0) -> Kernel:
    """The compiled nest. Call it on the main thread, as `kernel(*contents)`, one for each slot."""
    if not (nest.statement.is_sparse or any(map(is_arranged, nest.statement.operands))):
        return DenseKernel(nest, tune)
    gpus.check(kind_of(nest), config.hardware(), nest.method)
    if copies := unpacked(nest):
        return partial(_run_on_dense_copies, copies, tune)
    return SparseKernel(nest) if nest.statement.is_sparse else arranged_kernel(nest, tune)


def _run_on_dense_copies(copies: Unpacked, tune: int, *contents: Contents) -> None:
    statement, plain = copies.nest.statement, list(contents)
    for slot, before in copies.before.items():
        operand = statement.operands[slot]
        plain[slot] = Contents(operand.shape, operand.dtype, arrangement_of(operand).layout)
        if before:
            kernel_of(before, tune)(plain[slot], contents[slot])
    if statement.snapshot is not None:
        plain[statement.snapshot] = plain[TARGET]
    kernel_of(copies.nest, tune)(*plain)
    if copies.after:
        kernel_of(copies.after, tune)(contents[TARGET], plain[TARGET])
