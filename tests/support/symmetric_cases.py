"""Random statements over packed and cyclic tensors, drawn from a `random.Random`."""

import itertools
import math

import numpy as np
import pytest
from random_cases import Case, random_array, random_schedule

import distal_legate as dl
from distal_legate.notation.index import Index

GRIDS = ((1,), (2,), (3,), (2, 2), (2, 3), (2, 3), (3, 1, 2), (3, 1, 2))
#: Indices of one family have one extent, so that they can share a group.
FAMILIES = ("abcd", "ijk")
UFUNCS = (np.add, np.subtract, np.multiply, np.divide, np.divide, np.maximum, np.hypot)


def orders(groups, ndim):
    """Each order of the axes that the groups allow, and its sign."""
    for choice in itertools.product(*(itertools.permutations(g.axes) for g in groups)):
        axes, sign = np.arange(ndim), 1
        for group, order in zip(groups, choice, strict=True):
            axes[list(group.axes)] = order
            sign *= group.sign ** sum(a > b for a, b in itertools.combinations(order, 2))
        yield axes.tolist(), sign


def with_symmetry(array, groups):
    """The signed sum of all mirror images."""
    return np.asarray(sum(sign * array.transpose(x) for x, sign in orders(groups, array.ndim)))


def has_symmetry(array, groups):
    pairs = (x for g in groups if g.sign < 0 for x in itertools.combinations(g.axes, 2))
    return not any(array.diagonal(0, *pair).any() for pair in pairs) and all(
        np.array_equal(sign * array.transpose(x), array, equal_nan=True)
        for x, sign in orders(groups, array.ndim)
    )


def random_groups(rng, letters):
    groups = []
    for family in FAMILIES:
        axes = [axis for axis, letter in enumerate(letters) if letter in family]
        if rng.random() < 0.3:
            rng.shuffle(axes)
        while len(axes) > 1 and rng.random() < 0.8:
            count = rng.choice((2, len(axes)))
            groups.append(rng.choice((dl.Symmetric, dl.Antisymmetric))(*axes[:count]))
            axes = axes[count:]
    return groups


def random_extents(rng):
    """Often lopsided, since the largest tensor decides in which order an index is walked."""
    if rng.random() < 0.6:
        sizes = rng.sample([rng.choice((1, 2, 2, 3)), rng.choice((9, 10, 13))], 2)
    else:
        sizes = [rng.choice((0, 1, 2, 3, 4, 4, 5, 5, 6, 7)) for _ in FAMILIES]
    return {letter: n for family, n in zip(FAMILIES, sizes, strict=True) for letter in family}


def random_home(rng, ndim, machine, is_cyclic):
    """Cyclic, or no distribution at all. With None it is of any kind."""
    if is_cyclic is not None:
        return random_layout(rng, ndim, machine, rng.choice((1, 1, 2))) if is_cyclic else None
    return random_layout(rng, ndim, machine) if rng.random() < 0.7 else None


def wrapping(array):
    """In int8, where a quarter of the values become -128, which is its own negative."""
    return np.asarray(array.real.astype(int) * 64).astype("i1")


def random_layout(rng, ndim, machine, block=None):
    names, texts = "uvwxyz"[:ndim], []
    for level in machine.levels:
        free, marks = list(names), ""
        for extent in level.grid:
            marks += rng.choice([*free * 3, "*", str(rng.randrange(extent))])
            free = [name for name in free if name not in marks or ndim < len(level.grid)]
        texts.append(f"{names}->{marks}")
    block = block or rng.choice((None, 1, 1, [rng.choice((None, 1, 2, 3)) for _ in names]))
    return dl.Distribution(texts, machine, block=block)


def random_case(rng, machine):
    """The case, and whether its result has the target's symmetry."""
    extents, is_mixed = random_extents(rng), rng.random() < 0.3
    if is_mixed:  # a small packed operand, whose index follows the order of a large cyclic one
        extents = dict.fromkeys("abcd", rng.choice((3, 4, 5))) | dict.fromkeys("ijk", 11)
    dtype, values = rng.choice(("f8", "f8", "i8", "c16", "f4")), {}
    bundles = rng.choice(("ab cd ij", "ab c i j", "abc ij", "a b c i j", "ab a i")).split()

    def subscripts():
        chosen = rng.sample(bundles, min(rng.choice((0, 1, 1, 2, 2, 2, 3)), len(bundles)))
        letters = "".join("".join(rng.sample(x, len(x))) for x in chosen)[:4]
        return letters + letters[:1] * (rng.random() < 0.12)

    def tensor_for(letters):
        shape, groups = tuple(extents[letter] for letter in letters), random_groups(rng, letters)
        if (known := [t for t in values if t.shape == shape]) and rng.random() < 0.3:
            return rng.choice(known)
        array = with_symmetry(random_array(rng, shape, dtype), groups)
        array = np.asarray(np.sign(array)) if dtype == "f4" else array  # sums stay exact
        if values and dtype != "f4" and rng.random() < 0.1:  # the first is the target
            array = wrapping(array)
        is_large = math.prod(shape) > 125
        where = random_home(rng, len(shape), machine, is_large if is_mixed else None)
        values[made := dl.tensor(array, distribution=where, symmetry=groups)] = array
        return made

    output = subscripts()
    target, products = tensor_for(output), []
    for _ in range(rng.choice((1, 1, 2))):
        texts = [subscripts() for _ in range(rng.choice((0, 1, 1, 2, 2, 2, 2, 3)))]
        if is_mixed and not products:
            texts = [rng.choice(("ab", "ba", "abc")), rng.choice(("aij", "bij", "iaj", "ibj"))]
        factors = [(tensor_for(text), text, rng.random() < 0.1) for text in texts]
        products.append((rng.choice((1, 1, -1, 2)), factors))
    if rng.random() < 0.6:  # every mirror image, which proves the symmetry
        products = [
            (scale * sign, [(t, text.translate(names), conj) for t, text, conj in factors])
            for axes, sign in itertools.islice(orders(target.symmetry, len(output)), 6)
            for names in [str.maketrans(output, "".join(output[axis] for axis in axes))]
            for scale, factors in products
        ]
    if rng.random() < 0.3:
        products.append((rng.choice((1, 2)), [(target, output, False)]))

    kept, right = "".join(dict.fromkeys(output)), []
    total = np.zeros([extents[letter] for letter in kept], dtype)
    for scale, factors in products:
        term, arrays = scale, [np.ones_like(total)]
        for tensor, text, conj in factors:
            access = tensor[tuple(map(Index, text))]
            term = term * (access.conj() if conj else access)
            arrays.append(values[tensor].conj() if conj else values[tensor])
        right.append(term)
        inputs = ",".join([kept, *(text for _, text, _ in factors)])
        total += scale * np.einsum(f"{inputs}->{kept}", *arrays)
    expected = values[target].copy()
    (np.einsum(f"{output}->{kept}", expected) if output else expected)[...] = total
    is_legal = has_symmetry(expected, target.symmetry)
    left, expected = target[tuple(map(Index, output))], expected if is_legal else values[target]
    return Case(left, sum(right[1:], right[0]), target, list(values), [], expected), is_legal


def check_statement(rng, *, by_hand, most_calls=30):
    machine = dl.Machine(*rng.choice(GRIDS), each=dl.Machine(2) if rng.random() < 0.1 else None)
    case, is_legal = random_case(rng, machine)
    schedule = random_schedule(rng, case, machine, most_calls) if by_hand else None

    def run():
        if schedule:
            assert schedule.cost().flops >= 0
            schedule.compile()()
        else:
            case.target[case.left.indices] = case.right

    try:
        if is_legal:
            run()
        else:
            with pytest.raises(ValueError, match="lacks the symmetry"):
                run()
        case.check()
        case.target.redistribute(random_layout(rng, case.target.ndim, machine))
        case.check()
    except BaseException as error:
        error.add_note(f"{schedule}\n{case.left} = {case.right}\n{case.tensors}")
        raise


def check_ufunc(rng):
    """Of two operands that broadcast, by missing axes or by extents of 1, even in a group."""
    machine, function = dl.Machine(*rng.choice(GRIDS)), rng.choice(UFUNCS)
    extents, is_mixed = random_extents(rng), rng.random() < 0.3
    letters = "".join(rng.sample("abcij", rng.choice((2, 3, 4))))

    def operand(letters, ones, groups):
        shape = [1 if letter in ones else extents[letter] for letter in letters]
        groups = [group for group in groups if len({shape[axis] for axis in group.axes}) == 1]
        array = with_symmetry(random_array(rng, shape, "f8"), groups)
        if rng.random() < 0.2:
            array = wrapping(array)
        elif rng.random() < 0.5:  # few zeros, as a divisor needs to keep a quotient packed
            array = np.asarray(array + with_symmetry(np.full(shape, 1 / 64), groups))
        where = random_home(rng, len(shape), machine, not groups if is_mixed else None)
        return array, dl.tensor(array, distribution=where, symmetry=groups)

    groups, own = random_groups(rng, letters), letters[rng.choice((0, 0, 0, 1, 2)) :]
    ones = rng.choice(("", *FAMILIES, rng.sample(letters, 1), rng.sample(letters, 2)))
    is_alike = own == letters and rng.random() < 0.5
    pairs = [
        (first := operand(letters, "", groups)),
        operand(own, ones, groups if is_alike else random_groups(rng, own)),
    ]
    arrays, tensors = zip(*rng.sample(pairs, 2), strict=True)
    with np.errstate(all="ignore"):
        expected = function(*arrays)
    try:
        np.testing.assert_array_equal(function(*tensors).numpy(), expected, strict=True)
        before, out = first
        if out.dtype != expected.dtype:
            return
        if has_symmetry(expected, groups):
            np.testing.assert_array_equal(function(*tensors, out=out).numpy(), expected)
        else:
            with pytest.raises(ValueError, match="lacks the symmetry"):
                function(*tensors, out=out)
            np.testing.assert_array_equal(out.numpy(), before)
    except BaseException as error:
        error.add_note(f"{function.__name__}{tensors}")
        raise
