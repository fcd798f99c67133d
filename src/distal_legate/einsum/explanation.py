"""What `explain` returns."""

from collections.abc import Sequence
from functools import cached_property
from textwrap import indent
from typing import Any

import numpy as np

from distal_legate.creation import tensor, zeros
from distal_legate.einsum.problem import Problem
from distal_legate.einsum.steps import Placeholder, schedules_of
from distal_legate.kernels.arrays.gemms import described
from distal_legate.kernels.methods import ranked
from distal_legate.kernels.product import contraction_of_layouts
from distal_legate.notation.dtypes import working_dtype
from distal_legate.notation.machine import Machine
from distal_legate.notation.statement import Temporary, Use
from distal_legate.planning import devices
from distal_legate.planning.cost import Cost
from distal_legate.planning.iterations import iterations
from distal_legate.planning.network import Network
from distal_legate.runtime import access
from distal_legate.schedule import Schedule
from distal_legate.tensor import Tensor


class Explanation:
    """How an einsum would run. It prints as its statements, with their loops, leaves and costs."""

    def __init__(
        self, problem: Problem, operands: Sequence[Any], out: Any, machine: Machine | None
    ) -> None:
        self._out = out if isinstance(out, Tensor) else None
        self._problem, self._operands, self._machine = problem, operands, machine
        self._shape = tuple(problem.sizes[label] for label in problem.output)
        stand_ins = {
            id(x): x if isinstance(x, Tensor) else Placeholder(x.shape, np.dtype(x.dtype))
            for x in operands
        }
        named = _named([stand_ins[id(x)] for x in operands])
        result = Placeholder(
            self._shape, self.result.dtype, self.result.distribution, self.result.name
        )
        self._planned = schedules_of(problem, named, result, machine, Placeholder)

    @cached_property
    def result(self) -> Tensor:
        """The tensor that the last of `schedules` writes."""
        return (
            zeros(self._shape, self._problem.dtype, name="out") if self._out is None else self._out
        )

    @cached_property
    def schedules(self) -> list[Schedule]:
        """To edit, and to compile and run in order. Operands that are not tensors are copied."""
        held = [x if isinstance(x, Tensor) else tensor(x) for x in self._operands]
        return schedules_of(self._problem, held, self.result, self._machine, zeros)

    def cost(self, network: Network | None = None) -> Cost:
        """Of all statements together."""
        costs = [schedule.cost(network) for schedule in self._planned]
        totals = {name: sum(vars(cost)[name] for cost in costs) for name in vars(costs[0])}
        return Cost(**totals | {"peak_bytes": max(cost.peak_bytes for cost in costs)})

    def __repr__(self) -> str:
        lines = [f"order: {list(self._problem.path)}"]
        for number, schedule in enumerate(self._planned, start=1):
            nest = schedule.nest
            details = [f"grid: {' x '.join(map(str, nest.grid))}", str(schedule)]
            details += [*_processors(schedule), *_leaves(schedule), f"cost: {schedule.cost()}"]
            lines += [f"step {number}: {nest.statement}", indent("\n".join(details), "  ")]
        return "\n".join(lines)


def _named(operands: Sequence[Any]) -> list[Placeholder]:
    """Under names that stay the same from one statement to the next."""
    named: dict[int, Placeholder] = {}
    for number, x in enumerate(operands):
        named.setdefault(
            id(x), Placeholder(x.shape, x.dtype, x.distribution, x.name or f"X{number}")
        )
    return [named[id(x)] for x in operands]


def _processors(schedule: Schedule) -> list[str]:
    """Which kind, unless CPUs are all that there is and all that was asked for."""
    nest, hardware = schedule.nest, access.hardware()
    if not devices.uses_gpus(nest, hardware):
        why = "" if hardware.has_cupy else ", since CuPy is not installed"
        return [f"processors: CPUs{why}"] if hardware.gpus else []
    if not hardware.gpus:
        return ["processors: GPUs, of which this process has none"]
    program = devices.for_gpus(nest, hardware)[1]
    streams = not all(launch.on_gpus for launch in program.launches)
    size = program.demand.size if program.demand else 0
    return [
        f"processors: GPUs, {size:.4g} bytes on the fullest{', streamed from the host' * streams}"
    ]


def _leaves(schedule: Schedule) -> list[str]:
    """The kernel that the model picks for each product on the first point, for C-order operands."""
    statement = schedule.nest.statement
    block = {index: int(r.size[0]) for index, r in iterations(schedule.nest, 1).ranges.items()}
    dtype = working_dtype(statement.dtype)

    def layout(source: Use | Temporary) -> tuple[tuple[Any, ...], ...]:
        axes = source.axes if isinstance(source, Use) else source.indices
        stored = statement.extents if isinstance(source, Use) else block
        strides = np.cumprod([dtype.itemsize, *(stored[index] for index in axes[:0:-1])])[::-1]
        return axes, tuple(block[index] for index in axes), tuple(strides.tolist()[: len(axes)])

    lines = []
    for term, into, _ in statement.products():
        layouts = tuple(map(layout, (into, *(factor.source for factor in term.factors))))
        if devices.uses_gpus(schedule.nest, access.hardware()):
            leaf = described(dtype, layouts)
        else:
            leaf = ranked(contraction_of_layouts(dtype, layouts, may_stream=True))[0].description
        lines.append(f"leaf for {statement.name_of(into)}: {leaf}")
    return lines
