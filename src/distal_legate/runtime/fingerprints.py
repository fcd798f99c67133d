"""Digests of functions, which two processes share if the function would compute the same in both.

A digest covers the code and whatever it reads: defaults, the closure, globals, and the object that
a method is bound to. It follows the user's own functions and modules, and knows those of installed
libraries by name. Addresses, file names and the order of sets play no part.
"""

import gc
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, cast

import numpy as np

from distal_legate.leaves.dense.conversion import unbroadcast
from distal_legate.runtime.bytecode import Step, paths_read

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...))
_DEEPEST = 60
#: Their objects hold no values that a task could use, or are read by a collective call.
_OPAQUE = ("distal_legate", "legate", "cupynumeric", "logging", "threading", "queue", "numba")
#: A library's methods of these names put something into their object, as for a log or a tally.
_RECORDING = ("append", "appendleft", "extend", "setdefault", "update", "write")
_ABSENT = object()


def of_parts(function: object) -> dict[str, bytes]:
    """A digest for each part of a callable, under a name for error messages."""
    digests = _Digests()
    return {name: digests.of(part) for name, part in _parts_of_callable(function)}


def of_array(values: np.ndarray) -> bytes:
    digest = hashlib.sha1(usedforsecurity=False)
    if values.size:
        for part in np.nditer(values, ["external_loop", "buffered"], order="C", buffersize=1 << 16):
            digest.update(part.tobytes())  # type: ignore[attr-defined]
    return digest.digest()


class _Digests:
    def __init__(self) -> None:
        #: Each value is kept, so that no other gets its id.
        self._known: dict[int, tuple[object, bytes]] = {}
        self._depth = 0

    def of(self, value: Any) -> bytes:
        if type(value) in _PLAIN:
            return _hashed(hex(value) if type(value) is int else repr(value))
        # A bound method is made afresh each time that it is looked up.
        key = (
            id(value)
            if type(value) is not MethodType
            else hash((id(value.__self__), value.__func__))
        )
        if key not in self._known and self._depth < _DEEPEST:
            self._known[key] = value, b"cycle"
            self._depth += 1
            digests = [self.of(part) for part in _parts(value)]
            self._depth -= 1
            if type(value) in (set, frozenset, dict):
                digests.sort()
            self._known[key] = value, _hashed(type(value).__qualname__, *digests)
        return self._known.get(key, (None, b""))[1]


def _hashed(text: str, *digests: bytes) -> bytes:
    return hashlib.sha1(b"".join([text.encode(), *digests]), usedforsecurity=False).digest()


def _parts(value: Any) -> list[Any]:
    """The values that make up this one."""
    kind = type(value)
    if kind in (tuple, list, set, frozenset):
        return list(value)
    if kind is dict:
        return list(value.items())
    if isinstance(value, np.ndarray | np.generic):
        return _parts_of_array(value)
    if kind is CodeType:
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, type):
        if _is_library(value.__module__):
            return [value.__module__, value.__qualname__]
        members = {k: v for k, v in vars(value).items() if k[0] != "_" or inspect.isfunction(v)}
        return [value.__qualname__, value.__bases__, members]
    if isinstance(value, property):
        return [value.fget]
    return [part for _, part in _parts_of_callable(value)] if callable(value) else _state(value)


def _parts_of_array(value: Any) -> list[Any]:
    array = unbroadcast(np.asarray(value))
    # The bytes of these hold addresses or padding.
    if array.dtype.hasobject or array.dtype.names:
        values = array.tolist()
    elif array.dtype.char in "gG":
        values = of_array(array.astype(complex))
    else:
        values = of_array(array)
    return [value.shape, array.dtype.str, values, getattr(value, "_mask", None)]


def _parts_of_callable(value: Any) -> Iterator[tuple[str, object]]:
    call = inspect.getattr_static(type(value), "__call__", None)
    if isinstance(value, FunctionType):
        yield from _parts_of_function(value, _ABSENT)
    elif isinstance(value, MethodType) and _is_users(value.__func__):
        yield from _parts_of_function(value.__func__, value.__self__)
    elif isinstance(value, MethodType | BuiltinFunctionType):
        yield "its name", value.__name__
        yield "the object that it is bound to", value.__self__
    elif isinstance(value, type):
        yield "its class", value
    elif _is_users(call):
        yield from _parts_of_function(call, value)
    elif isinstance(value, np.ufunc):
        yield "its name", value.__name__
        yield "its function", list(filter(inspect.isfunction, gc.get_referents(value)))
    elif (wrapped := inspect.getattr_static(value, "__wrapped__", None)) and not isinstance(
        wrapped, MemberDescriptorType
    ):
        yield from _parts_of_callable(wrapped)  # as of Numba's functions and `lru_cache`
    else:
        yield "its state", _state(value)


def _parts_of_function(function: Any, owner: object) -> Iterator[tuple[str, object]]:
    code, variables = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has yet to be assigned
            variables[name] = cell.cell_contents
    bound = code.co_varnames[0] if owner is not _ABSENT and code.co_argcount else None
    if bound:
        variables[bound] = owner
    yield "its code", code
    yield "a default argument", (function.__defaults__, function.__kwdefaults__)
    if owner is not _ABSENT and (not bound or "super" in code.co_names):
        yield "the object that it is bound to", _state(owner)
    follows_globals = _is_users(function)
    for path in paths_read(code, bound):
        scope = function.__globals__ if path.is_global else variables
        if path.variable in scope and (follows_globals or not path.is_global):
            value = _followed(scope[path.variable], path.steps)
            yield f"`{path}`", _state(value) if value is owner and bound else value


def _followed(value: Any, steps: tuple[Step, ...]) -> object:
    """As far along the steps as one gets without running Python code."""
    for is_attribute, key in steps:
        if isinstance(value, ModuleType) and _is_library(value.__name__):
            return value
        if not is_attribute:
            if type(value) not in (dict, list, tuple):
                return value
            try:
                value = value[key]
            except (LookupError, TypeError):
                return None
            continue
        found = inspect.getattr_static(value, name := str(key), _ABSENT)
        is_own = found is not inspect.getattr_static(type(value), name, _ABSENT)
        if isinstance(found, staticmethod):
            value = found.__func__
        elif isinstance(found, classmethod) and _is_users(found.__func__):
            return getattr(value, name)
        elif found is not _ABSENT and (is_own or not hasattr(type(found), "__get__")):
            value = found
        elif isinstance(found, MemberDescriptorType | GetSetDescriptorType) or (
            isinstance(value, tuple) and name in getattr(value, "_fields", ())
        ):
            value = getattr(value, name, None)
        elif _is_users(method := getattr(found, "fget", found)):
            return MethodType(cast("FunctionType", method), value)
        else:
            records = name in _RECORDING or (name == "add" and isinstance(value, set))
            return None if records else value
    return value


def _state(value: Any) -> list[Any]:
    """What pickling would keep of an object. Locks, files and the like have only their type."""
    kind = type(value)
    if isinstance(value, type):
        return [value]
    if kind.__module__.startswith("numba.typed"):
        return [list(value.items() if hasattr(value, "items") else value)]
    if kind.__module__.partition(".")[0] in _OPAQUE:
        return [kind]
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:
        return [kind]
    if isinstance(reduced, str):
        return [kind, reduced]
    return [kind, *(list(part) if isinstance(part, Iterator) else part for part in reduced[1:])]


def _is_users(function: object) -> bool:
    return isinstance(function, FunctionType) and not _is_library(
        function.__globals__.get("__name__", "")
    )


def _is_library(module: str) -> bool:
    if module in ("__main__", ""):
        return False
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return (
        module in sys.builtin_module_names
        or module.partition(".")[0] == "distal_legate"
        or "-packages/" in file
        or file.startswith(sysconfig.get_path("stdlib"))
    )
