"""Structured control flow and 64-bit arithmetic over llvmlite's builder. Addresses are integers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, TypeAlias, TypeVar

from llvmlite import ir

WORD = ir.IntType(64)
I32 = ir.IntType(32)
POINTER = ir.PointerType()
VOID = ir.VoidType()

Operand: TypeAlias = "Int | int"
Record = TypeVar("Record", bound=NamedTuple)


class Int:
    """A word or a condition in the function being emitted."""

    def __init__(self, code: "Emitter", value: Any) -> None:
        self.code, self.value = code, value

    def _apply(self, operation: str, other: Operand) -> "Int":
        return Int(self.code, getattr(self.code.builder, operation)(self.value, raw(other)))

    def _compare(self, operator: str, other: Operand) -> "Int":
        return Int(self.code, self.code.builder.icmp_signed(operator, self.value, raw(other)))

    def __add__(self, other: Operand) -> "Int":
        return self._apply("add", other)

    def __sub__(self, other: Operand) -> "Int":
        return self._apply("sub", other)

    def __mul__(self, other: Operand) -> "Int":
        return self._apply("mul", other)

    def __floordiv__(self, other: Operand) -> "Int":
        return self._apply("udiv", other)

    def __mod__(self, other: Operand) -> "Int":
        return self._apply("urem", other)

    def __and__(self, other: Operand) -> "Int":
        return self._apply("and_", other)

    def __or__(self, other: Operand) -> "Int":
        return self._apply("or_", other)

    def __xor__(self, other: Operand) -> "Int":
        return self._apply("xor", other)

    def __lshift__(self, other: Operand) -> "Int":
        return self._apply("shl", other)

    def __rshift__(self, other: Operand) -> "Int":
        return self._apply("lshr", other)

    def __invert__(self) -> "Int":
        return Int(self.code, self.code.builder.not_(self.value))

    def __lt__(self, other: Operand) -> "Int":
        return self._compare("<", other)

    def __gt__(self, other: Operand) -> "Int":
        return self._compare(">", other)

    def equals(self, other: Operand) -> "Int":
        return self._compare("==", other)

    def differs(self, other: Operand) -> "Int":
        return self._compare("!=", other)

    def choose(self, if_true: Operand, if_false: Operand) -> "Int":
        return Int(self.code, self.code.builder.select(self.value, raw(if_true), raw(if_false)))

    def pick(self, if_true: Any, if_false: Any) -> "Int":
        """A choice that follows the data, which LLVM must not turn into a branch."""
        chosen = self.choose(if_true, if_false)
        chosen.value.set_metadata("unpredictable", self.code.module.add_metadata([]))
        return chosen

    def at_least(self, limit: Operand) -> "Int":
        return (self > limit).choose(self, limit)

    def at_most(self, limit: Operand) -> "Int":
        return (self < limit).choose(self, limit)

    @property
    def pointer(self) -> Any:
        return self.code.builder.inttoptr(self.value, POINTER)

    def word(self, index: Operand = 0) -> "Int":
        """The word at this index of the table at this address."""
        return Int(self.code, self.code.builder.load((self + index * 8).pointer, typ=WORD))

    def set_word(self, index: Operand, value: Operand) -> None:
        self.code.builder.store(raw(value), (self + index * 8).pointer)

    def record(self, kind: type[Record], index: Operand = 0) -> Record:
        """The record at this index of the table at this address."""
        start = self + index * (8 * len(kind._fields))
        return kind._make(start.word(at) for at in range(len(kind._fields)))

    def prefetch(self, *, level: int) -> None:
        flags = (ir.Constant(I32, n) for n in (0, 4 - level, 1))
        self.code.intrinsic("llvm.prefetch.p0", ir.VoidType(), self.pointer, *flags)


def raw(value: Any) -> Any:
    if isinstance(value, int):
        return ir.Constant(WORD, int(value))
    return value.value if isinstance(value, Int) else value


def atomic(address: Int, operation: str, value: Operand) -> Int:
    """Change a word that other threads use, and give its old value."""
    code = address.code
    operand = (code.constant(0) + value).value
    pointer = code.builder.inttoptr(address.value, ir.PointerType(operand.type))
    return Int(code, code.builder.atomic_rmw(operation, pointer, operand, "seq_cst"))


class Variable:
    """A value that loops may change. LLVM keeps it in a register."""

    def __init__(self, code: "Emitter", initial: Any) -> None:
        self.code, self.type = code, raw(initial).type
        self.slot = code.allocate(self.type)
        self.set(initial)

    def set(self, value: Any) -> None:
        self.code.builder.store(raw(value), self.slot)

    def get(self) -> Any:
        value = self.code.builder.load(self.slot, typ=self.type)
        return Int(self.code, value) if self.type == WORD else value


class InMemory:
    """A record whose fields are loaded where they are used, and so hold no register meanwhile."""

    def __init__(self, address: Int, kind: Any) -> None:
        self.address, self._fields = address, kind._fields

    def __getattr__(self, name: str) -> Int:
        return self.address.word(self._fields.index(name))

    def set(self, **values: Operand) -> None:
        for name, value in values.items():
            self.address.set_word(self._fields.index(name), value)


class Emitter:
    """Emits one function that takes words. In a `with` block, it returns nothing."""

    def __init__(self, module: Any, name: str, arguments: int, result: Any = VOID) -> None:
        self.module = module
        self.function = ir.Function(module, ir.FunctionType(result, [WORD] * arguments), name)
        self.function.attributes.add("noinline")
        self.function.attributes.add("nounwind")
        if name != "entry":
            self.function.linkage = "internal"
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self.arguments = [Int(self, argument) for argument in self.function.args]
        self._allocations = ir.IRBuilder(self.builder.block)
        body = self.function.append_basic_block()
        self._allocations.position_before(self.builder.branch(body))
        self.builder.position_at_end(body)

    def __enter__(self) -> "Emitter":
        return self

    def __exit__(self, *error: object) -> None:
        self.builder.ret_void()

    def allocate(self, kind: Any) -> Any:
        slot = self._allocations.alloca(kind)
        slot.align = 64
        return slot

    def scratch(self, size: int) -> Int:
        """The address of this many bytes on the stack."""
        return Int(
            self, self.builder.ptrtoint(self.allocate(ir.ArrayType(ir.IntType(8), size)), WORD)
        )

    def constant(self, value: int) -> Int:
        return Int(self, raw(value))

    def constant_address(self, value: Any) -> Int:
        """Where a value lies. LLVM cannot see what is there, so it leaves loads of it alone."""
        if (name := f"constant {value}") not in self.module.globals:
            ir.GlobalVariable(self.module, value.type, name).initializer = value
        return Int(self, self.builder.ptrtoint(self.module.globals[name], WORD))

    def call(self, callee: "Emitter", *arguments: Operand) -> None:
        self.builder.call(callee.function, [raw(argument) for argument in arguments])

    def call_address(self, function: Int, *arguments: Operand, result: Any = VOID) -> Any:
        """Call a function of words, given its address."""
        kind = ir.FunctionType(result, [WORD] * len(arguments))
        callee = self.builder.inttoptr(function.value, ir.PointerType(kind))
        return self.builder.call(callee, [raw(argument) for argument in arguments])

    def intrinsic(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, kind, name)
        return self.builder.call(function, arguments)

    @contextmanager
    def loop(self, start: Operand, stop: "Operand | Variable", step: Operand = 1) -> Iterator[Int]:
        """Count up to `stop`. The body can end the loop by lowering a variable given as `stop`."""
        counter = Variable(self, start)
        test, body, done = (self.function.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        current = counter.get()
        limit = stop.get() if isinstance(stop, Variable) else stop
        self.builder.cbranch((current < limit).value, body, done)
        self.builder.position_at_end(body)
        yield current
        counter.set(current + step)
        self.builder.branch(test)
        self.builder.position_at_end(done)

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Int], None]]:
        """An endless loop. The body gets a function that goes on only while a condition holds."""
        top, done = (self.function.append_basic_block() for _ in range(2))

        def go_on(condition: Int) -> None:
            self.builder.cbranch(condition.value, rest := self.function.append_basic_block(), done)
            self.builder.position_at_end(rest)

        self.builder.branch(top)
        self.builder.position_at_end(top)
        yield go_on
        self.builder.branch(top)
        self.builder.position_at_end(done)

    def when(self, condition: Int | None) -> Any:
        """With no condition, always."""
        return nullcontext() if condition is None else self.builder.if_then(condition.value)

    def branches(self, condition: Int) -> Iterator[bool]:
        """Yields True while the first branch is emitted, and then False."""
        with self.builder.if_else(condition.value) as (then, otherwise):
            with then:
                yield True
            with otherwise:
                yield False
