"""Random statements, distributions and schedules, drawn from a `random.Random`."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

import distal_legate as dl
from distal_legate.compiler.schedule import Schedule
from distal_legate.notation.index import Index

LETTERS = "ijkl"
EXTENTS = (0, 1, 1, 2, 2, 3, 3, 4, 5, 5, 7, 7, 11, 13)
GRIDS = ((1,), (2,), (3,), (4,), (2, 2), (2, 2), (2, 3), (3, 1), (2, 1, 2), (2, 2, 2))


@dataclass
class Case:
    left: object
    right: object
    target: dl.Tensor
    tensors: list
    #: Parts of the right side that can be precomputed.
    parts: list
    expected: np.ndarray

    def check(self):
        np.testing.assert_array_equal(self.target.numpy(), self.expected, strict=True)


def random_machine(rng):
    if rng.random() < 0.2:
        return dl.Machine(*rng.choice(GRIDS[:5]), each=dl.Machine(rng.choice((2, 3))))
    return dl.Machine(*rng.choice(GRIDS))


def random_distribution(rng, ndim, machine):
    names, texts = "wxyz"[:ndim], []
    for level in machine.levels:
        free, marks = list(names), ""
        for extent in level.grid:
            mark = rng.choice([*free, *free, "*", str(rng.randrange(extent))])
            free = [name for name in free if name != mark]
            marks += mark
        texts.append(f"{names}->{marks}")
    return dl.Distribution(texts, machine)


def random_array(rng, shape, dtype):
    """Small whole numbers, so that every order of summation is exact, behind awkward strides."""
    steps = [rng.choice((1, 1, 1, -1, 2, 0)) for _ in shape]
    stored = [n * abs(step) if step else 1 for n, step in zip(shape, steps, strict=True)]
    numbers = np.random.default_rng(rng.randrange(2**32))
    values = numbers.integers(-2, 3, stored)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * numbers.integers(-2, 3, stored)
    values = np.asarray(values).astype(dtype, order=rng.choice("CF"))
    return np.broadcast_to(values[(*(slice(None, None, s or 1) for s in steps), ...)], shape)


def dense_tensor(rng, array, machine):
    home = machine if rng.random() < 0.7 else random_machine(rng)
    where = random_distribution(rng, array.ndim, home) if rng.random() < 0.75 else None
    return dl.tensor(array, distribution=where), array


def random_case(rng, machine, dtypes=("f8", "f8", "f8", "i8", "c16"), make=dense_tensor):
    """A sum of products, one of which may hold a sum, over tensors that live anywhere."""
    extents = {letter: rng.choice(EXTENTS) for letter in LETTERS}
    dtype, values, parts = rng.choice(dtypes), {}, []

    def subscripts():
        chosen = rng.sample(LETTERS, rng.choice((0, 1, 2, 2, 2, 3)))
        return "".join(chosen + chosen[:1] * (rng.random() < 0.1))

    def tensor_for(letters):
        shape = tuple(extents[letter] for letter in letters)
        if (known := [t for t in values if t.shape == shape]) and rng.random() < 0.25:
            return rng.choice(known)
        made, array = make(rng, random_array(rng, shape, dtype), machine)
        values[made] = array
        return made

    def access(tensor, letters):
        return tensor[tuple(map(Index, letters))]

    def factor():
        """An expression, and the products that it expands to."""
        letters = subscripts()
        tensor = tensor_for(letters)
        if rng.random() < 0.1:
            return access(tensor, letters).conj(), [(1, [(values[tensor].conj(), letters)])]
        return access(tensor, letters), [(1, [(values[tensor], letters)])]

    def product():
        scale = rng.choice((1, 1, 1, -1, 2, -3))
        expression, expanded, seen = scale, [(scale, [])], set()
        for count in range(rng.choice((0, 1, 2, 2, 2, 3)), 0, -1):
            other, others = factor()
            if rng.random() < 0.15:
                addend, addends = factor()
                other, others = other + addend, others + addends
                parts.append(other)
            # A sum stops at a product that has its index on both sides, whichever terms have it.
            own = {letter for _, factors in others for _, text in factors for letter in text}
            shared = [(np.ones(extents[letter], dtype), letter) for letter in sorted(own & seen)]
            seen |= own
            expression, others = expression * other, [(b, y + shared) for b, y in others]
            expanded = [(a * b, x + y) for a, x in expanded for b, y in others]
            parts.extend([expression] * (count > 1))
        return expression, expanded

    output = subscripts()
    target = tensor_for(output)
    right, products = product()
    for _ in range(rng.choice((0, 0, 1, 2))):
        more, others = product()
        right, products = right + more, products + others
    if rng.random() < 0.3:
        scale = rng.choice((1, 1, 2))
        right = scale * access(target, output) + right
        products.append((scale, [(values[target], output)]))

    kept = "".join(dict.fromkeys(output))
    ones = (np.ones([extents[letter] for letter in kept], dtype), kept)
    total = np.zeros_like(ones[0])
    for scale, factors in products:
        arrays, texts = zip(ones, *factors, strict=True)
        total += scale * np.einsum(f"{','.join(texts)}->{kept}", *arrays)
    expected = values[target].copy()
    if output:
        np.einsum(f"{output}->{kept}", expected)[...] = total
    else:
        expected[...] = total
    return Case(access(target, output), right, target, list(values), parts, expected)


def random_command(rng, schedule, case, machine, names):
    """A command's name and arguments. Many are illegal."""
    loops = list(schedule.loops) or [Index("none")]
    loop, at = rng.choice(loops), rng.randrange(len(loops))
    level = rng.choice(machine.levels)
    chosen = rng.sample(loops, min(len(level.grid), len(loops)))
    inner = loops[at + 1 : at + 2] or [loop]
    new = [next(names) for _ in range(2 * len(chosen))]
    distribute = ("distribute", chosen, new[::2], new[1::2], machine)
    communicate = ("communicate", rng.choice(case.tensors), loop)
    return rng.choice(
        [
            ("divide", loop, *new[:2], rng.choice((1, 2, 2, 3, 4))),
            ("split", loop, *new[:2], rng.choice((1, 2, 3, 5))),
            ("fuse", loops[at], *inner, new[0]),
            ("reorder", *rng.sample(loops, rng.randint(1, len(loops)))),
            ("rotate", loops[at], rng.sample(loops[:at], min(at, rng.randint(1, 2))), new[0]),
            ("distribute", chosen, machine),
            ("parallelize", loop),
            ("precompute", rng.choice([*case.parts, case.left])),
            ("substitute", loops[at:], rng.choice(("gett", "loops", "blas", "log", "ttgt"))),
            *[distribute] * 3,
            *[communicate] * 3,
        ]
    )


def random_schedule(rng, case, machine, most_calls=200, start=None):
    schedule = start or dl.schedule(case.left, case.right)
    names = (Index(f"v{n}") for n in itertools.count())
    for _ in range(rng.randint(0, 14)):
        command, *arguments = random_command(rng, schedule, case, machine, names)
        try:
            changed = getattr(schedule, command)(*arguments)
        except dl.ScheduleError:
            continue
        if math.prod(changed.nest.extents[loop] for loop in changed.nest.step_loops) <= most_calls:
            schedule = changed
    return schedule


def with_leaf(schedule, leaf):
    """The same schedule, with this leaf in place of any that it has."""
    nest = replace(schedule.nest, method=leaf)
    if schedule.nest.method is None:
        depth = max((nest.loops.index(loop) + 1 for loop in schedule.nest.step_loops), default=0)
        nest = replace(nest, leaf=frozenset(nest.loops[depth:]))
    return Schedule(nest, schedule.tensors)


def check_random_schedule(rng, leaf=None, **limits):
    machine = random_machine(rng)
    case = random_case(rng, machine)
    schedule = random_schedule(rng, case, machine, **limits)
    if leaf is not None:
        schedule = with_leaf(schedule, leaf)
    try:
        schedule.compile()()
        case.check()
    except Exception as error:
        error.add_note(f"{schedule}\n{schedule.nest.statement}\n{case.tensors}")
        raise


def check_automatic_schedule(rng):
    case = random_case(rng, random_machine(rng))
    case.target[case.left.indices] = case.right
    case.check()
