"""Finds what a function's code reads from outside itself, as paths such as `options.scale`."""

import dis
from collections.abc import Container, Iterator
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")


class Step(NamedTuple):
    is_attribute: bool
    #: The attribute's name, or a constant subscript.
    key: object


class Path(NamedTuple):
    variable: str
    is_global: bool
    steps: tuple[Step, ...]

    def __str__(self) -> str:
        steps = (f".{key}" if is_attribute else f"[{key!r}]" for is_attribute, key in self.steps)
        return self.variable + "".join(steps)

    def is_within(self, other: "Path") -> bool:
        return self[:2] == other[:2] and self.steps[: len(other.steps)] == other.steps


@lru_cache(maxsize=1024)
def paths_read(code: CodeType, bound: str | None = None) -> tuple[Path, ...]:
    """Those that start at a global, a variable of the closure or the parameter `bound`.

    What the code also assigns to is left out: it is the function's own state, such as a count of
    calls or a cache.
    """
    uses = list(_uses(code, {*code.co_freevars, bound}))
    written = [path for path, is_written in uses if is_written]
    read = (path for path, _ in uses if not any(map(path.is_within, written)))
    return tuple(dict.fromkeys(read))


def _uses(code: CodeType, outer: Container[str | None]) -> Iterator[tuple[Path, bool]]:
    """Each path, and whether it is assigned to there."""
    instructions = [one for one in dis.get_instructions(code) if one.opname != "EXTENDED_ARG"]
    for at, instruction in enumerate(instructions):
        action, _, place = instruction.opname.partition("_")
        is_global = place in ("GLOBAL", "NAME")
        if action not in ("LOAD", "STORE") or not (
            is_global or "FAST" in place or "DEREF" in place
        ):
            continue
        # From Python 3.13 one instruction may take two variables, or a cell for a nested function.
        names = instruction.argval if type(instruction.argval) is tuple else [instruction.argval]
        cells = (*code.co_cellvars, *code.co_freevars) if "FAST" in place else ()
        *others, last = ("" if name in cells else name for name in names)
        yield from ((Path(name, False, ()), False) for name in others if name in outer)
        if is_global or last in outer:
            is_stored = action == "STORE" and "LOAD" not in place
            steps, is_written = ((), True) if is_stored else _steps(instructions[at + 1 :])
            yield Path(last, is_global, steps), is_written
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _uses(constant, {name for name in constant.co_freevars if name in outer})


def _steps(following: list[dis.Instruction]) -> tuple[tuple[Step, ...], bool]:
    """The steps that these instructions take from a value, and whether they assign to the end."""
    steps = []
    while len(following) > 1:
        first, second = following[:2]
        if first.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            steps.append(Step(True, first.argval))
            following = following[1:]
        elif first.opname in _CONSTANTS and (
            second.opname == "BINARY_SUBSCR"
            or (second.opname, second.argrepr) == ("BINARY_OP", "[]")
        ):
            steps.append(Step(False, first.argval))
            following = following[2:]
        elif first.opname == "STORE_ATTR":
            return (*steps, Step(True, first.argval)), True
        elif (first.opname, first.arg, second.opname) == ("COPY", 1, "LOAD_ATTR"):  # x.a += ...
            return (*steps, Step(True, second.argval)), True
        else:
            break
    if not _stores_an_item(following):
        return tuple(steps), False
    key, store = following[:2]
    if key.opname in _CONSTANTS and store.opname in ("STORE_SUBSCR", "COPY"):
        steps.append(Step(False, key.argval))
    return tuple(steps), True


def _stores_an_item(following: list[dis.Instruction]) -> bool:
    """Whether the value on top of the stack is the `x` of `x[key] = ...` or `x[key] += ...`."""
    above = 0
    for one in following:
        is_updated = one.opname == "COPY" and one.arg == above + 1 > 1
        if is_updated or (one.opname, above) in (("STORE_SUBSCR", 1), ("STORE_SLICE", 2)):
            return True
        above += dis.stack_effect(one.opcode, one.arg, jump=False)
        if above <= 0 or one.opname in ("SWAP", "COPY"):  # a copy of something else
            break
    return False
