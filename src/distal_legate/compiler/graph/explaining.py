"""What `explain` returns for a tensor: the program that would compute it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from textwrap import indent
from typing import Any

from distal_legate.compiler.automatic.estimates import Estimator
from distal_legate.compiler.compilation import nest_cost
from distal_legate.compiler.graph import recording, whereabouts
from distal_legate.compiler.graph.compiling import compiled
from distal_legate.compiler.graph.operations import Program, lives_on_host
from distal_legate.compiler.graph.running import lying_of, setting_for
from distal_legate.compiler.graph.steps import Step
from distal_legate.compiler.graph.variables import Variable
from distal_legate.compiler.graph.whereabouts import Lying
from distal_legate.compiler.sparse.patterns import sparse_slots, summaries_of
from distal_legate.leaves.fused import Fused
from distal_legate.notation.index import listed, printable
from distal_legate.planning.cost import Cost, in_sequence
from distal_legate.planning.frame import Frame
from distal_legate.planning.network import Network
from distal_legate.runtime.threads import one_at_a_time
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.printing import schedule_text

_NO_COST = Cost(0, 0, 0, 0, 0.0, 0)


class PendingProgram:
    """The recorded work that a tensor is waiting for, as it would run if it were read now.

    It prints as its steps, each with what was fused into it, its schedule and its cost.
    """

    def __init__(self, variable: Variable, name: str | None) -> None:
        self._operations, self._steps, self._values = 0, list[Step](), list[Any]()
        #: The scheduled nest of each step, unless it waits for a sparse result's pattern.
        self._nests: dict[Step, Nest] = {}
        self._host_limit = -1
        if variable.contents is None and variable.failure is None:
            self._compile(variable, name)

    def __len__(self) -> int:
        """The number of steps."""
        return len(self._steps)

    def cost(self, network: Network | None = None) -> Cost:
        """Of all steps together, less those that wait for a sparse result's pattern."""
        costs = [self._cost(step, network or Network()) for step in self._nests]
        return in_sequence(costs) if costs else _NO_COST

    def __repr__(self) -> str:
        if not self._steps:
            return "Nothing is pending: the tensor has its values."
        lines = [f"{_counted(self._operations, 'operation')} in {_counted(len(self), 'step')}"]
        for number, step in enumerate(self._steps, start=1):
            heading, *details = self._lines(step)
            lines += [f"step {number}: {heading}", indent("\n".join(details), "  ")]
        return printable("\n".join(lines))

    @one_at_a_time
    def _compile(self, variable: Variable, name: str | None) -> None:
        graph, wanted = recording.pending_graph(), variable.number
        program = Program.of([entry for entry, _, _ in graph.rows], graph.holders())
        program.names[wanted] = name or "out"
        for value, (entry, contents, _) in enumerate(graph.rows):
            if value in program.numbers:
                program.names[value] = f"{contents.item():.6g}"
            else:
                program.names.setdefault(value, f"{'T' if type(entry) is tuple else 'X'}{value}")
        hardware, self._host_limit = setting_for(graph)
        lying = dict(lying_of(graph, hardware))
        executable = compiled(program, set(), hardware, self._host_limit, lying)
        self._values = [contents for _, contents, _ in graph.rows] + [None] * executable.added
        self._steps = _needed(executable.steps, executable.same.get(wanted, wanted))
        self._operations = len(graph.ancestors([wanted], ())[0])
        for step in filter(self._is_known, self._steps):
            self._schedule(step, lying)

    def _schedule(self, step: Step, lying: dict[int, Any]) -> None:
        """From where its values will lie. `lying` then has those that it places."""

        def own() -> Lying:
            return tuple(lying.get(value) for value, _ in step.places)

        for value, signature, donor, _ in step.outputs:
            is_new = donor is None and step.places[0].part
            inherited = whereabouts.inherited(signature, step.signatures, own()) if is_new else None
            lying[value] = inherited if donor is None else lying.get(donor)
        nest = self._nests[step] = step.schedule(self._contents(step), own()).nest
        if whereabouts.matters(step.hardware):
            frame = Frame(nest)
            for slot, (value, part) in enumerate(step.places):
                is_free = slot not in step.followed or not lying.get(value)
                if is_free and not part and step.signatures[slot].is_plain:
                    lying[value] = frame.home(slot).layout

    def _lines(self, step: Step) -> Iterator[str]:
        statement, leaf = step.nest.statement, step.nest.method
        if step not in self._nests:
            yield from (
                str(statement),
                "schedule and cost: not known until its operands have patterns",
            )
            return
        nest = self._nests[step]
        if isinstance(leaf, Fused):
            tile = listed(f"{index} = {extent}" for index, extent in leaf.tile)
            yield f"{len(leaf.members)} statements, fused in tiles of {tile}"
            for member, _ in leaf.members:
                yield f"{member}{'' if member.target.slot < leaf.passing else '  (not stored)'}"
        else:
            yield str(statement)
        yield f"grid: {' x '.join(map(str, nest.grid))}"
        yield (
            schedule_text(nest)
            if not isinstance(leaf, Fused)
            else f"distributed: {listed(nest.relations) or 'nothing'}"
        )
        yield f"cost: {self._cost(step, Network())}"

    def _contents(self, step: Step) -> list[Any]:
        return [self._values[value] for value, _ in step.places]

    def _is_known(self, step: Step) -> bool:
        contents = self._contents(step)
        return all(contents[slot] is not None for slot in sparse_slots(step.nest.statement))

    def _cost(self, step: Step, network: Network) -> Cost:
        nest = self._nests[step]
        cost = nest_cost(nest, summaries_of(nest.statement, self._contents(step)), network)
        small = [x.signature for x in step.outputs if lives_on_host(x.signature, self._host_limit)]
        shared = sum(x.nbytes for x in small) * (step.hardware.ranks - 1)  # every rank gets those
        cost = replace(cost, bytes_moved=cost.bytes_moved + shared)
        if not isinstance(nest.method, Fused):
            return cost
        flops = sum(Estimator(member).flops({}) for member, _ in nest.method.members)
        most = -(-flops // math.prod(nest.grid))
        seconds = max(
            cost.seconds + (most - cost.peak_flops) / network.flop_rate, most / network.flop_rate
        )
        return replace(cost, flops=flops, peak_flops=most, seconds=seconds)


def _needed(steps: Sequence[Step], value: int) -> list[Step]:
    wanted, found = {value}, []
    for step in reversed(steps):
        if any(output.value in wanted for output in step.outputs):
            wanted.update(step.reads)
            found.append(step)
    return found[::-1]


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
