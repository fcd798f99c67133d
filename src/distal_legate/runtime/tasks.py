"""The Legate tasks, and the table through which each launch tells them what to do."""

import itertools
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from distal_legate.runtime import access, collectives, config, threads
from distal_legate.runtime.workarounds import collector, task_options, window
from distal_legate.storage.hardware import respace

_MOST_PENDING = 128
_numbers = itertools.count(1)
_jobs: dict[int, "Job"] = {}
#: The bodies of launches whose number of points Legate chooses.
_uncounted: dict[int, Callable[[Any], None]] = {}


class Job:
    """A launch's work on this rank. Every rank numbers its launches alike."""

    #: The number of the last one that was submitted, other than those of helpers.
    latest = 0

    def __init__(
        self,
        points: int,
        body: Callable[[Any], None],
        on_gpus: bool = False,
        dismiss: Callable[[], None] | None = None,
    ) -> None:
        """Points that only wait for work to help with end when `dismiss()` is called."""
        self.body, self.number, self.dismiss = body, next(_numbers), dismiss
        self.is_submitted = False  # Ctrl-C may come before it is
        self._left = _local_points(points, on_gpus)
        self._lock = threading.Lock()
        #: Held until the points are done. Unlike an event, a signal's handler can wait for it too.
        self._running = threading.Lock()
        self._running.acquire()
        self.is_done = not self._left

    def submit(self, task: Any) -> None:
        collector.free_garbage()
        if self.dismiss is None:
            Job.latest = self.number
            _dismiss_helpers()
        task.add_scalar_arg(self.number, access.legate().int64)
        try:
            if not self.is_done:
                _jobs[self.number] = self
            task.execute()
            self.is_submitted = True
        except BaseException:  # such as Ctrl-C, which may have come before or after the launch
            if config.rank_count() == 1:
                _runtime_fence()
                _jobs.pop(self.number, None)
            raise

    def wait(self) -> None:
        """Until this rank's points are done. Unlike Legate's waits, Ctrl-C ends this one."""
        access.check_not_orphaned()  # there, the points would never be done
        if threads.is_main():
            window.flush()
        if not self.is_done:
            with self._running:
                pass

    def run(self, context: Any) -> None:
        try:
            self.body(context)
        finally:
            with self._lock:
                self._left -= 1
                is_last = not self._left
            if is_last:
                del _jobs[self.number], self.body
                self.is_done = True
                self._running.release()


def create(grid: tuple[int, ...] | None) -> Any:
    """A manual launch over a grid, or an automatic one that its constraints will shape."""
    runtime = access.legate().get_legate_runtime()
    if grid is None:
        return runtime.create_auto_task(runtime.core_library, _cpu_task())
    return runtime.create_manual_task(runtime.core_library, _cpu_task(), grid)


def create_on_gpus(grid: tuple[int, ...], inputs: int, outputs: int) -> Any:
    """A manual launch that will be given so many stores."""
    runtime = access.legate().get_legate_runtime()
    return runtime.create_manual_task(runtime.core_library, _gpu_task(inputs, outputs), grid)


def run_automatically(reads: Sequence[tuple[Any, Callable[[Any], None]]]) -> None:
    """Call each body on the tiles of its logical store, however Legate cuts that, and fence."""
    try:
        for logical, body in reads:
            _uncounted[number := next(_numbers)] = body
            task = create(None)
            task.add_input(logical)
            task.add_scalar_arg(number, access.legate().int64)
            task.execute()
    finally:
        _runtime_fence()
        _uncounted.clear()


def processor_of(point: int, points: int, on_gpus: bool) -> Any:
    """The machine of the one processor that a launch would give this point."""
    processors = access.legate().get_machine().only(_target(on_gpus))
    return processors[int(respace(np.array(point), points, len(processors)))]


def is_busy() -> bool:
    return any(job.dismiss is None for job in list(_jobs.values()))


def limit_backlog() -> None:
    """Each pending launch holds memory in Legion, so the program may run only so far ahead."""
    if len(_jobs) > _MOST_PENDING:
        for job in list(_jobs.values())[:-_MOST_PENDING]:
            if job.is_submitted:
                job.wait()


def finish() -> None:
    """Wait for this rank's points. Unlike a fence, this needs nothing of the other ranks."""
    _dismiss_helpers()
    for job in list(_jobs.values()):
        if job.is_submitted:
            job.wait()


def fence() -> None:
    """Wait for everything that any rank has launched."""
    collectives.check_in_step("waiting for all work")
    finish()
    _runtime_fence()


def _dismiss_helpers() -> None:
    for job in list(_jobs.values()):
        if job.dismiss:
            job.dismiss()


def _runtime_fence() -> None:
    _dismiss_helpers()
    access.legate().get_legate_runtime().issue_execution_fence(block=True)


@cache
def _cpu_task() -> Any:
    """Legate runs a task on GPUs whenever it can, so each variant is a task of its own."""
    core = access.legate()
    collector.install()
    library = core.get_legate_runtime().core_library
    task_id = library.get_new_task_id()
    variants = [(core.VariantCode.CPU, _run)]
    library.register_task(core.TaskInfo.from_variants(task_id, "distal_legate", variants))
    return task_id


@cache
def _gpu_task(inputs: int, outputs: int) -> Any:
    """It keeps to its own stream, so Legate need not wait for the transfers on the others."""
    core = access.legate()
    collector.install()
    options = core.VariantOptions(elide_device_ctx_sync=True)
    return task_options.registered(
        _run, inputs, outputs, variants=(core.VariantCode.GPU,), options=options
    )


def _run(context: Any) -> None:
    threads.local.is_task = True
    number = context.scalars[0].value()
    (_uncounted.get(number) or _jobs[number].run)(context)


def _target(on_gpus: bool) -> Any:
    targets = access.legate().TaskTarget
    return targets.GPU if on_gpus else targets.CPU


def _local_points(points: int, on_gpus: bool) -> int:
    if config.hardware().ranks == 1:
        return points
    runtime = access.legate().get_legate_runtime()
    used = runtime.get_machine().get_processor_range(_target(on_gpus))
    processor = used.low + respace(np.arange(points), points, used.count)
    return int((processor // used.per_node_count == runtime.node_id).sum())
