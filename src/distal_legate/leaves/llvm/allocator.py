"""Generates an allocator for NumPy that puts a dropped array's memory on a shelf.

NumPy frees while exceptions are in flight and while the interpreter exits, so this cannot be
Python. Every block is the C library's, and every counter has one writer.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir

from distal_legate.leaves.llvm.emitter import WORD, Emitter, InMemory, Int
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.notation.dtypes import DType

PLACES = 256


class Shelf(NamedTuple):
    """A ring of `PLACES` addresses follows it."""

    #: Python writes these. The block that the next array gets, the count of blocks taken off the
    #: ring, and the most that `shelved_bytes` may reach.
    offer: Any = 0
    taken: Any = 0
    limit: Any = 0
    #: These only grow.
    shelved: Any = 0
    shelved_bytes: Any = 0
    dropped_bytes: Any = 0
    #: The C library's functions.
    calloc: Any = 0
    realloc: Any = 0
    free: Any = 0
    malloc_usable_size: Any = 0


def build(dtype: DType, processor: Processor) -> Any:
    """The entry takes a shelf, and fills the `PyDataMemAllocator` at the address after it."""
    module = ir.Module()
    functions = [
        _function(module, "allocate", 1, _allocate),
        _function(module, "zeroed", 2, lambda shelf, *x: _result_of(shelf.calloc, *x)),
        _function(module, "resize", 2, lambda shelf, *x: _result_of(shelf.realloc, *x)),
        _function(module, "drop", 2, _drop),
    ]
    with Emitter(module, "entry", 1) as code:
        shelf, allocator = (code.arguments[0].word(at) for at in range(2))
        allocator.set_word(0, shelf)
        for at, one in enumerate(functions, start=1):
            allocator.set_word(at, Int(code, code.builder.ptrtoint(one.function, WORD)))
    return module


def _function(module: Any, name: str, arguments: int, body: Callable[..., Int]) -> Emitter:
    code = Emitter(module, name, 1 + arguments, result=WORD)
    code.builder.ret(body(InMemory(code.arguments[0], Shelf), *code.arguments[1:]).value)
    return code


def _result_of(function: Int, *arguments: Int) -> Int:
    return Int(function.code, function.code.call_address(function, *arguments, result=WORD))


def _allocate(shelf: InMemory, _: Int) -> Int:
    block = shelf.offer
    shelf.set(offer=0)
    return block


def _drop(shelf: InMemory, block: Int, _: Int) -> Int:
    code, size = block.code, _result_of(shelf.malloc_usable_size, block)
    shelf.set(dropped_bytes=shelf.dropped_bytes + size)
    has_room = (shelf.shelved - shelf.taken < PLACES) & (shelf.shelved_bytes + size < shelf.limit)
    for is_kept in code.branches(has_room & block.differs(0)):
        if is_kept:
            shelf.address.set_word(shelf.shelved % PLACES + len(Shelf._fields), block)
            shelf.set(shelved_bytes=shelf.shelved_bytes + size, shelved=shelf.shelved + 1)
        else:
            code.call_address(shelf.free, block)
    return code.constant(0)
