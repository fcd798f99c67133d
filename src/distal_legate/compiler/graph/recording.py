"""Records operations in the process's graph, and runs the graph when a value is needed."""

import os
import weakref
from collections.abc import Sequence
from typing import Any

from distal_legate.compiler.graph.graph import Graph
from distal_legate.compiler.graph.running import Run
from distal_legate.compiler.graph.sparing import Reading, note_use
from distal_legate.compiler.graph.templates import Template
from distal_legate.compiler.graph.variables import Variable
from distal_legate.notation.dtypes import Array
from distal_legate.options import settings
from distal_legate.runtime import config, execution, pool, startup, threads

#: Past the first count the graph runs where its first operation comes round again, so that a loop
#: is cut at the same place each time. At the second it runs in any case.
_MANY_OPERATIONS, _MOST_OPERATIONS = 64, 192
#: An input of this size has the graph look at what it holds, and run if that much is dropped.
_LARGE, _MOST_DROPPED = 1 << 20, 64 << 20

_graph = Graph()
#: What a signal's handler interrupted, which goes on before anything else does.
_unfinished: Run | None = None


def record(template: Template, operands: Sequence[Any], target: Variable) -> None:
    """Note an operation. A new target has no contents yet."""
    threads.check_may_use_tensors()
    with threads.lock:
        # If it is refused, its target's old values must exist.
        if _unfinished or template.may_raise:
            flush()
        graph = _graph
        if graph.operations >= _MANY_OPERATIONS or graph.settings != settings():
            graph = _prepared(template)
        has_values = (
            target.contents is not None or target.graph is graph or target.failure is not None
        )
        updates = has_values and (template.is_partial or target.is_pinned)
        entry: list[Any] = [template, None, updates]
        for position, dtype in template.inputs:
            x = operands[position]
            if dtype is not None:
                entry.append(graph.number(x, dtype))
                continue
            if (variable := x.variable).kind:
                note_use(variable)
            entry.append(variable.number if variable.graph is graph else _admitted(graph, variable))
        if target.graph is graph:
            entry[1] = target.number
        elif updates or target.contents is not None:
            entry[1] = _admitted(graph, target)
        if graph is not _graph:  # it has run meanwhile
            record(template, operands, target)
            return
        old, graph.nbytes = target.contents, graph.nbytes + template.result.nbytes
        graph.operations += 1
        graph.link(target, (tuple(entry), None, weakref.ref(target)))
        target.contents = target.failure = target.stamp = None
        if graph.has_pinned or template.may_raise or (has_values and _is_tight(graph)):
            _run_now(target, old)


def is_recorded(variable: Variable) -> bool:
    """Whether an operation that has yet to run writes or reads it."""
    return variable.graph is _graph or _unfinished is not None


def values_of(variable: Variable, argument: Variable | None = None) -> Any:
    """Its contents, to read now, in a call that may have this argument."""
    if variable.kind:
        note_use(variable)
    if variable.contents is None:
        flush(Reading(variable, argument))
        if variable.contents is None:
            raise variable.lost()
    return variable.contents


def contents_of(variable: Variable, *, overwritten: bool = False) -> Any:
    """Its contents, which the caller may change."""
    if is_recorded(variable) or _is_in_the_way(variable):
        flush()
    variable.stamp = None
    if overwritten and variable.contents is None:
        variable.contents, variable.failure = variable.signature.new_contents(), None
    return values_of(variable)


def upload(variable: Variable, values: Array) -> None:
    """Overwrite it. Recorded work keeps the old values, and need not run."""
    if _is_in_the_way(variable):
        flush()
    with threads.lock:
        _finish()
        is_free = variable.contents is not None and not is_recorded(variable)
        contents = variable.contents if is_free else variable.signature.new_contents()
        contents.upload(values)
        variable.contents, variable.graph, variable.failure = contents, None, None
        variable.stamp = None


def flush(reading: Reading | None = None) -> None:
    """Run all that has been recorded. An exception in a step is raised when its result is read."""
    global _graph, _unfinished
    if not (_graph.rows or _unfinished):
        return
    threads.check_may_use_tensors()
    with threads.lock:
        _finish()
        if (graph := _graph).rows:
            run, following = Run(graph, reading), Graph()
            _unfinished, _graph = run, following
            _finish()


def wait() -> None:
    """Run all that has been recorded or launched, and block until it is done.

    An exception that a task raised, and that no read has, is raised here. Reading a tensor waits by
    itself, so this is for timing.

    Example:
        >>> y = dl.random(1000) * 2
        >>> dl.wait()
    """
    flush()
    execution.wait()


def _finish() -> None:
    global _unfinished  # noqa: PLW0603
    while (run := _unfinished) is not None:
        if run.is_finished:
            _unfinished = None
        else:
            run.advance(_graph)


def pending_graph() -> Graph:
    return _graph


def _prepared(template: Template) -> Graph:
    """The graph to record in, once that has room and the present options."""
    graph, now = _graph, settings()
    is_full = template is graph.first or graph.operations >= _MOST_OPERATIONS
    if graph.settings is not None and (graph.settings != now or is_full):
        flush()
    if _graph.first is None:
        _graph.settings, _graph.first = now, template
    return _graph


def _admitted(graph: Graph, variable: Variable) -> int:
    """Its number, unless the graph has had to run first."""
    size = variable.signature.nbytes
    may_hold_much = graph is _graph and size >= _LARGE and graph.nbytes > _MOST_DROPPED
    if may_hold_much and graph.has_dropped(max(_MOST_DROPPED, 2 * size)):
        flush()
    return graph.admit(variable) if graph is _graph else -1


def _is_tight(graph: Graph, more: int = 0) -> bool:
    """Whether the graph may not fit in memory. What the pool holds can differ between ranks."""
    if graph.nbytes < _LARGE:
        return False
    if config.rank_count() > 1:
        startup.start()  # there they agree on their memory
    held = pool.held_bytes() if config.rank_count() == 1 else 0
    return held + more + 2 * graph.nbytes > config.hardware().memory


def _is_in_the_way(variable: Variable) -> bool:
    """Whether what the graph holds may keep these values from their room."""
    size = variable.signature.nbytes
    if _graph.nbytes < _LARGE or (size < _LARGE and not variable.signature.format):
        return False
    return config.rank_count() > 1 or _is_tight(_graph, size)


def _run_now(target: Variable, old: Any) -> None:
    """A statement that is refused leaves its target as it was."""
    flush()
    if target.failure is not None:
        error = target.lost()
        if old is not None:
            target.contents, target.failure = old, None
        raise error


def _in_child() -> None:
    """The thread that was running a graph is not there to finish it."""
    if _unfinished and threads.was_interrupted:
        _unfinished.abandon(RuntimeError("The process was forked while a thread computed this."))


os.register_at_fork(after_in_child=_in_child)
