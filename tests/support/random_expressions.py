"""Random statements with brackets, functions and reductions, over tensors of every storage.

The oracle follows the manual's meaning of an expression, and uses nothing of the compiler.
"""

import itertools
import operator
import random
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from random_cases import Case, random_distribution, random_machine, random_schedule
from sparse_cases import (
    check_stored_in_order,
    random_format,
    random_sparse_distribution,
    random_sparse_schedule,
)
from symmetric_cases import has_symmetry, orders, random_groups, random_layout, with_symmetry

import distal_legate as dl
from distal_legate.notation.index import Index

LETTERS = "abcij"
MIXES = (
    ("dense", "sparse", "sparse"),
    ("dense", "sparse", "sparse"),
    ("packed", "packed", "packed", "cyclic", "dense"),
    ("packed", "cyclic", "dense", "sparse"),
)
LINEAR = (operator.add, operator.sub, operator.neg, np.conjugate)
ARITHMETIC = (*LINEAR, operator.add, operator.sub, *[operator.mul] * 5)
FUNCTIONS = {
    "i": (np.maximum, np.minimum, abs, np.sign, np.square, np.floor_divide, np.bitwise_and),
    "f": (np.maximum, np.minimum, np.fmax, np.hypot, abs, np.sign, np.exp, np.tanh, np.sqrt),
    "c": (np.square, np.real, np.imag),
}
COMPARISONS = (operator.gt, operator.le, operator.ne, operator.eq)
REDUCTIONS = ("min", "max", "max", "prod", "any", "all")


class Values(NamedTuple):
    """Each array has an axis for every letter, of extent 1 if it lacks that."""

    values: np.ndarray
    #: Where it is a zero that is not stored, and where a compiler may take it for one.
    is_absent: np.ndarray = np.False_
    may_be_absent: np.ndarray = np.False_
    #: Where the meaning allows several answers.
    is_open: np.ndarray = np.False_

    def total(self, summed):
        if not summed:
            return self
        x, options = spelled_out(self), {"axis": along(summed), "keepdims": True}
        may_be_absent, is_open = x.may_be_absent.all(**options), x.is_open.any(**options)
        return Values(x.values.sum(**options), np.False_, may_be_absent, is_open)


@dataclass
class Node:
    function: object
    children: list = field(default_factory=list)
    #: A number, or a tensor with its letters.
    operand: object = None
    letters: str = ""

    @property
    def indices(self):
        return set(self.letters).union(*(child.indices for child in self.children))

    def renamed(self, names):
        children = [child.renamed(names) for child in self.children]
        return Node(self.function, children, self.operand, self.letters.translate(names))

    def written(self, parts):
        if not self.function:
            is_tensor = isinstance(self.operand, dl.Tensor)
            return self.operand[tuple(map(Index, self.letters))] if is_tensor else self.operand
        parts.append(self.function(*(child.written(parts) for child in self.children)))
        return parts[-1]

    def meaning(self, summed, read):
        """The sum over these letters moves inward as far as it can."""
        function, children, summed = self.function, self.children, summed & self.indices
        if not function:
            return read(self).total(summed)
        inner = set()
        if function in LINEAR:
            inner = summed
        elif function is operator.mul:
            inner = summed - (children[0].indices & children[1].indices)
        elif function is operator.truediv:
            inner = summed - children[1].indices
        arguments = [child.meaning(inner, read) for child in children]
        return applied(function, arguments, children).total(summed - inner)


def along(letters):
    return tuple(map(LETTERS.index, letters))


def spelled_out(x):
    return Values(*np.broadcast_arrays(*x))


def applied(function, arguments, children):
    values = np.asarray(function(*(x.values for x in arguments)))
    is_open, may_be_absent = (
        np.any(np.broadcast_arrays(*(getattr(x, name) for x in arguments)), axis=0)
        for name in ("is_open", "may_be_absent")
    )
    is_absent, is_finite = np.False_, np.isfinite(values)
    if function in (operator.mul, operator.truediv):
        for x in arguments if function is operator.mul else arguments[:1]:
            is_absent, is_open = is_absent | x.is_absent, is_open | (x.may_be_absent & ~is_finite)
    if function is operator.truediv:  # only a dense tensor is sure to keep the sign of a zero
        is_sure = not children[1].function and not arguments[1].may_be_absent.any()
        is_open = is_open | ((arguments[1].values == 0) & (not is_sure))
    if values.dtype.kind == "c":
        is_open = is_open | ~is_finite
    values, is_open = np.where(is_absent, np.zeros_like(values), values), is_open & ~is_absent
    return Values(values, is_absent, may_be_absent & ((values == 0) | is_open), is_open)


def reduced(x, name, letters):
    x, options = spelled_out(x), {"axis": along(letters), "keepdims": True}
    values, is_open = getattr(x.values, name)(**options), x.is_open.any(**options)
    if name == "prod":
        is_open = is_open | (~np.isfinite(values) & x.may_be_absent.any(**options))
    return Values(values, is_open=is_open)


@dataclass
class Expected(Case):
    is_open: np.ndarray = None
    #: Whether the order of a sum decides between infinity and NaN.
    has_sum: bool = False

    def check(self):
        found, expected = (
            np.where(np.isfinite(x) | (not self.has_sum), x, np.nan)[~self.is_open]
            for x in (self.target.numpy(), self.expected)
        )
        error = 1e4 * np.finfo(np.result_type(self.expected.dtype, "f4")).eps
        sizes = abs(expected[np.isfinite(expected)])
        np.testing.assert_allclose(found, expected, error, error * sizes.max(initial=1))


class Drawing:
    def __init__(self, rng, machine, mixes):
        self.rng, self.machine, self.storages = rng, machine, rng.choice(mixes)
        self.dtype = np.dtype(rng.choice(("f8", "f8", "f8", "f8", "f4", "i8", "c16")))
        self.has_specials = self.dtype.kind == "f" and rng.random() < 0.4
        sizes = [rng.choice((0, 1, *[2, 3, 4, 5, 7] * 4)) for _ in range(2)]
        self.extents = {letter: sizes[letter in "ij"] for letter in LETTERS}
        self.letters = rng.choice(("ab", "ab", "abc", "ij", "abi", "aij", "abij"))
        #: For each tensor, its values and which of those it stores.
        self.held = {}

    def subscripts(self):
        rng = self.rng
        chosen = rng.sample(self.letters, min(rng.choice((0, 1, 2, 2, 2, 3)), len(self.letters)))
        return "".join(chosen + chosen[:1] if rng.random() < 0.07 else chosen)

    def tensor(self, letters):
        rng, shape = self.rng, tuple(self.extents[letter] for letter in letters)
        if (known := [x for x in self.held if x.shape == shape]) and rng.random() < 0.35:
            return rng.choice(known)
        storage, numbers = rng.choice(self.storages), np.random.default_rng(rng.randrange(2**32))
        real, imag = numbers.choice([-2, -1, 0, 1, 1, 2], (2, *shape))
        array = np.array(real + 1j * imag if self.dtype.kind == "c" else real, self.dtype)
        groups = random_groups(rng, letters) if storage == "packed" else []
        if self.has_specials:
            special = numbers.choice([np.inf, -np.inf, np.nan, -0.0], shape)
            array = np.where(numbers.random(shape) < 0.1, special, array).astype(self.dtype)
        is_stored, is_spread = np.ones(shape, bool), rng.random() < 0.5
        if storage == "sparse" and shape:
            at = np.nonzero(numbers.random(shape) < rng.choice((0, 0.15, 0.3, 0.3, 0.7, 1)))
            where = random_sparse_distribution(rng, len(shape), self.machine) if is_spread else None
            options = {"format": random_format(rng, len(shape)), "distribution": where}
            tensor = dl.from_coordinates(at, array[at], shape, **options)
            is_stored[...] = False
            is_stored[tuple(tensor.coordinates()[0])] = True
        else:
            where = random_distribution(rng, len(shape), self.machine) if is_spread else None
            if storage == "cyclic" or (groups and is_spread):
                where = random_layout(rng, len(shape), self.machine, None if groups else 1)
            array = np.where(on_diagonals(shape, groups), 0, with_symmetry(array, groups))
            tensor = dl.tensor(array.astype(self.dtype), distribution=where, symmetry=groups)
        self.held[tensor] = tensor.numpy(), is_stored
        return tensor

    def number(self):
        fractions = (0.5, 0.0, 1.5) if self.dtype.kind != "i" else ()
        return Node(None, operand=self.rng.choice((0, 0, 1, 2, -1, *fractions)))

    def tree(self, depth):
        rng, kind, draw = self.rng, self.dtype.kind, self.rng.random()
        if not depth or draw < 0.15:
            return Node(None, [], self.tensor(letters := self.subscripts()), letters)
        first = self.tree(depth - 1)

        def other():
            return self.number() if rng.random() < 0.3 else self.tree(depth - 1)

        if draw < 0.33 and kind != "c":
            test = Node(rng.choice(COMPARISONS), [first, other()])
            if draw < 0.22:
                return Node(operator.mul, [test, Node(None, operand=2 if kind == "i" else 2.0)])
            return Node(
                dl.where, [test, *rng.sample([rng.choice([first, self.tree(0)]), other()], 2)]
            )
        if draw < 0.38:
            exponent = rng.choice((2, 3, 2.5, 0.5, -1, 0) if kind == "f" else (2, 3))
            return Node(
                operator.pow,
                [Node(abs, [first]) if kind == "f" else first, Node(None, operand=exponent)],
            )
        dividing = [] if kind == "i" else [operator.truediv] * 2
        function = rng.choice(FUNCTIONS[kind] if draw < 0.55 else (*ARITHMETIC, *dividing))
        is_unary = (
            function in (abs, operator.neg, np.real, np.imag) or getattr(function, "nin", 2) == 1
        )
        return Node(function, [first] if is_unary else rng.sample([first, other()], 2))

    def read(self, node):
        if not isinstance(node.operand, dl.Tensor):
            return Values(np.array(node.operand, self.dtype))
        values, is_stored = self.held[node.operand]
        zeros = on_diagonals(values.shape, node.operand.symmetry)
        own = "".join(letter for letter in LETTERS if letter in node.letters)
        shape = [self.extents[letter] if letter in own else 1 for letter in LETTERS]
        arrays = (values, ~is_stored, ~is_stored | zeros)
        return Values(*(np.einsum(f"{node.letters}->{own}", x).reshape(shape) for x in arrays))

    def case(self):
        rng, output = self.rng, self.subscripts()
        target, root = self.tensor(output), self.tree(rng.choice((1, 2, 2, 3)))
        if target.symmetry and rng.random() < 0.7:  # every mirror image
            (_, _), *others = itertools.islice(orders(target.symmetry, len(output)), 6)
            for image, sign in [
                (root.renamed(str.maketrans(output, "".join(output[n] for n in axes))), sign)
                for axes, sign in others
            ]:
                root = Node(operator.add if sign > 0 else operator.sub, [root, image])
        if rng.random() < 0.15:
            root = Node(operator.add, [Node(None, [], target, output), root])
        summed, right = root.indices - set(output), root.written(parts := [])
        name = rng.choice(REDUCTIONS) if rng.random() < 0.3 else None
        if name in ("min", "max") and not all(map(self.extents.get, summed)):
            name = "prod"
        result = root.meaning(set() if name else summed, self.read)
        if name:
            right, parts, result = getattr(right, name)(), [], reduced(result, name, summed)
        own = "".join(letter for letter in LETTERS if letter in output)
        shape = [self.extents[letter] if letter in own else 1 for letter in LETTERS]
        expected, is_open = self.held[target][0].copy(), np.zeros(target.shape, bool)
        for whole, part in ((expected, result.values), (is_open, result.is_open)):
            into = np.einsum(f"{output}->{own}", whole) if output else whole
            into[...] = np.broadcast_to(part, shape).reshape(into.shape)
        left = target[tuple(map(Index, output))]
        return Expected(left, right, target, [*self.held], parts, expected, is_open, bool(summed))


def on_diagonals(shape, groups):
    """Where antisymmetric groups store nothing."""
    at, found = np.indices(shape), np.zeros(shape, bool)
    for group in (group for group in groups if group.sign < 0):
        for first, second in itertools.combinations(group.axes, 2):
            found |= at[first] == at[second]
    return found


def check_random_expression(seed, mixes=MIXES):
    rng = random.Random(seed)
    drawing = Drawing(rng, machine := random_machine(rng), mixes)
    with np.errstate(all="ignore"):
        case = drawing.case()
    target, schedule, draw = case.target, None, rng.random()
    try:
        if draw < 0.2:
            schedule = dl.automatic(dl.schedule(case.left, case.right), machine)
        elif draw < 0.6:
            is_sparse = any(x.format for x in case.tensors)
            schedule = (random_sparse_schedule if is_sparse else random_schedule)(
                rng, case, machine, 30
            )
        try:
            if schedule:
                assert schedule.cost().flops >= 0
                schedule.compile()()
            else:
                target[case.left.indices] = case.right
        except ValueError as error:
            is_sure = not case.is_open.any() and np.isfinite(case.expected).all()
            is_noise = 0 < abs(case.expected).max(initial=0) < 1e-4
            is_legal = is_sure and not is_noise and has_symmetry(case.expected, target.symmetry)
            if "lacks the symmetry" not in str(error) or is_legal:
                raise
            np.testing.assert_array_equal(target.numpy(), drawing.held[target][0])
            return
        case.check()
        if target.format:
            check_stored_in_order(target)
    except Exception as error:
        error.add_note(f"seed {seed}\n{schedule}\n{case.left} = {case.right}\n{case.tensors}")
        raise
