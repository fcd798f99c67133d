"""Costs and compiles a nest, however its tensors are stored."""

from collections.abc import Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

from distal_legate.compiler.kernel import FixedKernel, Kernel, current
from distal_legate.compiler.packed.checking import checked_cost, needs_check, run_checked
from distal_legate.compiler.sparse.kernel import SparseKernel
from distal_legate.compiler.sparse.patterns import summaries_for
from distal_legate.compiler.unpacking import Unpacked, unpacked
from distal_legate.notation.statement import TARGET
from distal_legate.planning.cost import Cost, cost_of, in_sequence
from distal_legate.planning.devices import kind_of, with_default_leaf
from distal_legate.planning.network import Network
from distal_legate.planning.plan import lower
from distal_legate.runtime import config, gpus
from distal_legate.runtime.contents import Contents
from distal_legate.scheduling.nest import Nest
from distal_legate.storage.hardware import Hardware
from distal_legate.storage.packed.arrangement import arrangement_of
from distal_legate.storage.sparse.summary import Summary


def cost(nest: Nest, tensors: Sequence[Any], network: Network) -> Cost:
    nest = current(nest, tensors)
    return nest_cost(nest, summaries_for(nest.statement, tensors), network)


def nest_cost(nest: Nest, patterns: Mapping[int, Summary], network: Network) -> Cost:
    """Of all that `kernel_of` runs for it, given the patterns of its sparse slots."""
    if copies := unpacked(nest):
        packing = [one for one in (*copies.before.values(), copies.after) if one]
        costs = [nest_cost(one, patterns, network) for one in (copies.nest, *packing)]
        return in_sequence(costs, copies.packed_bytes)
    if needs_check(nest.statement, nest.method):
        return checked_cost(nest, lambda part: cost_of(lower(part), network))
    return cost_of(lower(nest, 1, patterns), network)


def kernel_of(nest: Nest, hardware: Hardware, tune: int = 0) -> Kernel:
    """The compiled nest. Call it as `kernel(*contents)`, one for each slot."""
    present = config.hardware()
    gpus.check(kind_of(nest), present, with_default_leaf(nest, present).method)
    if copies := unpacked(nest):
        return _OnDenseCopies(copies, hardware, tune)
    if needs_check(nest.statement, nest.method):
        return partial(_run_checked, nest, hardware, tune)
    if nest.statement.is_sparse:
        return SparseKernel(nest, hardware)
    return FixedKernel(nest, hardware, tune)


def _run_checked(nest: Nest, hardware: Hardware, tune: int, *contents: Contents) -> None:
    def run(part: Nest, tensors: Sequence[Any]) -> None:
        FixedKernel(part, hardware, tune)(*(tensor.contents for tensor in tensors))

    run_checked(nest, [SimpleNamespace(contents=one) for one in contents], run)


class _OnDenseCopies:
    def __init__(self, copies: Unpacked, hardware: Hardware, tune: int) -> None:
        compiled = partial(kernel_of, hardware=hardware, tune=tune)
        self._statement, self._main = copies.nest.statement, compiled(copies.nest)
        self._before = {slot: one and compiled(one) for slot, one in copies.before.items()}
        self._after = copies.after and compiled(copies.after)

    def __call__(self, *contents: Contents) -> None:
        plain = list(contents)
        for slot, before in self._before.items():
            operand = self._statement.operands[slot]
            plain[slot] = Contents(operand.shape, operand.dtype, arrangement_of(operand).layout)
            if before:
                before(plain[slot], contents[slot])
        if self._statement.snapshot is not None:
            plain[self._statement.snapshot] = plain[TARGET]
        self._main(*plain)
        if self._after:
            self._after(contents[TARGET], plain[TARGET])
