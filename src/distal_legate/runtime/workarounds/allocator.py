"""Makes ordinary arrays on given blocks of memory, through NumPy's allocation handlers (NEP 49).

NumPy offers those to C alone, so the call is found in the table of its C API, as an extension's is.
"""

import ctypes
from contextvars import Context
from functools import cache
from typing import Any

import numpy as np

from distal_legate.leaves.dense.records import words
from distal_legate.leaves.forking import no_forks
from distal_legate.leaves.llvm.allocator import PLACES, Shelf
from distal_legate.leaves.llvm.jit import native
from distal_legate.leaves.llvm.processor import host
from distal_legate.leaves.llvm.tape import address_of

_WORD, _OBJECT = ctypes.c_size_t, ctypes.py_object
#: The place of `PyDataMem_SetHandler` in the table of NumPy's C API, which its ABI fixes.
_SET_HANDLER = 304


@cache
def c_function(name: str, arguments: int) -> Any:
    """One of the C library's, from words to a word."""
    return ctypes.CFUNCTYPE(_WORD, *[_WORD] * arguments)((name, ctypes.CDLL(None)))


class _Shelf(ctypes.Structure):
    _fields_ = (*((name, ctypes.c_int64) for name in Shelf._fields), ("ring", _WORD * PLACES))


class _Handler(ctypes.Structure):
    """`PyDataMem_Handler`, and then the name of its capsule."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("allocator", _WORD * 5),
        ("capsule", ctypes.c_char * 16),
    )


@cache
@no_forks()
def installed() -> tuple[Any, Context]:
    """The shelf, and a context in which NumPy's next array takes the shelf's offer."""
    shelf, handler = _lasting(_Shelf), _lasting(_Handler)
    for name in Shelf._fields[Shelf._fields.index("calloc") :]:
        setattr(shelf, name, address_of(c_function(name, 0)))
    handler.name, handler.version, handler.capsule = b"distal_legate", 1, b"mem_handler"
    start = ctypes.addressof(handler)
    fill = native("llvm.allocator", np.dtype(np.uint8), host())
    fill(words(ctypes.addressof(shelf), start + _Handler.allocator.offset))
    new_capsule = _python_function("PyCapsule_New", _OBJECT, _WORD, _WORD, _WORD)
    context = Context()
    context.run(_set_handler(), new_capsule(start, start + _Handler.capsule.offset, 0))
    return shelf, context


def _lasting(kind: Any) -> Any:
    """Never freed, since an array may be dropped after this module has gone."""
    return kind.from_address(c_function("calloc", 2)(1, ctypes.sizeof(kind)))


def _set_handler() -> Any:
    """Found as `import_array` finds it."""
    from numpy._core._multiarray_umath import _ARRAY_API  # type: ignore[import-not-found]

    pointer_in = _python_function("PyCapsule_GetPointer", ctypes.POINTER(_WORD), _OBJECT, _WORD)
    return ctypes.PYFUNCTYPE(_OBJECT, _OBJECT)(pointer_in(_ARRAY_API, 0)[_SET_HANDLER])


def _python_function(name: str, *types: Any) -> Any:
    return ctypes.PYFUNCTYPE(*types)((name, ctypes.pythonapi))
