"""Tasks on the one instance that a store has in a single process."""

import ctypes
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from distal_legate.runtime import access, advice, tasks
from distal_legate.runtime.stores import Allocation


def instantiate(allocation: Allocation, values: NDArray[np.uint8] | None = None) -> None:
    """Asking for the whole store first makes every later tile a view of one instance."""
    instance, size = allocation.instance, allocation.size

    def note(address: int) -> None:
        instance.start, instance.end, instance.is_alone = address, address + size, True
        advice.make_huge(address, size)
        if values is not None:
            ctypes.memmove(address, values.ctypes.data, size)

    _visit(allocation, note, reads=False)


def locate(allocation: Allocation) -> None:
    """Leave one valid instance, and note where that is."""
    instance, size = allocation.instance, allocation.size

    def note(address: int) -> None:
        instance.start, instance.end, instance.is_alone = address, address + size, True

    _visit(allocation, note, reads=True)
    allocation.is_scattered = False
    tasks.finish()


def evacuate(allocation: Allocation) -> NDArray[np.uint8]:
    """The instance's bytes, once the launches so far have finished. Its pages are given back."""
    values = np.empty(allocation.size, np.uint8)

    def move(address: int) -> None:
        ctypes.memmove(values.ctypes.data, address, values.size)
        advice.give_back(address, values.size)

    _visit(allocation, move, reads=True)
    return values


def give_back(allocation: Allocation) -> None:
    size = allocation.size
    _visit(allocation, lambda address: advice.give_back(address, size), reads=False)


def _visit(allocation: Allocation, function: Callable[[int], None], *, reads: bool) -> None:
    core = access.legate()
    with core.Scope(machine=core.get_machine().only(core.TaskTarget.CPU)[0]):
        task = tasks.create((1,))
        if reads:
            task.add_input(allocation.logical)
        task.add_output(allocation.logical)
        body = lambda context: function(context.outputs[0].data().get_inline_allocation().ptr)  # noqa: E731
        tasks.Job(1, body).submit(task)
