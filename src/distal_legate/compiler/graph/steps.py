"""Steps: the scheduled statements of a program, with the values that each reads and writes."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from distal_legate.compiler.addressed import Addressed
from distal_legate.compiler.automatic.commands import distributed
from distal_legate.compiler.automatic.scheduler import scheduled_for
from distal_legate.compiler.compilation import kernel_of
from distal_legate.compiler.graph import whereabouts
from distal_legate.compiler.graph.grouping import Group
from distal_legate.compiler.graph.operations import Operation, Place, Program, lives_on_host
from distal_legate.compiler.graph.signatures import Signature
from distal_legate.compiler.graph.whereabouts import Lying
from distal_legate.compiler.kernel import FixedKernel
from distal_legate.compiler.schedule import Schedule
from distal_legate.compiler.sparse.patterns import sparse_slots
from distal_legate.compiler.sparse.whole.resident import ResidentSum
from distal_legate.leaves.fused import Fused
from distal_legate.notation.calls import all_uses
from distal_legate.notation.statement import Factor, Operand, Statement, Term
from distal_legate.planning.launches import Mode
from distal_legate.runtime import timeline
from distal_legate.runtime.contents import Contents
from distal_legate.runtime.failures import Failure
from distal_legate.runtime.viewed import Viewed
from distal_legate.scheduling.nest import Nest
from distal_legate.storage.hardware import Hardware
from distal_legate.storage.homes import home_of
from distal_legate.storage.views import View

_MOST_KERNELS = 16


class Output(NamedTuple):
    value: int
    signature: Signature
    #: The value whose memory it takes over, if any.
    donor: int | None
    #: Whether new memory need not be zeroed, though only a part of it is written.
    is_blank: bool


@dataclass(frozen=True, eq=False)
class _Bound:
    """What the scheduler asks of a tensor."""

    contents: Any
    format: Any
    name: str
    shape: tuple[int, ...]

    @property
    def nnz(self) -> int:
        return int(self.contents.nnz)


@dataclass(eq=False)
class Step:
    #: Scheduled already, if it is a group's in one process.
    nest: Nest
    #: For each slot.
    places: list[Place]
    #: What it is planned for. If that is direct, it runs at once on addresses.
    hardware: Hardware
    #: For each slot: its shape, strides and type.
    layouts: list[View]
    #: For each slot, that of the value which it is all of or a part of.
    signatures: list[Signature]
    #: The slots whose values it is planned around, wherever they lie. None has in one process.
    followed: list[int]
    outputs: list[Output] = field(default_factory=list)
    #: The values that it reads, and those that nothing needs after it.
    reads: list[int] = field(default_factory=list)
    frees: list[int] = field(default_factory=list)
    #: Those that have run, by where the values lay.
    _kernels: dict[Lying, Any] = field(default_factory=dict)

    def run(self, values: list[Any]) -> None:
        for value, signature, donor, is_blank in self.outputs:
            old = None if donor is None else values[donor]
            values[value] = signature.new_contents() if old is None or type(old) is Failure else old
            if old is None and 0 in self.followed and self.places[0].part:
                self._place(values, is_blank=is_blank)
            elif is_blank and self.hardware.is_one_memory:
                values[value].address(Mode.WRITE)
            elif is_blank and self.hardware.ranks == 1:
                values[value].store(overwritten=True)
        lying = self._lying(values) if self.followed else ()
        kernel = (known := self._kernels.get(lying)) or self._compiled(lying)
        kernel(*[_operand(values[value], part) for value, part in self.places])
        if known is None:
            if len(self._kernels) > _MOST_KERNELS:
                self._kernels.clear()
            self._kernels[lying] = kernel

    @property
    def addressed(self) -> Addressed | None:
        """What has run it, if that is one program in one memory."""
        kernel = self._kernels.get(())
        return kernel.lowered.addressed if isinstance(kernel, FixedKernel) else None

    def schedule(self, contents: Sequence[Any] = (), lying: Lying = ()) -> Schedule:
        """That of a sparse statement follows its tensors' patterns."""
        tensors: Sequence[Any] = self.nest.statement.operands
        if self.nest.statement.is_sparse:
            pairs = zip(contents, tensors, strict=True)
            tensors = [_Bound(one, o.format, o.name, o.shape) for one, o in pairs]
        if isinstance(self.nest.method, Fused) and self.hardware.ranks == 1:
            return Schedule(self.nest, tensors)
        layouts = {
            n: whereabouts.layout_at(self.places[n], self.signatures[n], lying[n], self.hardware)
            for n in (self.followed if lying else ())
        }
        nest = whereabouts.placed(self.nest, layouts)
        return scheduled_for(Schedule(nest, tensors), self.hardware)

    def _lying(self, values: Sequence[Any]) -> Lying:
        return tuple(
            [
                whereabouts.layout_of(values[value]) if slot in self.followed else None
                for slot, (value, _) in enumerate(self.places)
            ]
        )

    def _place(self, values: Sequence[Any], *, is_blank: bool) -> None:
        """Give a store to a new target, of which a part is written."""
        target = values[self.places[0].value]
        layout = whereabouts.inherited(self.signatures[0], self.signatures, self._lying(values))
        target.store(layout and home_of(layout, target.shape), overwritten=is_blank)

    def _compiled(self, lying: Lying) -> Any:
        if not self.nest.statement.is_sparse:
            return kernel_of(self.schedule((), lying).nest, self.hardware)
        slots, last = sparse_slots(self.nest.statement), list[Any]([None, None])
        unplanned = self._resident_sum()

        def run(*contents: Any) -> None:
            if unplanned and not timeline.is_on() and unplanned.run(contents):
                return
            patterns = [weakref.ref(contents[slot].pattern) for slot in slots]
            if patterns != last[0]:
                last[:] = patterns, kernel_of(self.schedule(contents, lying).nest, self.hardware)
            last[1](*contents)

        return run

    def _resident_sum(self) -> ResidentSum | None:
        is_usual = self.hardware.is_one_memory and self.nest.method is None
        if not (is_usual and all(x.is_plain or x.format for x in self.signatures)):
            return None
        given = self.nest.statement, self.layouts
        return ResidentSum(*given, self.hardware) if ResidentSum.suits(*given) else None


def _operand(held: Any, part: View | None) -> Any:
    if type(held) is np.ndarray:  # a number, on which the ranks have agreed
        return Contents.holding(held, is_agreed=True)
    return held if part is None else Viewed(held, part)


def step_of(program: Program, group: Group, hardware: Hardware, host_limit: int) -> Step:
    """Tensors of up to `host_limit` bytes live on the host."""
    operations = group.operations
    written = [one.target.slot for one in operations if program.result(one) in group.stored]
    made = [one.target.slot for one in operations]
    read = dict.fromkeys(use.slot for one in operations for use in one.uses if use.slot not in made)
    slots = [*written, *read]
    everything = [*slots, *(slot for slot in made if slot not in written)]
    values = [program.places[slot].value for slot in everything]
    signatures = [program.signatures[value] for value in values]
    is_small = [
        value in program.numbers or lives_on_host(signature, host_limit)
        for value, signature in zip(values, signatures, strict=True)
    ]
    if all(is_small):  # each rank does that for itself, and no GPU does
        hardware = hardware.direct
    operands = tuple(
        _placed(operand, signatures[at], is_small[at] and everything[at] in read, hardware)
        for at, operand in enumerate(program.operands(everything))
    )
    statements = [program.statement(one, everything, operands) for one in operations]
    nest = (
        _alone(statements[0], operations[0])
        if len(operations) == 1
        else _together(statements, group, len(slots), hardware)
    )
    places = [program.places[slot] for slot in slots]
    layouts = [place.part or signatures[at].stored for at, place in enumerate(places)]
    is_replaced = len(operations) > 1 or (nest.statement.overwrites and not places[0].part)
    followed = [
        slot
        for slot in range(len(written) if is_replaced else 0, len(slots))
        if whereabouts.matters(hardware) and not is_small[slot]
    ]
    return Step(nest, places, hardware, layouts, signatures[: len(slots)], followed)


def _placed(operand: Operand, signature: Signature, is_local: bool, hardware: Hardware) -> Operand:
    if not signature.is_plain:
        return operand
    if hardware.is_one_memory:  # in one memory, it does not matter where a tile lives
        return replace(operand, distribution=None)
    return replace(operand, is_local=is_local)


def _alone(statement: Statement, operation: Operation) -> Nest:
    return replace(Nest.of(statement), method=operation.body)


def _together(statements: list[Statement], group: Group, count: int, hardware: Hardware) -> Nest:
    """To the planner, a group is one product of all that it reads, with several targets."""
    assert group.tiling is not None
    members = tuple(zip(statements, (one.body for one in group.operations), strict=True))
    leaf = Fused(members, tuple(group.tiling.tile.items()), count)
    made = {statement.target.slot for statement in statements}
    sizes, reads, targets = dict[Any, int](), dict[Any, None](), []
    for statement in statements:
        for use in (statement.target, *all_uses(statement.terms)):
            outer = leaf.outer_use(statement, use)
            if use.slot < count:
                sizes |= zip(outer.axes, map(statement.extents.get, use.axes), strict=True)  # type: ignore[arg-type]
            if use.slot not in made:
                reads[outer] = None
        if statement.target.slot < count:
            targets.append((leaf.outer_use(statement, statement.target), statement.operator))
    (target, operator), *others = targets
    sizes |= {index: statements[0].extents[index] for index in group.common}
    operands = statements[0].operands[:count]
    whole = Statement(
        operands,
        target,
        0,
        (Term(1, tuple(map(Factor, reads))),),
        tuple({index: sizes[index] for index in (*target.axes, *sizes)}.items()),
        np.dtype(operands[0].dtype),
        operator=operator,
        others=tuple(others),
        uncut=frozenset(sizes).difference(group.common),
    )
    start = Schedule(replace(Nest.of(whole), method=leaf), operands)
    cuts = group.tiling.cuts if hardware.ranks == 1 else {}  # or they follow from where values lie
    return distributed(start, tuple(cuts.items())).nest
