"""Random programs of many statements, run on tensors and on NumPy's arrays side by side.

Values are small whole numbers, so that every order of summation and every fusion is exact.
"""

import operator
import random
from dataclasses import dataclass

import numpy as np
import pytest
from random_cases import random_distribution
from spread_cases import random_storage
from symmetric_cases import random_groups, random_home, with_symmetry

import distal_legate as dl
from distal_legate.notation.index import Index

LETTERS = "ijkl"
SMALL, LARGE = ((1, 2, 3), (3, 4, 5), (2, 5, 6)), ((1, 40, 70), (37, 130), (3, 260, 333))
BINARY = (np.add, np.add, np.subtract, np.multiply, np.multiply, np.maximum, np.minimum)
IN_PLACE = (operator.iadd, operator.isub, operator.imul)
#: A value that outgrows the first is dropped. No array has more elements than the second.
MOST_VALUE, MOST_ELEMENTS = 2**11, 150_000


@dataclass(eq=False)
class Pair:
    tensor: dl.Tensor
    array: np.ndarray

    def check(self):
        np.testing.assert_array_equal(self.tensor.numpy(), self.array, strict=True)


class Program:
    def __init__(self, seed, extents=None, storages=("dense", "spread", "cyclic", "packed", "csr")):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.extents = self.rng.choice(extents or SMALL)
        self.storages = storages if self.rng.random() < 0.5 else storages[:1]
        self.dtypes = self.rng.choice((["f8"], ["f8"], ["i8", "f8"], ["c16", "f8"]))
        self.pairs, self.log = [], []
        #: What this rank alone keeps of the tensors that the others have dropped.
        self.kept = []

    def run(self, length, *, mostly_views=False):
        actions = [
            *[self.binary, self.binary, self.binary, self.unary, self.select, self.with_array],
            *[self.in_place, self.in_place, self.view, self.view, self.set_slice, self.copy],
            *[self.contract, self.contract, self.statement, self.scheduled, self.reduce],
            *[self.drop, self.drop, self.drop, self.drop, self.read, self.upload],
        ]
        if mostly_views:
            actions = [*[self.view, self.set_slice] * 3, self.in_place, self.binary, self.contract]
        try:
            for _ in range(length):
                self.log.append((action := self.rng.choice(actions)).__name__)
                action()
                self.pairs = [x for x in self.pairs if abs(x.array).max(initial=0) <= MOST_VALUE]
            for pair in self.pairs:
                pair.check()
        except Exception as error:
            error.add_note(f"{self.log}\n{[pair.tensor for pair in self.pairs]}")
            raise

    def values(self, shape, dtype=None):
        dtype, (real, imag) = (
            dtype or self.rng.choice(self.dtypes),
            self.numbers.integers(-2, 3, (2, *shape)),
        )
        return np.array(real + 1j * imag if np.dtype(dtype).kind == "c" else real, dtype)

    def new(self, shape):
        array, storage, options = self.values(shape), self.rng.choice(self.storages), {}
        if storage == "spread" and len(shape) < 4:
            options["distribution"] = random_distribution(self.rng, len(shape), dl.Machine(2))
        elif storage == "cyclic" and len(shape) == 2:
            options["distribution"] = dl.Distribution("xy->x", dl.Machine(2), block=2)
        elif storage == "packed" and len(shape) == 2 and shape[0] == shape[1]:
            sign = self.rng.choice((1, -1))
            array = array + sign * array.T
            options["symmetry"] = (dl.Symmetric if sign > 0 else dl.Antisymmetric)(0, 1)
        elif storage == "csr" and len(shape) == 2:
            array *= self.numbers.random(shape) < 0.3
            options["format"] = dl.CSR
        elif storage == "any sparse" and 0 < len(shape) < 4 and array.size:
            array *= self.numbers.random(shape) < 0.3
            options = random_storage(self.rng, shape)
        elif storage == "any packed" and 1 < len(shape) < 4 and len(set(shape)) == 1:
            options["symmetry"] = groups = random_groups(self.rng, "abc"[: len(shape)])
            array = with_symmetry(array, groups)
            options["distribution"] = random_home(self.rng, len(shape), dl.Machine(2, 3), None)
        return self.keep(dl.tensor(array, **options), array)

    def keep(self, tensor, array):
        self.pairs.append(pair := Pair(tensor, np.asarray(array)))
        assert (tensor.shape, tensor.dtype) == (pair.array.shape, pair.array.dtype)
        return pair

    def shape(self):
        while True:
            shape = tuple(self.rng.choices(self.extents, k=self.rng.choice((0, 1, 1, 2, 2, 2, 3))))
            if np.prod(shape) <= MOST_ELEMENTS:
                return shape

    def pick(self, wanted=lambda pair: True, shape=None):
        """Mostly a recent one, so that chains form."""
        found = [x for x in self.pairs if wanted(x) and shape in (None, x.array.shape)]
        if found and self.rng.random() < 0.9:
            return found[-1] if self.rng.random() < 0.5 else self.rng.choice(found)
        for _ in range(30):
            if wanted(pair := self.new(self.shape() if shape is None else shape)):
                return pair
        return None

    def partner(self, shape, wanted=lambda pair: True):
        """One that broadcasts to this shape."""
        tail = shape[self.rng.choice((0, 0, 0, 1, len(shape))) :]
        return self.pick(wanted, tuple(1 if self.rng.random() < 0.1 else n for n in tail))

    def used_up(self, *pairs):
        """Temporaries are what the compiler fuses away."""
        for pair in pairs:
            if pair in self.pairs and self.rng.random() < 0.5:
                self.forget(pair)

    def forget(self, pair):
        self.pairs.remove(pair)
        if self.rng.random() < 0.3 and dl.rank() == 1:
            self.kept.append(pair.tensor)

    def binary(self):
        function, x = self.rng.choice(BINARY), self.pick()
        is_arithmetic = function in BINARY[:4]
        if x.tensor.format and not is_arithmetic:
            return
        if self.rng.random() < 0.3:
            number = self.rng.choice((2, -1, 3, np.float64(2), np.int8(-2)))
            self.keep(function(number, x.tensor), function(number, x.array))
        elif y := self.partner(x.array.shape, lambda y: is_arithmetic or not y.tensor.format):
            x, y = self.rng.sample((x, y), 2)
            self.keep(function(x.tensor, y.tensor), function(x.array, y.array))
            self.used_up(y)
        self.used_up(x)

    def unary(self):
        x, function = self.pick(), self.rng.choice((np.negative, np.conjugate, np.square, np.sign))
        if function is not np.sign or x.array.dtype.kind != "c":
            self.keep(function(x.tensor), function(x.array))
            self.used_up(x)

    def select(self):
        if (x := self.pick(is_dense)) and (y := self.partner(x.array.shape, is_dense)):
            tensor, array = (
                np.where(a > b, a, -b) for a, b in [(x.tensor, y.tensor), (x.array, y.array)]
            )
            self.keep(tensor, array)
            self.used_up(x, y)

    def with_array(self):
        x = self.pick()
        array = self.values(x.array.shape[1:])
        self.keep(x.tensor * array, x.array * array)
        array[...] = 99

    def writable(self, shape=None):
        return self.pick(lambda x: x.array.flags.writeable and is_unconstrained(x), shape)

    def in_place(self):
        function, x = self.rng.choice(IN_PLACE), self.writable()
        if x and (y := self.partner(x.array.shape, lambda y: can_take(x, y))):
            function(x.tensor, y.tensor)
            function(x.array, y.array)
            self.used_up(y)

    def key(self, shape):
        def part(n):
            start, step = self.rng.randrange(n + 1) // 2, self.rng.choice((1, 1, 1, 2, -1))
            parts = [slice(None), slice(1, None), slice(None, -1), slice(start, None, step)]
            return self.rng.choice([*parts, *([self.rng.randrange(n)] if n else [])])

        key = list(map(part, shape))
        if len(set(shape)) == 1 and self.rng.random() < 0.4:  # which keeps a symmetry
            key = key[:1] * len(shape)
        if len(key) < 3 and self.rng.random() < 0.15:
            key.insert(self.rng.randint(0, len(key)), None)
        return (*key, ...)

    def square(self):
        """Often a new matrix that any storage can hold, since few other tensors are such."""
        if self.storages != ("dense",) and self.rng.random() < 0.5:
            return self.new((self.rng.choice(self.extents),) * 2)
        return None

    def view(self):
        x = self.square() or self.pick()
        shape = x.array.shape
        key = self.key(shape)
        options = [lambda a: a[key], lambda a: a[key], lambda a: a.T, lambda a: a.real]
        if len(shape) == 2 and shape[0] == shape[1]:
            options.append(lambda a: np.einsum("ii->i", a))
        if x.array.dtype.kind == "c":
            options.append(lambda a: a.imag)
        if x.array.flags.c_contiguous and not (x.tensor.signature.view or x.tensor.is_indirect):
            options += [lambda a: a.reshape(shape[::-1]), lambda a: a.reshape(-1)[1:]]
        change = self.rng.choice(options)
        view = self.keep(change(x.tensor), change(x.array))
        if is_read_only(view.tensor):
            view.array.flags.writeable = False
        self.used_up(x)

    def set_slice(self):
        if not (x := self.square() or self.pick(lambda x: x.array.flags.writeable)):
            return
        key = self.key(x.array.shape)
        shape, other = x.array[key].shape, self.key(x.array.shape)
        if is_read_only(x.tensor[key]):
            with pytest.raises(ValueError, match="read-only"):
                x.tensor[key] = 3
        elif x.tensor.symmetry:
            x.tensor[key] *= -1
            x.array[key] *= -1
        elif x.array[other].shape == shape:  # it may overlap
            x.tensor[key] = x.tensor[other] + x.tensor[key]
            x.array[key] = x.array[other] + x.array[key]
        elif self.rng.random() < 0.3:
            x.tensor[key] = x.array[key] = 3
        elif y := self.partner(shape, lambda y: can_take(x, y)):
            x.tensor[key], x.array[key] = y.tensor, y.array.copy()
            self.used_up(y)

    def copy(self):
        x = self.pick()
        self.keep(x.tensor.copy(), x.array.copy())

    def upload(self):
        if x := self.writable():
            values = self.values(x.array.shape, x.array.dtype)
            x.tensor[...] = x.array[...] = values
            values[...] = 99

    def factors(self):
        """Two tensors and their letters, and letters for a result."""
        x = self.pick(lambda x: x.array.ndim <= 3)
        first = LETTERS[: x.array.ndim]
        extents = {letter: self.rng.choice(self.extents) for letter in LETTERS}
        extents |= zip(first, x.array.shape, strict=True)
        second = "".join(self.rng.sample(LETTERS, self.rng.choice((0, 1, 1, 2, 2))))
        letters = sorted({*first, *second})
        kept = "".join(self.rng.sample(letters, min(len(letters), self.rng.choice((0, 1, 2, 2)))))
        shapes = [tuple(extents[letter] for letter in term) for term in (second, kept, letters)]
        if (
            max(map(np.prod, shapes[:2])) > MOST_ELEMENTS
            or np.prod(shapes[2]) > 300 * MOST_ELEMENTS
        ):
            return self.factors()
        return x, first, self.pick(shape=shapes[0]), second, kept

    def contract(self):
        x, first, y, second, kept = self.factors()
        text = f"{first},{second}->{kept}"
        self.keep(
            np.einsum(text, x.tensor, y.tensor),
            np.array(np.einsum(text, x.array, y.array), order="C"),
        )
        self.used_up(x, y)

    def statement(self, run=None):
        x, first, y, second, kept = self.factors()
        product = np.einsum(f"{first},{second}->{kept}", x.array, y.array)
        z = self.writable(product.shape)
        if not (z and can_take(z, x) and can_take(z, y)):
            return
        left, old = access(z, kept), self.rng.choice((0, 1, 1, -2))
        right = 2 * access(x, first) * access(y, second)
        right = right + old * left if old else right
        if run:
            run(left, right)
        else:
            z.tensor[left.indices] = right
        z.array[...] = 2 * product + old * z.array
        self.used_up(x, y)

    def scheduled(self):
        machine = dl.Machine(self.rng.choice((1, 2, 3)))
        self.statement(lambda *sides: dl.automatic(dl.schedule(*sides), machine).compile()())

    def reduce(self):
        x, name = self.pick(), self.rng.choice(("sum", "sum", "max", "min", "any"))
        if not x.array.size:
            return
        axis = self.rng.choice((None, *range(x.array.ndim), *range(x.array.ndim)))
        found, expected = (getattr(a, name)(axis) for a in (x.tensor, x.array))
        if isinstance(found, dl.Tensor):
            self.keep(found * 1, np.array(expected * 1, order="C"))
        else:
            assert (type(found), found) == (type(expected), expected)
        self.used_up(x)

    def drop(self):
        if self.pairs:
            self.forget(self.rng.choice(self.pairs))

    def read(self):
        dl.wait() if self.rng.random() < 0.2 else self.pick().check()


def is_dense(pair):
    return not pair.tensor.format


def is_read_only(tensor):
    try:
        tensor.check_writable()
    except ValueError:
        return True
    return False


def is_unconstrained(pair):
    return not pair.tensor.symmetry


def can_take(target, source):
    return np.can_cast(source.array.dtype, target.array.dtype, "same_kind")


def access(pair, letters):
    return pair.tensor[tuple(map(Index, letters))]
