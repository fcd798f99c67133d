"""Arrays of integers in generated code: a kernel's arguments, positions and coordinates."""

from typing import Any

from llvmlite import ir

from distal_legate.leaves.llvm.emitter import WORD, Int, Operand, Record, Variable, raw


class Words:
    """Reads a kernel's arguments, one after another."""

    def __init__(self, address: Int) -> None:
        self._address, self._read = address, 0

    def next(self) -> Int:
        self._read += 1
        return self._address.word(self._read - 1)

    def record(self, kind: type[Record]) -> Record:
        return kind._make([self.next() for _ in kind._fields])


def is_below(a: Int, b: Int) -> Int:
    """With no sign, so that a negative number is above all others."""
    return Int(a.code, a.code.builder.icmp_unsigned("<", a.value, b.value))


class Integers:
    def __init__(self, address: Int, bits: int = 64) -> None:
        self.code, self.address, self.type = address.code, address, ir.IntType(bits)
        self.size, self.end = bits // 8, 2 ** (bits - 1) - 1

    def __getitem__(self, position: Operand) -> Int:
        return self._load(self.address + position * self.size)

    def __setitem__(self, position: Operand, value: Operand) -> None:
        builder = self.code.builder
        builder.store(
            builder.trunc(raw(value), self.type), (self.address + position * self.size).pointer
        )

    def run(self, position: Int, count: int) -> Any:
        """This many elements, as a vector."""
        address, kind = self.address + position * self.size, ir.VectorType(self.type, count)
        return self.code.builder.load(address.pointer, typ=kind, align=1)

    def has_outside(self, position: Int, count: int, extent: Int) -> Int:
        """Whether any of this many elements is negative, or not below an extent of their type."""
        builder, kind = self.code.builder, ir.VectorType(self.type, count)
        one = builder.insert_element(kind(None), builder.trunc(extent.value, self.type), WORD(0))
        limits = builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), count)(None))
        outside = builder.icmp_unsigned(">=", self.run(position, count), limits)
        bits = builder.bitcast(outside, ir.IntType(count))
        return Int(self.code, builder.icmp_unsigned("!=", bits, bits.type(0)))

    def head(self, position: Int, stop: Int) -> Int:
        """The element at a position, or `end` at the stop, with no branch."""
        end = self.code.constant_address(self.type(self.end))
        return self._load((position < stop).pick(self.address + position * self.size, end))

    def seek(self, start: Int, stop: Int, value: Int) -> Int:
        """The first position whose element is not below a value, in time log of the distance."""
        code = self.code
        lo, hi, step = Variable(code, start), Variable(code, stop), Variable(code, 1)
        with code.repeat() as go_on:
            probe = lo.get() + step.get() - 1
            go_on(probe < stop)
            is_less = self[probe] < value
            hi.set(is_less.choose(stop, probe))
            go_on(is_less)
            lo.set(probe + 1)
            step.set(step.get() * 2)
        with code.repeat() as go_on:
            go_on(lo.get() < hi.get())
            middle = (lo.get() + hi.get()) >> 1
            is_less = self[middle] < value
            lo.set(is_less.pick(middle + 1, lo.get()))
            hi.set(is_less.pick(hi.get(), middle))
        found: Int = lo.get()
        return found

    def _load(self, address: Int) -> Int:
        builder = self.code.builder
        return Int(self.code, builder.sext(builder.load(address.pointer, typ=self.type), WORD))
