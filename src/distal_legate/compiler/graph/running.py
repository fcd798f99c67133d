"""Runs a graph's executable, and hands the results to their variables."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from distal_legate import options
from distal_legate.compiler.graph import sparing, whereabouts
from distal_legate.compiler.graph.batches import Batch
from distal_legate.compiler.graph.compiling import Executable, executable_of
from distal_legate.compiler.graph.graph import Graph, Spared
from distal_legate.compiler.graph.signatures import Signature
from distal_legate.compiler.graph.steps import Step
from distal_legate.notation.distribution import Layout
from distal_legate.runtime import access, config, failures, sites, team
from distal_legate.runtime.contents import Contents, host_limit, is_one_memory
from distal_legate.runtime.failures import Failure
from distal_legate.runtime.interruptions import Interruptions
from distal_legate.storage.hardware import Hardware


class Run:
    """Between two steps it can stop for a signal's handler, and go on later."""

    def __init__(self, graph: Graph, reading: sparing.Reading | None) -> None:
        self._graph, self._reading = graph, reading
        self._executable: Executable | None = None
        self._values: list[Any] = []
        self._batches: dict[int, Batch] = {}
        self._done = 0
        self._failure: Failure | None = None
        #: The spared values, and the operations and the values that they are to come from.
        self._spared: dict[int, Spared] = {}
        self._put_off: tuple[list[int], list[int]] = [], []
        #: On several ranks, the values that may differ between them.
        self._doubtful: set[int] | None = None
        self.is_finished = False

    def advance(self, following: Graph) -> None:
        """Go on until the end, or until a signal has come, whose handler then runs."""
        graph = self._graph
        # On several ranks a wait must end at Ctrl-C, since another rank may never come.
        held = Interruptions() if config.rank_count() == 1 else _on_ranks()
        with held as interruptions:
            token, error = options.chosen.set(graph.settings or options.settings()), None
            try:
                if self._executable is None and self._done >= 0:
                    self._compile()
                if self._done >= 0:
                    self._run_steps(interruptions)
            except BaseException as raised:
                self.abandon(error := raised)
            finally:
                options.chosen.reset(token)
            if self._done < 0:
                self._deliver(following)
            if error is not None:
                raise error

    def abandon(self, error: BaseException) -> None:
        """What has yet to be computed is lost."""
        if self._done < 0:
            return
        values, self._failure = self._values or self._inputs(), Failure(error, reported=True)
        for step in self._executable.steps[self._done :] if self._executable else ():
            for output in step.outputs:
                values[output.value] = None
        self._values, self._done = [self._failure if x is None else x for x in values], -1

    def _inputs(self) -> list[Any]:
        return [contents for _, contents, _ in self._graph.rows]

    def _compile(self) -> None:
        graph = self._graph
        holders = graph.holders()
        proposed = sparing.proposed(graph, holders, self._reading)
        live, spared = graph.agreed(holders, proposed)
        if spared:
            self._spared = {number: proposed.get(number, Spared(None, 0)) for number in spared}
            self._put_off = graph.ancestors(spared, live)
            live = sorted({*live, *self._put_off[1]})
        entries = tuple([row[0] for row in graph.rows])
        pinned: tuple[int, ...] = ()
        if graph.has_pinned:
            owners = (owner and owner() for _, _, owner in graph.rows)
            pinned = tuple(number for number, one in enumerate(owners) if one and one.is_pinned)
        hardware, limit = setting_for(graph)
        lying = lying_of(graph, hardware) if hardware.ranks > 1 else ()
        executable = executable_of(entries, tuple(live), pinned, hardware, limit, lying)
        self._values = self._inputs() + [None] * executable.added
        if hardware.ranks > 1:
            inputs = enumerate(self._values)
            self._doubtful = {n for n, x in inputs if isinstance(x, Contents) and x.is_doubtful}
        graph.rows = [(entry, None, owner) for entry, _, owner in graph.rows]
        for value in executable.unused:
            self._values[value] = None
        self._executable, self._batches = executable, executable.batches(self._values)

    def _run_steps(self, interruptions: Interruptions) -> None:
        assert self._executable is not None
        steps, values = self._executable.steps, self._values
        while self._done < len(steps):
            if interruptions.noted:
                return
            if (batch := self._batches.get(self._done)) and not self._failure and batch.run(values):
                self._done += batch.length
                if self._doubtful is not None:
                    _trust(steps[self._done - batch.length : self._done], values, self._doubtful)
                continue
            step = steps[self._done]
            read = (values[value] for value in step.reads)
            lost = self._failure and next((x for x in read if type(x) is Failure), None)
            try:
                if not lost:
                    step.run(values)
            except failures.Spoiled as spoiled:
                lost = self._failure = spoiled.failure
            except Exception as error:
                lost = self._failure = failures.put_off(error)
            for output in step.outputs if lost else ():
                values[output.value] = lost
            for value in step.frees:
                values[value] = None
            self._done += 1
            if self._doubtful is not None:
                _trust([step], values, self._doubtful)
        self._done = -1

    def _deliver(self, following: Graph) -> None:
        graph, values = self._graph, self._values
        same = self._executable.same if self._executable else {}
        holders = graph.holders()
        for number, variable in holders.items():
            contents = values[same.get(number, number)]
            if number in self._spared:
                variable.failure = self._failure
            elif type(contents) is Failure:
                variable.failure = contents
            else:
                variable.contents = contents
            variable.graph = None
        if self._spared and self._failure is None:
            self._record_again(
                following, holders, [values[same.get(n, n)] for n in self._put_off[1]]
            )
        graph.rows, self._values, self.is_finished = [], [], True

    def _record_again(self, following: Graph, holders: dict[int, Any], starts: list[Any]) -> None:
        """The spared values' operations go into the next graph."""
        rows, (operations, inputs) = self._graph.rows, self._put_off
        new: dict[int | None, int | None] = {None: None}
        for number, contents in zip(inputs, starts, strict=True):
            entry = rows[number][0]
            row = (entry[0].result if type(entry) is tuple else entry, contents, None)
            new[number] = len(following.rows)
            if (variable := holders.get(number)) is not None:
                following.admit(variable)
            else:
                following.rows.append(row)
                following.nbytes += row[0].nbytes if type(row[0]) is Signature else 0
        for number in operations:
            template, old, updates, *read = rows[number][0]
            new[number] = at = len(following.rows)
            entry = (template, new[old] if updates else None, updates, *map(new.get, read))
            if (variable := holders.get(number)) is None:
                following.rows.append((entry, None, None))
            else:
                following.link(variable, (entry, None, weakref.ref(variable)))
                following.spared[at] = self._spared[number]
        following.carried = len(following.rows)


def _trust(steps: list[Step], values: list[Any], doubtful: set[int]) -> None:
    """What each rank computes from values that all have, all have: that needs no comparing."""
    for step in steps:
        made = [output.value for output in step.outputs]
        if not doubtful.isdisjoint(step.reads):
            doubtful.update(made)
            continue
        for contents in (values[value] for value in made):
            if isinstance(contents, Contents) and step.hardware.is_one_memory:
                contents.trust()


@contextmanager
def _on_ranks() -> Iterator[Interruptions]:
    with team.kept:
        yield Interruptions()


def lying_of(graph: Graph, hardware: Hardware) -> tuple[tuple[int, Layout], ...]:
    """The graph's inputs that are spread over several ranks, with their layouts."""
    if not whereabouts.matters(hardware):
        return ()
    layouts = (whereabouts.layout_of(contents) for _, contents, _ in graph.rows)
    return tuple([(number, layout) for number, layout in enumerate(layouts) if layout])


def setting_for(graph: Graph) -> tuple[Hardware, int]:
    """What to plan for, and the bytes up to which tensors stay on the host."""
    hardware, limit = config.hardware(), host_limit()
    if graph.has_pinned and any(getattr(row[1], "is_shared", False) for row in graph.rows):
        return hardware, -1  # Legion must see all work on a store that another library has
    if limit < 0 and access.available():
        return hardware, limit
    if is_one_memory():
        return hardware.direct, limit
    return hardware.by_shares if sites.are_possible() else hardware, limit
