"""Commands and numbers mean the same for sparse and packed tensors as for dense ones."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from apart import as_on
from numpy.testing import assert_allclose
from verifier import verify_schedule

import distal_legate as dl
from distal_legate.compiler.schedule import Schedule
from distal_legate.leaves.packed import triangle
from distal_legate.notation.statement import Call, Factor, Term, Use
from distal_legate.planning.sparse import calls
from distal_legate.scheduling.nest import Nest
from distal_legate.storage.hardware import Hardware

i, j, k, l, io, ii, jo, ji, ko, ki = dl.indices("i j k l io ii jo ji ko ki")
needs_cxx = pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")


def matrix(n, density=0.1, seed=0):
    return scipy.sparse.random_array((n, n), density=density, rng=seed, format="csr")


def array(*shape):
    return np.random.default_rng(len(shape)).random(shape)


@pytest.mark.parametrize("rotates", [False, True], ids=["SUMMA", "Cannon"])
@pytest.mark.parametrize("format", [None, dl.CSR])
def test_communicating_in_a_loop_bounds_the_memory_of_a_sparse_product(format, rotates):
    n, machine = 48, dl.Machine(6, 6)
    b, c, tiles = matrix(n, 0.5), matrix(n, 0.5, 1).toarray(), dl.Distribution("xy->xy", machine)
    A, B = dl.zeros((n, n), distribution=tiles, format=format), dl.tensor(b, distribution=tiles)
    C = dl.tensor(c, distribution=tiles, format=format)
    whole = dl.schedule(A[i, j], B[i, k] * C[k, j])
    whole = whole.distribute([i, j], [io, jo], [ii, ji], machine)
    chunked, step = whole.divide(k, ko, ki, 6).reorder(ko, ii, ji, ki), l if rotates else ko
    chunked = (chunked.rotate(ko, [io, jo], l) if rotates else chunked).communicate([B, C], step)
    assert chunked.cost().flops == whole.cost().flops
    assert chunked.cost().bytes_moved < whole.cost().bytes_moved
    assert chunked.cost().peak_bytes < whole.cost().peak_bytes / 2
    for run in (chunked.compile(), as_on(chunked, Hardware(4, 4))):
        A[...] = 0 * c
        run()
        assert_allclose(A.numpy(), b @ c)


@needs_cxx
def test_a_sparse_product_in_chunks_streams_through_a_small_gpu():
    b, x = matrix(64), array(64, 64)
    A, B, X = dl.zeros((64, 64)), dl.tensor(b), dl.tensor(x)
    whole, gpu = dl.schedule(A[i, j], B[i, k] * X[k, j]), Hardware(1, 2, 1, x.nbytes, True)
    assert as_on(whole, gpu).startswith("it needs")
    as_on(whole.split(j, jo, ji, 8).reorder(jo, i).communicate([A, X], jo), gpu)()
    assert_allclose(A.numpy(), b @ x)


def test_a_packed_result_is_communicated_in_a_loop():
    x, rows = array(96, 8), dl.Distribution("xy->x", dl.Machine(4))
    S, X = dl.zeros((96, 96), symmetry=dl.Symmetric(0, 1), distribution=rows), dl.tensor(x)
    whole = dl.schedule(S[i, j], X[i, k] * X[j, k]).distribute([k], [ko], [ki], dl.Machine(4))
    chunked = whole.split(i, io, ii, 8).communicate(S, io)
    assert chunked.cost().peak_bytes < whole.cost().peak_bytes / 2
    chunked.compile()()
    assert_allclose(S.numpy(), x @ x.T)


@pytest.mark.parametrize("format", [None, dl.CSR, dl.CSC])
def test_precompute_saves_work_with_dense_and_sparse_temporaries(format):
    b, c, w = matrix(40, 0.3), matrix(40, 0.3, 1), array(40, 40)
    A, B, C, W = dl.zeros((40, 40), format=format), dl.tensor(b), dl.tensor(c), dl.tensor(w)
    for last, expected in ((C, c.toarray()), (W, w)):
        whole = dl.schedule(A[i, l], B[i, j] * C[j, k] * last[k, l])
        for part in (B[i, j] * C[j, k], C[j, k] * last[k, l]):
            saved = whole.precompute(part)
            assert saved.cost().flops < whole.cost().flops / 2
            saved = saved.distribute([i, k], [io, ko], [ii, ki], dl.Machine(2, 2))
            saved.compile()()
            assert_allclose(A.numpy(), b @ c @ expected)


def test_temporaries_follow_the_stored_values():
    n = 10**9
    B = dl.from_coordinates([[5, n - 1, 7], [n - 1, 7, 3]], [2.0, 3.0, 4.0], (n, n), format=dl.DCSR)
    A = dl.zeros((n, n), format=dl.COO)
    dl.schedule(A[i, l], B[i, j] * B[j, k] * B[k, l]).precompute(B[j, k] * B[k, l]).compile()()
    assert A.coordinates()[1].tolist() == [24]

    b, u = matrix(2000, 0.001), array(2000, 4)
    A, B, U = dl.zeros(b.shape, format=dl.CSR), dl.tensor(b), dl.tensor(u)
    sampled = dl.schedule(A[i, j], B[i, j] * U[i, k] * U[j, k])
    assert sampled.precompute(U[i, k] * U[j, k]).cost() == sampled.cost()


def test_a_large_dense_temporary_is_computed_in_slices(monkeypatch):
    b, u = matrix(60), array(60)
    y, B, U = dl.zeros(60), dl.tensor(b), dl.tensor(u)
    sliced = dl.schedule(y[i], np.exp(B[i, j] * U[i]) * U[j])
    whole = sliced.cost().peak_bytes
    monkeypatch.setattr(calls, "MAX_TEMPORARY_BYTES", 2048)
    assert sliced.cost().peak_bytes <= whole - 60 * 60 * 8 + 2048
    sliced.compile()()
    assert_allclose(y.numpy(), np.exp(b.toarray() * u[:, None]) @ u)


def test_a_sparse_chain_is_ordered_as_einsum_orders_it():
    b, x, machine = matrix(300, 0.05), array(300), dl.Machine(1)
    y, B, X = dl.zeros(300), dl.tensor(b), dl.tensor(x)
    chain = dl.schedule(y[i], B[i, j] * B[j, k] * B[k, l] * X[l])
    assert dl.automatic(chain, machine).cost().flops == 3 * 2 * b.nnz
    assert dl.explain("ij,jk,kl,l", B, B, B, X, machine=machine).cost().flops == 3 * 2 * b.nnz
    for points in (None, machine, dl.Machine(4)):
        chosen = dl.automatic(chain, points)
        assert chosen.cost().peak_flops <= 3 * 2 * b.nnz
        chosen.compile()()
        assert_allclose(y.numpy(), b @ (b @ (b @ x)))


def test_a_product_of_sparse_and_packed_is_costed_with_its_dense_copy():
    s = np.add.outer(array(30), array(30))
    B, A = dl.tensor(matrix(30)), dl.zeros((30, 30))
    packed, dense = dl.tensor(s, symmetry=dl.Symmetric(0, 1)), dl.tensor(s)
    costs = [dl.schedule(A[i, j], B[i, k] * S[k, j]).cost() for S in (packed, dense)]
    assert costs[0].peak_bytes >= costs[1].peak_bytes + packed.nbytes
    assert costs[0].seconds > costs[1].seconds
    verify_schedule(dl.automatic(dl.schedule(packed[i, j], B[i, k] * packed[k, j]), dl.Machine(3)))


def test_a_user_can_write_the_automatic_schedules_of_packed_tensors():
    S, T = (dl.zeros((64, 64), symmetry=dl.Symmetric(0, 1)) for _ in range(2))
    X, machine = dl.zeros((64, 3)), dl.Machine(4)
    square = dl.schedule(S[i, j], X[i, k] * X[j, k])
    even = square.distribute([i], [io], [ii], machine)
    assert even.balance().cost().peak_flops < 0.7 * even.cost().peak_flops
    assert dl.automatic(square, machine).cost() == even.balance().cost()

    copy = dl.schedule(S[i, j], T[i, j])
    (merged,) = copy.merge_groups().loops
    cut = copy.merge_groups().distribute([merged], [io], [ii], machine)
    assert dl.automatic(copy, machine).cost() == cut.cost()


def with_locals(schedule, number, *others):
    """These tensors are local, and the first of them scales the terms in place of a factor."""
    statement, tensors = schedule.nest.statement, schedule.tensors
    slots = [slot for slot, x in enumerate(tensors) if any(x is y for y in (number, *others))]
    scale = Factor(Use(next(slot for slot in slots if tensors[slot] is number), ()))
    terms = tuple(
        replace(t, factors=tuple(f for f in t.factors if f != scale), scales=(scale.source,))
        for t in statement.terms
    )
    operands = tuple(replace(o, is_local=n in slots) for n, o in enumerate(statement.operands))
    statement = replace(statement, operands=operands, terms=terms)
    return Schedule(replace(schedule.nest, statement=statement), tensors)


@pytest.mark.parametrize("gpus", [0, pytest.param(2, marks=needs_cxx)])
def test_a_sparse_kernel_takes_new_scales_and_local_operands(gpus):
    b, c, x = matrix(20), matrix(20, seed=1), array(20)
    B, C, X, s, t = dl.tensor(b), dl.tensor(c), dl.tensor(x), dl.zeros(()), dl.tensor(3.0)
    y, A = dl.zeros(20), dl.zeros((20, 20), format=dl.CSR)
    for left, right, expected in [
        (y[i], s[()] * B[i, j] * X[j] * t[()], 3 * b @ x),
        (A[i, j], s[()] * B[i, j] * X[j], b.toarray() * x),
        (A[i, j], s[()] * B[i, j] - s[()] * C[i, j], (b - c).toarray()),
    ]:
        rows = dl.schedule(left, right).distribute([i], [io], [ii], dl.Machine(2))
        run = as_on(schedule := with_locals(rows, s, X, t), Hardware(1, 2, gpus, 1 << 30, True))
        assert schedule.cost().bytes_moved < rows.cost().bytes_moved
        for value in (2.0, 1.0, -0.5):
            s[...] = value
            run()
            assert_allclose(left.tensor.numpy(), value * expected)


def test_the_triangle_leaf_takes_scales_and_a_local_vector(monkeypatch):
    m, x, products = np.add.outer(array(20), array(20)), array(20), []
    y, S, X, s = dl.zeros(20), dl.tensor(m, symmetry=dl.Symmetric(0, 1)), dl.tensor(x), dl.zeros(())
    multiply = triangle.multiply
    monkeypatch.setattr(triangle, "multiply", lambda *given: products.append(multiply(*given)))
    rows = dl.schedule(y[i], s[()] * S[i, j] * X[j]).distribute([i], [io], [ii], dl.Machine(2))
    kernel = with_locals(rows, s, X).compile()
    for value in (2.0, -0.5):
        s[...] = value
        kernel()
        assert_allclose(y.numpy(), value * m @ x)
    assert len(products) == 4


@pytest.mark.parametrize("format", [None, dl.DCSR])
def test_sums_quotients_and_functions_of_sparse_tensors_stay_sparse(format):
    n, f8 = 10**5, np.dtype("f8")
    b, c, x = matrix(n, 1e-8), matrix(n, 1e-8, 1), 1e-310 * (1 + array(n))
    b, c = b * 1e-300, (b + c) * 1e-300
    B, C, X = dl.tensor(b), dl.tensor(c), dl.tensor(x)
    left = dl.zeros((n, n), format=format)[i, j] if format else dl.zeros(n)[i]
    plain = dl.schedule(left, B[i, j] * C[i, j] * X[j])
    uses = plain.nest.statement.terms[0].uses

    def call(function, *arguments):
        return Call(function, arguments, (f8,) * len(arguments), f8)

    difference = call(np.subtract, call(np.add, uses[0], uses[0]), uses[1])
    term = Term(
        2, (Factor(call(np.sqrt, call(np.absolute, call(np.divide, difference, uses[2])))),)
    )
    nest = Nest.of(replace(plain.nest.statement, terms=(term,)))
    rows = Schedule(nest, plain.tensors).distribute([i], [io], [ii], dl.Machine(3))
    assert rows.cost().flops < 20 * c.nnz
    as_on(rows, Hardware(3, 3))()
    expected = (2 * b - c).tocsr()
    expected.data = 2 * np.sqrt(abs(expected.data / x[expected.indices]))
    sums = left.tensor.scipy().sum(axis=1) if format else left.tensor.numpy()
    assert_allclose(sums, expected.sum(axis=1))


def test_a_diagonal_that_must_be_checked_is_not_merged_away():
    s = np.stack([np.diag([np.inf, 1, 2])] * 2, axis=2)
    S, x = dl.tensor(s, symmetry=dl.Symmetric(0, 1)), dl.tensor(np.ones(2))
    A = dl.zeros((3, 3), symmetry=dl.Antisymmetric(0, 1))
    with pytest.raises(ValueError, match="nan on a diagonal"):
        A[i, j] = S[i, j, k] * x[k] - S[j, i, k] * x[k]


def test_two_summed_groups_of_one_factor_are_both_weighted():
    s = np.multiply.outer(*[np.add.outer(array(3), array(3))] * 2)
    S = dl.tensor(s, symmetry=[dl.Symmetric(0, 1), dl.Symmetric(2, 3)])
    y = dl.zeros(2)
    y[io] = S[i, j, k, l] * dl.tensor(np.ones(2))[io]
    assert_allclose(y.numpy(), s.sum())
