"""Costs and runs a schedule, however its tensors are stored at the time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from distal_legate.compiler.kernel import Kernel, current
from distal_legate.compiler.packed.kernel import arranged_cost, arranged_kernel
from distal_legate.compiler.sparse.kernel import SparseKernel
from distal_legate.compiler.sparse.sources import Sources
from distal_legate.notation.statement import TARGET
from distal_legate.planning.cost import Cost, cost_of
from distal_legate.planning.devices import kind_of
from distal_legate.planning.network import Network
from distal_legate.planning.plan import lower
from distal_legate.runtime import config, gpus
from distal_legate.runtime.threads import on_main_thread
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.printing import schedule_text
from distal_legate.storage.packed.arrangement import is_arranged


def cost(nest: Nest, tensors: Sequence[Any], network: Network) -> Cost:
    nest = current(nest, tensors)
    if nest.statement.is_sparse:
        return Sources(nest, tensors).cost(network)
    if any(map(is_arranged, nest.statement.operands)):
        return arranged_cost(nest, network)
    return cost_of(lower(nest), network)


class Compiled:
    """Call it to run the statement on the values that its tensors then have."""

    def __init__(self, nest: Nest, tensors: Sequence[Any], tune: int) -> None:
        self._tensors, self._tune = tensors, tune
        self._nest = current(nest, tensors)
        self._run = _kernel(self._nest, tensors, tune)

    @on_main_thread
    def __call__(self) -> None:
        """Launches and returns, unless a symmetry must be checked or a new pattern counted."""
        if (nest := current(self._nest, self._tensors)) is not self._nest:
            self._nest, self._run = nest, _kernel(nest, self._tensors, self._tune)
        self._run()

    def __repr__(self) -> str:
        return schedule_text(self._nest)


def _kernel(nest: Nest, tensors: Sequence[Any], tune: int) -> Callable[[], None]:
    is_plain = not any(map(is_arranged, nest.statement.operands))
    if is_plain and not nest.statement.is_sparse:
        return Kernel(nest, tensors, tune)
    gpus.check(kind_of(nest), config.hardware(), nest.method)
    if is_plain:
        return SparseKernel(nest, tensors)
    if nest.statement.is_sparse:
        return partial(_run_on_dense_copies, nest, tensors)
    return arranged_kernel(nest, tensors, tune)


def _run_on_dense_copies(nest: Nest, tensors: Sequence[Any]) -> None:
    """Stored coordinates locate into a dense tensor, which must be in its natural order."""
    copies = {id(x): x for x in tensors if is_arranged(x)}
    copies = {key: x.dense() for key, x in copies.items()}
    plain = [copies.get(id(x), x) for x in tensors]
    operands = tuple(replace(operand, symmetry=()) for operand in nest.statement.operands)
    statement = replace(nest.statement, operands=operands, unproven=())
    SparseKernel(current(replace(nest, statement=statement), plain), plain)()
    tensors[TARGET][...] = plain[TARGET]
