"""Cyclic and block-cyclic distributions."""

import copy
import itertools
import pickle

import numpy as np
import pytest

import distal_legate as dl
from distal_legate.compiler.automatic.scheduler import _scheduled
from distal_legate.storage.hardware import Hardware

i, j, k = dl.indices("i j k")
GRID = dl.Machine(2, 3)
CYCLIC = dl.Distribution("xy->xy", GRID, block=(1, 1))
LAYOUTS = [
    dl.Distribution("xy->xy", GRID),
    CYCLIC,
    dl.Distribution("xy->yx", GRID, block=(2, None)),
    dl.Distribution("xy->x*0", dl.Machine(3, 1, 2), block=3),
    dl.Distribution("xy->yxy", dl.Machine(2, 2, 2), block=1),
]
VALUES = np.arange(77.0).reshape(7, 11)


@pytest.mark.parametrize("block", [(1, 1), (2, 3), (3, 100)])
def test_blocks_are_dealt_out_in_turn(block):
    rows, columns = np.indices(VALUES.shape)
    owners = rows // block[0] % 2 * 3 + columns // block[1] % 3
    T = dl.zeros(VALUES.shape, distribution=dl.Distribution("xy->xy", GRID, block=block))
    assert T.piece_sizes().ravel().tolist() == np.bincount(owners.ravel(), minlength=6).tolist()


def test_a_tensor_of_lower_order_unfolds_the_grid():
    for block, sizes in ((1, [[2, 2, 1], [1, 1, 1]]), (None, [[2, 2, 0], [2, 2, 0]])):
        x = dl.tensor(np.arange(8), distribution=dl.Distribution("x->xx", GRID, block=block))
        assert x.piece_sizes().tolist() == sizes
        assert int(x @ x) == 140


@pytest.mark.parametrize(
    ("block", "error"),
    [((1,), ValueError), ((0, 1), ValueError), (1.5, TypeError), (True, TypeError)],
)
def test_bad_blocks_are_refused(block, error):
    with pytest.raises(error, match="block"):
        dl.Distribution("xy->xy", GRID, block=block)


def test_redistribution_between_any_two_layouts():
    for before, after in itertools.permutations(LAYOUTS, 2):
        T = dl.tensor(VALUES, distribution=before).redistribute(after)
        assert T.distribution == after
        np.testing.assert_array_equal(T.numpy(), VALUES)


def test_every_way_in_and_out_keeps_the_natural_order(tmp_path):
    T = dl.from_function(lambda r, c: 11 * r + c, VALUES.shape, distribution=CYCLIC)
    dl.write(tmp_path / "t.npy", T)
    read = dl.read(tmp_path / "t.npy", distribution=LAYOUTS[2])
    copies = (copy.copy(T), pickle.loads(pickle.dumps(T)), T.cupynumeric(), T.T.T)
    for same in (T, read, np.load(tmp_path / "t.npy"), *copies):
        np.testing.assert_array_equal(np.asarray(same), VALUES)
    cyclic, plain = (dl.random((7, 11), seed=1, distribution=d) for d in (CYCLIC, None))
    np.testing.assert_array_equal(cyclic.numpy(), plain.numpy())


@pytest.mark.parametrize("grid", [(2, 2), (2, 3)])
def test_summa_moves_no_more_on_cyclic_matrices(grid):
    """On 2 x 3, k has three phases in B and two in C."""
    machine, b = dl.Machine(*grid), np.arange(144.0).reshape(12, 12)
    costs = []
    for block in (None, 1):
        home = dl.Distribution("xy->xy", machine, block=block)
        A, B, C = (dl.tensor(x, distribution=home) for x in (0 * b, b, b.T))
        summa = dl.algorithms.summa(A, B, C, machine)
        summa.compile()()
        np.testing.assert_array_equal(A.numpy(), b @ b.T)
        costs.append((summa.cost().flops, summa.cost().bytes_moved))
    assert costs[0] == costs[1]


def test_the_scheduler_replicates_operands_unless_memory_is_short():
    A, B, C = (dl.zeros((600, 600), distribution=CYCLIC) for _ in range(3))
    product, summa = dl.schedule(A[i, j], B[i, k] * C[k, j]), dl.algorithms.summa(A, B, C, GRID)
    for memory, is_chunked in ((10**9, False), (3 * 10**6, True)):
        nest = _scheduled(product.nest, None, Hardware(6, 6, memory=6 * memory))
        cost = dl.Schedule(nest, product.tensors).cost()
        assert (nest.grid, bool(nest.step_loops)) == ((2, 3), is_chunked)
        assert cost.peak_bytes <= memory
        assert cost.bytes_moved == summa.cost().bytes_moved


@pytest.mark.parametrize(("text", "copies"), [("x->xx", 1), ("x->*x", 0)])
def test_the_scheduler_brings_an_unfolded_vector_to_the_matrix(text, copies):
    A, B = (dl.zeros((600, 600), distribution=CYCLIC) for _ in range(2))
    x = dl.zeros(600, distribution=dl.Distribution(text, GRID, block=1))
    moved = dl.automatic(dl.schedule(A[i, j], B[i, j] * x[j])).cost().bytes_moved
    assert copies * x.nbytes <= moved <= copies * GRID.size * x.nbytes


def test_a_group_with_more_dimensions_than_the_grid_has_even_pieces():
    home = dl.Distribution("xyz->xy", GRID, block=1)
    sizes = dl.zeros((300,) * 3, symmetry=dl.Symmetric(0, 1, 2), distribution=home).piece_sizes()
    assert np.abs(sizes / sizes.mean() - 1).max() < 0.01


def test_a_change_of_layout_is_costed():
    A, B = (dl.zeros((12, 12), distribution=home) for home in LAYOUTS[1::-1])
    loops = [i, j], dl.indices("io jo"), dl.indices("ii ji"), GRID
    rows, columns = np.indices((12, 12))
    stays = (rows % 2 == rows // 6) & (columns % 3 == columns // 4)
    assert dl.schedule(A[i, j], B[i, j]).distribute(*loops).cost().bytes_moved == 8 * (~stays).sum()


def test_a_kernel_follows_its_tensors_into_a_cyclic_layout_and_out():
    A, B = dl.zeros((7, 7)), dl.tensor(VALUES)
    kernel = dl.schedule(A[i, j], A[i, j] + B[i, k] * B[j, k]).compile()
    for count, layout in enumerate([CYCLIC, LAYOUTS[0], CYCLIC], start=1):
        A.redistribute(layout)
        kernel()
        np.testing.assert_array_equal(A.numpy(), count * VALUES @ VALUES.T)
