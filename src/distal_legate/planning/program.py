"""Turns a plan into launches for the processors at hand."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from distal_legate.notation.statement import TARGET
from distal_legate.planning import placement
from distal_legate.planning.claims import demand_of
from distal_legate.planning.devices import Device
from distal_legate.planning.flows import Flow, WrittenFlow
from distal_legate.planning.frame import Route
from distal_legate.planning.joining import joined
from distal_legate.planning.launches import Buffer, Launch, Mode, Moves, Program
from distal_legate.planning.plan import Plan, StoredArray
from distal_legate.planning.reading import Reader, direct_route_of, route_of
from distal_legate.planning.sparse.list_reading import ListReader
from distal_legate.planning.sparse.listing import ListedFlow
from distal_legate.planning.writing import Writer, is_in_place, is_sent_home
from distal_legate.storage.boxes import Boxes, Ints, Mask

#: A store has six axes, and the last of the workspace is its bytes.
_MOST_SLOT_AXES = 5


def program_of(plan: Plan, device: Device) -> Program:
    """Steps between which nothing moves from one memory to another run as one launch."""
    program = Program([_buffer(plan, array) for array in plan.arrays])
    if len(plan.writes[0].needs.point):
        _Launching(plan, device, program).run()
    return program


def needs_snapshot(plan: Plan, in_place: bool) -> bool:
    """Whether the target would change while the right side still has to read it."""
    own = plan.writes[0]
    is_read = any(flow.array == plan.statement.snapshot for flow in plan.reads)
    return is_read and not own.is_widened and (in_place or own.period < plan.steps)


def _buffer(plan: Plan, array: StoredArray) -> Buffer:
    operand = plan.statement.operands[array.slot]
    shape = array.home.shape if operand.format else operand.shape or (1,)
    return Buffer(shape, array.dtype, operand.is_local and not operand.shape, bool(operand.format))


class _Launching:
    def __init__(self, plan: Plan, device: Device, program: Program) -> None:
        self._plan, self._device, self._program = plan, device, program
        self._is_apart = device.memories.ranks > 1
        self._room = 0
        self._workspace: int | None = None
        if device.on_gpus or plan.frame.is_delegated:
            sharing = -(-plan.points // device.memories.processors)
            self._room = plan.frame.room(plan.calls, device.most_room // sharing)
        #: The homes of the buffers of which points will be left with copies.
        self._strays = dict[int, Flow]()

    def run(self) -> None:
        plan, device, program = self._plan, self._device, self._program
        self._fill_copies()
        results = {flow.array: self._result(flow) for flow in plan.writes if not flow.is_carry}
        writers = [self._writer(flow, results[flow.array]) for flow in plan.writes]
        snapshot = plan.statement.snapshot
        if snapshot and needs_snapshot(plan, writers[0].in_place):
            program.scratch.append(snapshot)
            self._copy(plan.writes[0], snapshot, TARGET)
        readers = [self._reader(flow) for flow in plan.reads]
        readers += (Reader(plan, flow, flow.array, Route.WHOLE, program) for flow in plan.local)

        period = min([one.period for one in readers] + [one.period for one in writers])
        for step, rows in self._steps(readers, period):
            self._compute(step, rows, readers, writers)
            for writer in writers:
                self._move(*writer.close(step + period, not (self._is_apart or device.streams)))

        written = [flow for flow in plan.writes if not flow.is_carry]
        for flow in written:
            if flow.is_widened:
                self._copy(flow, flow.array, results[flow.array])
        self._move(*(placement.recall(flow.home, n) for n, flow in self._strays.items()))
        for flow in written if self._is_apart else ():
            self._move(*placement.replicate(flow.home, flow.array))
        if device.on_gpus or plan.frame.is_delegated:
            program.demand = demand_of(plan, program, device, self._room)

    def _fill_copies(self) -> None:
        for slot, flow in self._plan.copies.items():
            self._program.scratch.append(slot)
            launch, tiles = Launch((flow.points,)), self._plan.arrays[slot].home.tiles
            reader = Reader(self._plan, flow, flow.array, Route.WHOLE, self._program)
            source = reader.receive(launch, 0)
            launch.work.append(Moves(launch.tile_windows(slot, tiles, Mode.WRITE), source))
            self._move(launch)

    def _result(self, flow: WrittenFlow) -> int:
        """The buffer in which a target is added up."""
        if not flow.is_widened:
            return flow.array
        result = self._program.add_scratch(flow.home.shape, flow.target.dtype)
        if not flow.target.overwrites:
            self._copy(flow, result, flow.array)
        return result

    def _writer(self, flow: WrittenFlow, buffer: int) -> Writer:
        has_far = self._is_apart and bool(self._far(flow).any())
        if has_far and self._device.memories.is_direct and is_sent_home(flow):
            return Writer(self._plan, flow, buffer, True, self._program, by_epoch=True)
        in_place = is_in_place(flow, has_far) and not self._device.streams
        if has_far and flow.is_kept and not flow.is_widened:
            self._strays[flow.array] = flow
        return Writer(self._plan, flow, buffer, in_place, self._program)

    def _reader(self, flow: Flow) -> Reader:
        plan, route, buffer = self._plan, Route.WHOLE, flow.array
        is_snapshot = buffer == plan.statement.snapshot
        if is_snapshot and buffer not in self._program.scratch:
            buffer = TARGET
        is_listed = self._is_apart and not self._device.on_gpus
        if is_listed and isinstance(flow, ListedFlow) and self._far(flow).any():
            return ListReader(plan, flow, buffer, self._program)
        if self._device.streams:
            route = Route.STAGED
        elif self._is_apart and self._device.memories.is_direct:
            route = direct_route_of(plan, flow, self._far(flow))
        elif self._is_apart:
            route = route_of(plan, flow, far := self._far(flow))
            is_left = route is not Route.STAGED and far.any() and not flow.home.is_replicated
            if is_left and not (is_snapshot or plan.frame.avoids_copies):
                self._strays[buffer] = flow
        return Reader(plan, flow, buffer, route, self._program)

    def _far(self, flow: Flow) -> Mask:
        """The pieces that cross from one memory to another."""
        memory_of, pieces = self._device.memories.rank_of, flow.pieces
        return memory_of(pieces.place, flow.places) != memory_of(pieces.holder, flow.places)

    def _steps(self, readers: list[Reader], period: int) -> Iterator[tuple[int, Ints]]:
        """Each period's first step and its rows of the calls, once its sends are in the program."""

        def send(steps: list[int]) -> None:
            launch = Launch((self._plan.places,), urgent=True, label="send")
            for reader, step in zip(readers, steps, strict=True):
                reader.send(launch, step)
            if launch.work:
                self._move(launch)

        send([0] * len(readers))
        for step in range(0, self._plan.steps, period):
            # The next epoch's boxes set out first, so that they travel while this step computes.
            send([step + reader.period for reader in readers])
            yield step, np.arange(*np.searchsorted(self._plan.calls.step, [step, step + period]))

    def _compute(self, step: int, rows: Ints, readers: list[Reader], writers: list[Writer]) -> None:
        plan, frame, launch = self._plan, self._plan.frame, Launch(self._plan.grid)
        launch.on_gpus = self._device.on_gpus
        read = {reader.flow.key: reader.receive(launch, step) for reader in readers}
        written = {writer: writer.open(launch, step) for writer in writers}
        if frame.is_delegated and launch.work:  # no task can call cuPyNumeric
            self._move(replace(launch))
            launch.work = []
        workspace = None if frame.is_delegated else self._add_workspace(launch)
        for is_carry in sorted({writer.flow.is_carry for writer in writers}):
            main, *_ = own = [writer for writer in writers if writer.flow.is_carry == is_carry]
            some = (
                rows
                if len(main.flow.rows) == len(main.first)
                else np.intersect1d(rows, main.flow.rows)
            )
            calls = frame.work(
                plan.calls,
                some,
                statement=plan.statement,
                method=frame.nest.method,
                point=plan.calls.point[some],
                ranges={index: ranges.take(some) for index, ranges in plan.calls.ranges.items()},
                windows=read | {writer.flow.key: written[writer] for writer in own},
                beta=main.beta,
                first=main.first[some],
                room=self._room,
                workspace=workspace,
            )
            launch.work.append(joined(calls) if frame.is_delegated else calls)
        self._program.launches.append(launch)

    def _add_workspace(self, launch: Launch) -> int | None:
        """With an axis for each of the grid's, its slots are a tiling, and so allow one launch."""
        if not self._room:
            return None
        slots = launch.grid if len(launch.grid) <= _MOST_SLOT_AXES else (launch.points,)
        if self._workspace is None:
            self._workspace = self._program.add_scratch((*slots, self._room), np.dtype(np.uint8))
        lo = np.indices((*slots, 1)).reshape(len(slots) + 1, -1).T
        size = np.array([*(1 for _ in slots), self._room])
        return launch.add(self._workspace, Boxes(lo, lo + size), Mode.WRITE)

    def _copy(self, flow: Flow, into: int, source: int) -> None:
        self._move(placement.fill(flow.home.layout.grid, flow.home.originals, into, source))

    def _move(self, *launches: Launch) -> None:
        """Launches with no leaf go where the tensors are."""
        device = self._device
        for launch in launches:
            can_work = device.has_cupy or not launch.work
            launch.on_gpus = device.on_gpus and not device.streams and can_work
            self._program.launches.append(launch)
