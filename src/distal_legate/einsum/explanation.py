"""What `explain` returns."""

from collections.abc import Sequence
from functools import cached_property
from textwrap import indent
from typing import Any

import numpy as np

from distal_legate.compiler import processors
from distal_legate.compiler.graph.templates import Placeholder
from distal_legate.compiler.schedule import Schedule
from distal_legate.einsum.binding import result_shape
from distal_legate.einsum.operands import is_sparse
from distal_legate.einsum.problem import Problem
from distal_legate.einsum.sparse import held, sparse_products
from distal_legate.einsum.steps import schedules_of, symmetry_of
from distal_legate.leaves.dense.methods import ranked
from distal_legate.leaves.dense.product import contraction_of_layouts
from distal_legate.leaves.gpu.gemms import described
from distal_legate.leaves.leaf import memory_order
from distal_legate.notation.dtypes import working_dtype
from distal_legate.notation.index import printable
from distal_legate.notation.machine import Machine
from distal_legate.notation.statement import TARGET, Use
from distal_legate.planning import devices
from distal_legate.planning.cost import Cost, in_sequence
from distal_legate.planning.iterations import iterations
from distal_legate.planning.network import Network
from distal_legate.planning.packed.frame import PackedFrame
from distal_legate.planning.packed.frames import packed_frame
from distal_legate.runtime import config
from distal_legate.scheduling.substitution import CUPYNUMERIC
from distal_legate.storage.packed.arrangement import is_arranged
from distal_legate.tensor.creation import zeros
from distal_legate.tensor.tensor import Tensor


class Explanation:
    """How an einsum would run. It prints as its statements, with their loops, leaves and costs."""

    def __init__(
        self, problem: Problem, operands: Sequence[Any], out: Any, machine: Machine | None
    ) -> None:
        self._out = out if isinstance(out, Tensor) else None
        self._problem, self._operands, self._machine = problem, operands, machine
        if any(map(is_sparse, (*operands, out))):
            self._planned = self.schedules
        else:
            result = _stand_in(self.result, "out")
            self._planned = schedules_of(problem, _named(operands), result, machine, Placeholder)

    @cached_property
    def result(self) -> Tensor:
        """The tensor that the last of `schedules` writes."""
        if self._out is not None:
            return self._out
        if any(map(is_sparse, self._operands)):
            return self.schedules[-1].tensors[TARGET]
        symmetry = symmetry_of(self._problem, _named(self._operands))
        return zeros(
            result_shape(self._problem), self._problem.dtype, name="out", symmetry=symmetry
        )

    @cached_property
    def schedules(self) -> list[Schedule]:
        """To edit, and to compile and run in order. Operands that are not tensors are copied."""
        tensors = held(self._operands, may_borrow=False)
        if any(tensor is not None and tensor.format for tensor in (*tensors, self._out)):
            return [
                x.schedule(self._machine)
                for x in sparse_products(self._problem, tensors, self._out)
            ]
        return schedules_of(self._problem, tensors, self.result, self._machine, zeros)

    def cost(self, network: Network | None = None) -> Cost:
        """Of all statements together."""
        return in_sequence([schedule.cost(network) for schedule in self._planned])

    def __repr__(self) -> str:
        is_dense = not any(schedule.nest.statement.is_sparse for schedule in self._planned)
        lines, unknown = [f"order: {list(self._problem.path)}"] * is_dense, list[Tensor]()
        for number, schedule in enumerate(self._planned, start=1):
            nest, (target, *sources) = schedule.nest, schedule.tensors
            details = [f"grid: {' x '.join(map(str, nest.grid))}", str(schedule)]
            details += _leaves(schedule)
            if waits := [x.name for x in sources if any(x is one for one in unknown)]:
                details += [f"grid and cost: not known until {waits[0]} has its pattern"]
            else:
                details += [f"cost: {schedule.cost()}"]
            unknown += [target] * bool(target.format)
            lines += [f"step {number}: {nest.statement}", indent("\n".join(details), "  ")]
        return printable("\n".join(lines))


def _stand_in(x: Any, name: str) -> Placeholder:
    if isinstance(x, Tensor):
        return Placeholder(x.shape, x.dtype, x.distribution, x.name or name, None, x.symmetry)
    return Placeholder(x.shape, np.dtype(x.dtype), None, name)


def _named(operands: Sequence[Any]) -> list[Placeholder]:
    """Under names that stay the same from one statement to the next."""
    named: dict[int, Placeholder] = {}
    for number, x in enumerate(operands):
        named.setdefault(id(x), _stand_in(x, f"X{number}"))
    return [named[id(x)] for x in operands]


def _leaves(schedule: Schedule) -> list[str]:
    """The kernel that the model picks for each product on the first point, for C-order operands."""
    statement = schedule.nest.statement
    if statement.is_sparse:
        return processors.described(schedule.nest, schedule.tensors, config.hardware())
    if any(map(is_arranged, statement.operands)):
        if isinstance(frame := packed_frame(schedule.nest), PackedFrame):
            lines = processors.described(schedule.nest, schedule.tensors, config.hardware())
            return [*lines, "leaf: the dense leaves, with blocks unpacked as they are needed"]
        return _leaves(Schedule(frame.nest, frame.nest.statement.operands))
    block = {index: int(r.size[0]) for index, r in iterations(schedule.nest, 1).ranges.items()}
    dtype = working_dtype(statement.dtype)
    nest = devices.with_default_leaf(schedule.nest, config.hardware())
    on_gpus = devices.uses_gpus(nest, config.hardware())

    def layout(source: Any) -> tuple[tuple[Any, ...], ...]:
        axes, stored = source.indices, block
        if isinstance(source, Use):
            axes, stored = source.axes, statement.extents
        elif not on_gpus:
            uses = (f.source for t in source.terms for f in t.factors if isinstance(f.source, Use))
            axes = tuple(memory_order(source, {use: layout(use)[2] for use in uses}))
        strides = np.cumprod([dtype.itemsize, *(stored[index] for index in axes[:0:-1])])[::-1]
        return axes, tuple(block[index] for index in axes), tuple(strides.tolist()[: len(axes)])

    lines = processors.described(schedule.nest, schedule.tensors, config.hardware())
    for term, into, _ in statement.products():
        layouts = tuple(map(layout, (into, *(factor.source for factor in term.factors))))
        if on_gpus:
            leaf = "cuPyNumeric" if nest.method == CUPYNUMERIC else described(dtype, layouts)
        else:
            leaf = ranked(contraction_of_layouts(dtype, layouts, may_stream=True))[0].description
        lines.append(f"leaf for {statement.name_of(into)}: {leaf}")
    return lines
