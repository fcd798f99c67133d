"""The kernel that users hold: a schedule, as they wrote it, bound to its tensors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from distal_legate.compiler.compilation import kernel_of
from distal_legate.compiler.kernel import current
from distal_legate.notation.binding import Number, with_values
from distal_legate.notation.statement import TARGET
from distal_legate.runtime import access, agreement, config, failures
from distal_legate.runtime.contents import Contents
from distal_legate.runtime.threads import one_at_a_time
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.printing import schedule_text
from distal_legate.storage.hardware import Hardware


class Compiled:
    """Call it to run the statement on the values that its tensors then have."""

    def __init__(self, nest: Nest, tensors: Sequence[Any], tune: int) -> None:
        self._tensors, self._tune = tensors, tune
        self._numbers = {
            slot: Contents.holding(x.numpy()) for slot, x in enumerate(tensors) if type(x) is Number
        }
        self._compile(current(nest, tensors), _hardware())

    @one_at_a_time
    def __call__(self) -> None:
        """Launches and returns, unless a symmetry must be checked or a new pattern counted."""
        nest, hardware = current(self._nest, self._tensors), _hardware()
        if nest is not self._nest or hardware.is_direct != self._hardware.is_direct:
            self._compile(nest, hardware)
        if callable(nest.method):
            agreement.check_same_function("The kernel of your own", nest.method)
        is_new = nest.statement.overwrites and nest.statement.snapshot is None
        self._tensors[TARGET].write_through(partial(self._launch, is_new=is_new), is_new=is_new)

    def _launch(self, target: Any, *, is_new: bool) -> None:
        given = [target if x is self._tensors[TARGET] else x for x in self._tensors]
        copies = {id(x): x.copy() for x in given if self._needs_copy(x, target)}
        tensors = [copies.get(id(x), x) for x in given]
        read = [self._numbers.get(n) or x.operand() for n, x in enumerate(tensors) if n != TARGET]
        with failures.reporting():
            self._run(tensors[TARGET].operand(is_written=True, is_new=is_new), *read)
        if tensors[TARGET] is not target:
            target[...] = tensors[TARGET]

    def __repr__(self) -> str:
        statement = with_values(self._nest.statement, self._tensors)
        return schedule_text(replace(self._nest, statement=statement))

    def _compile(self, nest: Nest, hardware: Hardware) -> None:
        self._run = kernel_of(nest, hardware, self._tune)
        self._nest, self._hardware = nest, hardware

    def _needs_copy(self, x: Any, target: Any) -> bool:
        """A plan knows only the target itself as what the right side may share values with."""
        return type(x) is not Number and x is not target and x.variable is target.variable


def _hardware() -> Hardware:
    hardware = config.hardware()
    return hardware if hardware.ranks > 1 or access.available() else hardware.direct
