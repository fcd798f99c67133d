"""Runs the programs for several ranks, or for GPUs, in this process's CPU tasks."""

from dataclasses import replace
from functools import partial
from unittest.mock import patch

import host_cuda
import numpy as np

from distal_legate.compiler.kernel import Lowered
from distal_legate.compiler.sparse.patterns import summaries_for
from distal_legate.compiler.sparse.results import Planned
from distal_legate.notation.binding import Number
from distal_legate.planning.launches import Mode, Routine
from distal_legate.planning.lowering import lowering_of
from distal_legate.runtime import execution
from distal_legate.runtime.contents import Contents
from distal_legate.runtime.work import Tile, actions_of

RUBBISH = 0x7F


def contents_of(schedule):
    return [
        Contents.holding(x.numpy()) if isinstance(x, Number) else x.contents
        for x in schedule.tensors
    ]


def as_on(schedule, hardware):
    """A call that runs the statement as that hardware would, or why its GPUs would not.

    Each point has only its own boxes. The statement must need no check and no dense copy.
    """
    nest, contents = schedule.nest, contents_of(schedule)
    if nest.statement.is_sparse:
        found = Planned(nest, summaries_for(nest.statement, schedule.tensors), hardware)
        launch = partial(found.run, contents, contents[0])
    else:
        found = lowering_of(nest, hardware)
        launch = partial(Lowered.of(*found[:3]).run, contents)
    launch_programs = execution.run_on_stores

    def hosted(program, stores, tune):
        assert not found.gpu_bytes or program.demand.size <= found.gpu_bytes
        launches = [_in_own_memories(one) for one in program.launches]
        launch_programs(replace(program, launches=launches, demand=None), stores, tune)

    def run():
        with patch.object(execution, "run_on_stores", hosted):
            launch()

    return found.obstacle or run


def _in_own_memories(launch):
    routine = Routine(tuple(range(len(launch.regions))), partial(_work, launch))
    return replace(launch, work=[routine] if launch.work else [], on_gpus=False)


def _work(launch, point, *boxes):
    """Each box is a copy amid rubbish, and one that is overwritten holds rubbish too."""
    tiles, surroundings = [], []
    for box, region in zip(boxes, launch.regions, strict=True):
        if box is None:
            tiles.append(None)
            continue
        around = np.empty([extent + 2 for extent in box.shape], box.dtype)
        around.view(np.uint8)[...] = RUBBISH
        copy = around[(slice(1, -1),) * box.ndim]
        if region.mode is not Mode.WRITE:
            copy[...] = box
        tiles.append(Tile(copy, region.boxes.lo[point].tolist()))
        surroundings.append((box, region.mode, copy, around))
    for action in actions_of(launch, point, host_cuda.NUMPY if launch.on_gpus else None):
        action(tiles, 0)
    for box, mode, copy, around in surroundings:
        if mode is not Mode.READ:
            box[...] = copy
        assert box.tobytes() == copy.tobytes()
        copy.view(np.uint8)[...] = RUBBISH
        assert (around.view(np.uint8) == RUBBISH).all()
