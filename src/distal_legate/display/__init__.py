"""Pictures of machines, formats, tensors, schedules, costs and runs: figures, or else tables.

Drawing reads a sparse tensor's pattern, but no tensor's values, and does not start the runtime.
"""

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from distal_legate.compiler.graph.explaining import PendingProgram
from distal_legate.compiler.schedule import Schedule
from distal_legate.display.balance import balance_content
from distal_legate.display.costs import compare, cost_content
from distal_legate.display.grids import machine_content
from distal_legate.display.levels import format_content
from distal_legate.display.movement import movement_content
from distal_legate.display.ownership import Ownership, least_shape
from distal_legate.display.pattern import pattern_content
from distal_legate.display.picture import Content, Picture
from distal_legate.display.spans import timeline
from distal_legate.display.tiles import tiles_content
from distal_legate.einsum.explanation import Explanation
from distal_legate.notation.distribution import Distribution, Shared
from distal_legate.notation.formats import Format
from distal_legate.notation.machine import Machine
from distal_legate.planning.cost import Cost
from distal_legate.tensor.creation import zeros
from distal_legate.tensor.tensor import Tensor

__all__ = ["Picture", "compare", "draw", "timeline"]

#: A schedule that calls its leaf more often takes seconds to plan, so it is drawn only on request.
_MOST_CALLS_UNASKED, _MOST_SPARSE_CALLS_UNASKED = 2**19, 2**12


def draw(thing: Any, **options: Any) -> Picture:
    """The picture of a machine, distribution, format, tensor, schedule, cost or explanation.

    A distribution takes `shape=`, that of a tensor to apply it to. A schedule that is not sparse
    takes `steps=`, the numbers of up to 16 steps to show: by default the first few and the last.

    Example:
        >>> picture = dl.draw(dl.Distribution("xy->xy", dl.Machine(2, 2)), shape=(8, 8))
    """
    make = _content_of(thing)
    _, *known = inspect.signature(make).parameters
    if unknown := [name for name in options if name not in known]:
        raise TypeError(f"The picture of a {type(thing).__name__} has no option {unknown[0]!r}.")
    content = make(thing, **options)
    return Picture(lambda: content)


def _distribution(distribution: Distribution, shape: Sequence[int] | None = None) -> Content:
    if shape is not None:
        return _tensor(zeros(shape, distribution=distribution))
    blocks = distribution.block and [size and 1 for size in distribution.block]
    in_tiles = Distribution(distribution.texts, distribution.machine, blocks)
    ownership = Ownership(zeros(least_shape(distribution), distribution=in_tiles))
    heading = repr(distribution)
    if any(isinstance(rule, Shared) for rule in distribution.layout.rules):
        heading += "\n(on a dense tensor: a sparse one is cut into even shares of what it stores)"
    return tiles_content(heading, ownership, is_to_scale=False)


def _tensor(tensor: Tensor) -> Content:
    if tensor.format:
        return pattern_content(tensor)
    if not (tensor.distribution or tensor.symmetry):
        return Content(repr(tensor))
    return tiles_content(repr(tensor), Ownership(tensor))


def _schedule(schedule: Schedule, steps: Iterable[int] | None = None) -> Content:
    if not schedule.nest.statement.is_sparse:
        return movement_content(schedule, steps)
    if steps is not None:
        raise ValueError("A sparse schedule fetches everything at once, so it takes no steps.")
    return balance_content(schedule)


_CONTENTS: dict[type, Callable[..., Content]] = {
    Machine: machine_content,
    Distribution: _distribution,
    Format: format_content,
    Tensor: _tensor,
    Schedule: _schedule,
    Cost: cost_content,
    PendingProgram: lambda plan: cost_content(plan.cost())._replace(heading=repr(plan)),
    Explanation: lambda plan: cost_content(plan.cost())._replace(heading=repr(plan)),
}


def _content_of(thing: object) -> Callable[..., Content]:
    for kind, make in _CONTENTS.items():
        if isinstance(thing, kind):
            return make
    kinds = ", ".join(kind.__name__ for kind in _CONTENTS)
    raise TypeError(f"draw takes one of {kinds}, not {type(thing).__name__}.")


def _unasked(thing: Any) -> Picture:
    """What a notebook or rich shows for the thing itself."""

    def content() -> Content:
        if isinstance(thing, Schedule):
            nest = thing.nest
            calls = math.prod([*nest.grid, *(nest.extents[loop] for loop in nest.step_loops)])
            most = _MOST_SPARSE_CALLS_UNASKED if nest.statement.is_sparse else _MOST_CALLS_UNASKED
            if calls > most:
                return Content(f"{thing}\n({calls:,} leaf calls: dl.draw plans and draws them)")
        return _content_of(thing)(thing)

    return Picture(content)


for _kind in _CONTENTS:
    _kind.__rich__ = lambda self: _unasked(self).__rich__()  # type: ignore[attr-defined]
    _kind._repr_mimebundle_ = (  # type: ignore[attr-defined]
        lambda self, **wanted: _unasked(self)._repr_mimebundle_(**wanted)
    )
