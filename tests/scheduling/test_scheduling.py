"""Each command's loops, and the commands that are refused."""

from textwrap import dedent

import numpy as np
import pytest
from numpy.testing import assert_allclose

import distal_legate as dl

i, j, k, r, io, jo, ko, ii, ji, ki, kos, f = dl.indices("i j k r io jo ko ii ji ki kos f")
m = dl.Machine(2, 2)
numbers = np.random.default_rng(0)
b, c = numbers.random((8, 10)), numbers.random((10, 6))
A, B, C = dl.zeros((8, 6), name="A"), dl.tensor(b, name="B"), dl.tensor(c, name="C")
plain = dl.schedule(A[i, j], B[i, k] * C[k, j])
tiled = plain.distribute([i, j], [io, jo], [ii, ji], m).divide(k, ko, ki, 2).reorder(ko, ii, ji, ki)


def test_a_schedule_prints_as_its_loops():
    cannon = tiled.rotate(ko, [io, jo], kos).communicate(A, jo).communicate([B, C], kos)
    expected = """\
        distributed for io, jo:
          communicate A
          for kos:
            communicate B, C
            gett for ii, ji, ki: A[i, j] += B[i, k] * C[k, j]
        where i = 4 * io + ii; j = 3 * jo + ji; k = 5 * ko + ki; ko = kos + io + jo, wrapped
        on Machine(2, 2)"""
    assert str(cannon.substitute([ii, ji, ki], "gett")) == dedent(expected)
    assert str(plain) == "for i, j, k: A[i, j] += B[i, k] * C[k, j]"


def test_an_error_gives_the_command_the_rule_the_loops_and_a_hint():
    expected = """\
        rotate(ko, [ii], kos): ii is inside ko, and a loop can only be rotated by loops around it.
          distributed for io, jo:
            for ko:
              for ii, ji, ki: A[i, j] += B[i, k] * C[k, j]
        Loops around ko: io, jo."""
    with pytest.raises(dl.ScheduleError) as caught:
        tiled.rotate(ko, [ii], kos)
    assert str(caught.value) == dedent(expected)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (lambda: plain.divide(r, io, ii, 2), "r is not a loop of this nest(.|\n)*Loops: i, j, k"),
        (lambda: tiled.split(k, r, f, 2), r"k is no longer a loop, since k = 5 \* ko \+ ki"),
        (lambda: plain.divide(i, j, ii, 2), "j is already in use"),
        (lambda: plain.divide(i, io, io, 2), "io is named twice"),
        (lambda: plain.split(i, io, ii, 0), "at least 1, not 0"),
        (lambda: plain.fuse(i, k, f), "k is not directly inside i"),
        (lambda: tiled.divide(io, r, f, 2), "io is distributed"),
        (lambda: plain.distribute([i], m), r"1 loop\(s\) cannot be distributed over the 2"),
        (lambda: plain.distribute([i, j], m), "i has 8 iterations.* has 2 points"),
        (lambda: plain.distribute([i, j], [io], [ii, ji], m), "not 1 and 2"),
        (lambda: tiled.distribute([ko], dl.Machine(2)), "every level of Machine"),
        (lambda: tiled.communicate(dl.zeros(2, name="D"), ko), "D is not a tensor of this"),
        (lambda: tiled.communicate(B, ko).communicate(B, jo), "B is already communicated at ko"),
        (lambda: tiled.rotate(ko, [io], kos).reorder(kos, io), "io is inside ko"),
        (lambda: tiled.substitute([ii, ji], "gett"), "innermost loops, and ii, ji would not"),
        (lambda: tiled.substitute([ki], "fast"), "no leaf 'fast'"),
        (lambda: tiled.substitute([ji, ki], "gett").communicate(B, ji), "inside the leaf"),
        (lambda: tiled.communicate(B, ko).parallelize(ko), "ko communicates"),
        (lambda: plain.precompute(B[i, k] * B[i, k]), "is not a factor of the right side"),
        (lambda: plain.precompute(B[i, k], name="C"), "'C' cannot name the temporary"),
        (lambda: plain.place(A, dl.Distribution("x->x*", m)), "names 1 dimension"),
        (lambda: plain.divide(k, ko, ki, 10**8).communicate(B, ko), "the limit is 8388608"),
    ],
)
def test_an_illegal_command_is_refused_where_it_is_given(command, words):
    with pytest.raises(dl.ScheduleError, match=words):
        command()


@pytest.mark.parametrize("leaf", ["gett", "blas", "log", "ttgt", "loops"])
def test_every_leaf_scales_and_accumulates(leaf):
    old = numbers.random((8, 6))
    T = dl.tensor(old)
    schedule = dl.schedule(T[i, j], 3 * T[i, j] - 2 * B[i, k] * C[k, j]).split(k, ko, ki, 4)
    schedule.reorder(ko, i, j, ki).substitute([i, j, ki], leaf).compile()()
    assert_allclose(T.numpy(), 3 * old - 2 * b @ c)


def test_a_kernel_of_your_own_gets_each_box_in_the_scheduled_order():
    chunks = []

    def kernel(out, left, right):
        chunks.append(left[0, 0])
        out += left @ right

    schedule = plain.divide(i, io, ii, 2).divide(k, ko, ki, 2).reorder(io, ko, ii, j, ki)
    schedule.rotate(ko, [io], kos).substitute([ii, j, ki], kernel).compile()()
    assert_allclose(A.numpy(), b @ c)
    assert chunks == [b[0, 0], b[0, 5], b[4, 5], b[4, 0]]


def test_precompute_saves_the_flops_of_a_chain():
    d, e = numbers.random((6, 7)), numbers.random(7)
    D, E, y = dl.tensor(d, name="D"), dl.tensor(e, name="E"), dl.zeros(8, name="y")
    whole = dl.schedule(y[i], B[i, k] * C[k, j] * D[j, r] * E[r])
    chain = whole.precompute(D[j, r] * E[r], name="t").precompute(
        C[k, j] * D[j, r] * E[r], name="u"
    )
    assert "t[j] = D[j, r] * E[r]\n  u[k] = t[j] * C[k, j]\n  y[i] += u[k] * B[i, k]" in str(chain)
    assert whole.cost().flops == 4 * 8 * 10 * 6 * 7
    assert chain.cost().flops == 2 * (6 * 7 + 10 * 6 + 8 * 10)
    chain.distribute([j, r], [jo, ko], [ji, ki], m).compile()()
    assert_allclose(y.numpy(), b @ c @ d @ e)


def test_distributing_twice_matches_a_distribution_for_each_level():
    nested = dl.Machine(2, 2, each=dl.Machine(3))
    where = dl.Distribution(["xy->xy", "xy->x"], nested)
    S, T = dl.tensor(b, distribution=where), dl.zeros(b.shape, distribution=where)
    outer = dl.schedule(T[i, j], 2 * S[i, j]).distribute([i, j], [io, jo], [ii, ji], nested)
    both = outer.distribute([ii], [r], [f], nested.each)
    assert both.cost().bytes_moved == 0 < outer.cost().bytes_moved
    both.compile()()
    assert_allclose(T.numpy(), 2 * b)


def test_names_are_only_text():
    odd = dl.tensor(b, name='"); import os #\n%s{0}')
    (index,) = dl.indices("__import__('os')")
    s = dl.zeros(())
    s[()] = odd[index, k] * odd[index, k]
    assert_allclose(float(s), (b * b).sum())


def test_control_characters_in_a_name_are_spelt_out():
    A = dl.zeros(3, name="a\x1b[2J")
    for text in map(str, (dl.schedule(A[i], 1), dl.explain("i,i", A, A))):
        assert "a\\x1b[2J" in text
        assert "\x1b" not in text
