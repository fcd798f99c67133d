"""Random sparse statements, and the named kernels under their two reference schedules."""

import itertools
import math
import random

import numpy as np
from random_cases import dense_tensor, random_case, random_command, random_machine

import distal_legate as dl
from distal_legate.notation.index import Index

DTYPES = ("f8", "f8", "f8", "f4", "i8", "c16")
i, j, k, l, f, g, p, outer, inner = dl.indices("i j k l f g p outer inner")


def random_format(rng, ndim):
    if rng.random() < 0.3:
        return rng.choice([dl.COO, dl.CSF, *[dl.CSR, dl.CSC] * (ndim == 2)])
    levels = [rng.choice([dl.Dense, dl.Compressed])]
    while len(levels) < ndim:
        levels.append(rng.choice([dl.Dense, dl.Compressed, dl.Compressed, dl.Singleton]))
        if levels[-2:] == [dl.Dense, dl.Singleton]:
            levels.pop()
    return dl.Format(*levels, order=rng.sample(range(ndim), ndim))


def random_sparse_distribution(rng, ndim, machine):
    names, texts = "wxyz"[:ndim], []
    for level in machine.levels:
        free, marks = list(names), ""
        for extent in level.grid:
            shared = free[: rng.randint(1, ndim)]
            options = [*free, "*", str(rng.randrange(extent))]
            mark = rng.choice(options + [f"~({''.join(shared)})"] * 2 * bool(shared))
            free, marks = [name for name in free if name not in mark], marks + mark
        texts.append(f"{names}->{marks}")
    return dl.Distribution(texts, machine)


def any_tensor(rng, array, machine):
    """Sparse more often than not, with empty slices, and sometimes with nothing at all."""
    if not array.ndim or rng.random() < 0.3:
        return dense_tensor(rng, array, machine)
    numbers = np.random.default_rng(rng.randrange(2**32))
    kept = numbers.random(array.shape) < rng.choice((0, 0.1, 0.3, 0.3, 0.7, 0.7, 1))
    array = (array * kept * (numbers.random((len(array), *[1] * (array.ndim - 1))) < 0.8)).copy()
    where = random_sparse_distribution(rng, array.ndim, machine) if rng.random() < 0.5 else None
    tensor = dl.tensor(array, format=random_format(rng, array.ndim), distribution=where)
    np.testing.assert_array_equal(tensor.numpy(), array, repr(tensor))
    return tensor, array


def by_positions(schedule, access, depth, names):
    """Fuse an operand's first levels, and loop over their positions. Gives that loop too."""
    order = access.tensor.format.order if not access.tensor.format.is_open else range(depth)
    loop, *lower = levels = [access.indices[axis] for axis in order][:depth]
    schedule = schedule.reorder(*levels, *(x for x in schedule.loops if x not in levels))
    for index in lower:
        schedule, loop = schedule.fuse(loop, index, fused := next(names)), fused
    return schedule.pos(loop, position := next(names), access), position


def random_sparse_schedule(rng, case, machine, most_calls=30):
    schedule = dl.schedule(case.left, case.right)
    names = (Index(f"v{n}") for n in itertools.count())
    uses = (use for term, _, _ in schedule.nest.statement.products() for use in term.uses)
    tensors = schedule.tensors
    sparse = [tensors[use.slot][use.axes] for use in uses if tensors[use.slot].format]
    if sparse and rng.random() < 0.6:
        access = rng.choice(sparse)
        depth = rng.randint(1, len(set(access.indices)))
        try:
            schedule, position = by_positions(schedule, access, depth, names)
        except dl.ScheduleError:  # a repeated index
            pass
        else:
            if rng.random() < 0.7:
                pieces = dl.Machine(rng.choice((2, 3, 5, 16)))
                schedule = schedule.distribute([position], [next(names)], [next(names)], pieces)
    for _ in range(rng.randint(0, 10)):
        command, *arguments = random_command(rng, schedule, case, machine, names)
        try:
            changed = getattr(schedule, command)(*arguments)
        except dl.ScheduleError:
            continue
        if math.prod(changed.nest.extents[loop] for loop in changed.nest.step_loops) <= most_calls:
            schedule = changed
    return schedule


def check_stored_in_order(tensor):
    """No duplicates, and what the trees hold is what a new tensor of these entries would."""
    coordinates, values = tensor.coordinates()
    again = dl.from_coordinates(
        coordinates, values, tensor.shape, format=tensor.format, distribution=tensor.distribution
    )
    np.testing.assert_array_equal(again.coordinates()[0], coordinates)
    assert again.nbytes == tensor.nbytes
    assert tensor.piece_sizes().sum() >= tensor.nnz == len(values)


def check_random_sparse_statement(seed):
    rng = random.Random(seed)
    machine = random_machine(rng)
    case = random_case(rng, machine, DTYPES, any_tensor)
    schedule = dl.schedule(case.left, case.right)
    try:
        is_automatic = rng.random() < 0.3
        schedule = (
            dl.automatic(schedule, rng.choice([machine, None]))
            if is_automatic
            else random_sparse_schedule(rng, case, machine)
        )
        assert schedule.cost().peak_flops <= schedule.cost().flops
        kernel = schedule.compile()
        kernel()
        case.check()
        if case.target.format:
            check_stored_in_order(case.target)
        statement = schedule.nest.statement
        if not statement.beta and statement.snapshot is None:  # now with what it has cached
            kernel()
            case.check()
    except Exception as error:
        error.add_note(f"seed {seed}\n{schedule}\n{schedule.nest.statement}\n{schedule.tensors}")
        raise


def named_kernels(machine, text):
    """For each: the target, its statement, the operand that leads, and NumPy's answer.

    `text(ndim)` is the distribution of the sparse operands.
    """
    numbers, (n, m, q, rank) = np.random.default_rng(0), (41, 37, 11, 35)

    def sparse(format, *shape):
        array = numbers.integers(1, 5, shape) * (numbers.random(shape) < 0.15) * 1.0
        array[3], array[7] = 0, 1
        where = dl.Distribution(text(len(shape)), machine)
        return dl.tensor(array, format=format, distribution=where), array

    def dense(*shape):
        array = numbers.integers(-3, 4, shape) * 1.0
        return dl.tensor(array), array

    (B, b), (C, c), (D, d) = (sparse(dl.CSR, n, m) for _ in range(3))
    (E, e), (T, t) = sparse(dl.CSR, m, n), sparse(dl.CSF, n, m, q)
    (x, xs), (z, zs) = dense(m), dense(q)
    (U, u), (V, v), (W, w), (Y, y) = dense(n, rank), dense(m, rank), dense(q, rank), dense(rank, m)

    def target(*indices, shape, format=None):
        return dl.zeros(shape, format=format)[indices]

    lead, cube = B[i, j], T[i, j, k]
    return {
        "SpMV": (target(i, shape=n), lead * x[j], lead, b @ xs),
        "SpMM": (target(i, l, shape=(n, rank)), lead * V[j, l], lead, b @ v),
        "SpAdd3": (
            target(i, j, shape=(n, m), format=dl.CSR),
            lead + C[i, j] + D[i, j],
            lead,
            b + c + d,
        ),
        "SDDMM": (
            target(i, j, shape=(n, m), format=dl.CSR),
            lead * U[i, l] * Y[l, j],
            lead,
            b * (u @ y),
        ),
        "SpTTV": (target(i, j, shape=(n, m), format=dl.DCSR), cube * z[k], cube, t @ zs),
        "SpTTV into CSR": (target(i, j, shape=(n, m), format=dl.CSR), cube * z[k], cube, t @ zs),
        "SpMTTKRP": (
            target(i, l, shape=(n, rank)),
            cube * V[j, l] * W[k, l],
            cube,
            np.einsum("ijk,jl,kl->il", t, v, w),
        ),
        "SpGEMM": (target(i, k, shape=(n, n), format=dl.CSR), lead * E[j, k], lead, b @ e),
    }


def check_named_kernels(machine, by_rows):
    def text(ndim):
        names = "xyz"[:ndim]
        return f"{names}->x" if by_rows else f"{names}->~({names})"

    for name, (left, right, lead, expected) in named_kernels(machine, text).items():
        schedule, loop = dl.schedule(left, right), i
        if not by_rows:
            schedule, loop = by_positions(schedule, lead, len(lead.indices), iter([f, g, p]))
        kernel = schedule.distribute([loop], [outer], [inner], machine).parallelize(inner).compile()
        for _ in range(2):
            kernel()
            np.testing.assert_array_equal(left.tensor.numpy(), expected, name)
