"""Remembers how a call was run, so that one like it is found without being parsed or planned."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

from numpy import ndarray

from distal_legate.options import settings
from distal_legate.tensor.base import Base
from distal_legate.tensor.sparse_arrays import is_sparse_type
from distal_legate.tensor.statements import remember

#: Gives a call's result from its operands.
Shortcut: TypeAlias = Callable[..., Any]

_shortcuts: dict[Hashable, Shortcut] = {}


def key_of(name: Hashable, operands: Sequence[Any]) -> tuple[Any, ...] | None:
    """`name` says all but the operands. None unless those are arrays and tensors."""
    key: list[Any] = [name]
    for x in operands:
        if type(x) is ndarray:
            key += x.shape, x.strides, x.dtype
        elif isinstance(x, Base):
            key += x.signature, x.name
        elif is_sparse_type(type(x)):
            key += type(x), x.shape, x.dtype
        else:
            return None
    return tuple(key)


def shortcut_for(name: Hashable, operands: Sequence[Any]) -> Shortcut | None:
    return _shortcuts.get(key_of((name, settings().delegate_below), operands))


def keep_shortcut(name: Hashable, operands: Sequence[Any], shortcut: Shortcut) -> None:
    if key := key_of((name, settings().delegate_below), operands):
        remember(_shortcuts, key, shortcut)
