"""From a recorded graph to its steps: the passes in order, and the reuse of memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from distal_legate.compiler.graph import simplifying
from distal_legate.compiler.graph.batches import Batch, batches_of
from distal_legate.compiler.graph.grouping import Group, grouped
from distal_legate.compiler.graph.inlining import inline
from distal_legate.compiler.graph.operations import Operation, Program, lives_on_host
from distal_legate.compiler.graph.signatures import Signature
from distal_legate.compiler.graph.steps import Output, Step, step_of
from distal_legate.compiler.graph.updating import settle_updates
from distal_legate.notation.distribution import Layout
from distal_legate.runtime import timeline
from distal_legate.storage.hardware import Hardware
from distal_legate.storage.homes import home_of
from distal_legate.storage.shares import shares_of


@dataclass(eq=False)
class Executable:
    steps: list[Step]
    host_limit: int
    #: The values that the passes added, past the graph's own.
    added: int
    #: The live values that lie where another does.
    same: dict[int, int]
    #: The inputs that no step reads or takes the memory of, and that nothing holds.
    unused: list[int]
    _runs: int = 0
    _batches: dict[int, Batch] = field(default_factory=dict)

    def batches(self, values: Sequence[Any]) -> dict[int, Batch]:
        """For a run that starts from these values. They pay only if it is repeated."""
        if timeline.is_on():
            return {}
        self._runs += 1
        if self._runs == 2:
            self._batches = batches_of(self.steps, values, self.host_limit)
        return self._batches


@lru_cache(maxsize=512)
def executable_of(
    entries: tuple[Any, ...],
    live: tuple[int, ...],
    pinned: tuple[int, ...],
    hardware: Hardware,
    host_limit: int,
    lying: tuple[tuple[int, Layout], ...] = (),
) -> Executable:
    """It is cached by the graph's structure, so a loop is compiled once."""
    return compiled(Program.of(entries, live), set(pinned), hardware, host_limit, dict(lying))


def compiled(
    program: Program,
    pinned: set[int],
    hardware: Hardware,
    host_limit: int,
    lying: Mapping[int, Layout],
) -> Executable:
    """`lying` has the inputs that are spread over several ranks."""
    count = len(program.signatures)
    if hardware.ranks > 1 and not all(_has_shares(one, hardware) for one in program.signatures):
        hardware = replace(hardware, is_direct=False)
    simplifying.drop_unread(program)
    simplifying.share_equal(program)
    inline(program)
    settle_updates(program, pinned, may_alias=hardware.is_direct)
    groups = grouped(program, hardware, host_limit, lying)
    steps = [step_of(program, group, hardware, host_limit) for group in groups]
    last = _reuse_memory(program, groups, steps, host_limit)
    unused = [value for value in range(count) if value not in last and value not in program.live]
    return Executable(steps, host_limit, len(program.signatures) - count, program.same, unused)


def _has_shares(signature: Signature, hardware: Hardware) -> bool:
    """Legion keeps track of ranks that have scattered tiles."""
    if signature.format or not signature.nbytes or not (layout := signature.arrangement.layout):
        return True
    return shares_of(home_of(layout, signature.stored.shape), hardware) is not None


def _reuse_memory(
    program: Program, groups: Sequence[Group], steps: Sequence[Step], host_limit: int
) -> dict[int, int]:
    """Give each result the memory of a value that ends there, if one can. Returns those ends."""
    last: dict[int, int] = {}
    for at, (group, step) in enumerate(zip(groups, steps, strict=True)):
        made = {program.result(one) for one in group.operations}
        step.reads = sorted({v for one in group.operations for v in program.reads(one)} - made)
        last |= dict.fromkeys((*step.reads, *group.stored), at)
    given: set[int] = set()
    for at, (group, step) in enumerate(zip(groups, steps, strict=True)):
        for number, operation in enumerate(group.operations):
            if (value := program.result(operation)) not in group.stored:
                continue
            signature, donor = program.signatures[value], operation.old
            if not operation.updates:
                ending = [v for v in step.reads if last[v] == at and step.hardware.is_direct]
                options = [v for v in ending if _may_overwrite(program, group, number, v)]
                # The tensor's own store, or a sparse one's pattern, saves making another.
                if (
                    donor is not None
                    and last.get(donor, -1) < at
                    and not lives_on_host(signature, host_limit)
                ):
                    options.append(donor)
                free = (
                    v
                    for v in options
                    if v not in program.live and v not in given and v not in program.numbers
                )
                donor = next((v for v in free if program.signatures[v] is signature), None)
            if donor is not None:
                given.add(donor)
                last[donor] = at
            may_be_blank = step.hardware.is_direct or step.hardware.ranks == 1
            is_blank = operation.is_completed and not operation.updates and may_be_blank
            step.outputs.append(Output(value, signature, donor, is_blank))
    for value, at in last.items():
        if value not in program.live:
            steps[at].frees.append(value)
    return last


def _may_overwrite(program: Program, group: Group, number: int, value: int) -> bool:
    """Whether a member can write each element just after the last read of that very element."""
    writer: Operation = group.operations[number]
    target = writer.target
    if not (
        program.is_plain(writer) and program.is_whole(target) and target.axes == target.indices
    ):
        return False
    cut = set(group.common) if len(group.members) > 1 else set()
    for at, operation in enumerate(group.operations):
        for use in (use for use in operation.uses if program.value_of(use) == value):
            pairs = zip(use.axes, target.axes, strict=False)
            is_aligned = program.is_whole(use) and all(a == b for a, b in pairs if {a, b} & cut)
            if at > number or not is_aligned or not cut <= set(target.axes):
                return False
            if at == number and not (writer.is_elementwise and use.axes == target.axes):
                return False
    return True
